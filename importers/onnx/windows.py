"""How the window of a convolution or a pool moves along each spatial axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from shaderloom.runtime.errors import Error

from .terms import Term

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int]


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis."""

    window: Any = 1
    stride: int = 1
    dilation: int = 1
    before: Any = 0
    after: Any = 0

    @property
    def span(self) -> Any:
        return (self.window - 1) * self.dilation + 1

    def padded(self, total: Any, upper: bool) -> "Axis":
        less, more = total // 2, total - total // 2
        sides = (less, more) if upper else (more, less)
        return Axis(self.window, self.stride, self.dilation, *sides)


def axes_of(
    x: Term,
    window: Sequence[Any],
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    count: int | None = None,
) -> list[Axis]:
    count = x.rank - 2 if count is None else count
    lists = window, strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    if count < 1 or any(len(each) != count for each in lists) or len(pads) != 2 * count:
        raise Error(f"its window, strides, dilations or pads do not suit {count} spatial axes")
    if auto_pad != "NOTSET" and any(pads):
        raise Error("`pads` and `auto_pad` exclude each other")
    return [Axis(*each) for each in zip(*lists, pads[:count], pads[count:], strict=True)]


def same(x: Term, axes: list[Axis], auto_pad: str) -> list[Axis]:
    if not auto_pad.startswith("SAME"):
        return axes
    padded = []
    for axis, size in zip(axes, x.shape[2:], strict=True):
        total = axis.span - 1
        if axis.stride > 1:
            total = x.context.graph.host(max, 0, total - (size - 1) % axis.stride)
        padded.append(axis.padded(total, auto_pad == "SAME_UPPER"))
    return padded


def planar(axes: Sequence[Axis]) -> dict[str, Any]:
    """The attrs of an op on images."""
    down, across = [Axis(), *axes][-2:]
    return {
        "stride": (down.stride, across.stride),
        "dilation": (down.dilation, across.dilation),
        "padding": (down.before, across.before, down.after, across.after),
    }
