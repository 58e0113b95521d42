"""An op with `replaces` stands in for its calls where that is right, and nowhere else."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom import ops
from shaderloom.generated import LIBRARY
from shaderloom.templates.attention import reference as attention
from shaderloom.templates.quantized.gguf_reference import FORMATS

K, N = 256, 12


def ran(graph):
    return [record.op for record in graph.plan()]


def linear(graph, rng, name):
    """A product with a random weight and a bias, as a function of its left operand."""
    floats = rng.standard_normal((N, K), np.float32) / 16
    attrs = {"transpose_b": True} if name == "matmul" else {}
    if name == "matmul":
        parts = [graph.weight(floats)]
    elif name == "quantized_matmul":
        parts = map(graph.weight, sl.quantize(floats))
    elif name == "matmul_nbits":
        codes = rng.integers(0, 256, (N, K // 32, 16), np.uint8)
        parts = [graph.weight(codes, dtype="u8"), graph.weight(floats[:, : K // 32])]
    else:
        layout = FORMATS[name.removeprefix("matmul_")]
        blocks = rng.integers(0, 256, (N, K // layout.block_size * layout.block_bytes), np.uint8)
        parts = [graph.weight(layout.valid(blocks), dtype="u8")]
    parts, bias = list(parts), graph.weight(rng.standard_normal(N, np.float32))
    return lambda a: getattr(ops, name)(a, *parts, bias=bias, **attrs)


def normed(graph, rng, rows=1, **attrs):
    x = graph.input("x", (rows, K))
    return ops.rms_norm(x, graph.weight(rng.random(K, np.float32) + 0.5), epsilon=0.25, **attrs)


def feeds(rng, rows=1):
    return {"x": rng.standard_normal((rows, K), np.float32)}


PRODUCTS = sorted({p.op.removeprefix("normed_") for p in LIBRARY.patterns if "normed_" in p.op})
QUICK = ("matmul", "quantized_matmul")


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PRODUCTS],
)
def test_a_norm_and_a_gate_join_their_product(device, rng, name):
    with sl.Graph(device) as graph:
        norm = normed(graph, rng)
        graph.output("y", ops.swiglu(linear(graph, rng, name)(norm)))
        given = feeds(rng)
        together = graph.run(given)["y"]
        assert ran(graph) == [f"normed_{name}"]
        apart = graph.run(given, read={"norm": norm})["y"]
        np.testing.assert_allclose(together, apart, 1e-4, 1e-5 * abs(apart).max())


@pytest.mark.parametrize("gated", [False, True])
def test_a_later_sum_is_a_bias_only_with_no_gate(device, rng, gated):
    with sl.Graph(device) as graph:
        norm, weight = normed(graph, rng), graph.weight(rng.standard_normal((N, K), np.float32))
        y = ops.matmul(norm, weight, transpose_b=True)
        y = ops.swiglu(y) if gated else y
        graph.output("y", y + graph.weight(rng.standard_normal(y.shape[-1], np.float32)))
        given = feeds(rng)
        together = graph.run(given)["y"]
        assert len(graph.plan()) == 1 + gated
        np.testing.assert_allclose(together, graph.run(given, read={"n": norm})["y"], 1e-4, 1e-4)


def test_one_graph_swaps_for_one_row_and_back_for_more(device, rng):
    with sl.Graph(device) as graph:
        graph.output("y", ops.swiglu(linear(graph, rng, "matmul")(normed(graph, rng, "T"))))
        x = feeds(rng, 3)["x"]
        expected = graph.run({"x": x})["y"]
        for rows in (2, 1, 3, 1, 0):
            np.testing.assert_allclose(graph.run({"x": x[:rows]})["y"], expected[:rows], 1e-4, 1e-5)
            assert (ran(graph) == ["normed_matmul"]) == (rows == 1)


@pytest.mark.parametrize(
    ("also", "expected"),
    [
        ("", ["normed_matmul"] * 2),
        ("product", ["normed_matmul", "swiglu", "normed_matmul"]),
        ("norm", ["rms_norm", "matmul", "swiglu", "matmul"]),
    ],
)
def test_no_call_runs_twice(device, rng, also, expected):
    with sl.Graph(device) as graph:
        values = {"norm": normed(graph, rng)}
        values["product"] = linear(graph, rng, "matmul")(values["norm"])
        graph.output("y", ops.swiglu(values["product"]))
        graph.output("z", linear(graph, rng, "matmul")(values["norm"]))
        if also:
            graph.output(also, values[also])
        graph.run(feeds(rng))
        assert sorted(ran(graph)) == sorted(expected)


@pytest.mark.parametrize("other", ["bias", "axis", "variant", "activation", "transposed"])
def test_a_call_that_differs_from_the_pattern_stays(device, rng, other):
    with sl.Graph(device) as graph:
        bias = graph.weight(np.ones(K, np.float32))
        extras = {"bias": bias, "axis": 0, "variant": "rms_norm_registers_*"}
        norm = normed(graph, rng, **({other: extras[other]} if other in extras else {}))
        weight = graph.weight(rng.standard_normal((K, K), np.float32))
        activation = "relu" if other == "activation" else "none"
        product = ops.matmul(norm, weight, transpose_b=other != "transposed", activation=activation)
        graph.output("y", product)
        graph.resize({"x": (1, K)})
        assert ran(graph) == ["rms_norm", "matmul"]


@pytest.mark.parametrize("between", [False, True])
def test_attention_takes_in_the_rotation_unless_the_cache_is_used_between(device, rng, between):
    caches = rng.standard_normal((2, 2, 9, 2, 16), np.float32)
    cos, sin = rng.standard_normal((2, 9, 8), np.float32)
    given = {"qkv": rng.standard_normal((2, 1, 8, 16), np.float32), "at": np.int32([8, 0])}
    tensors = [device.tensor(cache) for cache in caches]
    with sl.Graph(device) as graph:
        k, v = map(graph.state, tensors)
        qkv, at = graph.input("qkv", (2, 1, 8, 16)), graph.input("at", (2,), "i32")
        q = ops.rotary_qkv(qkv, graph.weight(cos), graph.weight(sin), k, v, at, interleaved=True)
        if between:
            graph.output("keys", ops.neg(k))
        mixed = ops.attention(q, k, v, position=at, heads_first=False, causal=True, scale=0.1)
        graph.output("y", mixed)
        results = graph.run(given)
        assert ("rotary_attention" in ran(graph)) != between
        expected = attention.rotary_attention(
            given["qkv"], cos, sin, *caches, given["at"], interleaved=True, scale=0.1
        )
        for got, wanted in zip(
            [results["y"], *(t.numpy() for t in tensors)], expected, strict=True
        ):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)
        if between:
            np.testing.assert_allclose(results["keys"], -expected[1], 1e-4, 1e-5)
        with pytest.raises(sl.Error, match="capacity"):
            graph.run(given | {"at": np.int32([9, 9])})
        np.testing.assert_allclose(tensors[0].numpy(), expected[1], 1e-4, 1e-5)


TWICE = """
op: twice
inputs: {x: N}
outputs: {y: N}
attrs: {by: {type: f32, default: 2}}
kernels: {plain: {template: twice.wgsl.j2}}
"""
BOTH = """
op: both
inputs: {x: N}
outputs: {y: N}
attrs: {by: f32}
assert: [N > 1]
kernels: {plain: {template: both.wgsl.j2}}
replaces:
"""


def specs(**replaces):
    return {
        "twice.yaml": TWICE,
        "twice.wgsl.j2": "fn element(i: u32) -> f32 { return params.by * load_x(i); }",
        "both.yaml": BOTH + "".join(f"  {name}: {text!r}\n" for name, text in replaces.items()),
        "both.wgsl.j2": "fn element(i: u32) -> f32 { return params.by * params.by * load_x(i); }",
    }


@pytest.fixture(scope="module")
def library(build_library):
    return build_library(specs(first="twice(x, by=by)", y="twice(first, by=by)"))


@pytest.mark.parametrize(("second", "size", "count"), [(3, 4, 1), (5, 4, 2), (3, 1, 2)])
def test_a_library_of_a_user_replaces_calls(device, library, second, size, count):
    with sl.Graph(device) as graph:
        first = library.ops.twice(graph.input("x", ("N",)), by=3.0)
        graph.output("y", library.ops.twice(first, by=float(second)))
        assert (graph.run({"x": np.ones(size, np.float32)})["y"] == 3 * second).all()
        assert len(graph.plan()) == count


@pytest.mark.parametrize(
    ("replaces", "cause"),
    [
        ({"z": "twice(x, by=by)"}, "must define the op's output"),
        ({"y": "twice(x"}, "is not a call"),
        ({"y": "x + x"}, "is not a call"),
        ({"y": "twice(x)"}, "no call is given `by`"),
        ({"y": "twice(w, by=by)"}, "no input or result `w`"),
        ({"y": "twice(y, by=by)"}, "depends on itself"),
        ({"y": "twice(twice(x), by=by)"}, "its own line"),
        ({"y": "twice(x, bye=by)"}, "has no `bye`"),
        ({"y": "twice(x, by=N)"}, "neither an attr"),
        ({"y": "twice(by=by)"}, "requires `x`"),
        ({"y": "twice(x, by=by) if by else x"}, "bool attr"),
    ],
)
def test_a_mistake_is_reported_at_its_line(write_specs, tmp_path, replaces, cause):
    with pytest.raises(sl.Error, match=rf"(?s)both\.yaml:[78].*{cause}"):
        sl.generate(write_specs(specs(**replaces)), tmp_path / "out")
