"""A 1 x 1 conv takes the scale, or the batch norm and relu, before it into its loads."""

import numpy as np
import pytest
from graph_probes import steps
from random_chains import assert_same, on

import shaderloom as sl
from shaderloom import ops
from shaderloom.generated import LIBRARY
from shaderloom.runtime.formats import DTYPES

C, OUTPUTS = 40, 12


def whole(rng, shape, dtype="f32"):
    """Small whole numbers, whose products and sums are exact in any order and in f16."""
    return rng.integers(-2, 3, shape).astype(DTYPES[dtype].numpy)


def with_special_values(x):
    x[0, :3, 0, 0], x[-1, 1, -1, -1], x[-1, 2, 0, -1] = (np.nan, 1, 1), np.inf, -np.inf
    return x


def pointwise(x, weight):
    return (np.float32(x)[:, None] * np.float32(weight)[None]).sum(axis=2)


def check(device, rng, dtype, rectified):
    """As in a dense block, `x` is the first channels of a wider image."""
    weight, shift = whole(rng, (OUTPUTS, C, 1, 1), dtype), whole(rng, (C, 1, 1), dtype)
    with sl.Graph(device) as graph:
        wide = graph.input("wide", ("N", C + 8, "H", 3), dtype, layout="channels_last")
        scale = graph.input("scale", (C, 1, 1) if rectified else ("N", C, 1, 1), dtype)
        residual = graph.input("residual", ("N", OUTPUTS, "H", 3), dtype, layout="channels_last")
        x = wide[:, :C] * scale
        x = ops.relu(x + graph.weight(shift, dtype=dtype)) if rectified else x
        y = ops.conv2d(x, graph.weight(weight, dtype=dtype)) + residual
        graph.output("y", ops.to_layout(ops.relu(y), "channels_last"))
        for batch, height in ((2, 7), (1, 2), (3, 5)):
            feeds = {
                "wide": with_special_values(whole(rng, (batch, C + 8, height, 3), dtype)),
                "scale": whole(rng, (C, 1, 1) if rectified else (batch, C, 1, 1), dtype),
                "residual": whole(rng, (batch, OUTPUTS, height, 3), dtype),
            }
            feeds["wide"][:, C:] = np.nan
            found = graph.run(feeds)["y"]
            assert steps(graph) == ["scaled_conv2d+add+relu"]
            with np.errstate(invalid="ignore"):
                x = feeds["wide"][:, :C] * feeds["scale"]
                x = np.maximum(x + shift, 0) if rectified else x
                wanted = np.maximum(pointwise(x, weight) + feeds["residual"], 0)
            assert_same(found, wanted.astype(found.dtype), tolerance=0)


@on("vulkan")
def test_a_batch_norm_and_relu_join_the_conv(device, rng):
    check(device, rng, "f32", rectified=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_gate_for_each_image_joins_the_conv(device, rng, dtype):
    if dtype == "f16" and "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    check(device, rng, dtype, rectified=False)


@pytest.mark.parametrize(
    ("scale", "weight", "layout", "shared"),
    [
        ((C, 1, 3), (OUTPUTS, C, 1, 1), None, False),
        ((C, 1, 1), (OUTPUTS, C, 1, 3), None, False),
        ((C, 1, 1), (OUTPUTS, C, 1, 1), "texture_channels", False),
        ((C, 1, 1), (OUTPUTS, C, 1, 1), None, True),
    ],
)
@on("vulkan")
def test_other_calls_stay_as_they_are(device, monkeypatch, scale, weight, layout, shared):
    monkeypatch.setattr("shaderloom.runtime.graph.plan.Plan.record", lambda plan: None)
    with sl.Graph(device) as graph:
        x = graph.input("x", (1, C, 2, 3), layout=layout) * graph.input("scale", scale)
        graph.output("y", ops.conv2d(x, graph.weight(np.ones(weight, np.float32))))
        if shared:
            graph.output("x", x)
        assert [step for step in steps(graph) if step != "to_layout"] == ["mul", "conv2d"]


def test_it_has_the_rules_of_conv2d():
    assert LIBRARY.op("scaled_conv2d").fuse == LIBRARY.op("conv2d").fuse
