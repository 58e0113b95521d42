"""The ResNet of examples/, against NumPy with batch norm left unfolded."""

import gc
import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def resnet(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("resnet")


def windows(x, size, stride, fill=0.0):
    x = np.pad(x, [(0, 0)] * 2 + [(size // 2,) * 2] * 2, constant_values=fill)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def reference(state, x):
    def layer(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        y = np.tensordot(windows(x, weight.shape[2], stride), weight, [(1, 4, 5), (1, 2, 3)])
        y = (y - state[f"{norm}.running_mean"]) / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        return np.moveaxis(y * state[f"{norm}.weight"] + state[f"{norm}.bias"], 3, 1)

    x = layer(x.astype(np.float64), "conv1", "bn1", 2).clip(0)
    x = windows(x, 3, 2, -np.inf).max((4, 5))
    for block in sorted({name[:8] for name in state if name.startswith("layer")}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        if f"{block}.conv3.weight" in state:
            y = layer(x, f"{block}.conv1", f"{block}.bn1").clip(0)
            y = layer(y, f"{block}.conv2", f"{block}.bn2", stride).clip(0)
            y = layer(y, f"{block}.conv3", f"{block}.bn3")
        else:
            y = layer(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
            y = layer(y, f"{block}.conv2", f"{block}.bn2")
        if f"{block}.downsample.0.weight" in state:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x.mean((2, 3)) @ state["fc.weight"].T + state["fc.bias"]


def test_one_graph_takes_any_batch_and_size(device, resnet, rng):
    state = resnet.random_state(50, width=8, classes=10)
    graph = resnet.build(device, state)
    for shape in [(2, 3, 40, 33), (1, 3, 17, 64)]:
        x = rng.standard_normal(shape, np.float32)
        assert_allclose(graph.run({"images": x})["logits"], reference(state, x), atol=1e-3)
        ops = [record.op for record in graph.plan()]
        last_conv = len(ops) - ops[::-1].index("conv2d")
        assert set(ops[ops.index("conv2d") : last_conv]) == {"conv2d", "max_pool2d"}
        assert ops.count("to_layout") <= 2


def test_activations_stay_near_the_peak_of_live_tensors(device, resnet):
    gc.collect()
    before = device.stats
    graph = resnet.build(device, resnet.random_state(50, width=16, classes=16))
    graph.resize({"images": (16, 3, 224, 224)})
    after = device.stats
    weights = sum(each.storage.resource.nbytes for each in graph._runner.plan.constants)
    # At the end of a block of the first stage: its input, its output and its second conv's.
    peak = 16 * (64 + 64 + 16) * 56 * 56 * 4
    assert peak <= after.live_bytes - before.live_bytes - weights <= 1.3 * peak

    second = resnet.build(device, resnet.random_state(50, width=16, classes=16))
    second.resize({"images": (16, 3, 224, 224)})
    assert device.stats.weight_bytes == after.weight_bytes


@pytest.mark.models
def test_the_pretrained_model_matches_numpy_and_sees_a_cat(device, resnet, capsys):
    classify = importlib.import_module("classify")
    state = classify.load_file(classify.hf_hub_download(classify.MODEL, "model.safetensors"))
    config = classify.read_config(classify.MODEL)["pretrained_cfg"]
    photo = classify.Image.fromarray(classify.data.chelsea())
    graph = resnet.build(device, state)
    for size, batch in [(160, 1), (64, 2)]:
        image = classify.prepare(photo, size, config)
        x = np.stack([image, image[:, :, ::-1]][:batch]).astype(np.float32)
        assert_allclose(graph.run({"images": x})["logits"], reference(state, x), atol=1e-3, rtol=0)
    dtype = "f16" if "f16" in device.info.features else "f32"
    classify.main(["--backend", device.info.backend, "--dtype", dtype, "--size", "160", "--plan"])
    _, best, *rest = capsys.readouterr().out.splitlines()
    assert "cat" in best
    assert any("conv2d + add + relu" in line for line in rest)
