"""Ops that sample images at places that other tensors give. Those places are always f32."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .table import Flag, maps
from .terms import Term, cast

Ints = Sequence[int]


@maps("GridSample")
def _grid_sample(
    x: Term,
    places: Term,
    *,
    align_corners: Flag = 0,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    word: Any = mode.removeprefix("bi")
    exact = cast(places.unrounded, "f32")
    return ops.grid_sample(
        x.value, exact, mode=word, padding=padding_mode, align_corners=bool(align_corners)
    )


@maps("RoiAlign")
def _roi_align(
    x: Term,
    boxes: Term,
    images: Term,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Node,
) -> Value:
    return ops.roi_align(
        x.value,
        cast(boxes.unrounded, "f32"),
        images.value,
        (output_height, output_width),
        scale=spatial_scale,
        samples=max(sampling_ratio, 0),
        mode=mode,
        aligned=node.version >= 16 and coordinate_transformation_mode == "half_pixel",
    )


@maps("MaxRoiPool")
def _max_roi_pool(
    x: Term, regions: Term, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    exact = cast(regions.unrounded, "f32")
    images = cast(ops.flatten(ops.slice(exact, [0], [1], axes=[1])), "i32")
    boxes = ops.slice(exact, [1], [5], axes=[1])
    return ops.roi_max_pool(x.value, boxes, images, pooled_shape, scale=spatial_scale)


@maps("DeformConv")
def _deform_conv(
    x: Term,
    weight: Term,
    offsets: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    *,
    dilations: Ints = (1, 1),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (0, 0, 0, 0),
    strides: Ints = (1, 1),
) -> Value:
    if x.rank != 4:
        raise Error(f"an input of rank {x.rank} is not supported, only images")
    (outputs, depth, *window), batch = weight.shape, x.shape[0]
    settings = x.shape[2:], offsets.shape[2:], window, kernel_shape, pads, strides, dilations
    sides, taps = x.context.sizes(2, _deformed_sides, *settings), prod(window)
    patches = ops.deform_patches(
        x.value,
        ops.reshape(cast(offsets.unrounded, "f32"), [batch, offset_group, taps, 2, *sides]),
        window,
        ops.reshape(mask.value, [batch, offset_group, taps, *sides]) if mask else None,
        stride=strides,
        padding=pads[:2],
        dilation=dilations,
    )
    filters = ops.reshape(weight.value, [group, outputs // group, depth * taps])
    y = ops.matmul(filters, ops.reshape(patches, [batch, group, depth * taps, prod(sides)]))
    y = ops.reshape(y, [batch, outputs, *sides])
    return ops.add(y, ops.unsqueeze(bias.value, [1, 2])) if bias else y


def _deformed_sides(
    sides: Ints, found: Ints, window: Ints, stated: Ints, pads: Ints, strides: Ints, dilations: Ints
) -> list[int]:
    if stated and list(stated) != list(window):
        raise Error(f"`kernel_shape` is {list(stated)}, and the weight's is {list(window)}")
    spans = [dilations[i] * (window[i] - 1) + 1 for i in (0, 1)]
    wanted = [(sides[i] + pads[i] + pads[2 + i] - spans[i]) // strides[i] + 1 for i in (0, 1)]
    if wanted != list(found):
        raise Error(f"the offsets of DeformConv are for {list(found)}, and its result is {wanted}")
    return wanted
