"""Whole networks against ONNX Runtime, and what their plans hold."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from onnx_fixtures import compare, tokens

import shaderloom as sl

BUILDERS = runpy.run_path(Path(__file__).parents[3] / "benchmarks" / "onnx_models.py")
PRECISIONS = pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-3), ("f16", 5e-2)])


def calls(plan):
    """How many times each op runs. A kernel of several steps counts once."""
    distinct = {record.outputs: record for record in plan if record.outputs}
    return Counter(" + ".join((record.op, *record.fused)) for record in distinct.values())


def assert_bert_is_fused(plan, layers):
    found = calls(plan)
    assert found.pop("attention") == found.pop("matmul + add + gelu") == layers
    assert found.pop("matmul + add") == layers
    assert found.pop("matmul + add + add") == found.pop("layer_norm") - 1 == 2 * layers
    assert set(found) <= {"checked_gather", "add + add", "cast", "cast + sub + mul"}, found
    assert found.total() <= 6  # the embeddings and the mask


def assert_resnet_is_fused(plan):
    found = calls(plan)
    del found["cast"]
    convs = {"conv2d + relu": 33, "conv2d + add + relu": 16, "conv2d": 4}
    assert found == convs | {"max_pool2d": 1, "mean": 1, "matmul + add": 1}


@PRECISIONS
def test_a_small_bert_is_fused(device, rng, precision, tolerance):
    model = BUILDERS["minilm"](layers=2, heads=2, words=50)
    feeds = [tokens(rng, *shape, 50) for shape in [(1, 16), (3, 5), (2, 9)]]
    if precision == "f32":
        feeds[1]["attention_mask"][1] = 0
    plan = compare(device, model, *feeds, precision=precision, tolerance=tolerance)
    assert_bert_is_fused(plan, 2)


def test_a_narrow_resnet_is_fused(device, rng):
    feeds = [{"x": rng.standard_normal((batch, 3, 40, 40), np.float32)} for batch in (1, 2)]
    assert_resnet_is_fused(compare(device, BUILDERS["resnet50"](width=4), *feeds))


def test_a_repeated_shape_costs_the_host_nothing(device, rng, monkeypatch):
    with sl.load_onnx(BUILDERS["minilm"](layers=1, heads=2, words=50), device) as graph:
        first = graph.run(tokens(rng, 1, 16, 50))["last_hidden_state"]
        before = device.stats.encodes, device.stats.allocations
        monkeypatch.setattr("shaderloom.runtime.graph.symbols.SymbolTable.evaluate", None)
        assert not np.allclose(graph.run(tokens(rng, 1, 16, 50))["last_hidden_state"], first)
        assert (device.stats.encodes, device.stats.allocations) == before


@pytest.mark.models
@PRECISIONS
def test_minilm(device, rng, precision, tolerance):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    feeds = [tokens(rng, *shape, 30522) for shape in [(1, 128), (4, 7), (1, 1), (2, 33)]]
    plan = compare(device, path, *feeds, precision=precision, tolerance=tolerance)
    assert_bert_is_fused(plan, 6)


@pytest.mark.models
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-3), ("f16", 0.15)])  # of about 8
def test_resnet50(device, rng, precision, tolerance):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    state = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    shapes = [(1, 3, 224, 224), (2, 3, 96, 96)]
    feeds = [{"x": rng.standard_normal(shape, np.float32)} for shape in shapes]
    model = BUILDERS["resnet50"](state)
    assert_resnet_is_fused(compare(device, model, *feeds, precision=precision, tolerance=tolerance))
