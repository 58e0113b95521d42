"""Feeds, outputs, symbols, host functions and errors."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from graph_probes import graph_of, steps, work
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom import ops
from shaderloom.runtime.errors import OutOfMemory

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["graphs.md", "runtime.md"])
def test_the_manuals_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        exec(block, names)
    names["device"].close()


def test_outputs_may_be_inputs_weights_or_repeated(device):
    graph = sl.Graph(device)
    x, flags = graph.input("x", [None], "i32"), graph.input("flags", [], "bool")
    y = ops.add(x, 1)
    values = {"x": x, "flags": flags, "w": graph.weight([1.5]), "a": y, "b": y}
    for name, value in values.items():
        graph.output(name, value)
    first = graph.run({"x": np.arange(6)[::2], "flags": True})
    graph.run({"x": [7, 7, 7], "flags": False})
    expected = {"x": [0, 2, 4], "flags": True, "w": [1.5], "a": [1, 3, 5], "b": [1, 3, 5]}
    assert {name: array.tolist() for name, array in first.items()} == expected
    assert not np.shares_memory(first["a"], first["b"])
    assert (graph.inputs, graph.outputs) == ({"x": x, "flags": flags}, values)


def test_tensors_stay_on_the_device_and_outlive_the_next_run(device):
    graph = graph_of(device, lambda _, x: ops.add(x, x), x=["N"])
    kept = [device.tensor([1.0, 2.0])]
    for _ in range(3):
        kept.append(graph.run({"x": kept[-1]})["y"])
    encodes = device.stats.encodes
    assert graph.run({"x": kept[0]}, on_device=False)["y"].tolist() == [2, 4]
    assert [tensor.numpy()[0] for tensor in kept] == [1, 2, 4, 8]
    assert device.stats.encodes == encodes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": 0}, "no input `images`. Did you mean `image`?"),
        ({"b": None}, "the feeds lack `b`"),
        (
            {"image": np.ones(3)},
            "input `image` has rank 1, as [3], and must have rank 2, as [M, 3]",
        ),
        ({"image": np.ones((2, 4))}, "input `image` has the shape [2, 4] and must have [M, 3]"),
        ({"image": np.ones((2, 3), int)}, "input `image` is int64 and must be f32"),
        ({"image": np.ones((2, 3), np.float16)}, "input `image` is float16 and must be f32"),
        ({"image": [[1.0], []]}, "input `image` is not an array of numbers"),
        ({"image": "text"}, "input `image` must be an array of f32"),
        ({"b": [1, 2, 3]}, "M is 2 in input `image` and 3 in input `b`"),
        ({"b": [1, 2**32 + 5]}, "input `b`: the value 4294967301 does not fit in i32"),
        ({"rows": 1.5}, "scalar `rows` must be a whole number"),
        ({"rows": 4}, "reshape(x=f32[2, 3]): the new shape must hold as many elements"),
    ],
)
def test_a_bad_feed_is_named_and_leaves_the_graph_usable(device, change, message):
    graph = sl.Graph(device)
    image, b = graph.input("image", ("M", 3)), graph.input("b", ["M"], "i32")
    graph.output("y", ops.reshape(ops.neg(image), (graph.scalar("rows"), -1)))
    graph.output("b", b)
    good = {"image": np.ones((2, 3)), "b": [1, 2], "rows": 3}
    for _ in range(2):
        with pytest.raises(sl.Error, match=re.escape(message)):
            graph.run({name: v for name, v in (good | change).items() if v is not None})
        assert_array_equal(graph.run(good)["y"], -np.ones((3, 2)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.input("x", [1]), "already has an input `x`"),
        (lambda g, x: g.input("z", 3), "must be a tuple"),
        (lambda g, x: g.input("z", [1.5]), "give a size, a name or None"),
        (lambda g, x: g.input("z", [2**31]), "past the limit"),
        (lambda g, x: g.input("z", [1], "f64"), "is not a dtype"),
        (lambda g, x: g.input("z", [1], layout="nhwc"), "is not a layout"),
        (lambda g, x: g.output("y", np.ones(2)), "not a value of this graph"),
        (lambda g, x: g.run({"x": np.ones((1, 3))}), "computes nothing"),
        (lambda g, x: ops.add(x, np.ones(3)), "Wrap it with graph.weight"),
        (lambda g, x: ops.add(x, g.device.tensor(1.0)), "Wrap it with graph.state"),
        (lambda g, x: ops.add(g.device.tensor(1.0), x), "through graph.state"),
        (lambda g, x: ops.add(x, sl.Graph(g.device).input("x", [])), "another graph"),
        (lambda g, x: ops.reshape(x, [sl.Graph(g.device).scalar("n")]), "another graph"),
        (lambda g, x: ops.add(x, g.weight([1])), "must be f32: convert it with ops.cast"),
        (lambda g, x: ops.add(x, g.weight(np.ones(4))), "do not broadcast"),
        (lambda g, x: ops.matmul(x, g.weight(np.ones((4, 2)))), "inner dimensions"),
        (lambda g, x: ops.reshape(x, g.input("z", [2], "i32")), "cannot be an attr"),
        (lambda g, x: x.shape[0] > 1, "`M` is not known until the graph runs"),
        (lambda g, x: np.asarray(x), "has no elements yet"),
        (lambda g, x: (g.close(), ops.neg(x)), "this graph is closed"),
    ],
)
def test_a_mistake_in_building_is_explained(device, mistake, message):
    graph = sl.Graph(device)
    with pytest.raises(sl.Error, match=re.escape(message)):
        mistake(graph, graph.input("x", ("M", 3)))


def test_values_know_what_the_rules_fix(device):
    graph = sl.Graph(device)
    x = graph.input("x", ("B", "T", 12))
    b, t, _ = x.shape
    heads = ops.permute(ops.reshape(x, (b, t, -1, 4)), axes=(0, 2, 1, 3))
    assert heads.shape == (b, 3, t, 4)
    assert ops.conv2d(heads, graph.weight(np.ones((5, 3, 3, 3))), padding=1).shape == (b, 5, t, 4)
    assert ops.add(graph.weight(np.ones(12)), x).shape == x.shape
    assert ops.flatten(x, end=1).shape == (t * b, 12)
    assert (ops.squeeze(x).rank, ops.less(x, 0).dtype, ops.less(x, 0).rank) == (None, "bool", 3)


CALLS = [
    lambda x, n: ops.reshape(x, (-1, x.shape[-1])),
    lambda x, n: ops.reshape(x, (n, 1, -1)),
    lambda x, n: ops.slice(x, [n - 2], [n * 2], axes=[-1]),
    lambda x, n: ops.concat([x, x, x], axis=0),
    lambda x, n: ops.pad(ops.flatten(x), [n, 1]),
    lambda x, n: ops.sum(x, axes=[n % 2 - 1]),
    lambda x, n: ops.squeeze(x),
    lambda x, n: ops.add(x, ops.unsqueeze(x, [-1])),
    lambda x, n: ops.max_pool2d(ops.reshape(x, (1, 1, -1, n)), 2, stride=n, ceil_mode=True),
]


@settings(max_examples=25)
@given(
    calls=st.lists(st.sampled_from(CALLS), min_size=1, max_size=3),
    cases=st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=4, max_size=4),
)
def test_symbolic_shapes_agree_with_eager_calls(device, calls, cases):
    def chain(x, n):
        for call in calls:
            x = call(x, n)
        return x

    def attempt(function):
        try:
            return function()
        except (sl.Error, IndexError):
            return None

    graph = sl.Graph(device)
    y = attempt(lambda: chain(graph.input("x", ("A", 2, "B")), graph.scalar("n")))
    if y is not None:
        graph.output("y", y)
        graph.output("shape", graph.tensor(y.shape, "i32"))
    for a, b, n in cases:
        x = np.arange(a * 2 * b, dtype=np.float32).reshape(a, 2, b)
        expected = attempt(lambda x=x, n=n: chain(device.tensor(x), n).numpy())
        feeds = {"x": x, "n": n}
        results = None if y is None else attempt(lambda feeds=feeds: graph.run(feeds))
        assert (results is None) == (expected is None)
        if results:
            assert_array_equal(results["y"], expected, strict=True)
            assert tuple(results["shape"]) == expected.shape


def test_a_host_function_runs_only_when_its_arguments_change(device):
    seen = []

    def bounds(limits, length):
        seen.append(length)
        return np.minimum(limits, length)

    graph = sl.Graph(device)
    x, limits = graph.input("x", ("N", "C")), graph.input("limits", [2], "i32")
    span = graph.host(bounds, limits, x.shape[0])
    graph.output("y", ops.slice(x, span[:1], span[1:]))
    for rows, columns, start in [(5, 2, 1), (5, 3, 1), (5, 3, 2), (4, 3, 2)]:
        array = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
        y = graph.run({"x": array, "limits": np.array([start, 2**63 - 1])})["y"]
        assert_array_equal(y, array[start:])
    assert seen == [5, 5, 4]
    assert graph.host(max, 2, 3) == 3


def test_the_host_and_the_device_can_read_one_input(device):
    graph = sl.Graph(device)
    sizes = graph.input("sizes", [None], "i32")
    filled = graph.tensor(graph.host(np.full, sizes, 2), "i32")
    graph.output("y", ops.mul(filled, ops.sum(sizes)))
    assert filled.rank is None
    array = np.array([2, 3], np.int32)
    for given_ in (array, array, [4], device.tensor([1, 2, 2])):
        expected = np.full(np.asarray(given_), 2 * np.sum(np.asarray(given_)))
        assert_array_equal(graph.run({"sizes": given_}, on_device=False)["y"], expected)
        array[0] += 1  # changed in place between runs


def test_symbols_are_operands(device):
    graph = sl.Graph(device)
    x, scale = graph.input("x", ["N"]), graph.scalar("scale", "f32")
    graph.output("y", ops.div(ops.mul(x, scale), x.shape[0] ** 0.5))
    graph.resize({"x": (16,), "scale": 0})
    before = work(device)
    for size, by in [(4, 3.0), (16, 3.0), (16, -8), (4, 3.0)]:
        assert_array_equal(
            graph.run({"x": np.ones(size), "scale": by})["y"], [by / size**0.5] * size
        )
    assert work(device) == before


def test_a_failing_host_function_is_an_error(device):
    graph = graph_of(device, lambda g, x: ops.mul(x, 6 // (x.shape[0] - 1)), x=["N"])
    with pytest.raises(sl.Error, match=r"computing `6 // \(N - 1\)` failed: ZeroDivisionError"):
        graph.run({"x": [1.0]})
    assert graph.run({"x": np.ones(3)})["y"].tolist() == [3, 3, 3]


def test_a_graph_grows_after_it_has_run(device):
    graph = graph_of(device, lambda _, x: ops.neg(x), x=[1])
    graph.run({"x": [1.0]})
    graph.output("z", ops.abs(graph.outputs["y"]))
    assert {k: v.item() for k, v in graph.run({"x": [2.0]}).items()} == {"y": -2, "z": 2}
    assert steps(graph) == ["neg", "abs"]


def test_a_long_chain_of_symbols_and_weights_needs_no_recursion(device):
    graph = sl.Graph(device)
    x, w = graph.input("x", ["N"]), graph.weight([0.0])
    size = x.shape[0]
    for _ in range(1500):
        size, w = (size + 7) % 1000, ops.add(w, 1)
    graph.output("y", ops.add(ops.add(x, w), size))
    assert graph.run({"x": [0.0]})["y"].item() == 1500 + (1 + 7 * 1500) % 1000


@pytest.mark.parametrize("method", ["create_buffer", "record"])
@pytest.mark.parametrize("failure", [OutOfMemory, KeyboardInterrupt])
def test_a_resize_that_is_cut_short_leaves_the_graph_usable(device, monkeypatch, method, failure):
    def fail(*args, **options):
        raise failure("cut short")

    graph = graph_of(device, lambda _, x: ops.neg(x), x=["N"])
    graph.run({"x": [1.0]})
    device.context.memory.trim()
    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(device.context.backend, method, fail)
        graph.run({"x": np.ones(999)})
    for size in (1, 999):
        assert_array_equal(graph.run({"x": np.ones(size)})["y"], -np.ones(size))


def test_threads_share_a_graph(device):
    shared = graph_of(device, lambda _, x: ops.add(x, x), x=["N"])

    def use(size):
        own = graph_of(device, lambda g, x: ops.mul(x, g.weight(size % 3 + 1.0)), x=["N"])
        return own.run({"x": shared.run({"x": np.ones(size)})["y"]})["y"].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(60))) == [2 * n * (n % 3 + 1) for n in range(60)]


def test_a_closed_or_other_device_is_an_error(device, open_device):
    with open_device(device.info.backend) as other:
        graph = graph_of(other, lambda _, x: ops.neg(x), x=[1])
        with pytest.raises(sl.Error, match="input `x` is on another device"):
            graph.run({"x": device.tensor([1.0])})
        graph.run({"x": [1.0]})
    with pytest.raises(sl.Error, match="this device is closed"):
        graph.run({"x": [1.0]})
    graph.close()


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: [a], lambda a: {"table": (a,)}])
def test_a_host_functions_arguments_are_snapshots(device, wrap):
    def pick(given, index):
        while not isinstance(given, np.ndarray):
            given = given["table"] if isinstance(given, dict) else given[0]
        return given[index]

    graph, table = sl.Graph(device), np.array([1.0, 2.0])
    index, argument = graph.scalar("i"), wrap(table)
    for name in ("before", "after"):
        graph.output(name, graph.tensor(graph.host(pick, argument, index), "f32", ()))
        table += 10
    assert {name: y.item() for name, y in graph.run({"i": 1}).items()} == {"before": 2, "after": 12}


def test_a_reserved_bound_is_a_snapshot(device):
    graph, count = sl.Graph(device), np.array([8])
    size = graph.host(lambda array: int(array[0]), graph.input("count", [1], "i32"))
    graph.output("y", ops.expand(graph.weight([1.0]), [size]))
    graph.reserve({"count": count})
    count[0] = -5
    graph.output("again", graph.outputs["y"])  # which makes it reserve anew
    assert graph.run({"count": [3]})["y"].tolist() == [1, 1, 1]


def test_a_profile_repeats_the_last_run_though_its_arrays_have_changed(device):
    keys, values = (device.tensor(np.zeros((1, 1, 4, 2), np.float32)) for _ in range(2))
    graph = sl.Graph(device)
    new = graph.input("new", (1, 1, 1, 2))
    position = graph.tensor((graph.scalar("position"),), "i32", (1,))
    sl.ops.append_kv(new, new, graph.state(keys), graph.state(values), position)
    feeds = {"new": np.ones((1, 1, 1, 2), np.float32), "position": np.array(1)}
    graph.run(feeds)
    feeds["new"][...], feeds["position"][...] = 7, 2
    graph.profile()
    assert keys.numpy()[0, 0, :, 0].tolist() == [0, 1, 0, 0]


def test_a_profile_has_the_shapes_that_the_last_run_computed(device):
    graph = sl.Graph(device)
    x, target = graph.input("x", (6,)), graph.input("target", (2,), "i32")
    sizes = graph.host(np.abs, target)
    graph.output("y", sl.ops.relu(sl.ops.reshape(x, [sizes[0], sizes[1]])))
    feeds = {"x": np.ones(6, np.float32), "target": np.array([2, 3])}
    graph.run(feeds)
    feeds["target"][:] = 6, 1
    assert graph.profile()[-1].shape == (2, 3)
