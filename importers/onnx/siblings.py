"""Merging products that share an input into one, which is then split.

That pays where the next kernel reads the parts in place: attention's queries, keys and values, and
the two halves of a gated MLP. A merged weight is kept as [N, K], and so are a decoder's others,
because one token reads that form faster.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.symbols import freeze

from .files import Deferred, contents
from .model import Model, Node, Port

NBITS = "com.microsoft.MatMulNBits"
#: The ops that take whole queries, keys or values.
_ATTENTION = {"Attention", "RotaryEmbedding"} | {
    f"com.microsoft.{op}" for op in ("GroupQueryAttention", "MultiHeadAttention", "RotaryEmbedding")
}
_BAND = 64  # the rows that are transposed at a time, so that they stay in the cache

Constants = Mapping[str, Array | Deferred]
Readers = Mapping[str, list[Node | None]]  # None is an output of the model


@dataclass(frozen=True)
class _Linear:
    """A product with a constant weight, and the sum with a constant bias that alone reads it."""

    product: Node
    width: int
    add: Node | None
    bias: str

    @property
    def output(self) -> str:
        return (self.add or self.product).outputs[0]


def merge_products(model: Model, most_bytes: int) -> Model:
    """The model must be sorted. No merged weight is larger than `most_bytes`."""
    model = _fold_transposes(model)
    readers: dict[str, list[Node | None]] = defaultdict(list)
    for node in model.nodes:
        for name in node.inputs:
            readers[name].append(node)
    for _, name in model.outputs:
        readers[name].append(None)
    families: dict[Hashable, list[_Linear]] = defaultdict(list)
    for node in model.nodes:
        if linear := _linear(node, model.constants, readers):
            settings = sorted((name, value) for name, value in node.attrs.items() if name != "N")
            given = [bool(name) for name in node.inputs[:4]]
            depth = model.constants[node.inputs[1]].shape[0] if node.op == "MatMul" else 0
            families[freeze((node.op, node.inputs[0], settings, given, depth))].append(linear)
    constants = dict(model.constants)
    rewritten: dict[Node | None, list[Node]] = {}
    for family in families.values():
        heads = _attended(family, readers)
        for parts in heads, _gated([each for each in family if each not in heads], readers):
            size = sum(prod(constants[each.product.inputs[1]].shape) for each in parts)
            if parts and size * (1 if parts[0].product.op == NBITS else 4) <= most_bytes:
                rewritten |= {node: [] for each in parts for node in (each.product, each.add)}
                rewritten[min(parts, key=family.index).product] = _merged(parts, constants)
    if any(_is_cache(port, readers) for port in model.inputs):
        for node in (each.product for family in families.values() for each in family):
            alone = all(reader is node for reader in readers[node.inputs[1]])
            if node.op == "MatMul" and node not in rewritten and alone:
                rewritten[node] = [_by_rows(node, constants)]
    nodes = [new for node in model.nodes for new in rewritten.get(node, [node])]
    return replace(model, constants=constants, nodes=nodes)


def _fold_transposes(model: Model) -> Model:
    """An exporter may leave it to the model to transpose a large weight."""
    constants, nodes = dict(model.constants), []
    for node in model.nodes:
        plain = node.op == "Transpose" and not node.faults and not node.mapping
        weight = constants.get(node.inputs[0]) if plain else None
        swaps = node.attrs.get("perm") == (1, 0)
        if isinstance(weight, Deferred) and len(weight.shape) == 2 and swaps:
            constants[node.outputs[0]] = Deferred(weight.shape[::-1], partial(_transposed, weight))
        else:
            nodes.append(node)
    return replace(model, constants=constants, nodes=nodes)


def _transposed(weight: Deferred) -> Array:
    return weight.read().T


def _is_cache(port: Port, readers: Readers) -> bool:
    return len(port.shape or ()) == 4 and any(_reading(port.name, readers, "Concat", *_ATTENTION))


def _by_rows(product: Node, constants: dict[str, Array | Deferred]) -> Node:
    x, name = product.inputs
    weight, rows = constants[name], f"{name} (rows)"
    read = partial(_stacked, [weight], weight.shape[1:], True)
    constants[rows] = Deferred(weight.shape[::-1], read)
    return replace(product, op="Gemm", inputs=[x, rows], attrs={"transB": 1})


def _linear(node: Node, constants: Constants, readers: Readers) -> _Linear | None:
    if node.faults or node.mapping or node.op not in ("MatMul", NBITS) or len(node.inputs) < 2:
        return None
    shapes = [constants[name].shape if name in constants else None for name in node.inputs[1:]]
    if node.op == "MatMul":
        if not shapes[0] or len(shapes[0]) != 2 or not all(shapes[0]):
            return None
        width, bias = shapes[0][1], ""
    else:
        width, bias = node.attrs.get("N", 0), "".join(node.inputs[5:])
        given = [shape for name, shape in zip(node.inputs[1:], shapes, strict=True) if name]
        if not width or any(node.inputs[4:5]) or any(not s or prod(s) % width for s in given):
            return None
    add, *others = readers[node.outputs[0]] or [None]
    if add and add.op == "Add" and not (add.faults or add.mapping or others or bias):
        for name in add.inputs:
            if name in constants and constants[name].shape == (width,):
                return _Linear(node, width, add, name)
    return _Linear(node, width, None, bias)


def _reading(name: str, readers: Readers, *ops: str) -> Iterator[Node]:
    return (node for node in readers[name] if node and not node.faults and node.op in ops)


def _gated(family: Sequence[_Linear], readers: Readers) -> Sequence[_Linear]:
    """The gate and then the other product, if they are silu(gate) * up."""
    if len(family) != 2 or family[0].width != family[1].width:
        return ()
    for gate, up in (family, family[::-1]):
        curves = list(_reading(gate.output, readers, "Swish", "com.microsoft.QuickGelu"))
        for sigmoid in _reading(gate.output, readers, "Sigmoid"):
            curves += _reading(sigmoid.outputs[0], readers, "Mul")
        for curve in curves:
            if any(up.output in n.inputs for n in _reading(curve.outputs[0], readers, "Mul")):
                return gate, up
    return ()


def _attended(family: Sequence[_Linear], readers: Readers) -> Sequence[_Linear]:
    """Those that are split into heads, if they are three."""
    heads = [each for each in family if _is_split(each.output, readers)]
    return heads if len(heads) == 3 else ()


def _is_split(name: str, readers: Readers) -> bool:
    scaled = (node.outputs[0] for node in _reading(name, readers, "Div", "Mul"))
    return any(any(_reading(each, readers, "Reshape", *_ATTENTION)) for each in (name, *scaled))


def _merged(parts: Sequence[_Linear], constants: dict[str, Array | Deferred]) -> list[Node]:
    """The product and the split. Their constants are added to the others."""
    first, widths = parts[0].product, [part.width for part in parts]
    whole, total = " + ".join(part.output for part in parts), sum(widths)

    def stack(names: Sequence[str], transposed: bool = False) -> str:
        sources, name = [constants.get(name) for name in names], f"{' + '.join(names)} {widths}"
        if not any(names):
            return ""
        size = next(
            prod(s.shape) // n for s, n in zip(sources, widths, strict=True) if s is not None
        )
        constants[name] = Deferred((total, size), partial(_stacked, sources, widths, transposed))
        return name

    weights = zip(*(part.product.inputs[1:4] for part in parts), strict=True)
    inputs = [first.inputs[0], *(stack(names, first.op == "MatMul") for names in weights)]
    if first.op == "MatMul":
        product = replace(first, op="Gemm", inputs=inputs, outputs=[whole], attrs={"transB": 1})
    else:
        product = replace(first, inputs=inputs, outputs=[whole], attrs=first.attrs | {"N": total})
    nodes = [product]
    if bias := stack([part.bias for part in parts]):
        constants[bias] = Deferred((total,), partial(_flat, constants[bias]))
        nodes.append(Node("Add", [whole, bias], [f"{whole} (biased)"], {}, first.label, 14))
    constants[sizes := f"{whole} (split)"] = np.array(widths, np.int64)
    outputs = [part.output for part in parts]
    return [
        *nodes,
        Node("Split", [*nodes[-1].outputs, sizes], outputs, {"axis": -1}, first.label, 13),
    ]


def _stacked(
    sources: Sequence[Array | Deferred | None], widths: Sequence[int], transposed: bool
) -> Array:
    """A row for each column of the product. A part that is left out is zeros."""
    result, start = None, 0
    for source, width in zip(sources, widths, strict=True):
        if source is not None:
            rows = contents(source).T if transposed else contents(source).reshape(width, -1)
            if result is None:
                result = np.zeros((sum(widths), rows.shape[1]), rows.dtype)
            if (rows.dtype, rows.shape[1]) != (result.dtype, result.shape[1]):
                raise Error("the weights of products with one input differ in dtype or in depth")
            step = _BAND if transposed else rows.shape[1]
            for at in range(0, rows.shape[1], step):
                result[start : start + width, at : at + step] = rows[:, at : at + step]
        start += width
    assert result is not None
    return result


def _flat(source: Array | Deferred) -> Array:
    return contents(source).ravel()
