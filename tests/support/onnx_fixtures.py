"""Small ONNX models from text, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnxruntime

import shaderloom as sl


def model_of(text, opset=18, **weights):
    """`text` is a graph in ONNX's own syntax, without its name."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "custom" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} test {text}")
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def oracle(model):
    """A function from feeds to outputs by name, on the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Without this, its products of u8 and i8 saturate on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def compare(device, model, *feeds, precision="f32", tolerance=1e-4):
    """Run one graph on each set of feeds against the oracle, and give its last plan."""
    expect = oracle(model)
    with sl.load_onnx(model, device, precision=precision) as graph:
        for each in feeds:
            found, expected = graph.run(each), expect(each)
            assert found.keys() == expected.keys()
            for name, array in expected.items():
                slack = tolerance if array.dtype.kind == "f" else 0
                np.testing.assert_allclose(found[name], array, 0, slack, strict=True)
        return graph.plan()


def tokens(rng, batch, length, words):
    """A BERT's feeds. All rows but the first are padded."""
    live = np.append(length, rng.integers(1, length + 1, batch - 1))
    return {
        "input_ids": rng.integers(0, words, (batch, length)),
        "attention_mask": (np.arange(length) < live[:, None]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }
