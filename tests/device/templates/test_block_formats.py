"""Block formats against those who define them, and a user's own as the manual declares it."""

import re
from pathlib import Path

import gguf
import numpy as np
import onnxruntime
import pytest
from needs import need
from onnx import TensorProto, helper, numpy_helper

import shaderloom as sl
from shaderloom.templates.quantized import gguf_reference

GGUF = ["q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k"]
MANUAL = Path(__file__).parents[3] / "docs" / "quantization.md"


def random_blocks(rng, name, rows, depth):
    layout = getattr(gguf_reference, name)
    width = depth // layout.block_size * layout.block_bytes
    return layout.valid(rng.integers(0, 256, (rows, width), np.uint8))


@pytest.mark.parametrize("name", GGUF)
def test_gguf_blocks_decode_exactly_as_the_gguf_package_does(device, rng, name):
    blocks = random_blocks(rng, name, 7, 768)
    expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])
    got = getattr(sl.ops, f"dequantize_{name}")(device.tensor(blocks, dtype="u8"))
    np.testing.assert_array_equal(got.numpy(), expected)
    reference = getattr(gguf_reference, f"dequantize_{name}")(blocks)
    np.testing.assert_array_equal(np.float32(reference), expected)


def test_a_graph_holds_one_copy_of_a_table_that_it_reads_both_ways(device, rng):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(rng.standard_normal((40, 64), np.float32), kind)
    table = gguf.dequantize(blocks, kind)
    held_before = device.stats.weight_bytes
    graph = sl.Graph(device)
    weight = graph.weight(blocks, dtype="u8")
    rows = sl.ops.dequantize_q8_0(weight, graph.input("tokens", ("T",), "i32"))
    graph.output("logits", sl.ops.matmul_q8_0(rows, weight))
    logits = graph.run({"tokens": np.int32([3, -1])})["logits"]
    np.testing.assert_allclose(logits, table[[3, -1]] @ table.T, atol=1e-4)
    assert device.stats.weight_bytes - held_before == blocks.nbytes


@pytest.mark.parametrize("index", [7, -8])
def test_a_row_that_the_table_lacks_is_an_error(device, rng, index):
    blocks = device.tensor(random_blocks(rng, "q4_0", 7, 32), dtype="u8")
    with pytest.raises(sl.Error, match="dequantize_q4_0: an index is out of range"):
        sl.ops.dequantize_q4_0(blocks, device.tensor([0, index])).numpy()


def test_bytes_of_another_format_are_refused(device, rng):
    blocks = device.tensor(random_blocks(rng, "q5_0", 2, 32), dtype="u8")
    with pytest.raises(sl.Error, match="whole number of blocks"):
        sl.ops.dequantize_q4_0(blocks)
    with pytest.raises(sl.Error, match="`weight` must have the shape"):
        sl.ops.matmul_q4_0(device.tensor(np.ones((1, 32))), blocks)


def onnx_runtime(op, a, constants, result, **attrs):
    node = helper.make_node(op, ["a", *constants], ["y"], **attrs)
    graph = helper.make_graph(
        [node],
        op,
        [helper.make_tensor_value_info("a", helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)],
        [helper.make_tensor_value_info("y", result, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"a": a})[0]


@pytest.mark.parametrize(
    ("bits", "group", "depth", "zeros"),
    [
        (4, 32, 96, "zero_points"),
        (4, 16, 43, "zero_points"),
        (4, 64, 200, "zeros"),
        (8, 32, 72, "zero_points"),
        (2, 32, 160, None),
    ],
)
def test_matmul_nbits_matches_onnx_runtime(device, rng, bits, group, depth, zeros):
    columns, groups = 11, -(-depth // group)
    a = rng.standard_normal((3, depth), np.float32)
    parts = {
        "weight": rng.integers(0, 256, (columns, groups, group * bits // 8), np.uint8),
        "scales": rng.standard_normal((columns, groups), np.float32) / 2**bits,
    }
    if zeros == "zero_points":
        parts[zeros] = rng.integers(0, 256, (columns, -(-groups * bits // 8)), np.uint8)
    elif zeros:
        parts[zeros] = np.float32(rng.uniform(0, 15, (columns, groups)))
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": group}
    expected = onnx_runtime(
        "MatMulNBits", a, parts, TensorProto.FLOAT, domain="com.microsoft", **sizes
    )
    tensors = {
        name: device.tensor(part, dtype="u8" if part.dtype == np.uint8 else "f32")
        for name, part in parts.items()
    }
    y = sl.ops.matmul_nbits(device.tensor(a), **tensors, bits=bits)
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-4)


def test_matmul_integer_matches_onnx_runtime(device, rng):
    a = rng.integers(0, 256, (2, 9, 75), np.uint8)
    parts = {
        "b": rng.integers(0, 256, (75, 13), np.uint8),
        "a_zero": np.array(113, np.uint8),
        "b_zero": rng.integers(0, 256, 13, np.uint8),
    }
    expected = onnx_runtime("MatMulInteger", a, parts, TensorProto.INT32)
    y = sl.ops.matmul_integer(*(device.tensor(part, dtype="u8") for part in (a, *parts.values())))
    np.testing.assert_array_equal(y.numpy(), expected)


@pytest.fixture(scope="module")
def manual_library(write_specs, build_library):
    """The manual's example: each block of code whose first line names a file."""
    need("recent-shaderc")  # a format gets the tensor-core kernels too
    blocks = re.findall(r"```\w+\n(?:#|//) specs/(\S+)\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    assert len(blocks) == 3
    specs = write_specs(dict(blocks))
    return specs, build_library(specs)


def test_the_manuals_format_passes_check_and_matches_gguf(device, rng, manual_library):
    specs, library = manual_library
    report = sl.check(specs, library=library, op="dequantize_q4_1", device=device, effort="quick")
    assert report.having("passed")
    kind = gguf.GGMLQuantizationType.Q4_1
    blocks = gguf.quantize(rng.standard_normal((9, 96), np.float32), kind)
    expected = gguf.dequantize(blocks, kind)
    weight = device.tensor(blocks, dtype="u8")
    np.testing.assert_allclose(library.ops.dequantize_q4_1(weight).numpy(), expected, atol=1e-6)
    for rows in (1, 3, 70):
        a = rng.standard_normal((rows, 96), np.float32)
        y = library.ops.matmul_q4_1(device.tensor(a), weight)
        np.testing.assert_allclose(y.numpy(), a @ expected.T, atol=1e-4)


def test_check_names_a_preparation_that_is_wrong(write_specs, tmp_path):
    spec = """
        op: copy
        inputs: {x: N}
        outputs: {y: N}
        check: {prepare: {z: valid}}
        kernels: {plain: {template: copy.wgsl.j2}}
    """
    shader = "fn element(i: u32) -> f32 { return load_x(i); }"
    with pytest.raises(sl.Error, match="`z` is not an input of `copy`"):
        sl.generate(write_specs({"copy.yaml": spec, "copy.wgsl.j2": shader}), tmp_path / "out")
