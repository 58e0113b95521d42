"""Exported transformers reach the fused kernels, and give what their steps give."""

import numpy as np
import pytest
from onnx_fixtures import compare, model_of, oracle

import shaderloom as sl
from shaderloom.importers.onnx import fusions, recording

SPECIAL = [np.nan, np.inf, -np.inf]
INTEGERS = {f"i{n}".replace("-", "_"): [n] for n in (-1, 0, 1, 2, 3, 4, 8, 16)}
NUMBERS = {"zero": 0, "half": 0.5, "two": 2, "hidden": -np.inf}
CONSTANTS = INTEGERS | {name: np.float32(number) for name, number in NUMBERS.items()}


def fused_ops(device, monkeypatch, model, *feeds):
    """The ops of the last plan, once every run has matched the model with no rewrites.

    The first feeds are finite, and must match ONNX Runtime too.
    """
    with monkeypatch.context() as patch:
        patch.setattr(fusions, "fuse", lambda term: None)
        patch.setattr(recording, "merge_products", lambda model, most_bytes: model)
        with sl.load_onnx(model, device) as graph:
            stepwise = [graph.run(each) for each in feeds]
    with sl.load_onnx(model, device) as graph:
        for each, expected in [
            (feeds[0], oracle(model)(feeds[0])),
            *zip(feeds, stepwise, strict=True),
        ]:
            for name, found in graph.run(each).items():
                np.testing.assert_allclose(found, expected[name], 1e-4, 1e-5, name, strict=True)
        return list({record.outputs: record.op for record in graph.plan()}.values())


def normal(rng, **shapes):
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def spoiled(feeds, *names):
    """Each of the named inputs has NaN or an infinity in the last rows of a batch of its own."""
    feeds = {name: array.copy() for name, array in feeds.items()}
    for index, name in enumerate(names):
        feeds[name][index].flat[-2] = SPECIAL[index % 3]
    return feeds


def turned(x):
    return f"""{x}_a = Slice({x}, i0, i4, i3)  {x}_b = Slice({x}, i4, i8, i3)  {x}_n = Neg({x}_b)
        {x}_t = Concat<axis = -1>({x}_n, {x}_a)  {x}_c = Mul({x}, cos)  {x}_s = Mul({x}_t, sin)
        {x}_turned = Add({x}_c, {x}_s)"""


def repeated(x, how):
    if how == "gather":
        return f"{x}_all = Gather<axis = 1>({x}, order)"
    copies = f"Tile({x}_one, twice)" if how == "tile" else f"Expand({x}_one, {x}_five)"
    # The sizes are worked out from other inputs' shapes, as `torch.export` does it.
    return f"""{x}_p = Shape<start = 2, end = 3>(past_{x})  {x}_length = Add(tokens, {x}_p)
        {x}_five = Concat<axis = 0>(batch, i2, i2, {x}_length, i8)
        {x}_four = Concat<axis = 0>(batch, i4, {x}_length, i8)
        {x}_one = Unsqueeze({x}, i2)  {x}_many = {copies}
        {x}_all = Reshape({x}_many, {x}_four)"""


def decoder(rng, how, batches="BBBB"):
    """A layer's attention, with a cache and two queries' heads to each key's."""
    x, tables, past, mask = batches
    heads = "\n".join(
        f"""{n}_flat = MatMul(x, w{n})  {n}_sum = Add({n}_flat, b{n})
        {n}_split = Reshape({n}_sum, split)  new_{n} = Transpose<perm = [0, 2, 1, 3]>({n}_split)"""
        for n in "qkv"
    )
    weights = normal(rng, wq=(12, 32), wk=(12, 16), wv=(12, 16), bq=32, bk=16, bv=16)
    return model_of(
        f"""(float[{x}, T, 12] x, float[{tables}, 1, T, 8] cos, float[{tables}, 1, T, 8] sin,
        float[{past}, 2, P, 8] past_k, float[{past}, 2, Q, 8] past_v, bool[{mask}, 1, T, S] keep)
        => (float[?, 4, T, 8] y, float[?, 2, ?, 8] k, float[?, 2, ?, 8] v) {{
            batch = Shape<end = 1>(x)  tokens = Shape<start = 1, end = 2>(x)
            split = Concat<axis = 0>(batch, tokens, i_1, i8)
            {heads}  {turned("new_q")}  {turned("new_k")}
            k = Concat<axis = -2>(past_k, new_k_turned)  v = Concat<axis = 2>(past_v, new_v)
            {repeated("k", how)}  {repeated("v", how)}
            t = Transpose<perm = [0, 1, 3, 2]>(k_all)  a = Mul(new_q_turned, half)
            s = MatMul(a, t)  mask = Where(keep, zero, hidden)  m = Add(s, mask)  p = Softmax(m)
            n = IsNaN(p)  w = Where(n, zero, p)  y = MatMul(w, v_all)
        }}""",
        order=[0, 0, 1, 1],
        twice=[1, 1, 2, 1, 1],
        **{name: weight / 4 for name, weight in weights.items()},
        **CONSTANTS,
    )


def decoder_feeds(rng, batch, tokens, past):
    cache, tables = (batch, 2, past, 8), (batch, 1, tokens, 8)
    feeds = normal(rng, x=(batch, tokens, 12), cos=tables, sin=tables, past_k=cache, past_v=cache)
    keep = np.tile(np.tri(tokens, past + tokens, past, bool), (batch, 1, 1, 1))
    keep[-1, 0, 0] = False
    return feeds | {"keep": keep}


@pytest.mark.parametrize(
    ("how", "batches"),
    [("expand", "BBBB"), ("expand", "ABCD"), ("gather", "BBBB"), ("tile", "BBBB")],
)
def test_attention_with_a_cache_and_grouped_heads(device, rng, monkeypatch, how, batches):
    feeds = [decoder_feeds(rng, *sizes) for sizes in ((2, 3, 0), (6, 3, 2), (2, 1, 5))]
    feeds[1] = spoiled(feeds[1], "x", "past_k", "past_v", "cos", "x", "x")
    found = fused_ops(device, monkeypatch, decoder(rng, how, batches), *feeds)
    assert sorted(found) == [
        "attention",
        "extend_kv",
        "matmul",
        "where",
    ]


@pytest.mark.parametrize("interleaved", [0, 1])
def test_the_standard_rotary_and_attention_ops_share_a_dispatch(device, rng, interleaved):
    turn = f"RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4, interleaved = {interleaved}>"
    model = model_of(
        f"""(float[B, T, 16] a, float[B, T, 16] b, float[B, 2, P, 8] past, int64[B, T] ids)
        => (float[B, T, 16] y, float[B, 2, S, 8] k, float[B, 2, S, 8] v) {{
            q = {turn}(a, cos, sin, ids)  new = {turn}(b, cos, sin, ids)
            y, k, v = Attention<q_num_heads = 2, kv_num_heads = 2>(q, new, a, , past, past)
        }}""",
        23,
        **normal(rng, cos=(9, 2), sin=(9, 2)),
    )
    feeds = normal(rng, a=(2, 3, 16), b=(2, 3, 16), past=(2, 2, 4, 8))
    plan = compare(device, model, feeds | {"ids": rng.integers(0, 9, (2, 3))})
    assert "rotary_embedding" not in {record.op for record in plan}


def test_queries_and_keys_turn_in_one_dispatch_with_no_cache(device, rng, monkeypatch):
    model = model_of(
        f"""(float[B, 2, T, 8] q, float[B, 2, T, 8] k, float[B, 2, T, 8] v,
        float[1, 1, T, 8] cos, float[1, 1, T, 8] sin) => (float[B, 2, T, 8] y) {{
            {turned("q")}  {turned("k")}  t = Transpose<perm = [0, 1, 3, 2]>(k_turned)
            s = MatMul(q_turned, t)  p = Softmax(s)  y = MatMul(p, v)
        }}""",
        **CONSTANTS,
    )
    heads, tables = (3, 2, 3, 8), (1, 1, 3, 8)
    feeds = normal(rng, q=heads, k=heads, v=heads, cos=tables, sin=tables)
    found = fused_ops(device, monkeypatch, model, feeds, spoiled(feeds, "q", "k", "v"))
    assert found == ["extend_kv", "attention"]


def test_a_cache_is_narrowed_as_it_is_copied(device, rng):
    model, feeds = decoder(rng, "expand"), decoder_feeds(rng, 2, 3, 4)
    plan = compare(device, model, feeds, precision="f16", tolerance=2e-2)
    assert {record.dtype for record in plan if record.op in ("attention", "extend_kv")} == {"f16"}
    assert not [record for record in plan if record.shape == feeds["past_k"].shape]


def test_a_decoder_keeps_its_weights_by_rows(device, rng):
    model = model_of(
        """(float[1, 1, 32] x, float[1, 1, P, 8] past) => (float[1, 1, 8] y, float[1, 1, ?, 8] k) {
            n = RMSNormalization(x, scale)  y = MatMul(n, w)  new = Unsqueeze(y, i0)
            k = Concat<axis = 2>(past, new)
        }""",
        23,
        **normal(rng, scale=32, w=(32, 8)),
        **CONSTANTS,
    )
    plan = compare(device, model, normal(rng, x=(1, 1, 32), past=(1, 1, 3, 8)))
    assert "normed_matmul" in {record.op for record in plan}


def test_a_long_prompt_stores_no_scores(device, rng):
    with sl.load_onnx(decoder(rng, "expand"), device) as graph:
        shapes = {name: array.shape for name, array in decoder_feeds(rng, 1, 1, 0).items()}
        shapes |= {"x": (1, 2048, 12), "keep": (1, 1, 2048, 2048)}
        graph.resize(shapes | dict.fromkeys(("cos", "sin"), (1, 1, 2048, 8)))
        assert max(np.prod(record.shape) for record in graph.plan()) == 2048 * 2048


ROTATIONS = {
    "halves": f"{turned('x')}  y = Identity(x_turned)",
    "interleaved": """a = Slice(x, i0, i8, i3, i2)  b = Slice(x, i1, i8, i3, i2)  n = Neg(b)
        na = Unsqueeze(n, i_1)  aa = Unsqueeze(a, i_1)  p = Concat<axis = -1>(na, aa)
        shape = Shape(x)  t = Reshape(p, shape)  s = Mul(sin, t)  c = Mul(x, cos)  y = Add(s, c)""",
    "each half by itself": """a, b = Split<axis = -1, num_outputs = 2>(x)
        ac = Mul(a, cos)  bs = Mul(b, sin)  bc = Mul(b, cos)  as = Mul(a, sin)
        first = Sub(ac, bs)  second = Add(bc, as)  y = Concat<axis = 3>(first, second)""",
    "partial": f"""r = Slice(x, i0, i8, i3)  rest = Slice(x, i8, i16, i3)  {turned("r")}
        y = Concat<axis = -1>(r_turned, rest)""",
}


@pytest.mark.parametrize("name", ROTATIONS)
def test_rotary_embedding(device, rng, monkeypatch, name):
    size, width = 12 if name == "partial" else 8, 4 if "itself" in name else 8
    tables = f"float[C, T, 1, {width}]"
    model = model_of(
        f"""(float[B, T, 2, {size}] x, {tables} cos, {tables} sin) => (float[?, T, 2, {size}] y)
        {{ {ROTATIONS[name]} }}""",
        **CONSTANTS,
    )
    feeds = [
        normal(rng, x=(batch, 3, 2, size), cos=(rows, 3, 1, width), sin=(rows, 3, 1, width))
        for batch, rows in ((2 if name == "partial" else 1, 2), (3, 1), (3, 3))
    ]
    found = fused_ops(device, monkeypatch, model, *feeds[:2], spoiled(feeds[2], "x", "sin", "x"))
    assert [op for op in found if op != "concat" or width == 8] == ["rotate_heads"]


SCORES = {
    "shifted windows": """b = Add(s, bias)  g = Reshape(b, by_window)  h = Add(g, shifts)
        m = Reshape(h, by_batch)""",
    "filled by window": """g = Reshape(s, by_window)  keep = Greater(shifts, zero)
        h = Where(keep, g, hidden)  b = Reshape(h, by_batch)  m = Add(b, bias)""",
    "soft cap": "d = Div(s, two)  h = Tanh(d)  c = Mul(h, two)  m = Add(c, bias)",
    "a scale for each head": "c = Mul(scales, s)  m = Add(c, bias)",
    "a learnt scale": "e = Exp(scales)  c = Mul(s, e)  m = Mul(c, half)",
}


@pytest.mark.parametrize("name", SCORES)
def test_attention_with_reshaped_or_capped_scores(device, rng, monkeypatch, name):
    weights = normal(rng, bias=(1, 2, 5, 5), shifts=(1, 3, 1, 5, 5))
    weights["shifts"][0, 1, 0, 2] = -np.inf
    weights["scales"] = np.float32([0.25, -1.5]).reshape(2, 1, 1)
    model = model_of(
        f"""(float[B, 2, 5, 8] q, float[B, 2, 5, 8] k, float[B, 2, 5, 8] v)
        => (float[B, 2, 5, 8] y) {{
            t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  {SCORES[name]}
            p = Softmax(m)  y = MatMul(p, v)
        }}""",
        by_window=[-1, 3, 2, 5, 5],
        by_batch=[-1, 2, 5, 5],
        **weights,
        **CONSTANTS,
    )
    feeds = [normal(rng, **dict.fromkeys("qkv", (batch, 2, 5, 8))) for batch in (3, 9)]
    found = fused_ops(device, monkeypatch, model, feeds[0], spoiled(feeds[1], *"qqqkkkvvv"))
    assert "attention" in found and "matmul" not in found


@pytest.mark.parametrize(
    ("scales", "heads"),
    [([[[0]], [[1]]], 2), ([[[1e-4]], [[1]]], 2), ([[1], [2]], 2), ([[[1]], [[2]]], "H")],
    ids=["zero", "far apart", "by row", "dynamic heads"],
)
def test_other_factors_of_the_scores_stay_steps(device, rng, monkeypatch, scales, heads):
    model = model_of(
        f"""(float[3, {heads}, 2, 8] x) => (float[3, {heads}, 2, 8] y) {{
            t = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, t)  m = Mul(s, scales)
            p = Softmax(m)  y = MatMul(p, x)
        }}""",
        scales=np.float32(scales),
    )
    assert "softmax" in fused_ops(device, monkeypatch, model, normal(rng, x=(3, 2, 2, 8)))


MERGED_MASKS = {
    "by batch": """g = Reshape(s, by_head)  h = Add(g, padding)  m = Reshape(h, merged_scores)
        p = Softmax(m)  shown = Reshape(p, by_head)  w = Reshape(shown, merged_scores)""",
    "by head": "m = Add(s, bias)  w = Softmax(m)",
    "in a view": """m = Add(s, bias)  g = Reshape(m, by_head)  h = Add(g, padding)
        p = Softmax(h)  w = Reshape(p, merged_scores)""",
    "in a view of any length": """rows = Concat<axis = 0>(all, i1, i_1)  alibi = Reshape(bias, rows)
        m = Add(s, alibi)  there = Concat<axis = 0>(batch, i2, i3, i_1)
        g = Reshape(m, there)  h = Add(g, padding)  p = Softmax(h)
        back = Concat<axis = 0>(all, i3, i_1)  w = Reshape(p, back)""",
}


@pytest.mark.parametrize("name", MERGED_MASKS)
def test_attention_whose_batches_and_heads_are_merged(device, rng, monkeypatch, name):
    heads = "\n".join(
        f"{n}_split = Reshape({n}, split)  {n}_new = Transpose<perm = [0, 2, 1, 3]>({n}_split)"
        for n in "qkv"
    )
    model = model_of(
        f"""(float[B, 3, 16] x, float[B, 3, 16] k, float[B, 3, 16] v, float[B, 2, P, 8] past_k,
        float[B, 2, P, 8] past_v, float[B, 1, 3, S] padding, float[N, 1, S] bias)
        => (float[B, 3, 2, 8] y, float[B, 2, S, 8] keys, float[B, 2, S, 8] values) {{
            q = Mul(x, half)  {heads}
            keys = Concat<axis = 2>(past_k, k_new)  values = Concat<axis = 2>(past_v, v_new)
            batch = Shape<end = 1>(x)  all = Mul(batch, i2)  merged = Concat<axis = 0>(all, i_1, i8)
            a = Reshape(q_new, merged)  b = Reshape(keys, merged)  c = Reshape(values, merged)
            length = Shape<start = 1, end = 2>(b)  by_head = Concat<axis = 0>(batch, i2, i3, length)
            merged_scores = Concat<axis = 0>(all, i3, length)
            t = Transpose<perm = [0, 2, 1]>(b)  s = MatMul(a, t)  {MERGED_MASKS[name]}
            o = MatMul(w, c)  unmerged = Concat<axis = 0>(batch, i2, i3, i8)
            u = Reshape(o, unmerged)  y = Transpose<perm = [0, 2, 1, 3]>(u)
        }}""",
        split=[0, 0, 2, 8],
        **CONSTANTS,
    )
    shapes = dict.fromkeys("xkv", (4, 3, 16)) | dict.fromkeys(("past_k", "past_v"), (4, 2, 2, 8))
    feeds = normal(rng, **shapes, padding=(4, 1, 3, 5), bias=(8, 1, 5))
    found = fused_ops(device, monkeypatch, model, feeds, spoiled(feeds, "x", "k", "past_v"))
    assert [op for op in found if op != "add"] == ["extend_kv", "attention"]
    assert ("add" in found) == ("view" in name)  # of its two masks


@pytest.mark.parametrize(("view", "axis"), [([2, 2, 16], -1), ([2, 2, 4, 4], 2), ([2, 8, 4], -1)])
def test_a_softmax_in_another_view_of_the_scores(device, rng, monkeypatch, view, axis):
    model = model_of(
        f"""(float[4, 4, 8] x) => (float[4, 4, 8] y) {{
            t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  g = Reshape(s, view)
            p = Softmax<axis = {axis}>(g)  w = Reshape(p, back)  y = MatMul(w, x)
        }}""",
        view=view,
        back=[4, 4, 4],
    )
    assert "softmax" in fused_ops(device, monkeypatch, model, normal(rng, x=(4, 4, 8)))


def test_attention_whose_weights_are_an_output_is_computed_once(device, rng):
    model = model_of(
        """(float[2, 5, 8] x) => (float[2, 5, 8] y, float[2, 5, 5] p) {
            t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x)
        }"""
    )
    plan = compare(device, model, normal(rng, x=(2, 5, 8)))
    assert [record.op for record in plan] == ["matmul", "softmax", "matmul"]


@pytest.mark.parametrize("gate", ["a", "b"])
def test_a_gated_mlp_is_one_product(device, rng, monkeypatch, gate):
    model = model_of(
        f"""(float[B, 3, 70] x) => (float[B, 3, 8] y) {{
            t = Transpose<perm = [1, 0]>(wa)  a = MatMul(x, t)
            p = MatMul(x, wb)  b = Add(bias, p)  s = Sigmoid({gate})
            g = Mul({gate}, s)  y = Mul(g, {"b" if gate == "a" else "a"})
        }}""",
        **{name: w / 8 for name, w in normal(rng, wa=(8, 70), wb=(70, 8), bias=8).items()},
    )
    feeds = normal(rng, x=(4, 3, 70))
    assert fused_ops(device, monkeypatch, model, feeds, spoiled(feeds, *"xxx")) == [
        "matmul",
        "swiglu",
    ]


@pytest.mark.parametrize("ones", [1, 2])
def test_group_norm(device, rng, monkeypatch, ones):
    model = model_of(
        """(float[B, 6, H, 5] x) => (float[B, 6, H, 5] y) {
            g = Reshape(x, groups)  n = InstanceNormalization<epsilon = 0.1>(g, ones, zeros)
            shape = Shape(x)  r = Reshape(n, shape)  m = Mul(r, scale)  y = Add(m, shift)
        }""",
        groups=[0, 2, -1],
        ones=np.float32([1, ones]),
        zeros=np.float32([0, 0]),
        **normal(rng, scale=(6, 1, 1), shift=(6, 1, 1)),
    )
    feeds = normal(rng, x=(4, 6, 3, 5))
    found = fused_ops(device, monkeypatch, model, feeds, spoiled(feeds, *"xxx"))
    assert (found == ["group_norm"]) == (ones == 1)
