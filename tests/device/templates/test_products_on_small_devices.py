"""Each product has a right variant within the least limits that Vulkan allows."""

from dataclasses import replace

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form
from shaderloom.templates.conv.reference import conv
from shaderloom.templates.matmul.reference import matmul
from shaderloom.templates.quantized.reference import quantized_matmul

LEAST = {
    "max_workgroup_threads": 128,
    "max_workgroup_size": (128, 128, 64),
    "max_workgroup_memory": 16384,
    "max_bindings": 4,
}
# The reference, the shape of every operand, and the attrs that are not at their defaults.
CALLS = [
    (matmul, [(5, 3), (3, 7), (7,), (5, 7)], {"activation": "relu"}),
    (matmul, [(5, 0), (0, 7), (7,), (5, 7)], {}),
    (matmul, [(2, 40, 200), (200, 36), (36,), (2, 40, 36)], {}),
    (conv, [(1, 6, 5, 5), (9, 2, 3, 3), (9,), (1, 9, 3, 3)], {"groups": 3}),
    (conv, [(1, 3, 5, 5), (4, 3, 1, 1), (4,), (1, 4, 5, 5)], {"activation": "relu"}),
    (quantized_matmul, [(9, 48), (5, 6), (5, 2), (5, 2), (5,), (9, 5)], {"activation": "relu"}),
]


@pytest.mark.parametrize(("reference", "shapes", "attrs"), CALLS)
def test_a_call_with_every_operand_is_served(device, rng, reference, shapes, attrs):
    op = LIBRARY.op("conv2d" if reference is conv else reference.__name__)
    arrays = [
        rng.integers(-(2**31), 2**31, shape, np.int32)
        if operand.dtype == "i32"
        else rng.standard_normal(shape, np.float32)
        for operand, shape in zip(op.inputs, shapes, strict=True)
    ]
    tensors = list(map(device.tensor, arrays))
    forms = [Form(tensor.shape, tensor.dtype, "row_major") for tensor in tensors]
    small = Dispatcher(replace(device.info, **LEAST), LIBRARY, [])
    choice = small.choose(LIBRARY, op.name, forms, tuple(attrs.get(a.name) for a in op.attrs))

    y = getattr(sl.ops, op.name)(*tensors, **attrs, variant=choice.variant.name)
    defaults = {attr.name: attr.default for attr in op.attrs}
    np.testing.assert_allclose(y.numpy(), reference(*arrays, **defaults | attrs), atol=2e-4)
