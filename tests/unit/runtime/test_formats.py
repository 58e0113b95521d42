"""The format records, and arrays on their way to and from a device's bytes."""

import itertools
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from random_elements import any_bits, assert_same_bits

import shaderloom as sl
from shaderloom.runtime import formats
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Form

#: Where docs/templates.md puts element (n, c, h, w) of a 2 x 5 x 3 x 7 tensor, in elements.
PLACES = {
    "row_major": lambda n, c, h, w: ((n * 5 + c) * 3 + h) * 7 + w,
    "channels_last": lambda n, c, h, w: ((n * 3 + h) * 7 + w) * 5 + c,
    "texture_width": lambda n, c, h, w: ((n * 5 + c) * 3 + h) * 8 + w,
    "texture_channels": lambda n, c, h, w: (((n * 2 + c // 4) * 3 + h) * 7 + w) * 4 + c % 4,
    "texture_2d": lambda n, c, h, w: ((n * 5 + c) * 3 + h) * 8 + w,
}


@pytest.mark.parametrize(("dtype", "layout"), list(itertools.product(DTYPES, LAYOUTS)))
def test_elements_lie_where_the_manual_says(rng, dtype, layout):
    array = any_bits(rng, dtype, 2, 5, 3, 7)
    form = Form(array.shape, dtype, layout)
    data = formats.pack(array, form, 0xAB)
    assert data.size == form.nbytes + -form.nbytes % 4
    stored = data.view(formats.stored_type(form))
    places = PLACES[layout](*np.indices(array.shape))
    assert_same_bits(stored[places].astype(array.dtype), array)
    assert set(np.delete(stored, places.ravel()).view(np.uint8)) <= {0xAB}
    assert_same_bits(formats.unpack(data, form), array)


def test_sizes_on_the_device():
    sizes = {dtype: Form((10,), dtype, "row_major").nbytes for dtype in ("bf16", "i8", "u8", "u32")}
    assert sizes == {"bf16": 20, "i8": 10, "u8": 10, "u32": 40}
    image = Form((2, 5, 3, 7), "u8", "texture_2d")
    assert (image.extent, image.nbytes) == ((2, 30, 1), 240)


def test_only_floats_keep_their_dtype_by_default():
    hosts = (np.int8, np.uint8, np.uint32, np.float16, np.float64, ml_dtypes.bfloat16)
    found = [formats.as_array(np.ones(2, host), None)[1] for host in hosts]
    assert found == ["i32", "i32", "i32", "f16", "f32", "bf16"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (128, "i8"),
        (np.uint8(200), "i8"),
        (-1, "u8"),
        (np.int8(-1), "u8"),
        (256, "u8"),
        (1.5, "u8"),
        (np.int32(-1), "u32"),
        (2**32, "u32"),
        (np.nan, "u32"),
        (3.4e38, "bf16"),
        (ml_dtypes.bfloat16(1e6), "f16"),
        (ml_dtypes.bfloat16(0.5), "i32"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(value, dtype):
    with pytest.raises(sl.Error, match=f"does not fit in {dtype}"):
        formats.as_array(np.array([value]), dtype)


def test_the_records_load_no_other_part_of_the_toolkit():
    code = "import sys, shaderloom.runtime.formats; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    names = {name for name in loaded.split() if name.startswith(("shaderloom.", "ml_dtypes"))}
    others = {name for name in names if not name.startswith("shaderloom.runtime.formats")}
    front_door = {"shaderloom.runtime.debugging", "shaderloom.runtime.exporting"}  # import nothing
    assert others == {*front_door, "shaderloom.runtime", "shaderloom.runtime.errors"}
