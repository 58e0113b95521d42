"""An export that is cut down to what one model needs."""

import json

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.tools.cli import main
from shaderloom.tools.export import export
from shaderloom.tools.export_needs import needs_of


def kept(folder):
    return json.loads((folder / "manifest.json").read_text())["ops"]


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.slow), "N"])
def test_it_holds_what_the_graph_runs_and_little_else(device, tmp_path, batch):
    graph = sl.Graph(device)
    x = graph.input("x", (batch, 8, 9, 9))
    y = sl.ops.relu(sl.ops.conv2d(x, graph.weight(np.ones((16, 8, 3, 3), np.float32)), stride=2))
    rows = sl.ops.reshape(y, (-1, 256))
    graph.output("y", sl.ops.matmul(rows, graph.weight(np.ones((256, 10), np.float32))))
    sl.ops.tanh(x)  # no output needs it
    export(None, "cpp", tmp_path / "out", needs=needs_of(graph))
    ops = kept(tmp_path / "out")

    assert {"conv2d", "relu", "reshape", "to_layout", "matmul"} <= ops.keys()
    assert "tanh" not in ops
    for size in (1,) if batch == 1 else (1, 2, 300):
        graph.resize({"x": (size, 8, 9, 9)})
        # Where a graph copies a view, an export's host converts the layout.
        calls = [record for record in graph.plan() if record.op != "as_strided"]
        assert all(any(r.variant.startswith(name) for name in ops[r.op]) for r in calls)
    single = [v for v in LIBRARY.variants("conv2d") if v.axes["dtype"] == "f32"]
    assert ops["conv2d"].keys() < {variant.name for variant in single}


def test_the_command_takes_an_onnx_file(tmp_path, capsys):
    onnx = pytest.importorskip("onnx")
    text = """
        <ir_version: 8, opset_import: ["" : 17]>
        small (float[N, 8] x, float[8, 4] w) => (float[N, 4] y) { h = MatMul(x, w) y = Tanh(h) }
    """
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "small.onnx")
    out, depfile = tmp_path / "out", tmp_path / "out.d"
    words = ["export", "--to", "js", "-o", str(out), "--layout", "row_major", "--model", str(model)]
    assert main([*words, "--precision", "f16", "--depfile", str(depfile)]) == 0
    ops = kept(out)
    assert ops.keys() == {"cast", "matmul", "tanh"} and str(model) in depfile.read_text()
    assert all("f16" in name for names in ops.values() for name in names)

    model.write_bytes(model.read_bytes()[:20])
    assert main(words) == 1 and "small.onnx" in capsys.readouterr().err
    assert kept(out) == ops
