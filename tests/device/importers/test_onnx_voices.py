"""Published text-to-speech models against ONNX Runtime, with their noise fixed."""

import numpy as np
import onnx
import pytest
from onnx_fixtures import compare, oracle

import shaderloom as sl

pytestmark = pytest.mark.models


def download(*names):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(*names)


def test_piper(device, rng):
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    model = onnx.load(path)
    # Both runtimes get the same noise, as a function of the tensor that gives its shape.
    table = rng.standard_normal((1, 192, 512), np.float32)
    constants = {"noise": table, "origin": np.zeros(3, np.int64)}
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, constants.values(), constants))
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "RandomNormalLike":
            shape = onnx.helper.make_node("Shape", node.input, [f"shape {index}"])
            node.CopyFrom(
                onnx.helper.make_node("Slice", ["noise", "origin", *shape.output], node.output)
            )
            model.graph.node.insert(index, shape)
    feeds = [
        {
            "input": rng.integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0.667, 1, 0.8]),
        }
        for length in (9, 14)
    ]
    compare(device, model, *feeds, tolerance=1e-3)

    with sl.load_onnx(path, device, seed=0) as graph:
        first, second = (graph.run(feeds[0])["output"] for _ in range(2))
    assert np.isfinite(first).all() and not np.array_equal(first, second)


def test_kokoro(device, rng):
    """Its noise is the phase of bins that hold only rounding errors, so the spectrum is fixed."""
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    name = stft.output[0]
    model.graph.output.append(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
    )
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": rng.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.float32([3]),
    }
    expected = oracle(model)(feeds)
    with sl.load_onnx(model, device) as graph:
        found = graph.run(feeds)
    np.testing.assert_allclose(found[name], expected[name], 0, 5e-3, strict=True)
    assert np.isfinite(found["waveform"]).all()

    def fixed(*_, graph, onesided=1):
        return graph.weight(expected[name])

    with sl.load_onnx(model, device, ops={"STFT": fixed}) as graph:
        waveform = graph.run(feeds)["waveform"]
    peak = np.abs(expected["waveform"]).max()
    np.testing.assert_allclose(waveform, expected["waveform"], 0, 1e-4 * peak, strict=True)
