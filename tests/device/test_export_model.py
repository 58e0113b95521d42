"""An export that is cut down to what one model needs."""

import json

import numpy as np
import pytest

import shaderloom as sl
from shaderloom._export import export
from shaderloom._export_needs import needs_of
from shaderloom.generated import LIBRARY


def kept(folder):
    return json.loads((folder / "manifest.json").read_text())["ops"]


@pytest.mark.parametrize("batch", [1, "N"])
def test_it_holds_what_the_graph_runs_and_little_else(device, tmp_path, batch):
    graph = sl.Graph(device)
    x = graph.input("x", (batch, 8, 9, 9))
    y = sl.ops.relu(sl.ops.conv2d(x, graph.weight(np.ones((16, 8, 3, 3), np.float32)), stride=2))
    rows = sl.ops.reshape(y, (-1, 256))
    graph.output("y", sl.ops.matmul(rows, graph.weight(np.ones((256, 10), np.float32))))
    sl.ops.tanh(x)  # no output needs it
    export(None, "cpp", tmp_path / "out", needs=needs_of(graph))
    ops = kept(tmp_path / "out")

    assert {"conv2d", "relu", "reshape", "matmul"} <= ops.keys() and "tanh" not in ops
    for size in (1,) if batch == 1 else (1, 2, 300):
        graph.resize({"x": (size, 8, 9, 9)})
        assert all(any(r.variant.startswith(name) for name in ops[r.op]) for r in graph.plan())
    single = [v for v in LIBRARY.variants("conv2d") if v.axes["dtype"] == "f32"]
    assert ops["conv2d"].keys() < {variant.name for variant in single}
