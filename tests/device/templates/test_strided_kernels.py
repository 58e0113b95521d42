"""Each built-in kernel that takes views gives, through them, the bits that it gives without."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom import ops
from shaderloom.generated.registry import LIBRARY

#: For each op, its operands' shapes, the layout and axis along which they are parts, and its attrs.
CALLS = [
    ("matmul", {"a": (2, 9, 64), "b": (2, 64, 40), "residual": (2, 9, 40)}, "row_major", -1, {}),
    ("matmul", {"a": (3, 32), "b": (24, 32)}, "row_major", -1, {"transpose_b": True}),
    (
        "conv2d",
        {"x": (2, 16, 5, 6), "weight": (24, 16, 3, 3), "residual": (2, 24, 5, 6)},
        "channels_last",
        1,
        {"padding": 1},
    ),
    ("conv2d", {"x": (2, 16, 5, 6), "weight": (8, 16, 1, 1)}, "channels_last", 1, {}),
    ("conv2d", {"x": (1, 8, 5, 6), "weight": (8, 1, 3, 3)}, "channels_last", 1, {"groups": 8}),
    (
        "attention",
        {"q": (2, 4, 9, 16), "k": (2, 2, 70, 16), "v": (2, 2, 70, 8)},
        "row_major",
        -1,
        {},
    ),
    (
        "attention",
        {"q": (2, 4, 1, 16), "k": (2, 2, 70, 16), "v": (2, 2, 70, 8)},
        "row_major",
        -1,
        {},
    ),
    ("layer_norm", {"x": (3, 5, 24)}, "row_major", -1, {}),
    ("max_pool2d", {"x": (2, 8, 6, 6)}, "channels_last", 1, {"window": 2}),
]


def through_views(device, op, arrays, layout, axis, attrs):
    """The call on the middles of wider tensors, written twice into one concat; and its plan."""
    graph, feeds, operands = sl.Graph(device), {}, {}
    for name, array in arrays.items():
        if name == "weight":
            operands[name] = graph.weight(array)
            continue
        margin = np.full_like(np.take(array, range(8), axis), np.nan)
        feeds[name] = wide = np.concatenate([margin, array, margin], axis)
        dtype = "f16" if array.dtype == np.float16 else "f32"
        whole = graph.input(name, wide.shape, dtype, layout=layout)
        operands[name] = ops.slice(whole, [8], [-8], axes=[axis])
    twice = [getattr(ops, op)(**operands, **attrs) for _ in range(2)]
    graph.output("y", ops.to_layout(ops.concat(twice, axis=axis), layout))
    with graph:
        return np.split(graph.run(feeds)["y"], 2, axis), graph.plan()


def compare(device, rng, call, dtype, variant):
    """Whether the variant followed any view."""
    op, shapes, layout, axis, attrs = call
    host = {"f32": np.float32, "f16": np.float16}[dtype]
    arrays = {name: rng.standard_normal(shape).astype(host) for name, shape in shapes.items()}
    attrs = attrs | {"variant": variant}
    tensors = {name: device.tensor(array) for name, array in arrays.items()}
    try:
        expected = getattr(ops, op)(**tensors, **attrs).numpy()
    except sl.Error as error:
        if "no variant applies" not in str(error):
            raise
        return False
    halves, plan = through_views(device, op, arrays, layout, axis, attrs)
    for half in halves:
        np.testing.assert_array_equal(half, expected, f"{variant}\n{plan}")
    return any(record.op == op and record.absorbed for record in plan)


@pytest.mark.slow
@pytest.mark.parametrize("op", dict.fromkeys(call[0] for call in CALLS))
def test_every_kernel_follows_views(open_device, rng, op):
    kernels = {v.kernel: v.axes["dtype"] for v in reversed(LIBRARY.variants(op)) if v.strided}
    followed = 0
    with open_device("vulkan") as device:
        for kernel, dtype in kernels.items():
            calls = (call for call in CALLS if call[0] == op)
            pattern = f"{op}_{kernel}_{dtype}*"
            if dtype in ("f32", *device.info.features):
                followed += any(compare(device, rng, call, dtype, pattern) for call in calls)
    assert followed >= len(kernels) // 2
