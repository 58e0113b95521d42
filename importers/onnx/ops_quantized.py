"""Quantizing, dequantizing, and the ops that read packed weights."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.nodes import Value

from .model import Node, numpy_dtype
from .packing import BITS, Rows, Scaling, limits, unpack
from .recording import constant, converted
from .table import Flag, maps
from .terms import INT64, STORED, Context, Dtype, Term, cast, value_of

U8, F32 = np.dtype(np.uint8), np.dtype(np.float32)
#: A weight of up to this many codes, such as a bias, takes less room as floats than its scales do.
_SMALL = 256


def floats(x: Term) -> Value:
    """A tensor of any dtype as f32, even of one that the device holds in a wider one."""
    if x.constant is not None and x.dtype.name not in STORED:
        return x.context.graph.weight(x.constant.astype(np.float32))
    return x.context.codes.get(x.unrounded) or x.context.cast(x.unrounded, "f32")


def _spread(x: Term, scaling: Scaling) -> Value:
    """Scales or zero points in f32, so that they broadcast against their tensor."""
    context, value = x.context, ops.reshape(floats(x), scaling.sizes)
    if not scaling.block or scaling.axis is None:
        return value
    size = scaling.shape[scaling.axis]
    blocks = context.upload(context.graph.host(_blocks, size, scaling.block), INT64, (size,))
    return ops.gather(value, blocks, axis=scaling.axis)


def _blocks(size: int, block: int) -> Array:
    return np.arange(size) // block


def nonzero(zero: Term | None) -> Term | None:
    return None if zero and zero.constant is not None and not zero.constant.any() else zero


def saturate(context: Context, steps: Value, zero: Value | None, dtype: Dtype) -> Term:
    """The codes that are nearest to so many steps from a zero point."""
    low, high = limits(dtype)
    whole = ops.round(steps) if zero is None else ops.add(ops.round(steps), zero)
    codes = ops.clip(whole, low=low, high=high)
    stored = cast(codes, STORED.get(dtype.name, "i32"))
    context.codes[stored] = codes
    return Term(context, "", dtype, device=stored)


@maps("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize_linear(
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1, 10] = 0,
    saturate: Flag = 1,  # it applies only to 8-bit floats
) -> Term:
    dtype = zero.dtype if zero else np.dtype(numpy_dtype(output_dtype or 2))
    scaling = Scaling.of(x.shape, scale.shape, axis, block_size)
    return quantize(x, scale, zero, dtype, scaling, half=precision == 10)


def quantize(
    x: Term, scale: Term, zero: Term | None, dtype: Dtype, scaling: Scaling, half: bool = False
) -> Term:
    steps = ops.div(floats(x), _spread(scale, scaling))
    shift = _spread(zero, scaling) if zero and nonzero(zero) else None
    return saturate(x.context, cast(cast(steps, "f16"), "f32") if half else steps, shift, dtype)


@maps("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize_linear(
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1, 10, 16] = 0,
    node: Node,
) -> Term:
    context, dtype = x.context, np.dtype(numpy_dtype(output_dtype) or scale.dtype)
    limits(x.dtype)
    scaling = Scaling.of(x.shape, scale.shape, axis, block_size)
    codes, factors = x.constant, scale.constant
    if codes is None or factors is None or (zero and zero.constant is None):
        return converted(dequantize(x, scale, zero, scaling), dtype)
    zeros, rows = zero.constant if zero else None, Rows.of(scaling)
    if rows and x.dtype.name in BITS and rows.length >= 8 and codes.size > _SMALL:
        half = context.uses and node.outputs[0] in context.uses.narrowed and _suit_f16(factors)
        stored = "f16" if half or dtype == np.float16 else "f32"
        value = _Packed.of(context, rows, codes, factors, zeros, stored).whole()
        return converted(
            Term(context, "", np.dtype(dtype if dtype.kind == "f" else F32), device=value), dtype
        )
    steps = codes.astype(np.int64) - (
        0 if zeros is None else scaling.spread(zeros.astype(np.int64))
    )
    return constant(
        context, (steps.astype(F32) * scaling.spread(factors.astype(F32))).astype(dtype)
    )


def _suit_f16(scales: Array) -> bool:
    """Whether f16 holds the largest scale well, and its multiples too."""
    half = np.finfo(np.float16)
    return bool(half.smallest_normal <= np.abs(scales).max() <= half.max / 256)


def dequantize(x: Term, scale: Term, zero: Term | None, scaling: Scaling) -> Term:
    steps = ops.sub(floats(x), _spread(zero, scaling)) if zero and nonzero(zero) else floats(x)
    return Term(x.context, "", F32, device=ops.mul(steps, _spread(scale, scaling)))


@dataclass(frozen=True)
class _Packed:
    """A weight on the device, as `ops.dequantize_nbits` takes it."""

    context: Context
    rows: Rows
    operands: tuple[Value, Value, Value | None]
    bits: int

    @staticmethod
    def of(
        context: Context, rows: Rows, codes: Array, scales: Array, zeros: Array | None, dtype: str
    ) -> "_Packed":
        weight, points = context.graph.weight, rows.zeros(zeros, codes.dtype)
        operands = (
            weight(rows.codes(codes), dtype="u8"),
            weight(rows.scales(scales).astype(F32), dtype=dtype),
            None if points is None else weight(points, dtype="u8"),
        )
        return _Packed(context, rows, operands, BITS[codes.dtype.name])

    def _floats(self, indices: Value | None) -> Value:
        y = ops.dequantize_nbits(*self.operands, indices=indices, bits=self.bits)
        y._constant = False  # or the graph would compute it once, and keep the floats
        length = self.rows.length
        return y if y.shape[-1] == length else ops.slice(y, [0], [length], axes=[-1])

    def whole(self) -> Value:
        matrix = ops.reshape(self._floats(None), self.rows.sizes)
        y = self.context.permute(matrix, np.argsort(self.rows.order).tolist())
        if self.rows.leading == 1 and list(self.rows.order) == sorted(self.rows.order):
            self.context.tables[y] = self.look_up
        return y

    def look_up(self, indices: Value) -> Value:
        return ops.reshape(self._floats(indices), [*indices.shape, *self.rows.sizes[1:]])


@maps("DynamicQuantizeLinear")
def dynamic_quantize(x: Term) -> list[Term]:
    codes, scale, zero = ops.dynamic_quantize(x.stored_as("f32"))
    results: list[tuple[Value, Dtype]] = [(codes, U8), (scale, F32), (zero, U8)]
    return [Term(x.context, "", dtype, device=value) for value, dtype in results]


@maps("com.microsoft.MatMulNBits")
def _matmul_nbits(
    a: Term,
    b: Term,
    scales: Term,
    zeros: Term | None = None,
    group_of: Term | None = None,
    bias: Term | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,  # the least that will do, and f32 is the most
    bits: Literal[2, 4, 8] = 4,
    block_size: int,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    if block_size < 1 or block_size % 16:
        raise Error(f"`block_size` must be a multiple of 16, not {block_size}")
    if group_of and (
        group_of.constant is None or group_of.items != _blocks(K, block_size).tolist()
    ):
        raise Error("a `g_idx` that reorders the groups is not supported")
    if type(a.shape[-1]) is int and a.shape[-1] != K:
        raise Error(f"`K` is {K}, and `{a.name}` has {a.shape[-1]} columns")
    groups = -(-K // block_size)
    operands: dict[str, Any] = {"bias": value_of(bias)}
    if zeros:
        operands["zero_points" if zeros.dtype == U8 else "zeros"] = _shaped(zeros, N, -1)
    weight = _shaped(b, N, groups, block_size * bits // 8)
    result: Value = ops.matmul_nbits(
        a.value, weight, _shaped(scales, N, groups), bits=bits, **operands
    )
    return result


def _shaped(x: Term, *shape: int) -> Value:
    return x.value if x.shape == shape else ops.reshape(x.value, shape)


@maps("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(
    data: Term,
    indices: Term,
    scales: Term,
    zeros: Term | None = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Term:
    context, codes, factors = data.context, data.constant, scales.constant
    points = zeros.constant if zeros else None
    if codes is None or factors is None or (zeros and points is None):
        raise Error("data, scales and zero points that are not constants are not supported")
    if data.dtype.name not in BITS:
        raise Error(f"{data.dtype} tensors are not supported")
    if data.dtype == U8:
        codes = unpack(codes, bits)
        middle = np.full(factors.shape, 1 << bits - 1).astype(codes.dtype)
        points = middle if points is None else unpack(points, bits)[..., : factors.shape[-1]]
    rows = Rows.of(Scaling.of(codes.shape, factors.shape, quantize_axis, block_size))
    if not rows or block_size < 1 or not prod(codes.shape):
        raise Error("it needs some data, and a `block_size` that is a multiple of 16")
    stored = "f16" if scales.dtype == np.float16 or (context.uses and _suit_f16(factors)) else "f32"
    table = _Packed.of(context, rows, codes, factors, points, stored).whole()
    if data.axis(gather_axis) == 0 and table in context.tables:
        y = context.tables[table](indices.value)
    else:
        y = ops.checked_gather(table, indices.value, axis=gather_axis)
    return Term(context, "", scales.dtype, device=y)
