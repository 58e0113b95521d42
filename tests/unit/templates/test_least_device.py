"""The ops that stream and move data, on a device with the least that Vulkan and WebGPU allow."""

import pytest

from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import DTYPES, Form

LEAST = DeviceInfo(
    backend="wgpu",
    name="least",
    driver="",
    vendor="other",
    kind="integrated",
    features=frozenset(),
    subgroup_size=0,
    min_subgroup_size=0,
    matrix_sizes=(),
    multiprocessors=4,
    max_workgroup_memory=16384,
    max_workgroup_threads=128,
    max_workgroup_size=(128, 128, 64),
    max_bindings=4,
    max_binding_bytes=1 << 27,
    max_buffer_bytes=1 << 28,
    max_texture_extent=256,
)
CALLS = {
    "abs": {},
    "add": {},
    "equal": {},
    "where": {},
    "cast": {"to": "u8"},
    "permute": {},
    "slice": {"starts": [1], "ends": [3]},
    "expand": {"shape": [2, 1, 1]},
    "concat": {},
    "gather": {},
    "pad": {"pads": [1, 0, 0, 1]},
    "trilu": {},
    "refit": {"shape": [3, 3]},
    "to_layout": {"to": "texture_2d"},
}


@pytest.mark.parametrize("name", CALLS)
def test_every_dtype_that_needs_no_feature_has_a_variant(name):
    dispatcher, op = Dispatcher(LEAST, LIBRARY, ()), LIBRARY.op(name)
    attrs = tuple(CALLS[name].get(attr.name) for attr in op.attrs)
    for dtype, record in DTYPES.items():
        if record.feature or (record.kind == "bool" and name in ("abs", "add")):
            continue
        inputs = []
        for operand in op.inputs:
            form = Form((64, 64), operand.dtype if operand.dtype in DTYPES else dtype, "row_major")
            inputs.append([form, form] if operand.variadic else form)
        choice = dispatcher.choose(LIBRARY, name, inputs, attrs)
        assert {dispatch.workgroup for dispatch in choice.dispatches} == {(128, 1, 1)}
