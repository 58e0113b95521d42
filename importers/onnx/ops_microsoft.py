"""ONNX Runtime's own norms, activations and products, as the standard ops that they stand for."""

from typing import Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .ops_math import matmul
from .recording import apply, constant, converted
from .table import Flag, Precision, maps
from .terms import INT64, Need, Term, cast, last_two_swapped

_I32 = np.dtype(np.int32)


def _plus(x: Term, other: Term | None) -> Term:
    return apply("Add", x, other) if other else x


def _times(x: Term, factor: float) -> Term:
    return x if factor == 1 else apply("Mul", x, constant(x.context, x.dtype.type(factor)))


@maps("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def _gelu(x: Term, bias: Term | None = None) -> Term:
    return apply("Gelu", _plus(x, bias))


@maps("com.microsoft.FastGelu")
def _fast_gelu(x: Term, bias: Term | None = None) -> Term:
    return apply("Gelu", _plus(x, bias), approximate="tanh")


@maps("com.microsoft.QuickGelu")
def _quick_gelu(x: Term, *, alpha: float = 1.702) -> Term:
    return apply("Mul", x, apply("Sigmoid", _times(x, alpha)))


@maps("com.microsoft.FusedMatMul")
def _fused_matmul(
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Term:
    left, right = _turned(a, transA, transBatchA), _turned(b, transB, transBatchB)
    product = apply("MatMul", left, right)
    y, wide = _times(product, alpha), a.context.floats == "f32"
    if product.unrounded.dtype == "f16" and (wide or abs(alpha) < 1):
        # Only the scaled product need fit f16. The term keeps its steps, for attention to find.
        with a.context.widening():
            scaled = ops.mul(matmul(left, right), alpha)
        y.device = scaled if wide else cast(scaled, y.unrounded.dtype)
        y.need = max(y.need, Need.WIDE) if wide else y.need
    return y


def _turned(x: Term, swap: int, rows_first: int) -> Term:
    """`rows_first` says that the rows come before the batch axes."""
    if x.rank < 2 or not (swap or rows_first):
        return x
    order = [*range(1, x.rank - 1), 0, x.rank - 1] if rows_first else list(range(x.rank))
    perm = [order[axis] for axis in last_two_swapped(x.rank)] if swap else order
    return apply("Transpose", x, perm=tuple(perm))


def _no_statistics(names: list[str]) -> None:
    if any(names):
        raise Error("the outputs of its statistics, which serve training, are not supported")


def _rms_norm(x: Term, scale: Term, axis: int, epsilon: float) -> Term:
    """The result has the dtype of `scale`."""
    return apply("RMSNormalization", converted(x, scale.dtype), scale, axis=axis, epsilon=epsilon)


@maps("SimplifiedLayerNormalization", "com.microsoft.SimplifiedLayerNormalization")
def _simplified_norm(
    x: Term,
    scale: Term,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Precision = 1,
    node: Node,
) -> Term:
    _no_statistics(node.outputs[1:])
    return _rms_norm(x, scale, axis, epsilon)


@maps("com.microsoft.SkipLayerNormalization")
def _skip_norm(
    x: Term,
    skip: Term,
    scale: Term,
    shift: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Term | None]:
    _no_statistics(node.outputs[1:3])
    total = _plus(_plus(x, bias), skip)  # the order in which a product takes them over
    return [apply("LayerNormalization", total, scale, shift, epsilon=epsilon), None, None, total]


@maps("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_norm(
    x: Term,
    skip: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> list[Term | None]:
    _no_statistics(node.outputs[1:3])
    total = _plus(_plus(x, bias), skip)
    return [_rms_norm(total, scale, -1, epsilon), None, None, total]


@maps("com.microsoft.EmbedLayerNormalization")
def _embed_norm(
    ids: Term,
    segment_ids: Term | None,
    words: Term,
    positions: Term,
    segments: Term | None,
    scale: Term,
    shift: Term,
    mask: Term | None = None,
    position_ids: Term | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> list[Term]:
    context, (batch, tokens) = ids.context, ids.shape
    if position_ids is None:
        places = context.upload(context.graph.host(np.arange, tokens), INT64, (tokens,))
        position_ids = Term(context, "", INT64, device=places)
    total = _plus(apply("Gather", words, ids), apply("Gather", positions, position_ids))
    if segments and segment_ids:
        total = _plus(total, apply("Gather", segments, segment_ids))
    lengths: Value = ops.expand(context.graph.weight(0, dtype="i32"), [batch])
    if mask:
        lengths = ops.sum(ops.cast(ops.equal(mask.value, 1), "i32"), axes=[1])
    y = apply("LayerNormalization", total, scale, shift, epsilon=epsilon)
    return [y, Term(context, "", _I32, device=lengths), total]
