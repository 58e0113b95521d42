"""A change of layout goes straight, or by way of row_major."""

from dataclasses import replace

import pytest
from export_harness import WEBGPU

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form


def test_a_buffer_that_the_device_cannot_read_is_refused_rather_than_converted_for_ever():
    call = LIBRARY, "to_layout", [Form((3, 4, 5), "f16", "row_major")], ("texture_width",)
    with pytest.raises(sl.Error, match="the device lacks f16"):
        Dispatcher(WEBGPU, LIBRARY, []).choose(*call)
    capable = replace(WEBGPU, features=frozenset({"f16"}))
    assert Dispatcher(capable, LIBRARY, []).choose(*call).variant.layouts["x"] == "row_major"


def test_two_textures_meet_in_row_major():
    call = LIBRARY, "to_layout", [Form((3, 4, 5), "i32", "texture_width")], ("texture_channels",)
    assert Dispatcher(WEBGPU, LIBRARY, []).choose(*call).variant.layouts["x"] == "row_major"
