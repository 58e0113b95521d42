"""ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_fixtures import compare, model_of, oracle
from onnx_nodes import Weight, node_model

import shaderloom as sl

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def i32(*items):
    return np.int32(items)


X, GAMMA = normal(2, 3, 32), Weight(normal(32))
ANGLES = normal(12, 8)
TABLES = Weight(np.cos(ANGLES)), Weight(np.sin(ANGLES))
NARROW = [Weight(table.array[:, :4]) for table in TABLES]
PRESENT = "y", "k", "v"
SUM = "y", "", "", "sum"
IDS = i32([1, 4, 0], [2, 2, 3])
EMBEDDINGS = [Weight(normal(rows, 32)) for rows in (5, 6, 2)]
QKV = [X, normal(2, 3, 32), normal(2, 3, 32)]
PAST = [normal(2, 2, 4, 16), normal(2, 2, 4, 16)]
LINEAR = [X, Weight(normal(32, 96) / 6), Weight(normal(96))]
FLAGS = i32([1, 1, 0], [0, 0, 0])


def grouped(batch, tokens, past, live, *more, packed=False):
    """The inputs of attention with four heads to two, where `live` counts each batch's tokens."""
    new = [normal(batch, tokens, width) for width in (64, 32, 32)]
    new = [np.concatenate(new, axis=2), None, None] if packed else new
    caches = [normal(batch, 2, past, 16) for _ in "kv"]
    return [*new, *caches, i32(*live) - 1, np.int32(max(live)), *more]


GQA = {"num_heads": 4, "kv_num_heads": 2}
TURNED = GQA | {"do_rotary": 1}
#: Each has its op, its inputs, its outputs and its attributes.
CASES = {
    "gelu": ("Gelu", [X], "y", {}),
    "bias gelu": ("BiasGelu", [X, GAMMA], "y", {}),
    "fast gelu": ("FastGelu", [X, GAMMA], "y", {}),
    "quick gelu": ("QuickGelu", [X], "y", {"alpha": 1.3}),
    "product": ("FusedMatMul", [X, normal(2, 5, 32)], "y", {"transB": 1, "alpha": 0.3}),
    "product of turned batches": (
        "FusedMatMul",
        [normal(4, 2, 3), normal(4, 2, 5)],
        "y",
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    "skip norm": ("SkipLayerNormalization", [X, normal(3, 32), GAMMA, GAMMA, GAMMA], SUM, {}),
    "skip rms norm": ("SkipSimplifiedLayerNormalization", [*QKV[:2], GAMMA], SUM, {"epsilon": 0.1}),
    "embedding": (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, *EMBEDDINGS, GAMMA, GAMMA, FLAGS],
        ("y", "lengths", "sum"),
        {},
    ),
    "embedding by position": (
        "EmbedLayerNormalization",
        [IDS, None, *EMBEDDINGS[:2], None, GAMMA, GAMMA, None, IDS + 1],
        ("y", "lengths"),
        {},
    ),
    "rotary": ("RotaryEmbedding", [X, np.int64(IDS), *TABLES], "y", {}),
    "rotary from a place": (
        "RotaryEmbedding",
        [PAST[0], np.int64([3]), *NARROW],
        "y",
        {"interleaved": 1, "rotary_embedding_dim": 8, "num_heads": 2},
    ),
    "heads": ("MultiHeadAttention", [*QKV, LINEAR[2], FLAGS], "y", {"num_heads": 2}),
    "heads with a past": (
        "MultiHeadAttention",
        [*QKV, None, i32([0, 0, 0, 0, 0, 1, 1], [1] * 7), normal(1, 2, 3, 7), *PAST],
        PRESENT,
        {"num_heads": 2, "unidirectional": 1, "scale": 0.4, "mask_filter_value": -20.0},
    ),
    "heads of an encoder": (
        "MultiHeadAttention",
        [X, *PAST, None, i32(4, 2)],
        "y",
        {"num_heads": 2},
    ),
    "attention": ("Attention", [*LINEAR, i32(3, 2, 1, 0)], "y", {"num_heads": 2}),
    "attention with narrow values": (
        "Attention",
        [*LINEAR, np.int32(normal(2, 3, 3) > 0), None, normal(2, 2, 3, 3)],
        "y",
        {"num_heads": 2, "qkv_hidden_sizes": [40, 40, 16], "mask_filter_value": -2.0},
    ),
    "attention with a past": (
        "Attention",
        [*LINEAR, None, np.stack(PAST)],
        ("y", "present"),
        {"num_heads": 2, "unidirectional": 1},
    ),
    "groups of a prompt": (
        "GroupQueryAttention",
        grouped(2, 3, 0, [3, 3], *TABLES),
        PRESENT,
        TURNED,
    ),
    "groups of uneven lengths": (
        "GroupQueryAttention",
        grouped(2, 1, 6, [7, 3], *TABLES, packed=True),
        PRESENT,
        TURNED | {"rotary_interleaved": 1, "softcap": 1.5},
    ),
    "groups in a window": (
        "GroupQueryAttention",
        grouped(1, 3, 9, [7], None, None, None, normal(1, 4, 3, 7)),
        PRESENT,
        GQA | {"local_window_size": 3, "scale": 0.3},
    ),
    "groups by position": (
        "GroupQueryAttention",
        grouped(1, 3, 2, [5], *TABLES, np.int64([[7, 2, 9]])),
        PRESENT,
        TURNED,
    ),
    "groups of a prompt by position": (
        "GroupQueryAttention",
        grouped(1, 3, 0, [3], *TABLES, np.int64([[7, 2, 9]])),
        PRESENT,
        TURNED,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_matches_onnx_runtime(device, name):
    op, inputs, outputs, attrs = CASES[name]
    compare(device, *node_model(f"com.microsoft.{op}", inputs, outputs, **attrs))


def test_the_simplified_norm_of_the_standard_domain(device):
    compare(device, *node_model("SimplifiedLayerNormalization", [X, GAMMA], epsilon=0.1))


def test_an_input_with_no_kernel_is_refused(device):
    inputs = grouped(1, 1, 2, [3], None, None, None, None, normal(4))
    model, _ = node_model("com.microsoft.GroupQueryAttention", inputs, PRESENT, **GQA)
    with pytest.raises(sl.Error, match="`head_sink` is not supported"):
        sl.load_onnx(model, device)


@pytest.mark.parametrize("again", [0, 1])
def test_heads_that_are_turned_before_attention(device, again):
    model = model_of(
        f"""(float[B, T, 64] a, float[B, T, 32] b, float[B, 2, P, 16] past, int64[B, T] ids)
        => (float[B, T, 64] y, float[B, 2, S, 16] k, float[B, 2, S, 16] v) {{
            q = com.microsoft.RotaryEmbedding(a, ids, cos, sin)
            new = com.microsoft.RotaryEmbedding(b, ids, cos, sin)
            y, k, v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = {again}>
                (q, new, b, past, past, last, total, cos, sin)
        }}""",
        cos=TABLES[0].array,
        sin=TABLES[1].array,
        last=i32(4),
        total=np.int32(5),
    )
    feeds = {"a": normal(1, 3, 64), "b": normal(1, 3, 32), "past": normal(1, 2, 2, 16)}
    plan = compare(device, model, feeds | {"ids": np.int64([[7, 2, 9]])})
    assert ("rotary_embedding" in {record.op for record in plan}) == again


def test_what_a_node_lacks_is_listed(device):
    model, _ = node_model("com.microsoft.Attention", [X, None, GAMMA])
    with pytest.raises(sl.Error, match=r"(?s)lacks its input 1.*lacks `num_heads`"):
        sl.load_onnx(model, device)


def decoder():
    weights = {
        f"w{name}": normal(8, width) / 3 for name, width in zip("qkv", (64, 32, 32), strict=True)
    }
    return model_of(
        """(float[B, T, 8] x, float[B, 2, P, 16] past_k, float[B, 2, P, 16] past_v, int32[B] last,
        int32 total) => (float[B, T, 64] y, float[B, 2, S, 16] k, float[B, 2, S, 16] v) {
            a = MatMul(x, wq)  b = MatMul(x, wk)  c = MatMul(x, wv)
            y, k, v = com.microsoft.GroupQueryAttention
                <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
                (a, b, c, past_k, past_v, last, total, cos, sin)
        }""",
        cos=TABLES[0].array,
        sin=TABLES[1].array,
        **weights,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-4), ("f16", 2e-2)])
def test_a_cache_is_updated_in_place(device, dtype, tolerance):
    model = decoder()
    unwritten = np.full((1, 2, 6, 16), np.nan)
    caches = {name: device.tensor(unwritten, dtype=dtype) for name in ("past_k", "past_v")}
    past, expect = dict.fromkeys(caches, normal(1, 2, 0, 16)), oracle(model)
    with sl.load_onnx(model, device, precision=dtype, state=caches) as graph:
        assert (list(graph.inputs), list(graph.outputs)) == (["x", "last", "total"], ["y"])
        for tokens, total in (3, 3), (1, 4), (2, 6):
            feeds = {
                "x": normal(1, tokens, 8),
                "last": i32(total - 1),
                "total": np.array(total, "i4"),
            }
            expected = expect(feeds | past)
            past = {"past_k": expected["k"], "past_v": expected["v"]}
            np.testing.assert_allclose(graph.run(feeds)["y"], expected["y"], 0, tolerance)
        with pytest.raises(sl.Error, match="outside the caches"):
            graph.run(feeds | {"last": i32(6)})
    for name, cache in caches.items():
        np.testing.assert_allclose(cache.numpy(), past[name], 0, tolerance)


def test_state_that_would_not_be_updated_is_refused(device):
    k, v = (device.tensor(normal(1, 2, 6, 16)) for _ in "kv")
    for state, cause in (
        ({"x": k}, "only the past keys"),
        ({"past_k": k}, "go together"),
        ({"nothing": k}, "no such input"),
        ({"past_k": k, "past_v": k}, "another input's"),
        ({"past_k": k, "past_v": normal(1, 2, 6, 16)}, "device tensor"),
        ({"past_k": device.tensor(normal(1, 3, 6, 16)), "past_v": v}, "`past_k` cannot be state"),
    ):
        with pytest.raises(sl.Error, match=cause):
            sl.load_onnx(decoder(), device, state=state)
