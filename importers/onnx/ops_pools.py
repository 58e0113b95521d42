"""Pools, and the other ops that slide a window. Most take any number of spatial axes."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .ops_indexing import filled
from .table import Flag, maps
from .terms import INT64, Term, cast
from .windows import AutoPad, Axis, Ints, axes_of, planar, same


@maps("MaxPool", "AveragePool", "LpPool")
def _pool(
    x: Term,
    *,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Ints = (),
    kernel_shape: Ints,
    p: float = 2,
    pads: Ints = (),
    storage_order: Flag = 0,
    strides: Ints = (),
    node: Node,
) -> Value | list[Value | Term]:
    if ceil_mode and count_include_pad and max(dilations, default=1) > 1:
        raise Error(
            "`ceil_mode` with `count_include_pad` and `dilations` is not supported: "
            "ONNX's reference and ONNX Runtime disagree on the last window"
        )
    axes = same(x, axes_of(x, kernel_shape, strides, dilations, pads, auto_pad), auto_pad)
    ceil = bool(ceil_mode) and not auto_pad.startswith("SAME")
    if node.op == "LpPool":
        total = partial(ops.avg_pool2d, ceil_mode=ceil, divisor=1)
        return _by_powers(x, p, lambda powers: _pooled(total, powers, axes))
    if node.op == "AveragePool":
        mean = partial(ops.avg_pool2d, ceil_mode=ceil, count_include_pad=bool(count_include_pad))
        return _pooled(mean, x.value, axes)
    y = _pooled(partial(ops.max_pool2d, ceil_mode=ceil), x.value, axes)
    if len(node.outputs) == 1:
        return y
    volume = ops.unsqueeze(x.value, range(2, 5 - len(axes)))
    indices = ops.reshape(ops.max_pool_indices(volume, ceil_mode=ceil, **_solid(axes)), y.shape)
    if storage_order:
        indices = _column_major(indices, x.shape[2:])
    return [y, Term(x.context, "", INT64, device=indices)]


def _pooled(op: Callable[..., Value], x: Value, axes: Sequence[Axis]) -> Value:
    """A box's maximum, mean or sum can be taken over its last two axes, and then each other."""
    if len(axes) == 2:
        return op(x, [axis.window for axis in axes], **planar(axes))
    last = [Axis(), *axes][-2:]
    outer, inner = x.shape[: -min(len(axes), 2)], x.shape[-min(len(axes), 2) :]
    planes = ops.reshape(x, [1, prod(outer), *[1, *inner][-2:]])
    planes = op(planes, [axis.window for axis in last], **planar(last))
    y = ops.reshape(planes, [*outer, *planes.shape[-len(inner) :]])
    for index, axis in enumerate(axes[:-2], 2):
        outer, inner = y.shape[:index], y.shape[index + 1 :]
        lines = ops.reshape(y, [1, prod(outer), y.shape[index], prod(inner)])
        lines = op(lines, (axis.window, 1), **planar([axis, Axis()]))
        y = ops.reshape(lines, [*outer, lines.shape[2], *inner])
    return y


def _solid(axes: Sequence[Axis]) -> dict[str, Any]:
    """The attrs of an op on volumes."""
    if len(axes) > 3:
        raise Error("more than three spatial axes are not supported")
    axes = [Axis(), Axis(), *axes][-3:]
    return {
        "window": [axis.window for axis in axes],
        "stride": [axis.stride for axis in axes],
        "dilation": [axis.dilation for axis in axes],
        "padding": [axis.before for axis in axes] + [axis.after for axis in axes],
    }


def _column_major(indices: Value, sides: Sequence[Any]) -> Value:
    """The same places, with the spatial axes counted in the other order."""
    result = ops.sub(indices, ops.mod(indices, prod(sides)))
    for axis, side in enumerate(sides):
        place = ops.mod(ops.floor_div(indices, prod(sides[axis + 1 :])), side)
        result = ops.add(result, ops.mul(place, prod(sides[:axis])))
    return result


def _by_powers(x: Term, p: float, total: Callable[[Value], Value]) -> Value:
    if not p > 0:
        raise Error("`p` must be above 0")
    sums = total(ops.pow(ops.abs(cast(x.unrounded, "f32")), p))
    return cast(ops.pow(sums, 1 / p), x.context.stored(x.dtype))


@maps("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(x: Term, *, node: Node) -> Value:
    op: Callable[..., Value] = ops.mean if node.op == "GlobalAveragePool" else ops.max
    return op(x.value, axes=range(2, x.rank), keepdims=True) if x.rank > 2 else x.value


@maps("GlobalLpPool")
def _global_lp_pool(x: Term, *, p: float = 2) -> Value:
    if x.rank <= 2:
        return ops.abs(x.value)
    # Dividing by the largest size keeps the powers within range.
    axes, sizes = range(2, x.rank), ops.abs(cast(x.unrounded, "f32"))
    scale = ops.clip(ops.max(sizes, axes=axes, keepdims=True), low=1e-30, high=1e38)
    shares = Term(x.context, x.name, x.dtype, device=ops.div(sizes, scale))
    norms = _by_powers(shares, p, partial(ops.sum, axes=axes, keepdims=True))
    return cast(ops.mul(cast(norms, "f32"), scale), norms.dtype)


@maps("LRN")
def _lrn(
    x: Term, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Value:
    value = cast(x.unrounded, "f32")
    squares = ops.reshape(ops.mul(value, value), [x.shape[0], 1, x.shape[1], prod(x.shape[2:])])
    padding = [(size - 1) // 2, 0, size // 2, 0]
    means = ops.reshape(ops.avg_pool2d(squares, (size, 1), padding=padding, divisor=size), x.shape)
    factors = ops.pow(ops.add(ops.mul(means, alpha), bias), -beta)
    return cast(ops.mul(value, factors), x.context.stored(x.dtype))


@maps("MaxUnpool")
def _max_unpool(
    x: Term,
    indices: Term,
    shape: Term | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    pairs = zip(axes_of(x, kernel_shape, strides, (), pads, "NOTSET"), x.shape[2:], strict=True)
    sides = [(n - 1) * axis.stride + axis.window - axis.before - axis.after for axis, n in pairs]
    sizes = shape.listed if shape else [*x.shape[:2], *sides]
    zeros = filled(x.context, 0, x.value.dtype, [prod(sizes)])
    return ops.reshape(ops.scatter(zeros, indices.value, x.value), sizes)


@maps("Col2Im")
def _col2im(
    x: Term, size: Term, window: Term, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    sides, taps, (batch, rows, columns) = size.listed, prod(window.listed), x.shape
    axes = axes_of(x, window.listed, strides, dilations, pads, "NOTSET", len(sides))
    y = ops.col2im(
        ops.reshape(x.value, [batch, rows // taps, taps, columns]),
        size=[1, 1, *sides][-3:],
        **_solid(axes),
    )
    return ops.reshape(y, [batch, rows // taps, *sides])
