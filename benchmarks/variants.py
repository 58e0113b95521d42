"""Timing an op's variants at one shape with GPU timestamps, as `shaderloom bench` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Call, bind
from shaderloom.runtime.dispatch.dispatcher import matches
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.ranking import score
from shaderloom.runtime.formats import Form
from shaderloom.tools.tune import timing

from .cases import draw


@dataclass(frozen=True)
class Shape:
    op: str
    dtype: str
    inputs: tuple[tuple[int, ...], ...]
    attrs: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        sizes = " ".join("x".join(map(str, shape)) for shape in self.inputs)
        attrs = "".join(f" {name}={value}" for name, value in self.attrs if value not in (0, 1))
        transposed = " transposed" if ("transpose_b", True) in self.attrs else ""
        return f"{self.op} {self.dtype} {sizes}{attrs}{transposed}"

    def call(self, device: DeviceInfo) -> Call:
        op = LIBRARY.op(self.op)
        forms: list[Any] = [Form(shape, self.dtype, "row_major") for shape in self.inputs]
        forms[0] = forms[0]._replace(layout=op.prefer or "row_major")
        forms += [None] * (len(op.inputs) - len(forms))
        return bind(op, forms, [dict(self.attrs).get(attr.name) for attr in op.attrs], device)


def matmul(dtype: str, m: int, k: int, n: int, transposed: bool = False) -> Shape:
    b = (n, k) if transposed else (k, n)
    return Shape("matmul", dtype, ((m, k), b), (("transpose_b", transposed),))


def conv(dtype: str, n: int, c: int, side: int, o: int, size: int = 3, stride: int = 1) -> Shape:
    attrs = (("stride", stride), ("padding", size // 2))
    return Shape("conv2d", dtype, ((n, c, side, side), (o, c, size, size)), attrs)


def default(device: sl.Device, call: Call, pattern: str | None = None) -> Choice:
    return device.context.dispatcher.untuned(LIBRARY, call, None, pattern)


def alternatives(device: sl.Device, call: Call, *, within: float) -> list[Choice]:
    """The default, then its layout's other variants, less those estimated `within` times slower."""
    best, dispatcher = default(device, call), device.context.dispatcher
    floor = within * score(best.variant, call)
    found = (
        dispatcher.attempt(call, candidate, ())
        for candidate in dispatcher.candidates(LIBRARY, call.op.name)
        if candidate.variant.axes["layout"] == best.variant.axes["layout"]
        and not matches(candidate.variant, best.variant.key)
    )
    return [best, *(c for c in found if c and score(c.variant, call) >= floor)]


def seconds(device: sl.Device, choices: Sequence[Choice], rounds: int = 3) -> list[float]:
    """The median GPU time of each choice, all being for one call."""
    call = choices[0].call
    arrays = [
        draw(form.dtype, *form.shape, skip=index) if isinstance(form, Form) else None
        for index, form in enumerate(call.inputs)
    ]
    with device.context.session():
        rig = timing.Rig(device, call, arrays)
        with rig.watches(choices) as watches:
            return [median(samples) for samples in timing.interleaved(watches, rounds)]
