"""What each value of a model is read for, as far as that bears on its precision."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from .files import contents
from .model import Model, Node

#: The ops of attention, and where each takes the mask that it adds to its scores.
ATTENTION = {
    "Attention": 3,
    "com.microsoft.Attention": 5,
    "com.microsoft.GroupQueryAttention": 10,
    "com.microsoft.MultiHeadAttention": 5,
}
PRODUCTS = {*ATTENTION, "Conv", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "MatMul"} | {
    f"com.microsoft.{op}" for op in ("FusedMatMul", "MatMulNBits")
}
_MATRIX_PRODUCTS = {"Einsum", "Gemm", "MatMul", "com.microsoft.FusedMatMul"}
#: These give the elements of their operands, or blends of them, in other places.
MOVES = {
    *("Concat", "ConstantOfShape", "Expand", "Flatten", "Gather", "GatherElements", "GatherND"),
    *("DepthToSpace", "SpaceToDepth", "Tile"),
    *("Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Transpose", "Trilu", "Unsqueeze"),
}
COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}
COUNTS = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"}

#: These sample their first input at the places that this other one gives, which they read in f32.
PLACES = {"DeformConv": 2, "GridSample": 1, "MaxRoiPool": 1, "RoiAlign": 1}

#: These keep their statistics in f32, whichever dtype they read.
NORMS = {"LogSoftmax", "Softmax"} | {
    f"{kind}Normalization" for kind in ("Group", "Instance", "Layer", "RMS")
}
#: Whatever these read, f16 has the range for their results.
BOUNDED = (NORMS - {"LogSoftmax"}) | {"Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Tanh"}

#: A small relative error in what these read can change their results altogether.
_SENSITIVE = {"Ceil", "Cos", "Floor", "Mod", "NonMaxSuppression", "Round", "Sin", "Tan"}
#: To these it matters whether an operand is tiny or is zero.
SINGULAR = {"Div", "Log", "Reciprocal", "Sqrt"}
#: The ops by which masks reach scores.
_MASKING = MOVES | {"Add", "Cast", "Clip", "Div", "Max", "Min", "Mul", "Sub", "Where"}


@dataclass(frozen=True)
class Uses:
    """Sets of tensor names."""

    readers: defaultdict[str, set[str]]  # the ops that read each one; "" for a model's output
    exact: set[str]  # angles, masks and what is rounded, with all that they are computed from
    scores: set[str]  # products of two varying operands that go on to a softmax
    narrowed: set[str]  # what a product reads, or what joins activations between products
    last: set[str]  # what no product follows, so that f32 costs it little
    cast: set[str]  # what the model casts to f32, even from f32
    upcast: set[str]  # those of them that f16 may lack the range to compute with
    magnified: set[str]  # what reaches a singular op or a norm, with no product between
    offset: set[str]  # what is only moved, and then has an ordinary constant added


def find_uses(model: Model) -> Uses:
    readers: defaultdict[str, set[str]] = defaultdict(set)
    activations: set[str] = set()  # the results of products, and the floats that follow from them
    for _, name in model.outputs:
        readers[name].add("")
    for node in model.nodes:
        for name in _elements_read(node):
            readers[name].add(node.op)
        if node.op in PRODUCTS or not activations.isdisjoint(_sources(node)):
            activations.update(filter(None, node.outputs))
    weighed = _weighed(model, activations)
    exact = _angles(model, activations) | (weighed - activations)
    last = _last(model)
    cast, upcast = _casts(model)
    narrowed = _narrowed(model, activations - last) - exact
    scores = _scores(model, weighed)
    return Uses(
        readers,
        exact=exact,
        scores=scores,
        narrowed=narrowed,
        last=last,
        cast=cast,
        upcast=upcast,
        magnified=_magnified(model),
        offset=_offset(model),
    )


def _elements_read(node: Node) -> list[str]:
    if node.op in ("Shape", "Size"):
        return []
    return node.inputs[:1] if node.op == "CastLike" else [name for name in node.inputs if name]


def _truncates(node: Node) -> bool:
    return node.op == "Cast" and node.attrs.get("to") in (TensorProto.INT32, TensorProto.INT64)


def _sources(node: Node) -> list[str]:
    """The inputs whose rounding errors pass into a node's float results."""
    if node.op in COMPARISONS | COUNTS or _truncates(node):
        return []
    if node.bodies or node.mapping:  # what these read it for is unknown, so nothing is narrowed
        return []
    if node.op in PLACES:
        return [name for i, name in enumerate(node.inputs) if name and i != PLACES[node.op]]
    return node.inputs[:1] if node.op in MOVES - {"Concat", "Pad"} else _elements_read(node)


def _angles(model: Model, activations: set[str]) -> set[str]:
    """What sensitive ops read, back to the inputs. It may pass one product, as rotary angles do."""
    wanted: set[str] = set()
    exact = {port.name for port in model.inputs}
    for node in reversed(model.nodes):
        if node.op in PLACES:
            wanted.update(node.inputs[PLACES[node.op] :][:1])
        if node.op in _SENSITIVE or _truncates(node):
            wanted.update(node.inputs)
        elif not wanted.isdisjoint(node.outputs) and not node.op.startswith("Conv"):
            # Behind an activation, which is rounded already, there is nothing to keep.
            first = activations.isdisjoint(_sources(node))
            if first or node.op not in PRODUCTS:
                wanted.update(_sources(node))
    for node in model.nodes:
        sources = [name for name in _sources(node) if name in activations]
        if not node.op.startswith("Conv") and all(n in exact and n in wanted for n in sources):
            exact.update(node.outputs)
    return exact & wanted


def _weighed(model: Model, activations: set[str]) -> set[str]:
    """The scores on their way to a softmax, and the masks that join them, back to the inputs."""
    wanted: set[str] = set()
    for node in reversed(model.nodes):
        if node.op in ("LogSoftmax", "Softmax"):
            wanted.update(node.inputs)
        elif node.op in ATTENTION:
            wanted.update(node.inputs[ATTENTION[node.op] :][:1])
        elif not wanted.isdisjoint(node.outputs) and (
            node.op in _MASKING or activations.isdisjoint(node.outputs)
        ):
            wanted.update(_sources(node))
    return wanted


def _scores(model: Model, weighed: set[str]) -> set[str]:
    """A product with a weight, such as a classifier's, is an ordinary layer."""
    varying, scores = {port.name for port in model.inputs}, set[str]()
    for node in model.nodes:
        if not varying.isdisjoint(_elements_read(node)):
            varying.update(node.outputs)
        if node.op in _MATRIX_PRODUCTS and varying.issuperset(node.inputs[:2]):
            scores.update(weighed.intersection(node.outputs))
    return scores


def _casts(model: Model) -> tuple[set[str], set[str]]:
    """What is cast to f32, and the part of that which comes from a product with no bound between.

    In an f32 model, `x.float()` and the `.to(x.dtype)` that undoes it are the same node. The second
    follows the first, or a bounded op, and asks for nothing.
    """
    cast: set[str] = set()
    upcast: set[str] = set()
    unbounded: set[str] = set()
    for node in model.nodes:
        sources, outputs = set(_sources(node)), set(filter(None, node.outputs))
        if node.op == "Cast" and node.attrs.get("to") == TensorProto.FLOAT:
            cast |= outputs
            if sources & unbounded:
                upcast |= outputs
        elif node.op in PRODUCTS or (node.op not in BOUNDED and sources & unbounded):
            unbounded |= outputs
        for found in (cast, upcast):
            if node.op in MOVES and sources & found:
                found |= outputs
    return cast, upcast


def _last(model: Model) -> set[str]:
    early: set[str] = set()
    for node in reversed(model.nodes):
        if node.op in PRODUCTS or not early.isdisjoint(node.outputs):
            early.update(_sources(node))
    return {name for node in model.nodes for name in node.outputs} - early


def _magnified(model: Model) -> set[str]:
    magnified: set[str] = set()
    for node in reversed(model.nodes):
        normalizes = node.op.endswith("Normalization") and node.op != "BatchNormalization"
        if node.op in SINGULAR | {"Pow"} or normalizes or node.bodies or node.mapping:
            magnified.update(node.inputs[1:] if node.op == "Div" else node.inputs)
        if node.op not in PRODUCTS and not magnified.isdisjoint(node.outputs):
            magnified.update(_sources(node))
    return magnified


def _offset(model: Model) -> set[str]:
    moved = {name for node in model.nodes if node.op in MOVES for name in node.outputs}
    otherwise = {name for _, name in model.outputs}
    for node in reversed(model.nodes):
        if node.op in MOVES and otherwise.isdisjoint(node.outputs):
            continue
        read = moved.intersection(_elements_read(node))
        if read and not (node.op == "Add" and any(_is_ordinary(model, n) for n in node.inputs)):
            otherwise |= read
    return moved - otherwise


def _is_ordinary(model: Model, name: str) -> bool:
    """Whether it is a constant of floats, most of which are in f16's normal range."""
    array = contents(model.constants[name]) if name in model.constants else None
    if array is None or array.dtype.kind != "f":
        return False
    normal = np.abs(array) >= np.finfo(np.float16).smallest_normal
    return 2 * int(np.count_nonzero(normal)) > array.size


def _narrowed(model: Model, activations: set[str]) -> set[str]:
    narrowed: set[str] = set()
    for node in reversed(model.nodes):
        moved = node.op in MOVES and not narrowed.isdisjoint(node.outputs)
        if moved or node.op in PRODUCTS or not activations.isdisjoint(node.outputs):
            narrowed.update(_sources(node))
    return narrowed
