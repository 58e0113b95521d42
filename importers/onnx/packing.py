"""Quantized weights, packed as MatMulNBits has them: in rows of unsigned codes, cut into groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array

from .files import Deferred, contents
from .model import SHORT, Model, Node, numpy_dtype
from .siblings import NBITS

Dtype = np.dtype[Any]
Constant = Array | Deferred

#: The dtypes that can be packed, and the bits of each.
BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}
_GRAIN = 16  # a group is a multiple of this many codes


def limits(dtype: Dtype) -> tuple[int, int]:
    if dtype.name not in {*BITS, "int16", "uint16", "int32"}:
        raise Error(f"{dtype} tensors are not supported")
    count = 1 << BITS.get(dtype.name, 8 * dtype.itemsize)
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


@dataclass(frozen=True)
class Scaling:
    """Which scale and zero point each element of a tensor has."""

    shape: tuple[Any, ...]
    axis: int | None  # None if there is one for all
    block: int  # 0 if there is one for each index of `axis`

    @staticmethod
    def of(shape: Sequence[Any], scales: Sequence[Any], axis: int, block: int) -> "Scaling":
        if not block and len(scales) < 2 and prod(scales) == 1:
            return Scaling(shape if isinstance(shape, tuple) else (), None, 0)  # of any rank
        if not -len(shape) <= axis < len(shape):
            raise Error(f"the axis {axis} is out of range for a tensor of rank {len(shape)}")
        found = Scaling(tuple(shape), axis % len(shape), block)
        wanted = found.sizes if block else [shape[axis]]
        pairs = zip(scales, wanted, strict=False)
        if len(scales) != len(wanted) or any(
            type(a) is type(b) is int and a != b for a, b in pairs
        ):
            raise Error(f"its scales must have the shape {wanted}, not {list(scales)}")
        return found

    @property
    def sizes(self) -> list[Any]:
        """The shape of the scales, with the tensor's rank."""
        if self.block:
            blocks = (self.shape[self.axis or 0] + self.block - 1) // self.block
            return [blocks if i == self.axis else size for i, size in enumerate(self.shape)]
        return [size if i == self.axis else 1 for i, size in enumerate(self.shape)]

    def spread(self, array: Array) -> Array:
        """Scales or zero points, so that they broadcast against the tensor."""
        array = array.reshape(self.sizes)
        if not self.block:
            return array
        return array.take(np.arange(self.shape[self.axis or 0]) // self.block, self.axis)


@dataclass(frozen=True)
class Rows:
    """A tensor as a matrix whose groups each have one scale."""

    scaling: Scaling
    order: tuple[int, ...]  # the tensor's axes, as they lie in the matrix
    leading: int  # how many of them number the rows

    @staticmethod
    def of(scaling: Scaling) -> "Rows | None":
        axes, axis = range(len(scaling.shape)), scaling.axis or 0
        others = [each for each in axes if each != axis]
        if not axes or scaling.block % _GRAIN:
            return None
        if scaling.block:
            return Rows(scaling, (*others, axis), len(others))
        return Rows(scaling, (axis, *others), 1 if others or scaling.axis is not None else 0)

    @property
    def sizes(self) -> list[int]:
        return [self.scaling.shape[axis] for axis in self.order]

    @property
    def count(self) -> int:
        return prod(self.sizes[: self.leading])

    @property
    def length(self) -> int:
        return prod(self.sizes[self.leading :])

    @property
    def group(self) -> int:
        return self.scaling.block or -(-self.length // _GRAIN) * _GRAIN

    @property
    def groups(self) -> int:
        return -(-self.length // self.group)

    def codes(self, source: Constant) -> Array:
        codes = contents(source)
        rows = _unsigned(codes).transpose(self.order).reshape(self.count, self.length)
        padded = np.pad(rows, [(0, 0), (0, -self.length % self.group)])
        return pack(padded, BITS[codes.dtype.name]).reshape(self.count, self.groups, -1)

    def scales(self, source: Constant) -> Array:
        array = contents(source).reshape(self.scaling.sizes).transpose(self.order)
        return np.broadcast_to(array.reshape(-1, self.groups), (self.count, self.groups)).copy()

    def zeros(self, source: Constant | None, dtype: Dtype) -> Array | None:
        """The packed zero points, or None if all are in the middle, where kernels assume them."""
        bits = BITS[dtype.name]
        zeros = np.zeros(self.scaling.sizes, dtype) if source is None else contents(source)
        if zeros.dtype != dtype:
            raise Error(f"its zero points must be {dtype}, as its codes are, not {zeros.dtype}")
        unsigned = _unsigned(zeros)
        return None if np.all(unsigned == 1 << bits - 1) else pack(self.scales(unsigned), bits)


def _unsigned(codes: Array) -> Array:
    """Codes that are counted from the least of their dtype."""
    least = limits(codes.dtype)[0]
    return codes.astype(np.int8).view(np.uint8) + np.uint8(-least) if least else codes.astype("u1")


def pack(codes: Array, bits: int) -> Array:
    """Bytes that are filled along the last axis, from their lowest bits up."""
    count = 8 // bits
    packed = np.zeros((*codes.shape[:-1], -(-codes.shape[-1] // count)), np.uint8)
    for index in range(count):
        part = codes[..., index::count]
        packed[..., : part.shape[-1]] |= part << index * bits
    return packed


def unpack(packed: Array, bits: int) -> Array:
    parts = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    codes = np.stack(parts, axis=-1).reshape(*packed.shape[:-1], -1)
    return codes.astype(np.uint8 if bits == 8 else getattr(ml_dtypes, f"uint{bits}"))


def pack_products(model: Model) -> Model:
    """A product with a weight that the model dequantizes becomes one with the codes themselves."""
    constants, nodes = dict(model.constants), []
    producers: dict[str, Node] = {}
    for node in model.nodes:
        producers |= dict.fromkeys(node.outputs, node)
        try:
            if _reads_constants(node, "QuantizeLinear", constants):
                constants[node.outputs[0]] = _quantized(node, constants)
            else:
                nodes += _packed(node, producers, constants) or [node]
        except Error:  # its mapping will report that
            nodes.append(node)
    return replace(model, constants=constants, nodes=nodes)


def _reads_constants(node: Node | None, op: str, constants: dict[str, Constant]) -> bool:
    if not node or node.op != op or node.faults or node.mapping:
        return False
    return all(name in constants for name in node.inputs if name)


def _scaling(node: Node, constants: dict[str, Constant]) -> Scaling:
    shapes = [constants[name].shape for name in node.inputs]
    if any(prod(shape) != prod(shapes[1]) for shape in shapes[2:]):
        raise Error("it must have as many zero points as scales")
    axis, block = node.attrs.get("axis", 1), node.attrs.get("block_size", 0)
    return Scaling.of(shapes[0], shapes[1], axis, block)


def _quantized(node: Node, constants: dict[str, Constant]) -> Constant:
    """The codes of a float weight, as a model that was trained to be quantized computes them."""
    x, scale, *zero = (constants[name] for name in node.inputs)
    dtype = np.dtype(zero[0].dtype if zero else numpy_dtype(node.attrs.get("output_dtype") or 2))
    scaling, (low, high) = _scaling(node, constants), limits(dtype)
    if node.attrs.get("precision", 0) > 1:
        raise Error("it divides in another dtype than f32")

    def read() -> Array:
        factors, *shifts = (scaling.spread(contents(c).astype(np.float32)) for c in (scale, *zero))
        with np.errstate(all="ignore"):
            codes = np.rint(contents(x).astype(np.float32) / factors) + sum(shifts)
            return np.asarray(codes.clip(low, high).astype(np.int32).astype(dtype))

    return Deferred(x.shape, read, dtype) if prod(x.shape) > SHORT else read()


def _packed(node: Node, producers: dict[str, Node], constants: dict[str, Constant]) -> list[Node]:
    plain = {"alpha": 1, "beta": 1, "transA": 0}
    if node.op not in ("Gemm", "MatMul") or node.faults or node.mapping:
        return []
    source, transposed = producers.get(node.inputs[1]), bool(node.attrs.get("transB"))
    if source and source.op == "Transpose" and source.attrs.get("perm", (1, 0)) == (1, 0):
        source, transposed = (
            None if source.mapping else producers.get(source.inputs[0]),
            not transposed,
        )
    if not source or not _reads_constants(source, "DequantizeLinear", constants):
        return []
    weight, scales, *zero = (constants[name] for name in source.inputs)
    scaling, dtype = _scaling(source, constants), np.dtype(weight.dtype)
    if len(weight.shape) != 2 or prod(weight.shape) <= SHORT or dtype.name not in BITS:
        return []
    rows = Rows(scaling, (0, 1) if transposed else (1, 0), 1)
    if scaling.axis not in (None, rows.order[1 if scaling.block else 0]) or scaling.block % _GRAIN:
        return []
    if source.attrs.get("output_dtype") or any(node.attrs.get(n, v) != v for n, v in plain.items()):
        return []
    bits, name = BITS[dtype.name], f"{source.outputs[0]} {rows.order}"
    packed: dict[str, Constant] = {
        f"{name} codes": Deferred(
            (rows.count, rows.groups, rows.group * bits // 8), partial(rows.codes, weight)
        ),
        f"{name} scales": Deferred((rows.count, rows.groups), partial(rows.scales, scales)),
    }
    if (zeros := rows.zeros(zero[0] if zero else None, dtype)) is not None:
        packed[f"{name} zeros"] = zeros
    constants |= packed
    attrs = {"K": rows.length, "N": rows.count, "bits": bits, "block_size": rows.group}
    product = Node(NBITS, [node.inputs[0], *packed], node.outputs, attrs, node.label)
    if len(node.inputs) < 3:
        return [product]
    product.outputs = [f"{node.outputs[0]} (product)"]
    return [
        product,
        Node("Add", [*product.outputs, node.inputs[2]], node.outputs, {}, node.label, 14),
    ]
