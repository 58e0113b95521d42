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


def exact_spectrum(signal, window, step):
    """An STFT in float64. Its zeros are just above 0, where PyTorch's phase is pi and not -pi."""
    frames = np.lib.stride_tricks.sliding_window_view(signal.astype(float), len(window), -1)
    spectrum = np.fft.rfft(frames[:, ::step] * window)
    parts = spectrum.real, np.where(spectrum.imag == 0, 1e-30, spectrum.imag)
    return np.stack(parts, -1).astype(np.float32)


def test_kokoro(device, rng):
    """Its vocoder reads the phase of bins that hold only rounding errors.

    So the whole model may differ from ONNX Runtime by about as much as ONNX Runtime does from
    itself with an exact STFT. Given the same spectrum, the two must agree closely.
    """
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    stft, exp = (next(n for n in model.graph.node if n.op_type == op) for op in ("STFT", "Exp"))
    # The waveform is the inverse STFT of these log magnitudes.
    signal, spectrum, magnitudes = stft.input[0], stft.output[0], exp.input[0]
    ports = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in (spectrum, signal, magnitudes)
    ]
    model.graph.output.extend(ports)
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": rng.normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.float32([3]),
    }
    expected = oracle(model)(feeds)
    with sl.load_onnx(model, device) as graph:
        found = graph.run(feeds)
    np.testing.assert_allclose(found[spectrum], expected[spectrum], 0, 5e-3, strict=True)

    def fixed(*_, graph, onesided=1):
        return graph.weight(expected[spectrum])

    with sl.load_onnx(model, device, ops={"STFT": fixed}) as graph:
        waveform = graph.run(feeds)["waveform"]
    peak = np.abs(expected["waveform"]).max()
    np.testing.assert_allclose(waveform, expected["waveform"], 0, 1e-4 * peak, strict=True)

    weights = {each.name: each for each in model.graph.initializer}
    step, window = (onnx.numpy_helper.to_array(weights[name]) for name in stft.input[1:3])
    model.graph.node.remove(stft)
    model.graph.input.append(ports[0])
    exact = oracle(model)(feeds | {spectrum: exact_spectrum(expected[signal], window, int(step))})
    ours, own = (
        np.sqrt(np.mean((each[magnitudes] - expected[magnitudes]) ** 2)) for each in (found, exact)
    )
    print(f"log magnitudes: {ours:.2f} from ONNX Runtime's, which an exact STFT moves by {own:.2f}")
    assert ours < 2 * own
