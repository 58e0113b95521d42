"""Small graphs that between them use all that a compiled model can do, as the methods of one.

`build` gives them with runs at growing and shrinking shapes. The runs are in order, as some update
state. Export the graphs before running them in Python.
"""

from typing import NamedTuple

import numpy as np
from onnx_fixtures import model_of

import shaderloom as sl
from shaderloom import ops


class Cases(NamedTuple):
    methods: dict  # graphs by name
    state: dict  # tensors by name
    runs: list  # a method, and its feeds

    def expected(self):
        """What Python gives for each run."""
        return [self.methods[method].run(feeds) for method, feeds in self.runs]


#: A run of `lookup` that raises a fault flag, and what its message holds.
FAULTY = ("lookup", {"ids": np.array([[1, 99]], np.int32)}), "checked_gather: "


def _normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def _image(device, rng, _):
    """Prepacked weights, channels_last, fused stores, and producers that write into a concat."""
    graph = sl.Graph(device)
    x = graph.input("x", ("N", 4, "H", "W"))
    first, second = (graph.weight(_normal(rng, 8, 4, 3, 3) / 6) for _ in range(2))
    left = ops.relu(ops.conv2d(x, first, graph.weight(_normal(rng, 8)), padding=1))
    right = ops.tanh(ops.conv2d(x, second, padding=1) * 0.5)
    joined = ops.concat([left, right], axis=1)
    graph.output("map", joined)
    graph.output("mean", ops.mean(joined, axes=[2, 3]))
    shapes = [(1, 4, 8, 8), (2, 4, 13, 17), (1, 4, 1, 3), (1, 4, 8, 8)]
    return {"image": graph}, [("image", {"x": _normal(rng, *shape)}) for shape in shapes]


def _sequence(device, rng, _):
    """Views, a chain, scalars, a tensor from the host, and an empty run."""
    graph = sl.Graph(device)
    x, skip = graph.input("x", ("B", "T", 16)), graph.scalar("skip")
    gain, length = graph.scalar("gain", "f32"), x.shape[1]
    both = ops.matmul(x, graph.weight(_normal(rng, 16, 32) / 4))
    places = graph.tensor(graph.host(np.arange, length) * 0.25, "f32", (length,))
    y = ops.sigmoid(both[..., :16]) * both[..., 16:] * gain + ops.unsqueeze(places, [1])
    graph.output("y", ops.permute(y[:, skip:], axes=[1, 0, 2]))
    graph.output("positive", ops.greater(y, 0.5))
    sizes = [(2, 5, 1), (1, 1, 0), (3, 40, 7), (3, 41, 7), (1, 0, 0), (2, 5, 2)]
    feeds = [{"x": _normal(rng, b, t, 16), "skip": n, "gain": 1.5 - n} for b, t, n in sizes]
    return {"sequence": graph}, [("sequence", each) for each in feeds]


def _cached(device, rng, state):
    """Two methods over one weight and one cache. The second has fixed shapes."""
    weight, tables = _normal(rng, 8, 24) / 3, [_normal(rng, 32, 4) for _ in range(2)]
    state["keys"] = device.tensor(np.zeros((1, 32, 1, 8), np.float32))
    state["values"] = device.tensor(_normal(rng, 1, 32, 1, 8))
    graphs = {"prefill": sl.Graph(device), "decode": sl.Graph(device)}
    for graph, length in zip(graphs.values(), ("T", 1), strict=True):
        x, position = graph.input("x", (1, length, 8)), graph.input("position", (1,), "i32")
        k, v = graph.state(state["keys"]), graph.state(state["values"])
        qkv = ops.reshape(ops.matmul(x, graph.weight(weight)), (1, x.shape[1], 3, 8))
        q = ops.rotary_qkv(qkv, *map(graph.weight, tables), k, v, position)
        mixed = ops.attention(q, k, v, position=position, heads_first=False, causal=True)
        graph.output("y", mixed)
    runs, position = [], 2
    for count in (5, 1, 1, 9, 1):
        feeds = {"x": _normal(rng, 1, count, 8), "position": np.array([position], np.int32)}
        runs.append(("decode" if count == 1 else "prefill", feeds))
        position += count
    return graphs, runs


def _lookup(device, rng, _):
    """A fault flag, a name that is no identifier, and a narrow dtype."""
    graph = sl.Graph(device)
    ids = graph.input("ids", ("B", "T"), "i32")
    graph.output('rows/"0"', ops.checked_gather(graph.weight(_normal(rng, 20, 4)), ids))
    graph.output("bytes", ops.cast(ids, "u8"))
    shapes = [(1, 3), (2, 7), (1, 1)]
    return {"lookup": graph}, [
        ("lookup", {"ids": rng.integers(0, 20, s, np.int32)}) for s in shapes
    ]


def _textured(device, rng, state):
    """Textures, and state whose size can change."""
    graph = sl.Graph(device)
    state["memory"] = device.tensor(_normal(rng, 3, 6))
    x = graph.input("x", ("N", 1, 6), layout="texture_width")
    graph.output("y", ops.exp(x) + graph.state(state["memory"], ("M", 6)))
    return {"textured": graph}, [("textured", {"x": _normal(rng, n, 1, 6)}) for n in (2, 9, 1)]


def _imported(device, rng, _):
    """ONNX's shape arithmetic, on sizes and on an input that the host reads."""
    text = """(float[B, T] x, int64[2] sizes) => (float[B, T, T] masked, float[?, ?] shaped) {
        shape = Shape(x)
        length = Gather(shape, one)
        places = Range(zero, length, one)
        rows = Unsqueeze(places, last)
        seen = LessOrEqual(places, rows)
        mask = Cast<to = 1>(seen)
        columns = Unsqueeze(x, last)
        masked = Mul(columns, mask)
        shaped = Reshape(x, sizes)
    }"""
    graph = sl.load_onnx(model_of(text, zero=0, one=1, last=[-1]), device)
    shapes = [(2, 3), (1, 12), (4, 1)]
    feeds = [{"x": _normal(rng, b, t), "sizes": np.array([-1, b], np.int32)} for b, t in shapes]
    return {"imported": graph}, [("imported", each) for each in feeds]


CASES = {
    "image": _image,
    "sequence": _sequence,
    "cached": _cached,
    "lookup": _lookup,
    "textured": _textured,
    "imported": _imported,
}


def build(device, names=tuple(CASES)):
    cases, rng = Cases({}, {}, []), np.random.default_rng(0)
    for name in names:
        methods, runs = CASES[name](device, rng, cases.state)
        cases.methods.update(methods)
        cases.runs.extend(runs)
    # Methods share their working memory, so come back to the first after the others.
    cases.runs.append(cases.runs[0])
    return cases
