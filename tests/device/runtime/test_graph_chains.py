"""Chains of elementwise calls are one dispatch, and give what the calls give one by one."""

from dataclasses import replace

import numpy as np
import pytest
import random_chains
from graph_probes import steps, work
from random_chains import assert_same, data, on

import shaderloom as sl
from shaderloom import ops
from shaderloom.generated import LIBRARY
from shaderloom.runtime.formats import DTYPES, LAYOUTS

SHAPES = [("N", "C", 3, "W"), ("C", 1, 1), ("W",), ("N", 1, 3, 1), ()]
SIZES = [{"N": 2, "C": 8, "W": 4}, {"N": 1, "C": 5, "W": 7}, {"N": 3, "C": 1, "W": 2}]


def one_by_one(graph, feeds, values):
    """Values that are all read cannot be fused away."""
    read = {str(index): value for index, value in enumerate(values)}
    results = graph.run(feeds, read=read)
    return {id(value): results[name] for name, value in read.items()}


def check_random_graph(device, seed, layout, dtypes, length):
    rng = np.random.default_rng(seed)
    with sl.Graph(device) as graph:
        declared = [(shape, dtypes[0]) for shape in SHAPES[:3]]
        declared += [(SHAPES[rng.integers(len(SHAPES))], dtype) for dtype in dtypes[1:]]
        sources = [
            graph.input(f"x{i}", shape, dtype, layout=None if i else layout)
            for i, (shape, dtype) in enumerate(declared)
        ]
        calls = random_chains.grow(rng, sources, length)
        graph.output("y", calls[-1].result)
        for sizes in SIZES[:2] if seed % 2 else SIZES[1:]:
            feeds = {
                f"x{i}": data(rng, [sizes.get(size, size) for size in shape], dtype)
                for i, (shape, dtype) in enumerate(declared)
            }
            y = graph.run(feeds)["y"]
            computed = [step for step in steps(graph) if step != "to_layout"]
            assert computed == ["+".join(call.op for call in calls)]
            arrays = one_by_one(graph, feeds, [call.result for call in calls])
            arrays |= {
                id(source): feed for source, feed in zip(sources, feeds.values(), strict=True)
            }
            assert_same(y, arrays[id(calls[-1].result)], computed[0])
            for call in calls:
                wanted = random_chains.expected(call, arrays)
                assert_same(arrays[id(call.result)], wanted, call.op, 2e-5)


@pytest.mark.parametrize(
    "layout",
    [
        each if each == "channels_last" else pytest.param(each, marks=pytest.mark.slow)
        for each in LAYOUTS
    ],
)
def test_a_random_graph_in_each_layout(device, layout):
    check_random_graph(device, [*LAYOUTS].index(layout), layout, ["f32", "bool"], 5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@on("vulkan")
def test_a_random_graph_of_any_dtypes(device, seed):
    dtypes = np.roll(random_chains.EXACT, seed)[:4].tolist()
    check_random_graph(device, 100 + seed, [*LAYOUTS][seed % 2], dtypes, 10)


def chain(device, function, *arrays, layout=None):
    """A function of some arrays in a graph, and the plan's calls."""
    with sl.Graph(device) as graph:
        names = {each.numpy: name for name, each in DTYPES.items()}
        inputs = [
            graph.input(f"x{i}", array.shape, names[array.dtype], layout=layout)
            for i, array in enumerate(arrays)
        ]
        graph.output("y", function(*inputs))
        return graph.run({f"x{i}": array for i, array in enumerate(arrays)})["y"], steps(graph)


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [("f16", "row_major"), ("bf16", "row_major"), ("f16", "channels_last"), ("f16", "texture_2d")],
)
@on("vulkan")
def test_narrow_floats_are_computed_in_f32(device, rng, dtype, layout):
    x, scale = data(rng, (2, 6, 3, 5), dtype), data(rng, (6, 1, 1), dtype)
    y, _ = chain(device, lambda x, s: (x * s + 4096.0) - 4096.0, x, scale, layout=layout)
    with np.errstate(invalid="ignore"):
        wanted = np.float32(x) * np.float32(scale) + np.float32(4096) - np.float32(4096)
    # A driver may round toward zero as it stores a texel.
    assert_same(y, wanted.astype(x.dtype), tolerance=1e-3 * LAYOUTS[layout].texture)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@on("wgpu")
def test_a_cast_inside_a_chain_rounds(device, rng, dtype):
    edges = [65519.9, 65520, 2049, 2051, 257, 259, 2**-14, 2**-24, 2**-25, 3 * 2**-25, 3.4e38]
    x = np.float32([*edges, *random_chains.SPECIAL, *np.exp(rng.uniform(-20, 12, 200))])
    x = np.concatenate([x, -x])
    y, calls = chain(device, lambda x: ops.cast(ops.cast(x, dtype), "f32"), x)
    assert calls == ["cast+cast"]
    with np.errstate(over="ignore"):
        assert_same(y, x.astype(DTYPES[dtype].numpy).astype(np.float32), tolerance=0)


def test_integers_stay_exact_and_wrap_at_their_own_width(device, rng):
    big, small = data(rng, (3, 7), "i32"), data(rng, (7,), "i8")

    def function(big, small):
        return ops.where(small * 3 > 0, big + 16777217, ops.cast(small * small, "i32"))

    y, calls = chain(device, function, big, small)
    assert len(calls) == 1
    assert_same(y, np.where(small * np.int8(3) > 0, big + 16777217, np.int32(small * small)))


@on("wgpu")
def test_a_value_less_itself_is_nan_where_it_is_infinite(device):
    x = np.float32([1, np.inf, np.nan, 200])
    y, _ = chain(device, lambda x: (lambda e: e - e)(ops.exp(x)), x)
    assert_same(y, np.float32([0, np.nan, np.nan, np.nan]))


@on("wgpu")
def test_numbers_take_no_binding_and_no_further_pipeline(device, rng):
    x, built = data(rng, (9,), "f32"), []
    for low, scale in ((-1.0, 2.0), (0.5, 0.5)):
        y, calls = chain(device, lambda x: ops.clip(x * scale + 0.5, low=low), x)  # noqa: B023
        assert_same(y, np.maximum(x * np.float32(scale) + np.float32(0.5), np.float32(low)))
        assert calls == ["mul+add+clip"]
        built.append(device.stats.pipelines)
    assert built[0] == built[1]


@on("vulkan")
def test_a_number_of_a_higher_rank_still_shapes_the_result(device):
    y, _ = chain(device, lambda x: ops.relu(x * np.full((1, 1), 2, np.float32)), np.float32([3]))
    assert y.tolist() == [[6]]


@pytest.mark.parametrize(("bindings", "dispatches"), [(4, 5), (8, 2)])
def test_a_chain_is_cut_at_the_limit_on_bindings(open_device, rng, bindings, dispatches):
    arrays = [data(rng, (5,), "f32") for _ in range(11)]
    with open_device("vulkan") as device:
        dispatcher = device.context.dispatcher
        dispatcher.device = replace(dispatcher.device, max_bindings=bindings)
        y, calls = chain(device, lambda *xs: sum(xs[1:], xs[0]), *arrays)
    assert len(calls) == dispatches
    with np.errstate(invalid="ignore"):
        assert_same(y, sum(arrays[1:], arrays[0]))


@pytest.mark.slow
@on("vulkan")
def test_a_chain_past_the_longest_program_is_cut(device):
    def function(x):
        for _ in range(17):
            x = ops.abs(ops.neg(x))
        return x

    y, calls = chain(device, function, np.float32([-2, 3]))
    assert y.tolist() == [2, 3] and [call.count("+") + 1 for call in calls] == [2, 32]


@on("vulkan")
def test_what_is_read_elsewhere_forced_or_able_to_fault_stays_apart(device):
    graph = sl.Graph(device)
    x = graph.input("x", (2,), "i32")
    shared = ops.neg(ops.abs(x))
    graph.output("shared", shared)
    graph.output("y", ops.abs(ops.neg(ops.checked_add(shared, shared)), variant="abs_*"))
    assert graph.run({"x": [1, -2]})["y"].tolist() == [2, 4]
    assert steps(graph) == ["abs+neg", "checked_add", "neg", "abs"]
    with pytest.raises(sl.Error, match="checked_add"):
        graph.run({"x": [1, 2**31 - 1]})


@on("vulkan")
def test_a_chain_does_not_move_past_an_update(device):
    cache = device.tensor(np.ones((1, 1, 2, 4), np.float32))
    graph = sl.Graph(device)
    state, rows = graph.state(cache), graph.input("rows", (1, 1, 2, 4))
    before, other = ops.neg(state), graph.state(device.tensor(cache.numpy()))
    ops.append_kv(rows, rows, state, other, graph.weight([0]))
    graph.output("y", before * 2.0 + state)
    assert (graph.run({"rows": np.full((1, 1, 2, 4), 5.0)})["y"] == 3).all()


@on("vulkan")
def test_a_resize_is_virtual_and_still_checks_each_call(device, rng):
    graph = sl.Graph(device)
    x, bias = graph.input("x", ("M", 8)), graph.input("bias", ("K",))
    graph.output("y", ops.tanh(x + bias) * 2.0)
    graph.reserve({"x": (9, 8), "bias": (8,)})
    graph.run({"x": np.ones((9, 8)), "bias": np.ones(8)})
    before, feeds = work(device), {"x": data(rng, (5, 8), "f32"), "bias": data(rng, (8,), "f32")}
    assert_same(graph.run(feeds)["y"], np.tanh(feeds["x"] + feeds["bias"]) * 2)
    assert work(device) == before
    with pytest.raises(sl.Error, match=r"add\(.*do not broadcast"):
        graph.run({"x": np.ones((5, 8)), "bias": np.ones(3)})


@on("vulkan")
def test_a_sum_does_not_keep_large_branches_waiting(device, rng, monkeypatch):
    monkeypatch.setattr("shaderloom.runtime.graph.chains._MOST_WAITING", 1024)

    def sums(rows, graph):
        x = rng.standard_normal((rows, 8), np.float32)
        wanted = 6 * np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
        assert_same(graph.run({"x": x})["y"], wanted)
        return sum(step.startswith("add") for step in steps(graph))

    with sl.Graph(device) as graph:
        x = graph.input("x", ("M", 8))
        branches = (ops.softmax(x) for _ in range(6))
        graph.output("y", sum(branches, next(branches)))
        assert [sums(2, graph), sums(40, graph)] == [1, 5]
    with sl.Graph(device) as graph:  # here they all wait anyway
        x = graph.input("x", ("M", 8))
        first, *others = [ops.softmax(x) for _ in range(6)]
        graph.output("y", sum(others, first))
        assert sums(40, graph) == 1


def test_the_chain_knows_every_op_with_a_formula():
    known = {opcode.op for opcode in LIBRARY.op(LIBRARY.chain).program.opcodes}
    assert known == set(random_chains.ELEMENTWISE) and LIBRARY.chain not in LIBRARY.ops
