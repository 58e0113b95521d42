"""What is timed beside the peers. Each op's output has its input's shape, so that it chains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.templates.conv.reference import conv as conv2d

from .measure import verify

NUMPY = {"f32": np.float32, "f16": np.float16}
Expected = tuple[Any, np.ndarray]  # an index into the output, and the values there

_POOL = np.random.default_rng(0).standard_normal(4_000_037, np.float32)


def draw(dtype: str, *shape: int, scale: float = 1.0, skip: int = 0) -> np.ndarray:
    """Random data. A pool of prime length is repeated, which is quick and never aligns."""
    return np.resize((np.roll(_POOL, skip) * scale).astype(NUMPY[dtype]), shape)


@dataclass
class Link:
    """One op, the arrays that it takes, and part of its result."""

    op: str
    dtype: str
    arrays: Callable[[], tuple[np.ndarray, ...]]
    expect: Callable[..., Expected]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    layout: str = "row_major"

    @cached_property
    def inputs(self) -> tuple[np.ndarray, ...]:
        return self.arrays()

    @cached_property
    def _expected(self) -> Expected:
        return self.expect(*self.inputs)

    def verify(self, who: str, result: np.ndarray, *, loose: bool = False) -> None:
        """`loose` is for peers, some of which sum in f16."""
        index, values = self._expected
        tolerance = 5e-2 if loose else 2e-3 if self.dtype == "f16" else 1e-4
        verify(who, result[index], values, tolerance)

    def release(self) -> None:
        vars(self).pop("inputs", None)


@dataclass(frozen=True)
class Model:
    name: str  # resnet50 or minilm
    dtype: str
    batch: int


@dataclass(frozen=True)
class Case:
    name: str
    work: Link | Model
    links: int = 40  # in the long chain, past the first
    flops: float = 0
    nbytes: float = 0  # read and written, where that is the bound


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64)


def matmul(dtype: str, rows: int, side: int, links: int = 40) -> Case:
    def arrays() -> tuple[np.ndarray, ...]:
        return draw(dtype, rows, side), draw(dtype, side, side, scale=side**-0.5, skip=1)

    def expect(a: np.ndarray, b: np.ndarray) -> Expected:
        return np.s_[::67, ::61], _wide(a[::67]) @ _wide(b[:, ::61])

    name = f"matmul {dtype} " + (f"{side}³" if rows == side else f"{rows}x{side}x{side}")
    bound = {"flops": 2 * rows * side**2} if rows > 1 else {"nbytes": 2 * side**2}
    return Case(name, Link("matmul", dtype, arrays, expect), links, **bound)


def int4(side: int) -> Case:
    def arrays() -> tuple[np.ndarray, ...]:
        weight = draw("f16", side, side, scale=side**-0.5, skip=1)
        return draw("f16", 1, side), *sl.quantize(weight, group_size=128, symmetric=True)

    def expect(a: np.ndarray, words: np.ndarray, scales: np.ndarray) -> Expected:
        codes = words[::61, :, None] >> np.arange(0, 32, 4) & 15
        weight = (codes.reshape(len(codes), -1) - 8) * np.repeat(_wide(scales[::61]), 128, axis=1)
        return np.s_[:, ::61], _wide(a) @ weight.T

    link = Link("quantized_matmul", "f16", arrays, expect)
    return Case(f"matmul int4 1x{side}x{side}", link, 100, nbytes=side**2 * 0.516)


def conv(dtype: str, channels: int, side: int, links: int = 40) -> Case:
    def arrays() -> tuple[np.ndarray, ...]:
        weight = draw(dtype, channels, channels, 3, 3, scale=(9 * channels) ** -0.5, skip=1)
        return draw(dtype, 1, channels, side, side), weight

    def expect(x: np.ndarray, weight: np.ndarray) -> Expected:
        steps = {"stride": (1, 1), "dilation": (1, 1), "padding": (1, 1, 1, 1), "groups": 1}
        plain = {"activation": "none", "low": 0, "high": 0}
        corner = conv2d(_wide(x[..., -6:, -6:]), _wide(weight[::7]), **steps, **plain)
        return np.s_[:, ::7, -5:, -5:], corner[..., 1:, 1:]

    link = Link("conv2d", dtype, arrays, expect, {"padding": 1}, "channels_last")
    name = f"conv 3x3 {dtype}, {channels} channels, {side}²"
    return Case(name, link, links, flops=18 * channels**2 * side**2)


def attention(heads: int, length: int) -> Case:
    def arrays() -> tuple[np.ndarray, ...]:
        return tuple(draw("f16", 1, heads, length, 64, skip=skip) for skip in (0, 1001, 2003))

    def expect(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> Expected:
        weights = np.exp(_wide(q[0, -1, ::37]) @ _wide(k[0, -1]).T / 8)
        return np.s_[0, -1, ::37], weights @ _wide(v[0, -1]) / weights.sum(1, keepdims=True)

    name = f"attention f16, {heads} heads x {length} x 64"
    link = Link("attention", "f16", arrays, expect)
    return Case(name, link, 20, flops=4 * heads * length**2 * 64)


def _normalized(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


_ROWWISE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "neg": np.negative,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "layer_norm": _normalized,
    "rms_norm": lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5),
}


def streaming(op: str, dtype: str, side: int) -> Case:
    """An op that reads and writes each element once. `neg` stands for a copy."""
    shape = (4 // NUMPY[dtype]().itemsize, side, side)

    def expect(x: np.ndarray) -> Expected:
        if op == "permute":
            return np.s_[-1, ::509], _wide(x[-1, :, ::509].T)
        return np.s_[-1, ::509], _ROWWISE[op](_wide(x[-1, ::509]))

    attrs = {"axes": (0, 2, 1)} if op == "permute" else {}
    link = Link(op, dtype, lambda: (draw(dtype, *shape),), expect, attrs)
    name = COPY if op == "neg" else f"{op} {dtype}, {side**2 * 4 >> 20} MiB"
    return Case(name, link, 20, nbytes=8 * side**2)


COPY = "copy"


def every(small: bool) -> list[Case]:
    """The cases, at a sixteenth of each side if `small`."""
    cut = 16 if small else 1

    streamed = ("silu", "softmax", "layer_norm", "rms_norm", "permute")
    cases = [
        streaming("neg", "f32", 8192 // cut),
        matmul("f16", 4096 // cut, 4096 // cut, 20),
        matmul("f16", 1024 // cut, 1024 // cut, 200),
        matmul("f32", 4096 // cut, 4096 // cut, 10),
        matmul("f16", 1, 8192 // cut, 100),
        int4(8192 // cut),
        conv("f16", 128, 512 // cut, 20),
        conv("f16", 320 // cut, 64, 100),
        conv("f16", 1280 // cut, 8, 100),
        conv("f32", 128, 512 // cut, 20),
        attention(16, 4096 // cut),
        *(streaming(op, dtype, 8192 // cut) for op in streamed for dtype in NUMPY),
        Case("MiniLM-L6 f32, 1x128 tokens", Model("minilm", "f32", 1)),
        Case("ResNet-50 f32, batch 1", Model("resnet50", "f32", 1)),
    ]
    if small:
        return [Case(c.name, c.work, min(c.links, 4), c.flops, c.nbytes) for c in cases]
    return [
        *cases,
        Case("ResNet-50 f32, batch 32", Model("resnet50", "f32", 32)),
        Case("ResNet-50 f16, batch 1", Model("resnet50", "f16", 1)),
    ]
