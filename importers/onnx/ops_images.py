"""Convolution and resizing. Ranks that have no kernel are made of 2D ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .table import Flag, maps
from .terms import Term, as_image, cast, value_of
from .windows import AutoPad, Axis, Ints, axes_of, planar, same


def _filter(weight: Term, kernel_shape: Ints) -> Sequence[Any]:
    window: Sequence[Any] = weight.shape[2:]
    pairs = zip(window, kernel_shape or window, strict=True)
    if any(size != stated and not isinstance(size, Symbol) for size, stated in pairs):
        raise Error(f"`kernel_shape` is {list(kernel_shape)}, and the weight's is {list(window)}")
    return window


def _planar(op: Callable[..., Value], x: Value, weight: Value) -> Value:
    """A 1D or 2D convolution."""
    return as_image(op, x, weight if x.rank == 4 else ops.unsqueeze(weight, [2]))


def _by_planes(op: Callable[..., Value], x: Value, weight: Value, tap: int) -> Value:
    """A 2D convolution of each plane of a volume by one plane of the filter, as [N, D, O, H, W]."""
    planes = ops.flatten(ops.permute(x, axes=(0, 2, 1, 3, 4)), end=1)
    y = op(planes, ops.squeeze(ops.slice(weight, [tap], [tap + 1], axes=[2]), axes=[2]))
    return ops.reshape(y, [x.shape[0], x.shape[2], *y.shape[1:]])


def _volume(parts: Sequence[Value], bias: Term | None) -> Value:
    total = reduce(ops.add, parts)
    if bias:
        total = ops.add(total, ops.unsqueeze(bias.value, [1, 2]))
    return ops.permute(total, axes=(0, 2, 1, 3, 4))


def _depth(axes: Sequence[Axis]) -> Axis:
    if len(axes) > 3 or isinstance(axes[0].window, Symbol):
        raise Error("only 1D, 2D and 3D filters are supported, the last with a fixed depth")
    return axes[0]


def _unpadded(x: Term, axes: list[Axis]) -> tuple[Value, list[Axis]]:
    """A conv's input and axes, where the conv itself adds the zeros of a Pad before it."""
    if x.device is None or x.device not in x.context.padded:
        return x.value, axes
    source, amounts = x.context.padded[x.device]
    before, after = amounts[2 : x.rank], amounts[x.rank + 2 :]
    grown = [
        replace(axis, before=axis.before + first, after=axis.after + last)
        for axis, first, last in zip(axes, before, after, strict=True)
    ]
    return x.context.cast(source, x.value.dtype), grown


def _is_one_position(x: Value, axes: Sequence[Axis]) -> bool:
    """Whether a conv is a linear layer on pooled channels, as in a squeeze-and-excite block."""
    sizes = zip(x.shape[2:], axes, strict=True)
    return all((size, axis.window, axis.before, axis.after) == (1, 1, 0, 0) for size, axis in sizes)


def _rows(x: Value) -> Value:
    return ops.reshape(x, x.shape[:2])


@maps("Conv")
def _conv(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = axes_of(x, _filter(weight, kernel_shape), strides, dilations, pads, auto_pad)
    axes = same(x, axes, auto_pad)
    if len(axes) > 3:
        raise Error("only 1D, 2D and 3D filters are supported")
    source, axes = _unpadded(x, axes)
    if group == 1 and _is_one_position(source, axes):
        y = ops.matmul(_rows(source), _rows(weight.value), value_of(bias), transpose_b=True)
        return ops.unsqueeze(y, list(range(2, x.rank)))
    if len(axes) < 3:
        op = partial(ops.conv2d, bias=value_of(bias), groups=group, **planar(axes))
        return _planar(op, source, weight.value)
    tensors = source, weight.value, value_of(bias)
    stride, dilation = [axis.stride for axis in axes], [axis.dilation for axis in axes]
    padding = [axis.before for axis in axes] + [axis.after for axis in axes]
    return ops.conv3d(*tensors, stride=stride, padding=padding, dilation=dilation, groups=group)


@maps("ConvTranspose")
def _conv_transpose(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    axes = axes_of(x, _filter(weight, kernel_shape), strides, dilations, pads, auto_pad)
    extra = list(output_padding or [0] * len(axes))
    for i, (axis, size, more) in enumerate(zip(axes, x.shape[2:], extra, strict=True)):
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[i - len(axes)] if output_shape else size * axis.stride
            total = (size - 1) * axis.stride + axis.span + more - wanted
            # An output that is larger than the full result grows at its end.
            cropped = x.context.graph.host(max, 0, total)
            axes[i], extra[i] = (
                axis.padded(cropped, auto_pad == "SAME_UPPER"),
                more + cropped - total,
            )
    grown = [0, *extra][-2:]
    op = partial(ops.conv_transpose2d, groups=group, output_padding=grown, **planar(axes))
    if len(axes) < 3:
        return _planar(partial(op, bias=value_of(bias)), x.value, weight.value)
    depth, parts = _depth(axes), []
    for tap in range(depth.window):
        y = ops.unsqueeze(_by_planes(op, x.value, weight.value, tap), [2])
        y = ops.flatten(ops.pad(y, [0] * 8 + [depth.stride - 1, 0, 0, 0]), start=1, end=2)
        first = tap * depth.dilation
        y = ops.pad(y, [0, first, 0, 0, 0, 0, depth.span - 1 - first + extra[0], 0, 0, 0])
        end = y.shape[1] - (depth.stride - 1) - depth.after
        parts.append(ops.slice(y, [depth.before], [end], axes=[1]))
    return _volume(parts, bias)


@maps("Resize")
def _resize(
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
    *,
    antialias: Flag = 0,
    axes: Ints = (),
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Value:
    context, chosen = x.context, [x.axis(axis) for axis in axes or range(x.rank)]
    count, old = len(chosen), [x.shape[axis] for axis in chosen]
    ratios, new = (term.listed if term else [] for term in (scales, sizes))
    if sorted((len(ratios), len(new))) != [0, count]:
        raise Error(f"it needs either `scales` or `sizes`, with {count} values")
    if new and keep_aspect_ratio_policy != "stretch":
        both = context.sizes(count + 1, _keep_aspect, old, new, keep_aspect_ratio_policy)
        ratios, new = both[:1] * count, both[1:]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    box = (roi.listed if roi and crops else []) or [0.0] * count + [1.0] * count
    # For each axis that may change: its size, its scale, and where its box starts and ends.
    rows = zip(new or [0] * count, ratios or [0.0] * count, box[:count], box[count:], strict=True)
    moves: dict[int, tuple[Any, ...]] = {
        axis: row
        for axis, row in sorted(zip(chosen, rows, strict=True))
        if row[0] not in (0, x.shape[axis]) or row[1] not in (0, 1) or row[2:] != (0, 1)
    }
    if 0 in (*ratios, *new):
        raise Error("a scale or a size is 0")
    op = partial(
        ops.resize,
        mode=mode,
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        fill=extrapolation_value,
    )
    if not new:
        for axis, (_, *rest) in moves.items():
            moves[axis] = (context.graph.host(_scaled_size, x.shape[axis], rest[0]), *rest)
    y, pending = x.value, list(moves)
    if x.dtype.kind != "f" and x.dtype.itemsize > 1:
        raise Error(f"{x.dtype} tensors are not supported, only floats, bytes and bools")
    y = y if x.dtype.kind == "f" else cast(y, "f32")
    while pending:
        pending, pair = pending[:-2], pending[-2:]
        order = [axis for axis in range(x.rank) if axis not in pair] + pair
        y = context.permute(y, order)
        alone = len(pair) == 1
        down: tuple[Any, ...] = (1, 0.0, 0.0, 1.0) if alone else moves[pair[0]]
        size, scale, starts, ends = zip(down, moves[pair[-1]], strict=True)
        y = op(ops.unsqueeze(y, [-2]) if alone else y, size=size, scale=scale, roi=starts + ends)
        y = context.permute(ops.squeeze(y, axes=[-2]) if alone else y, np.argsort(order).tolist())
    return y if x.dtype.kind == "f" else cast(ops.round(y), x.value.dtype)


def _scaled_size(size: int, scale: float) -> int:
    """The product is rounded to f32 first, as ONNX Runtime does, so that 640 by 0.35 is 224."""
    return int(np.float32(size) * np.float32(scale))


def _keep_aspect(old: Ints, new: Ints, policy: str) -> list[float]:
    """The common scale, and then the sizes."""
    ratio = (min if policy == "not_larger" else max)(b / a for a, b in zip(old, new, strict=True))
    return [ratio, *(int(ratio * size + 0.5) for size in old)]
