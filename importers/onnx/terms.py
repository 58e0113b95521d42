"""An ONNX tensor while the graph is built, and what the mappings share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .model import Node

Dtype = np.dtype[Any]

INT64 = np.dtype(np.int64)
F16_MAX = 65504.0
_F16_TINY = 2.0**-24
STORED = {"float32": "f32", "float16": "f16", "int32": "i32", "int64": "i32", "bool": "bool"}
# A result that wrapped is off by a multiple of 2**32, which is far more than f32's rounding.
_WRAPPED = 2.0**30


class Blocked(Exception):
    """A tensor is missing, because of a fault in the node that the arguments name."""


@dataclass(eq=False)
class Context:
    graph: Graph
    half: bool
    #: For an int64 result, where it does not fit in 32 bits, and the node that computes it.
    overflows: dict[Value, tuple[Value, str]] = field(default_factory=dict)
    permuted: dict[Value, tuple[Value, tuple[int, ...]]] = field(default_factory=dict)
    #: For a norm that could still take a scale or a bias: its op, its first axis and its scale.
    norms: dict[Value, tuple[Callable[..., Value], int, Value | None]] = field(default_factory=dict)
    label: str = ""  # of the node that is being mapped

    def stored(self, dtype: Dtype) -> str:
        """The dtype that the device holds an ONNX dtype in."""
        if dtype.name not in STORED:
            raise Error(f"{dtype} tensors are not supported")
        stored = "f16" if self.half and dtype.kind == "f" else STORED[dtype.name]
        if stored == "f16" and "f16" not in self.graph.device.info.features:
            raise Error("this device has no f16")
        return stored

    def upload(self, source: Any, dtype: Dtype, shape: Sequence[Any] | None) -> Value:
        stored = self.stored(dtype)
        if stored == "f16" and dtype != np.float16:
            source = self.graph.host(_to_half, source)
        return self.graph.tensor(source, stored, shape)

    def sizes(self, count: int, function: Callable[..., Any], *args: Any) -> list[Any]:
        """The items of a host function's result. As a list, they tell an op's rank."""
        result = self.graph.host(function, *args)
        return [result[index] for index in range(count)]

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        """As `ops.permute`, but it merges with the one before, and is a view where it can be."""
        x, order = self.unpermuted(x, order)
        moved = [axis for axis in order if x.shape[axis] != 1]
        if list(order) == sorted(order):
            return x
        if moved == sorted(moved):
            result = ops.reshape(x, [x.shape[axis] for axis in order])
        else:
            result = ops.permute(x, axes=order)
        self.permuted[result] = x, order
        return result

    def unpermuted(self, x: Value, order: Sequence[int]) -> tuple[Value, tuple[int, ...]]:
        source, before = self.permuted.get(x, (x, range(len(order))))
        return source, tuple(before[axis] for axis in order)

    def undoes(self, x: Value, order: Sequence[int]) -> bool:
        """Whether permuting `x` gives back a value that the graph already has."""
        return self.unpermuted(x, order)[1] == tuple(range(len(order)))

    def checked(self, dtype: Dtype, op: Callable[..., Value], *operands: Value) -> Value:
        """Call an op. An int64 result is computed again in f32, to tell if it has wrapped."""
        result = op(*operands)
        if dtype == INT64:
            rough = op(*(cast(operand, "f32") for operand in operands))
            gap = ops.abs(ops.sub(rough, cast(result, "f32")))
            self.overflows[result] = ops.greater(gap, _WRAPPED), self.label
        return result


@dataclass(eq=False)
class Term:
    """A tensor that the device holds, that the host knows, or both.

    `host` is a constant array, an array of objects with symbols among them, or, where even its
    shape is dynamic, one symbol for the whole array.
    """

    context: Context
    name: str
    dtype: Dtype
    host: Array | Symbol | None = None
    fed: bool = False  # `host` reads the elements of an input, and not only its shape
    device: Value | None = None
    op: str = ""
    node: Node | None = None
    inputs: Sequence[Any] = ()  # the node's terms
    fault: tuple[str, str] | None = None  # why the device cannot hold it, and in which node
    clamped: bool = False  # it may hold a constant that was clamped to f16

    @property
    def value(self) -> Value:
        if self.fault:
            raise Blocked(*self.fault)
        if self.device is None:
            shape = self.host.shape if isinstance(self.host, np.ndarray) else None
            self.device = self.context.upload(self.array, self.dtype, shape)
        return self.device

    @property
    def constant(self) -> Array | None:
        fixed = isinstance(self.host, np.ndarray) and self.host.dtype != object
        return self.host if fixed else None  # type: ignore[return-value]

    @property
    def array(self) -> Any:
        """The elements, as an argument for `graph.host`."""
        if self.host is None:
            if self.fault:
                raise Blocked(*self.fault)
            raise Error(
                f"`{self.name}` sets a shape or an axis, but is computed on the device: "
                "only constants, shapes, inputs and simple arithmetic on them can do that"
            )
        if isinstance(self.host, Symbol) or self.constant is not None:
            return self.host
        return self.context.graph.host(_pack, list(self.host.flat), self.host.shape, self.dtype.str)

    @property
    def items(self) -> Any:
        """The elements as a list of numbers and symbols, or one symbol if their count varies."""
        return self.host.ravel().tolist() if isinstance(self.host, np.ndarray) else self.array

    @property
    def listed(self) -> list[Any]:
        if not isinstance(items := self.items, list):
            raise Error(f"the length of `{self.name}` must be fixed")
        return items

    @property
    def item(self) -> Any:
        """The only element, as a number or a symbol."""
        if not isinstance(items := self.items, list):
            return self.context.graph.host(np.ndarray.item, items)
        if len(items) != 1:
            raise Error(f"`{self.name}` must hold one value, not {len(items)}")
        return items[0]

    @property
    def shape(self) -> Any:
        return self.host.shape if isinstance(self.host, np.ndarray) else self.value.shape

    @property
    def rank(self) -> int:
        if isinstance(self.shape, Symbol):
            raise Error(f"the rank of `{self.name}` must be fixed")
        return len(self.shape)

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Error(f"the axis {axis} is out of range for `{self.name}` of rank {self.rank}")
        return axis % self.rank


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else ops.cast(x, dtype)  # type: ignore[arg-type]


def ranked(x: Value, rank: int | None) -> Value:
    """`x` with a rank that ONNX fixes, where the op's own rules could not tell it."""
    if x.rank is not None or rank is None:
        return x
    return ops.reshape(x, [x.shape[axis] for axis in range(rank)])


def last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def value_of(term: Term | None) -> Value | None:
    return term.value if term else None


def _pack(items: list[Any], shape: tuple[int, ...], dtype: str) -> Array:
    return np.array(items, dtype).reshape(shape)


def _to_half(array: Array) -> Array:
    """Masks stay finite, and a lone epsilon stays above zero."""
    array = np.asarray(array)
    if array.size == 1 and 0 < abs(array.item()) < _F16_TINY:
        array = np.sign(array) * _F16_TINY
    if array.size and not -F16_MAX <= array.min() <= array.max() <= F16_MAX:
        array = np.where(np.isinf(array), array, np.clip(array, -F16_MAX, F16_MAX))
    return np.asarray(array, np.float16)
