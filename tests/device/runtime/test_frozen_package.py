"""Users commit generated packages, so each format must import and run for ever.

Never regenerate or edit what is in tests/frozen/. A new format gets a folder of its own.
"""

import importlib
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl


@pytest.fixture
def package(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "frozen")
    return importlib.import_module("format_1")


def test_its_op_runs_at_once_and_in_a_graph(device, package):
    x, weight, bias = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0]), np.array([10.0])
    y = package.ops.affine(*map(device.tensor, (x, weight, bias)), sign="minus", scale=[1, 2])
    assert y.numpy().tolist() == [-26, -62] and y.variant == "affine_split"
    with pytest.raises(sl.Error, match="the rows are too long"):
        package.ops.affine(device.tensor(np.ones(100)), device.tensor(np.ones(100)))
    with sl.Graph(device) as graph:
        y = package.ops.affine(graph.input("x", ("M", 3)), graph.weight(weight))
        graph.output("y", sl.ops.neg(y))
        assert graph.run({"x": x})["y"].tolist() == [-8, -26]
        assert "neg" in graph.plan()[-1].fused


def test_its_kernel_extends_a_built_in_op(device, open_device, package):
    with open_device(device.info.backend, libraries=[package]) as extended:
        y = sl.ops.abs(extended.tensor([-2.0, 3.0]))
        assert y.numpy().tolist() == [2, 3] and y.variant == "abs_frozen"
