"""Fourier transforms, which are computed in f32, and the mel filters that follow them."""

from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .model import Node, numpy_dtype
from .table import Flag, maps
from .terms import Term, cast


@maps("DFT")
def _dft(
    x: Term,
    length: Term | None = None,
    chosen: Term | None = None,
    *,
    axis: int | None = None,
    inverse: Flag = 0,
    onesided: Flag = 0,
    node: Node,
) -> Value:
    context, default = x.context, 1 if node.version < 20 else -2
    along = chosen.item if chosen else default if axis is None else axis
    order = context.sizes(x.rank, _before_last, along, x.rank)
    back = context.sizes(x.rank, _inverse, order)
    permute: Any = _permute if isinstance(along, Symbol) else context.permute
    y = ops.dft(
        permute(cast(x.unrounded, "f32"), order),
        length=context.graph.host(_length, length.item) if length else 0,
        inverse=bool(inverse),
        onesided=bool(onesided),
    )
    return cast(permute(y, back), context.stored(x.dtype))


def _permute(x: Value, order: list[Any]) -> Value:
    return ops.permute(x, axes=order)


def _before_last(axis: int, rank: int) -> list[int]:
    if not -rank <= axis < rank - 1 or axis == -1:
        raise Error(f"the axis {axis} is out of range for a DFT of rank {rank}")
    return [*(each for each in range(rank - 1) if each != axis % rank), axis % rank, rank - 1]


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _length(length: int) -> int:
    if length < 1:
        raise Error(f"the length of a DFT must be at least 1, not {length}")
    return length


@maps("STFT")
def _stft(
    x: Term,
    step: Term,
    window: Term | None = None,
    length: Term | None = None,
    *,
    onesided: Flag = 1,
) -> Value:
    signal = cast(x.unrounded, "f32")
    y = ops.stft(
        ops.unsqueeze(signal, [-1]) if x.rank == 2 else signal,  # as PyTorch exports a real one
        length.item if length else window.shape[0] if window else x.shape[1],
        step.item,
        cast(window.unrounded, "f32") if window else None,
        onesided=bool(onesided),
    )
    return cast(y, x.context.stored(x.dtype))


@maps("MelWeightMatrix")
def _mel_weight_matrix(
    bands: Term,
    length: Term,
    rate: Term,
    lowest: Term,
    highest: Term,
    *,
    output_datatype: Literal[1, 10, 16] = 1,
) -> Term:
    context, dtype = bands.context, np.dtype(numpy_dtype(output_datatype))
    settings = (term.item for term in (bands, length, rate, lowest, highest))
    filters = context.graph.host(_mel_filters, *settings, dtype.name)
    if not isinstance(filters, Symbol):
        return Term(context, "", dtype, filters)
    return Term(context, "", dtype, device=context.upload(filters, dtype, (None, None)))


def _mel_filters(
    bands: int, length: int, rate: int, lowest: float, highest: float, dtype: str
) -> Array:
    """Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins."""
    if min(bands, length, rate) < 1 or not 0 <= lowest <= highest:
        raise Error("MelWeightMatrix needs sizes above 0, and edges that are in order")
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    corners = np.floor((length + 1) * 700 * np.expm1(mels) / rate + 1e-9)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    rising = (bins - left) / np.maximum(peak - left, 1)
    falling = (right - bins) / np.maximum(right - peak, 1)
    heights = np.where(bins == peak, 1, np.where(bins < peak, rising, falling))
    return np.asarray(np.maximum(heights, 0), dtype)
