"""Products and convolutions of bytes, and the QLinear ops, which read and write codes."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .ops_images import _filter
from .ops_quantized import F32, dequantize, dynamic_quantize, floats, nonzero, quantize, saturate
from .packing import Scaling
from .recording import apply, converted
from .table import Flag, maps
from .terms import INT64, Context, Need, Term, cast, value_of
from .windows import AutoPad, Ints, axes_of, same

_I32 = np.dtype(np.int32)
#: f32 holds every sum of this many products of bytes.
_EXACT_DEPTH = 2**24 // 255**2


def _product(
    context: Context, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """(a - a_zero) @ (b - b_zero). Zero points that differ between batches are taken off after."""
    if a_zero is not None and (a_zero.rank or 0) > 1:
        ones = ops.expand(context.graph.weight(1, dtype=a.dtype), [1, a.shape[-1]])
        whole, sums = (_product(context, left, b, None, b_zero) for left in (a, ones))
        return ops.sub(whole, ops.mul(cast(a_zero, "i32"), sums))
    if b_zero is not None and (b_zero.rank or 0) > 1:
        ones = ops.expand(context.graph.weight(1, dtype=b.dtype), [b.shape[-2], 1])
        whole, sums = (_product(context, a, right, a_zero, None) for right in (b, ones))
        return ops.sub(whole, ops.mul(cast(b_zero, "i32"), sums))
    return ops.matmul_integer(a, b, a_zero, b_zero)


def _matmul(a: Term, b: Term, a_zero: Term | None, b_zero: Term | None) -> Value:
    """The product, in which an operand of rank 1 still counts as a matrix."""
    left = ops.unsqueeze(a.value, [0]) if a.rank == 1 else a.value
    right = ops.unsqueeze(b.value, [1]) if b.rank == 1 else b.value
    return _product(a.context, left, right, value_of(nonzero(a_zero)), value_of(nonzero(b_zero)))


def _as_multiplied(y: Value, a: Term, b: Term) -> Value:
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.rank == 1]
    return ops.squeeze(y, axes=added) if added else y


@maps("MatMulInteger")
def _matmul_integer(
    a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None
) -> Term:
    return Term(a.context, "", _I32, device=_as_multiplied(_matmul(a, b, a_zero, b_zero), a, b))


def _scales(a_scale: Term, b_scale: Term) -> Value:
    """The scales of a product, from those of its rows and those of its columns."""
    rows = ops.unsqueeze(floats(a_scale), [1]) if a_scale.rank == 1 else floats(a_scale)
    return ops.mul(rows, floats(b_scale))


def _requantized(sums: Value, scales: Value, y_scale: Term, y_zero: Term) -> Term:
    steps = ops.mul(cast(sums, "f32"), ops.div(scales, ops.reshape(floats(y_scale), [])))
    return saturate(y_zero.context, steps, ops.reshape(floats(y_zero), []), y_zero.dtype)


@maps("QLinearMatMul")
def _qlinear_matmul(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    y_scale: Term,
    y_zero: Term,
) -> Term:
    y = _requantized(_matmul(a, b, a_zero, b_zero), _scales(a_scale, b_scale), y_scale, y_zero)
    y.device = _as_multiplied(y.value, a, b)
    return y


@maps("com.microsoft.MatMulIntegerToFloat")
def _matmul_to_float(
    a: Term,
    b: Term,
    a_scale: Term,
    b_scale: Term,
    a_zero: Term | None = None,
    b_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    y = ops.mul(cast(_matmul(a, b, a_zero, b_zero), "f32"), _scales(a_scale, b_scale))
    y = _as_multiplied(ops.add(y, floats(bias)) if bias else y, a, b)
    return converted(Term(a.context, "", F32, device=y), b_scale.dtype)


@maps("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_matmul(
    a: Term, b: Term, b_scale: Term, b_zero: Term | None = None, bias: Term | None = None
) -> Term:
    codes, scale, zero = dynamic_quantize(a)
    return _matmul_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@maps("com.microsoft.QGemm")
def _qgemm(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    c: Term | None = None,
    y_scale: Term | None = None,
    y_zero: Term | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Term:
    a, b = (apply("Transpose", x) if turned else x for x, turned in ((a, transA), (b, transB)))
    sums, scales = _matmul(a, b, a_zero, b_zero), ops.mul(_scales(a_scale, b_scale), alpha)
    if c:
        sums = ops.add(sums, c.value)
    if y_scale and y_zero:
        return _requantized(sums, scales, y_scale, y_zero)
    return Term(a.context, "", F32, device=ops.mul(cast(sums, "f32"), scales))


@maps("ConvInteger")
def _conv_integer(
    x: Term,
    weight: Term,
    x_zero: Term | None = None,
    weight_zero: Term | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    node: Node,
) -> Term:
    """Each group's filters, times a matrix with a column for the patch under each result."""
    context, window = x.context, _filter(weight, kernel_shape)
    depth = prod(weight.shape[1:])
    if group > 1 and weight.shape[1] == 1 and type(depth) is int and depth <= _EXACT_DEPTH:
        return _depthwise(x, weight, x_zero, weight_zero, node)
    axes = same(x, axes_of(x, window, strides, dilations, pads, auto_pad), auto_pad)
    (batch, channels, *sizes), filters = x.shape, weight.shape[0]
    moves = [(axis.window, axis.stride, axis.dilation, axis.before) for axis in axes]
    counts = [
        context.size(_positions, size + axis.before + axis.after - axis.span, axis.stride)
        for size, axis in zip(sizes, axes, strict=True)
    ]
    zero = ops.reshape(x_zero.value, []) if x_zero else context.graph.weight(0, dtype=x.value.dtype)
    patches = ops.reshape(x.value, [batch, channels, prod(sizes)])
    padded = any(axis.before != 0 or axis.after != 0 for axis in axes)
    if padded:
        patches = ops.concat([patches, ops.expand(zero, [batch, channels, 1])], axis=2)
    if padded or any((axis.window, axis.stride) != (1, 1) for axis in axes):
        taps = context.graph.host(_taps, sizes, counts, moves)
        places = context.upload(taps, INT64, (prod(window), prod(counts)))
        patches = ops.gather(patches, places, axis=2)
    left = ops.reshape(weight.value, [group, filters // group, depth])
    left_zero = value_of(nonzero(weight_zero))
    if weight_zero and left_zero and group > 1 and weight_zero.shape not in ((), (1,)):
        left_zero = ops.reshape(left_zero, [group, filters // group, 1])
    right = ops.reshape(patches, [batch, group, depth, prod(counts)])
    y = _product(context, left, right, left_zero, zero)
    return Term(context, "", _I32, device=ops.reshape(y, [batch, filters, *counts]))


def _depthwise(
    x: Term, weight: Term, x_zero: Term | None, weight_zero: Term | None, node: Node
) -> Term:
    """A filter for each channel makes no product to tile, and its short sums are exact in f32."""
    operands = []
    for codes, zero in (x, x_zero), (weight, weight_zero):
        value = floats(codes)
        if zero:
            value = ops.sub(value, ops.reshape(floats(zero), [-1, *[1] * (x.rank - 1)]))
        operands.append(Term(x.context, "", F32, device=value, need=Need.PINNED))
    sums = apply("Conv", operands[0], operands[1], **node.attrs).unrounded
    return Term(x.context, "", _I32, device=cast(sums, "i32"))


def _positions(room: int, stride: int) -> int:
    if room < 0:
        raise Error("the filter is larger than the padded input")
    return room // stride + 1


def _taps(sizes: Sequence[int], counts: Sequence[int], moves: Sequence[Sequence[int]]) -> Array:
    """The flat place under each tap of each patch. All padding lies one past the last place."""
    windows, strides, dilations, befores = zip(*moves, strict=True)
    grids = np.indices((*windows, *counts), sparse=True)
    places, inside = np.zeros((), int), np.ones((), bool)
    for axis, size in enumerate(sizes):
        at = (
            grids[axis] * dilations[axis] + grids[len(sizes) + axis] * strides[axis] - befores[axis]
        )
        places, inside = places * size + at, inside & (at >= 0) & (at < size)
    return np.where(inside, places, prod(sizes)).reshape(prod(windows), prod(counts))


@maps("QLinearConv")
def _qlinear_conv(
    x: Term,
    x_scale: Term,
    x_zero: Term,
    weight: Term,
    weight_scale: Term,
    weight_zero: Term,
    y_scale: Term,
    y_zero: Term,
    bias: Term | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    node: Node,
) -> Term:
    sums = _conv_integer(x, weight, x_zero, weight_zero, **node.attrs, node=node).value
    by_channel = [-1, *[1] * (x.rank - 2)]
    if bias:
        sums = ops.add(sums, ops.reshape(bias.value, by_channel))
    scales = ops.reshape(ops.mul(floats(x_scale), floats(weight_scale)), by_channel)
    return _requantized(sums, scales, y_scale, y_zero)


def _between_codes(op: str, operands: Sequence[Any], result: Sequence[Any], **attrs: Any) -> Term:
    """A standard op in f32. Each operand is codes, their scale and their zero point."""
    if not all((*operands[::3], *operands[1::3], result[0])):
        raise Error("it lacks an operand or a scale")
    whole, last = Scaling((), None, 0), attrs.pop("channels_last", 0)
    triples = zip(operands[::3], operands[1::3], operands[2::3], strict=True)
    inputs = [dequantize(x, scale, zero, whole) for x, scale, zero in triples]
    order = [0, inputs[0].rank - 1, *range(1, inputs[0].rank - 1)]
    y = apply(op, *([apply("Transpose", inputs[0], perm=order)] if last else inputs), **attrs)
    if last:
        y = apply("Transpose", y, perm=np.argsort(order).tolist())
    return quantize(y, result[0], result[1], operands[0].dtype, whole)


@maps("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _qlinear_binary(*inputs: Term | None, node: Node) -> Term:
    return _between_codes(node.op.partition("QLinear")[2], inputs[:6], [*inputs[6:], None])


def _unary(inputs: Sequence[Term | None], node: Node) -> Term:
    op = node.op.partition("QLinear")[2]
    return _between_codes(op, inputs[:3], [*inputs[3:], None], **node.attrs)


@maps("com.microsoft.QLinearSigmoid")
def _qlinear_sigmoid(*inputs: Term | None, node: Node) -> Term:
    return _unary(inputs, node)


@maps("com.microsoft.QLinearLeakyRelu")
def _qlinear_leaky_relu(*inputs: Term | None, alpha: float = 0.01, node: Node) -> Term:
    return _unary(inputs, node)


@maps("com.microsoft.QLinearGlobalAveragePool")
def _qlinear_global_pool(*inputs: Term | None, channels_last: Flag = 0, node: Node) -> Term:
    return _unary(inputs, node)


@maps("com.microsoft.QLinearAveragePool")
def _qlinear_pool(
    *inputs: Term | None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    channels_last: Flag = 0,
    count_include_pad: Flag = 0,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
    node: Node,
) -> Term:
    return _unary(inputs, node)


@maps("com.microsoft.QLinearSoftmax")
def _qlinear_softmax(x: Term, *others: Term | None, axis: int = -1, opset: int) -> Term:
    if opset < 13 and x.axis(axis) != x.rank - 1:
        raise Error("a softmax over several axes is not supported")
    return _between_codes("Softmax", [x, *others[:2]], others[2:], axis=axis)


@maps("com.microsoft.QLinearConcat")
def _qlinear_concat(scale: Term, zero: Term, *parts: Term, axis: int) -> Term:
    return _between_codes("Concat", parts, [scale, zero], axis=axis)
