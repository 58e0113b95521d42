"""Shapes that depend on data, branches, loops and sequences."""

import gc

import numpy as np
import pytest
from onnx_fixtures import compare, model_of

import shaderloom as sl


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def test_shapes_follow_what_the_device_computes(device, rng):
    model = model_of(
        """(float[N] d, float[N, 4] x) => (float[?] steps, float[?, 4] tiles, float[?, 4] rest) {
            e = Abs(d)  f = Relu(e)  total = ReduceSum<keepdims = 0>(f)  n = Cast<to = 7>(total)
            r = Range(zero, n, one)  steps = Cast<to = 1>(r)
            ns = Unsqueeze(n, zeros)  shape = Concat<axis = 0>(ns, four)
            row = Slice(x, zeros, ones)  tiles = Expand(row, shape)
            ends = Concat<axis = 0>(ns, end)  rest = Slice(x, origin, ends)
        }""",
        **{"zero": 0, "one": 1, "zeros": [0], "ones": [1], "four": [4]},
        **{"origin": [0, 0], "end": [2**63 - 1]},
    )
    feeds = (
        {"d": np.float32(d), "x": normal(rng, len(d), 4)} for d in ([1, 1, 0], [3, -4, 0], [0])
    )
    compare(device, model, *feeds)
    with sl.load_onnx(model, device) as graph:
        assert graph.outputs["tiles"].shape[1] == 4
        assert len(list(graph._outlines())) == 2  # all three shapes need one read


BRANCH = """(float[N, 3] x, float[3, 3] m) => (float[?, 3] y, int64[?] s) {
    total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)  shape = Shape(x)
    z, s = If(positive) <
        then_branch = yes () => (float[?, 3] a, int64[?] b) {
            p = MatMul(x, w)  a = Reshape(p, shape)  b = Identity(shape)
        },
        else_branch = no () => (float[?, 3] c, int64[?] d) {
            c = Concat<axis = 0>(x, m)  d = Constant<value_ints = [7]>()
        }>
    y = MatMul(z, w)
}"""


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("f16", 5e-2)])
def test_a_branch_follows_the_data(device, rng, precision, tolerance):
    model = model_of(BRANCH, zero=np.float32(0), w=normal(rng, 3, 3))
    xs = [sign * np.abs(normal(rng, rows, 3)) for sign, rows in [(1, 2), (-1, 2), (1, 5), (-1, 1)]]
    feeds = ({"x": x, "m": normal(rng, 3, 3)} for x in xs)
    plan = compare(device, model, *feeds, precision=precision, tolerance=tolerance)
    assert "concat" in [record.op for record in plan]


def test_a_graph_frees_its_branches(device, rng):
    gc.collect()
    before = device.stats.weight_bytes
    with sl.load_onnx(model_of(BRANCH, zero=np.float32(0), w=normal(rng, 3, 3)), device) as graph:
        graph.run({"x": np.ones((2, 3), np.float32), "m": normal(rng, 3, 3)})
        assert device.stats.weight_bytes > before
    assert device.stats.weight_bytes == before


SQUEEZE = """(float[{rows}, 3] x) => (float[?] y) {{
    n = Shape<end = 1>(x)  single = Equal(n, ones)
    z = If(single) <
        then_branch = yes () => (float[3] a) {{ a = Squeeze(x, zeros) }},
        else_branch = no () => (float[?, 3] b) {{ b = Identity(x) }}>
    r = Relu(z)  y = ReduceSum<keepdims = 0>(r, last)
}}"""


def test_branches_may_differ_in_rank(device, rng):
    model = model_of(SQUEEZE.format(rows="N"), ones=[1], zeros=[0], last=[-1])
    model.graph.output[0].type.tensor_type.ClearField("shape")
    compare(device, model, *({"x": normal(rng, rows, 3)} for rows in (1, 4)))


def test_an_op_that_needs_a_rank_gets_that_of_one_branch(device, rng):
    text = SQUEEZE.format(rows="N").replace("Relu(z)", "Softsign(z)  t = Flatten(r)")
    text = text.replace("(r, last)", "(t, last)")
    model = model_of(text, ones=[1], zeros=[0], last=[-1])
    compare(device, model, {"x": normal(rng, 1, 3)})
    with sl.load_onnx(model, device) as graph, pytest.raises(sl.Error, match="loaded for rank 1"):
        graph.run({"x": normal(rng, 2, 3)})


def test_a_loop_that_cannot_end_is_refused(device):
    model = model_of("""(float[1] x) => (float[1] y) {
        y = Loop("", "", x) <body = turn (int64 i, bool on, float[1] a) => (bool on, float[1] b) {
            b = Neg(a)
        }>
    }""")
    with pytest.raises(sl.Error, match="neither a count nor a condition"):
        sl.load_onnx(model, device)


def test_a_branch_that_fixed_shapes_decide_costs_nothing(device, rng):
    model = model_of(SQUEEZE.format(rows=4), ones=[1], zeros=[0], last=[-1])
    with sl.load_onnx(model, device) as graph:
        assert {record.op for record in graph.plan()} <= {"relu", "sum"}


GROWING = """(float[1, 3] x, int64 most, bool start) => (float[?, 3] rows, float[?, 3] sums) {
    rows, sums = Loop(most, start, x) <body = turn (int64 i, bool on, float[?, 3] old)
    => (bool again, float[?, 3] new, float[3] sum) {
        f = Cast<to = 1>(i)  row = Add(x, f)  new = Concat<axis = 0>(old, row)
        sum = ReduceSum<keepdims = 0>(new, zeros)  top = ReduceMax<keepdims = 0>(sum)
        again = Less(top, limit)
    }>
}"""


def test_a_loop_stops_at_its_limit_or_its_condition(device):
    model, x = model_of(GROWING, zeros=[0], limit=np.float32(20)), np.float32([[0, 1, -1]])
    cases = [(3, True), (100, True), (0, True), (5, False)]
    feeds = [{"x": x, "most": np.array(most), "start": np.array(start)} for most, start in cases]
    compare(device, model, *feeds)
    with sl.load_onnx(model, device) as graph:
        graph.run(feeds[0])
        turns = [
            [r.op for r in records].count("less") for records in (graph.plan(), graph.profile())
        ]
    assert turns == [1, 3]


@pytest.mark.parametrize("length", ["3", "T"], ids=["unrolled", "looped"])
def test_scan_in_both_directions(device, rng, length):
    model = model_of(
        f"""(float[2] h, float[2, {length}] x) => (float[2] last, float[2, ?] all) {{
            last, all = Scan<
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = turn (float[2] old, float[2] item) => (float[2] new, float[2] seen) {{
                    a = Mul(old, w)  new = Add(a, item)  seen = Identity(new)
                }}>(h, x)
        }}""",
        w=np.float32([0.5, -0.9]),
    )
    lengths = (3, 70, 1) if length == "T" else (3,)
    compare(device, model, *({"h": normal(rng, 2), "x": normal(rng, 2, n)} for n in lengths))


@pytest.mark.parametrize("axis", [0, 1])
def test_repeat_interleave_as_pytorch_exports_it(device, rng, axis):
    model = model_of(
        f"""(float[A, B] x, int64[N] counts) => (float[?, ?] y) {{
            parts = SplitToSequence<axis = {axis}>(x)  n = SequenceLength(parts)
            none = SequenceEmpty()
            all = Loop(n, "", none) <body = turn (int64 i, bool on, seq(float) old)
            => (bool again, seq(float) new) {{
                part = SequenceAt(parts, i)  count = Gather(counts, i)  sizes = Pow(count, which)
                wide = Expand(part, sizes)  new = SequenceInsert(old, wide)  again = Identity(on)
            }}>
            y = ConcatFromSequence<axis = {axis}>(all)
        }}""",
        which=[1 - axis, axis],
    )
    feeds = (
        {"x": np.moveaxis(normal(rng, len(counts), 2), 0, axis).copy(), "counts": np.array(counts)}
        for counts in ([2, 1, 3], [1, 0, 2, 4])
    )
    compare(device, model, *feeds)


@pytest.mark.parametrize("rows", ["5", "N"])
def test_sequences_are_edited(device, rng, rows):
    model = model_of(
        f"""(float[{rows}, 2] x, float[2] row, int64 at)
        => (float[2, ?] y, float[2] z, float[2] w) {{
            a = SplitToSequence<keepdims = 0>(x)  b = SequenceErase(a, one)
            c = SequenceInsert(b, row, back)  d = SequenceErase(c)  w = SequenceAt(d, one)
            y = ConcatFromSequence<axis = -1, new_axis = 1>(d)  z = SequenceAt(c, at)
        }}""",
        one=1,
        back=-2,
    )
    feeds = {"x": normal(rng, 5, 2), "row": normal(rng, 2)}
    compare(device, model, *(feeds | {"at": np.array(at)} for at in (2, -1)))
    with sl.load_onnx(model, device) as graph, pytest.raises(sl.Error, match="5 is out of range"):
        graph.run(feeds | {"at": np.array(5)})


@pytest.mark.parametrize("rows", ["3", "N"])
def test_a_sequence_is_mapped(device, rng, rows):
    model = model_of(f"""(float[{rows}, 2] x, float[2] shift, float[2] scale)
        => (float[?, 2] y, float[?, 2] z) {{
            rows = SplitToSequence(x)
            sums, products = SequenceMap(rows, shift, rows) <
                body = each (float[1, 2] a, float[2] b, float[1, 2] c)
                => (float[1, 2] sum, float[1, 2] product) {{
                    sum = Add(a, b)  product = Mul(c, scale)
                }}
            >
            y = ConcatFromSequence<axis = 0>(sums)  z = ConcatFromSequence<axis = 0>(products)
        }}""")
    feeds = {"x": normal(rng, 3, 2), "shift": normal(rng, 2), "scale": normal(rng, 2)}
    compare(device, model, feeds)


def test_what_a_body_lacks_is_listed(device):
    text = BRANCH.replace("MatMul(x, w)", "custom.Yes(x)").replace("Concat<axis = 0>", "custom.No")
    with pytest.raises(sl.Error, match=r"(?s)custom.Yes: the op is not.*custom.No: the op is not"):
        sl.load_onnx(model_of(text, zero=np.float32(0), w=np.eye(3, dtype=np.float32)), device)
