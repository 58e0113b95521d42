"""Every `fuse` rule gives what its two calls give, on NaN and infinities too."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom import ops
from shaderloom.generated.registry import LIBRARY

SPECIAL = [np.nan, np.inf, -np.inf, 0, 200, -200]


def matmul(graph, x, weight):
    return ops.matmul(x, graph.weight(weight))


def conv2d(graph, x, weight):
    image = ops.reshape(ops.permute(x, axes=(1, 0)), [1, 32, 2, 4])
    return ops.conv2d(image, graph.weight(weight.T.reshape(8, 32, 1, 1)))


def quantized_matmul(graph, x, weight):
    return ops.quantized_matmul(x, *map(graph.weight, sl.quantize(weight.T, bits=8)), bits=8)


def conv1d(graph, x, weight):
    signal = ops.reshape(ops.permute(x, axes=(1, 0)), [1, 32, 8])
    return ops.conv1d(signal, graph.weight(weight.T.reshape(8, 32, 1)))


def conv3d(graph, x, weight):
    volume = ops.reshape(ops.permute(x, axes=(1, 0)), [1, 32, 2, 2, 2])
    return ops.conv3d(volume, graph.weight(weight.T.reshape(8, 32, 1, 1, 1)))


PRODUCERS = {each.__name__: each for each in (matmul, conv1d, conv2d, conv3d, quantized_matmul)}


def consume(graph, rule, y):
    if rule.input is None:
        return getattr(ops, rule.op)(y, **({"low": -1.0} if "low" in rule.take else {}))
    shape = y.shape if rule.along is None else (y.shape[rule.along], *[1] * (-rule.along - 1))
    other = np.resize([*SPECIAL, 1], shape)
    return getattr(ops, rule.op)(y, graph.weight(other, dtype=y.dtype))


def test_every_rule_is_covered():
    """The other products take their rules, and the code for them, from the same parts as these."""
    covered = {rule for name in PRODUCERS for rule in LIBRARY.op(name).fuse}
    assert {rule for name in LIBRARY.ops for rule in LIBRARY.op(name).fuse} <= covered


@pytest.mark.parametrize("name", PRODUCERS)
def test_a_rule_gives_what_its_calls_give(device, rng, name):
    x = rng.standard_normal((8, 32), np.float32)
    x[np.arange(6), np.arange(6)] = SPECIAL
    weight = rng.standard_normal((32, 8), np.float32)
    for rule in LIBRARY.op(name).fuse:
        if name in ("conv1d", "conv3d") and rule.input is None:
            continue  # as conv2d's
        results = []
        for fused in (True, False):
            with sl.Graph(device) as graph:
                y = PRODUCERS[name](graph, graph.input("x", x.shape), weight)
                graph.output("z", consume(graph, rule, y))
                if not fused:
                    graph.output("y", y)
                results.append(graph.run({"x": x})["z"])
                assert any(record.fused for record in graph.plan()) == fused
        assert np.isnan(results[1]).any() and np.isfinite(results[1]).any()
        np.testing.assert_allclose(*results, 1e-5, 1e-6, err_msg=str(rule))
