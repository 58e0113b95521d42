"""Quantized models match ONNX Runtime, and their weights stay packed on the device."""

import ml_dtypes
import numpy as np
import pytest
from onnx import reference
from onnx_fixtures import compare, model_of, oracle, tokens
from onnx_nodes import Weight, node_model

import shaderloom as sl

RNG = np.random.default_rng(0)
I4, U4 = ml_dtypes.int4, ml_dtypes.uint4


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def codes(dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return np.asarray(RNG.integers(info.min, info.max + 1, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(RNG.uniform(0.01, 0.03, shape), np.float32)


def quantized(dtype, *shape, each=()):
    """Codes, with a constant scale and zero point."""
    return [codes(dtype, *shape), Weight(scales(*each)), Weight(codes(dtype, *each))]


def held(operands):
    return [Weight(operands[0]), *operands[1:]]


MATMUL = "y = MatMul(x, w)"
#: A weight's dtype and shape, its scales' shape, its attributes, and what reads it.
WEIGHTS = {
    "per tensor": ("i1", (72, 64), (), "", MATMUL),
    "per column": ("u1", (72, 64), (64,), "<axis = 1>", MATMUL),
    "blocked int4": (I4, (72, 64), (3, 64), "<axis = 0, block_size = 32>", MATMUL),
    "gemm": (U4, (64, 72), (64, 5), "<block_size = 16>", "y = Gemm<transB = 1>(x, w, bias)"),
    "transposed": ("i1", (64, 72), (64,), "<axis = 0>", "t = Transpose(w)  y = MatMul(x, t)"),
    "along the sum": ("i1", (72, 64), (72,), "<axis = 0>", MATMUL),
    "table": ("u1", (72, 60), (), "", "y = Gather(w, ids)"),
    "blocked table": (I4, (72, 64), (72, 2), "<block_size = 32>", "y = Gather(w, ids)"),
    "filters": ("i1", (32, 16, 3, 3), (32,), "<axis = 0>", "y = Conv(image, w)"),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_dequantized_weight_stays_packed(device, name):
    dtype, shape, each, attrs, reader = WEIGHTS[name]
    rank = 4 if "Conv" in reader else 2
    model = model_of(
        f"""(float[M, 72] x, int64[3] ids, float[1, 16, 4, 4] image)
        => (float[{", ".join("?" * rank)}] y)
        {{ w = DequantizeLinear{attrs}(codes, scales, zeros)  {reader} }}""",
        21,
        codes=codes(dtype, *shape),
        scales=scales(*each),
        zeros=codes(dtype, *each),
        bias=normal(64),
    )
    feeds = {"x": normal(3, 72), "ids": np.array([5, -1, 70]), "image": normal(1, 16, 4, 4)}
    (expected,) = reference.ReferenceEvaluator(model).run(None, feeds)
    before = device.stats.weight_bytes
    with sl.load_onnx(model, device) as graph:
        np.testing.assert_allclose(graph.run(feeds)["y"], expected, 1e-4, 2e-4)
        assert device.stats.weight_bytes - before < 1.4 * np.prod(shape)
        if "MatMul" in reader and name != "along the sum":
            assert {record.op for record in graph.plan()} == {"matmul_nbits"}


@pytest.mark.parametrize("dtype", ["i1", "u2", I4])
def test_activations_and_float_weights_pass_through_codes(device, dtype):
    model = model_of(
        """(float[M, 40] x) => (float[M, 8] y) {
            a = QuantizeLinear(x, step, zero)  b = DequantizeLinear(a, step, zero)
            c = QuantizeLinear(w, steps, zeros)  d = DequantizeLinear(c, steps, zeros)
            y = MatMul(b, d)
        }""",
        21,
        step=np.float32(0.25),
        zero=np.array(3).astype(dtype),
        w=normal(40, 8),
        steps=scales(8),
        zeros=codes("i1", 8),
    )
    x = 4 * normal(3, 40)
    x[0, :4] = 0.125, 0.375, -1e6, 1e6  # ties go to even, and the ends saturate
    (expected,) = reference.ReferenceEvaluator(model).run(None, {"x": x})
    with sl.load_onnx(model, device) as graph:
        np.testing.assert_allclose(graph.run({"x": x})["y"], expected, 1e-4, 1e-3)
        assert "matmul_nbits" in {record.op for record in graph.plan()}


def test_gguf_blocks_stay_packed(device):
    blocks = codes("u1", 64, 2, 18)
    blocks[..., :2] = scales(64, 2, 1).astype("<f2").view("u1")
    model = model_of(
        """(float[M, 64] x, int64[2] ids) => (float[M, 64] y, float[2, 64] rows, float[M, 64] z) {
            w = DequantizePacked<format = "gguf:q4_0", shape = [64, 64]>(blocks)
            t = Transpose<perm = [1, 0]>(w)  y = MatMul(x, t)  rows = Gather(w, ids)
            z = MatMul(x, w)
        }""",
        29,
        blocks=blocks.ravel(),
    )
    feeds, before = {"x": normal(3, 64), "ids": np.array([5, -1])}, device.stats.weight_bytes
    with sl.load_onnx(model, device) as graph:
        found = graph.run(feeds).values()
        assert "matmul_q4_0" in {record.op for record in graph.plan()}
        assert device.stats.weight_bytes - before < 64 * 64
    for pair in zip(found, reference.ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(*pair, 1e-4, 1e-5)


RESULT = [Weight(np.float32(0.9)), Weight(np.uint8(120))]
FINE = [Weight(np.float32(0.03)), Weight(np.uint8(120))]
IMAGE = quantized("u1", 2, 4, 5, 6)
MS = "com.microsoft."
NBITS = {"K": 40, "N": 6, "block_size": 16}
#: Each has its op, its inputs and its attributes.
CASES = {
    "bytes": (
        "MatMulInteger",
        [codes("u1", 2, 3, 20), Weight(codes("i1", 20, 5)), codes("u1"), codes("i1", 5)],
        {},
    ),
    "bytes of batches": (
        "MatMulInteger",
        [codes("u1", 2, 3, 20), codes("u1", 2, 20, 5), None, codes("u1", 2, 1, 5)],
        {},
    ),
    "conv": (
        "ConvInteger",
        [IMAGE[0], Weight(codes("u1", 6, 2, 3, 2)), codes("u1"), codes("u1")],
        {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]},
    ),
    "conv of one axis": (
        "ConvInteger",
        [codes("u1", 2, 3, 9), Weight(codes("u1", 4, 3, 4))],
        {"auto_pad": "SAME_LOWER", "strides": [2]},
    ),
    "linear conv": (
        "QLinearConv",
        [
            *IMAGE,
            Weight(codes("i1", 4, 1, 3, 3)),
            Weight(scales(4)),
            Weight(np.int8([3] * 4)),
            *RESULT,
            Weight(i32 := np.int32([900, -4000, 0, 70])),
        ],
        {"group": 4, "pads": [1] * 4},
    ),
    "linear product": (
        "QLinearMatMul",
        [*quantized("u1", 3, 20), *held(quantized("i1", 20, 4, each=[4])), *RESULT],
        {},
    ),
    "gemm": (
        MS + "QGemm",
        [*quantized("u1", 3, 20), *held(quantized("i1", 4, 20)), i32, *RESULT],
        {"transB": 1},
    ),
    "dynamic product": (
        MS + "DynamicQuantizeMatMul",
        [normal(2, 3, 20), *held(quantized("i1", 20, 4, each=[4])), normal(4)],
        {},
    ),
    "resize": ("Resize", [IMAGE[0], None, Weight(np.float32([1, 1, 2, 2]))], {}),
    "add": (MS + "QLinearAdd", [*IMAGE, *quantized("u1", 6), *FINE], {}),
    "mul": (MS + "QLinearMul", [*IMAGE, *quantized("u1", 6), *FINE], {}),
    "sigmoid": (MS + "QLinearSigmoid", [*IMAGE, *FINE], {}),
    "leaky relu": (MS + "QLinearLeakyRelu", [*IMAGE, *FINE], {"alpha": 0.3}),
    "softmax": (
        MS + "QLinearSoftmax",
        [*IMAGE, Weight(np.float32(1 / 256)), Weight(np.uint8(0))],
        {"opset": 13},
    ),
    "global pool": (MS + "QLinearGlobalAveragePool", [*IMAGE, *FINE], {"channels_last": 1}),
    "pool": (MS + "QLinearAveragePool", [*IMAGE, *FINE], {"kernel_shape": [3, 3]}),
    "concat": (MS + "QLinearConcat", [*FINE, *IMAGE, *quantized("u1", 2, 1, 5, 6)], {"axis": 1}),
    "nbits": (
        MS + "MatMulNBits",
        [
            normal(2, 3, 40),
            *map(Weight, (codes("u1", 6, 3, 8), scales(18), codes("u1", 12))),
            None,
            Weight(normal(6)),
        ],
        NBITS,
    ),
    "nbits with float zeros": (
        MS + "MatMulNBits",
        [normal(40), *map(Weight, (codes("u1", 6, 3, 8), scales(6, 3), normal(6, 3)))],
        NBITS,
    ),
    "rows of bytes": (
        MS + "GatherBlockQuantized",
        [
            Weight(codes("u1", 9, 24)),
            np.array([[8, -2]]),
            Weight(scales(9, 3)),
            Weight(codes("u1", 9, 2)),
        ],
        {"block_size": 16},
    ),
    "rows of int4": (
        MS + "GatherBlockQuantized",
        [Weight(codes(I4, 9, 40)), np.array([[8, -2]]), Weight(scales(9, 2))],
        {"block_size": 32},
    ),
    "columns of uint4": (
        MS + "GatherBlockQuantized",
        [
            Weight(codes(U4, 32, 3, 4)),
            np.array([2, 0]),
            Weight(scales(2, 3, 4)),
            Weight(codes(U4, 2, 3, 4)),
        ],
        {"block_size": 16, "quantize_axis": 0, "gather_axis": 1},
    ),
}


CASES["interpolation"] = (*CASES["resize"][:2], {"mode": "linear"})
#: ONNX Runtime truncates interpolated bytes. Without VNNI it saturates these products, even in
#: its precise mode.
BY_REFERENCE = ("bytes", "linear product", "interpolation")


@pytest.mark.parametrize("name", [name for name in CASES if name not in BY_REFERENCE])
def test_an_op_matches_onnx_runtime(device, name):
    op, inputs, attrs = CASES[name]
    compare(device, *node_model(op, inputs, **attrs))


@pytest.mark.parametrize("name", BY_REFERENCE)
def test_an_op_matches_onnxs_reference(device, name):
    op, inputs, attrs = CASES[name]
    model, feeds = node_model(op, inputs, **attrs)
    with sl.load_onnx(model, device) as graph:
        (found,) = graph.run(feeds).values()
    (expected,) = reference.ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("x", [normal(5, 999), np.abs(normal(2, 3)), np.zeros((2, 3), np.float32)])
def test_dynamic_quantization(device, x):
    compare(device, *node_model("DynamicQuantizeLinear", [x], ("y", "scale", "zero")), tolerance=0)


def test_what_cannot_be_packed_is_refused(device):
    for op, inputs, attrs, cause in (
        ("DequantizeLinear", [codes("i1", 4, 6), scales(5)], {}, r"must have the shape \[6\]"),
        ("QuantizeLinear", [normal(4), scales()], {"output_dtype": 17}, "not supported"),
        (
            MS + "MatMulNBits",
            [*CASES["nbits"][1][:4], Weight(np.int32([1, 0] * 20))],
            NBITS,
            "g_idx",
        ),
    ):
        with pytest.raises(sl.Error, match=cause):
            sl.load_onnx(node_model(op, inputs, **attrs)[0], device)


@pytest.mark.models
def test_quantized_minilm(device, rng):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    floats = oracle(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    before, expect = device.stats.weight_bytes, oracle(path)
    with sl.load_onnx(path, device) as graph:
        errors = []
        for shape in (1, 1), (1, 5), (1, 8), (2, 4), (3, 7), (1, 12), (1, 32):
            feeds = tokens(rng, *shape, 30522)
            runs = graph.run, expect, floats
            found, expected, exact = (run(feeds)["last_hidden_state"] for run in runs)
            error, noise = (np.sqrt(np.mean((x - expected) ** 2)) for x in (found, exact))
            print(f"{shape}: RMS error {error:.2g}, against {noise:.2g} from quantizing")
            assert error < noise
            errors.append(error)
        # Many agree to the last bits. Where one code rounds the other way, each layer spreads that.
        assert sum(error < 1e-5 for error in errors) >= 3
        assert device.stats.weight_bytes - before < 24e6  # of 90 MB in f32
