"""Old opsets, function bodies, high ranks, narrow dtypes and the user's own mappings."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_fixtures import compare, model_of

import shaderloom as sl
from shaderloom import ops


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def with_any_rank(text, *args, **weights):
    model = model_of(text, *args, **weights)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return model


def refusal(model, device, **options):
    with pytest.raises(sl.Error) as caught:
        sl.load_onnx(model, device, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "a = Clip<max = 0.5>(x)  y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(a)"),
        (7, "a = Dropout<ratio = 0.5>(x)  y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(a)"),
        (8, "a = BatchNormalization<spatial = 1>(x, v, v, v, v)  y = Softmax<axis = 2>(a)"),
        (9, "a = Slice<starts = [1], ends = [-1], axes = [3]>(x)  y, i = TopK<k = 2>(a)"),
        (9, 'y = Upsample<mode = "linear">(x, grow)'),
        (9, "y = Scatter<axis = 3>(x, at, seven)"),
        (10, "y = Resize(x, mixed)"),
        (10, "a = ReduceLogSum<axes = [0]>(e)  y = Add(x, a)"),
        (10, "a = SpaceToDepth<blocksize = 2>(x)  b = Elu(a)  y = DepthToSpace<blocksize = 2>(b)"),
    ],
)
def test_old_opsets(device, rng, opset, body):
    weights = {"v": [0.5, 2], "grow": [1, 1, 2, 3], "mixed": [1, 1, 0.6, 1.7], "e": [1, 2]}
    weights = {name: np.float32(array) for name, array in weights.items()}
    weights |= {"at": [[[[2]]]], "seven": np.float32([[[[7]]]])}
    model = with_any_rank(f"(float[1, 2, H, 6] x) => (float y) {{ {body} }}", opset, **weights)
    compare(device, model, {"x": normal(rng, 1, 2, 4, 6)}, {"x": normal(rng, 1, 2, 10, 6)})


def test_a_function_body_keeps_f32_between_its_steps(device):
    model = model_of(
        "(float16[4] x) => (float16[4] y) { y = MeanVarianceNormalization<axes = [0]>(x) }"
    )
    with sl.load_onnx(model, device) as graph:
        y = graph.run({"x": np.float16([-900, 900, -900, 900])})["y"]
    np.testing.assert_array_equal(y, np.float16([-1, 1, -1, 1]), strict=True)


def test_tile_by_constant_and_by_fed_counts(device, rng):
    body = "=> (float y) { y = Tile(x, counts) }"
    x = normal(rng, 2, 1, 3, 2, 2)
    compare(
        device, with_any_rank(f"(float[A, 1, 3, B, 2] x) {body}", counts=[2, 3, 2, 2, 2]), {"x": x}
    )
    fed = with_any_rank(f"(float[A, 1, 3, B, 2] x, int64[5] counts) {body}")
    counts = [(1, 1, 1, 1, 1), (2, 2, 1, 3, 1), (1, 0, 2, 1, 1)]
    compare(device, fed, *({"x": x, "counts": np.array(each)} for each in counts))


@pytest.mark.parametrize(
    "body",
    [
        "y = Transpose(x)",
        "t = Transpose<perm = [0, 3, 1, 6, 4, 2, 7, 5]>(x)  y = Flatten<axis = 3>(t)",
        "f = Flatten(x)  n = Neg(f)  s = Shape(x)  r = Reshape(n, s)  y = Concat<axis = -3>(r, x)",
        "g = Gather<axis = 2>(x, one)  u = Unsqueeze(g, axes)  y = Expand(u, grown)",
        "a, b = Split<axis = 1, num_outputs = 2>(x)  y = Squeeze(b, ones)",
        "s = Slice(x, starts, ends, axes)  y = Tile(s, counts)",
    ],
)
def test_movement_at_rank_8(device, rng, body):
    weights = {"one": 1, "ones": [1], "axes": [2, -2], "starts": [1, 0], "ends": [9, -1]}
    weights |= {"grown": [2, 1, 1, 1, 1, 3, 1], "counts": [2, 1, 2, 1, 2, 1, 1, 2]}
    model = with_any_rank(f"(float[N, 2, 3, 2, 2, M, 2, 3] x) => (float y) {{ {body} }}", **weights)
    compare(device, model, *({"x": normal(rng, n, 2, 3, 2, 2, n + 1, 2, 3)} for n in (2, 1)))


@pytest.mark.parametrize(("rows", "axis"), [("N", 2), ("M", -1)])
def test_elements_are_gathered_at_rank_7(device, rng, rows, axis):
    model = with_any_rank(f"""(float[N, 2, 3, 2, 2, 2, 3] x, int64[{rows}, 1, 2, 2, 2, 2, 3] i)
        => (float y) {{ y = GatherElements<axis = {axis}>(x, i) }}""")
    indices = rng.integers(-3, 3, (3 if rows == "N" else 2, 1, 2, 2, 2, 2, 3))
    compare(device, model, {"x": normal(rng, 3, 2, 3, 2, 2, 2, 3), "i": indices})


def test_a_size_that_data_gives_keeps_its_known_length(device, rng):
    """As Mask R-CNN scales each mask to its box."""
    model = with_any_rank(
        """(float[1, 1, 3, 3] x, int64[N, 1] boxes) => (float y) {
            side = Gather(boxes, zero)  sizes = Concat<axis = 0>(ones, side, side)
            y = Resize<mode = "linear">(x, , , sizes)
        }""",
        zero=0,
        ones=[1, 1],
    )
    x = normal(rng, 1, 1, 3, 3)
    compare(device, model, *({"x": x, "boxes": np.array([[side], [9]])} for side in (5, 2)))


def test_shape_arithmetic_that_is_malformed_is_refused(device):
    model = with_any_rank("(float[N] x) => (int64 y) { y = Tile(a, b) }", a=[1], b=[[2]])
    assert "Tile: " in refusal(model, device)


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("f16", 1e-2)])
def test_elementwise_ops_at_rank_7(device, rng, precision, tolerance):
    model = with_any_rank(
        """(float[N, 2, 3, 2, 2, 2, 3] x, float[M, 1, 3, 1, 2, 1, 1] b)
        => (float y, bool above, int64 count) {
            sum = Add(x, b)  gate = Sigmoid(sum)  gated = Mul(sum, gate)  scaled = Mul(gated, w)
            above = Greater(x, b)  count = Cast<to = 7>(above)  clipped = Clip(scaled, low)
            y = Where(above, clipped, fill)
        }""",
        w=normal(rng, 1, 2, 1, 1, 1, 2, 3),
        low=np.float32(-0.25),
        fill=np.full([1] * 7, 3, np.float32),
    )
    feeds = (
        {"x": normal(rng, n, 2, 3, 2, 2, 2, 3), "b": normal(rng, m, 1, 3, 1, 2, 1, 1)}
        for n, m in ((2, 2), (1, 3))
    )
    compare(device, model, *feeds, precision=precision, tolerance=tolerance)


def test_softmax_at_rank_7_is_refused(device):
    model = with_any_rank("(float[2, 2, 2, 2, 2, 2, 2] x) => (float y) { y = Softmax(x) }")
    assert "past rank 6, only movement and elementwise ops run" in refusal(model, device)


def test_bf16_is_computed_in_f32_and_rounded(device, rng):
    x, w = (normal(rng, *shape).astype(ml_dtypes.bfloat16) for shape in [(3, 80), (80, 2)])
    model = model_of("(bfloat16[N, 80] x) => (bfloat16[N, 2] y) { y = MatMul(x, w) }", w=w)
    with sl.load_onnx(model, device) as graph:
        y = graph.run({"x": x})["y"]
    assert y.dtype == x.dtype
    np.testing.assert_allclose(np.float32(y), np.float32(x) @ np.float32(w), 2**-8, 1e-5)


def test_bytes_where_no_kernel_takes_them(device, rng):
    model = with_any_rank("""(uint8[1, 1, 4, 4] x) => (uint8 y, int64 at, int8 s) {
        p = MaxPool<kernel_shape = [2, 2]>(x)  y = ReduceMax(p)  at = ArgMax<axis = 3>(x)
        s = Cast<to = 3>(x)
    }""")
    compare(device, model, {"x": rng.integers(0, 256, (1, 1, 4, 4), np.uint8)})


def test_a_u32_that_i32_cannot_hold_is_an_error(device):
    model = model_of("(uint32[1] x) => (int64[1] y) { y = Cast<to = 7>(x) }")
    compare(device, model, {"x": np.uint32([2**31 - 1])})
    with sl.load_onnx(model, device) as graph, pytest.raises(sl.Error):
        graph.run({"x": np.uint32([2**31])})


def test_any_op_maps_to_the_users_kernel(device, example, rng):
    model = model_of(
        """(float[N, 4] x) => (float[N, 4] y, int32[N] at) {
            s = Sigmoid(x)  m = Mul(x, s)  y, at = custom.Both<shift = 2.0>(m, "", factor)
        }""",
        factor=np.float32(3),
    )

    def both(x, missing, factor, *, shift, graph):
        assert missing is None
        scales = graph.weight(graph.host(np.repeat, factor, 4))
        scaled = example.ops.scale_shift(x, scales, shift=shift)
        return scaled, ops.argmax(x, axis=1)

    x = normal(rng, 5, 4)
    with sl.load_onnx(model, device, ops={"custom.Both": both, "Sigmoid": ops.relu}) as graph:
        results = graph.run({"x": x})
    squares = x * np.maximum(x, 0)  # and not the silu that the nodes would have been fused to
    np.testing.assert_allclose(results["y"], 3 * squares + 2, 1e-6)
    np.testing.assert_array_equal(results["at"], np.int32(squares.argmax(1)), strict=True)


def test_a_models_own_function_is_inlined_unless_it_is_mapped(device, rng):
    model = model_of("(float[N] x) => (float[N] y) { y = custom.Twice(x) }")
    header = '<domain: "custom", opset_import: ["" : 18]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Twice (a) => (b) { b = Add(a, a) }")
    )
    x = normal(rng, 3)
    compare(device, model, {"x": x})
    with sl.load_onnx(model, device, ops={"custom::Twice": ops.neg}) as graph:
        np.testing.assert_array_equal(graph.run({"x": x})["y"], -x)


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        (lambda x: x, "cannot be called with (x, size=)"),
        (lambda x, size: 1 / 0, "raised ZeroDivisionError at " + __file__),
        (lambda x, size: np.ones(3), "must return values"),
        (lambda x, size: (), "only 0 of its 1 outputs"),
        (lambda x, size: x if x.shape[0] == size else -x, "not known until the graph runs"),
        (lambda x, size: ops.softmax(ops.cast(x, "i32")), "`softmax` on i32 is not supported"),
    ],
)
def test_a_bad_mapping_is_listed_with_the_rest(device, mapping, cause):
    body = "a = custom.Mine<size = 2>(x)  y = custom.Other(a)"
    model = model_of(f"(float[N] x) => (float[N] y) {{ {body} }}")
    message = refusal(model, device, ops={"custom.Mine": mapping})
    assert cause in message and "custom.Other: the op is not supported" in message
    assert "`ops` maps op names" in refusal(model, device, ops={"custom.Mine": 3})
