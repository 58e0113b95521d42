"""An ONNX tensor while the graph is built, and what the mappings share."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from math import prod
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, MAX_RANK, Array
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol, freeze, symbols_in

from .model import SHORT, Node
from .uses import Uses

Dtype = np.dtype[Any]

INT64 = np.dtype(np.int64)
BF16 = DTYPES["bf16"].numpy
#: For each ONNX dtype that the device holds, by NumPy's name for it, ours.
STORED = {record.numpy.name: name for name, record in DTYPES.items()} | {
    "int64": "i32",
    "float64": "f32",
}


class Blocked(Exception):
    """A tensor is missing, because of a fault in the node that the arguments name."""


class Need(IntEnum):
    """What a float value asks of its dtype under `precision="f16"`. The greater need wins."""

    ANY = 0  # it is f32 so far, and may be narrowed where it meets f16
    HALF = 1  # an ordinary activation, which is read as f16
    WIDE = 2  # it needs f32, up to the next product, norm or bounded function
    EXACT = 3  # it comes from integers or is scaled past f16's range, so a product needs f32 too
    PINNED = 4  # the model casts it from f16 to f32, and so it stays until the model casts it back


@dataclass(frozen=True)
class Norm:
    """A layer, RMS or group norm that could still take a scale or a bias."""

    op: Callable[..., Value]
    x: Value
    axis: int  # the first that it covers, counted from the end
    epsilon: float
    scale: Value | None = None
    groups: int = 0  # of a group norm, whose `axis` is that of the channels

    def record(self, bias: Value | None = None) -> Value:
        if self.groups:
            return as_image(self.op, self.x, self.groups, self.scale, bias, epsilon=self.epsilon)
        return self.op(self.x, self.scale, bias, axis=self.axis, epsilon=self.epsilon)


@dataclass(frozen=True)
class Rotation:
    """The operands of `ops.rotate_heads`."""

    x: Value
    cos: Value
    sin: Value
    interleaved: bool
    term: "Term | None" = field(default=None, compare=False)  # what `x` is the value of


@dataclass
class BranchRanks:
    """What to make of an If whose branches give different ranks, as an exported `squeeze` does."""

    assumed: int | None = None  # the branch whose rank a run must give, or None for either
    differ: bool = False  # the model has such an If


@dataclass(eq=False)
class Context:
    graph: Graph
    uses: Uses | None  # None if every value keeps the model's dtype
    read_back: Callable[["Term"], None]  # has the host know a term that the device computes
    faults: dict[str, dict[str, None]] = field(default_factory=dict)  # each with its places
    within: str = ""  # what an error says of the function body that is being recorded
    seeds: np.random.SeedSequence = field(default_factory=np.random.SeedSequence)  # of random ops
    branch_ranks: BranchRanks = field(default_factory=BranchRanks)
    floats: str | None = None  # the dtype in which the current node computes, if not the model's
    permuted: dict[Value, tuple[Value, tuple[int, ...]]] = field(default_factory=dict)
    norms: dict[Value, Norm] = field(default_factory=dict)
    joined: dict[Value, Value] = field(default_factory=dict)  # [B, H, T, D] behind [B, T, H * D]
    rotations: dict[Value, Rotation] = field(default_factory=dict)
    codes: dict[Value, Value] = field(default_factory=dict)  # the f32 value behind quantized codes
    #: For a weight that is dequantized, the function that gives only some of its rows.
    tables: dict[Value, Callable[[Value], Value]] = field(default_factory=dict)
    #: For such a weight w, the function that gives `a @ w.T` from its codes.
    linears: dict[Value, Callable[[Value], Value]] = field(default_factory=dict)
    widened: dict[Value, Value] = field(default_factory=dict)  # the f16 value behind an f32 one
    #: For an f32 product with a tiny vector, the same in f16, which only a sum may take.
    addends: dict[Value, Value] = field(default_factory=dict)
    #: For a tensor that is padded with zeros, what was padded, and the amounts.
    padded: dict[Value, tuple[Value, Sequence[Any]]] = field(default_factory=dict)
    _calls: dict[Hashable, tuple[Value, Any]] = field(default_factory=dict)

    def report(self, fault: str, place: str) -> tuple[str, str]:
        self.faults.setdefault(fault, {})[place] = None
        return fault, place

    def size(self, function: Callable[..., int], *args: Any) -> Any:
        """As `graph.host`, for a function that gives an int that is never negative."""
        recorder = self.graph._open()
        args = recorder.on_host(args)
        return recorder.size(function, *args) if symbols_in(args) else function(*args)

    def count(self, value: Value) -> Any:
        """A size that a kernel wrote as the one element of a tensor. Each run reads it back."""
        return self.size(np.ndarray.item, value)

    def stored(self, dtype: Dtype) -> str:
        """The dtype in which the current node reads and writes an ONNX dtype."""
        if dtype.name not in STORED:
            raise Error(f"{dtype} tensors are not supported")
        follows = dtype.kind == "f" and dtype != np.float64
        stored = self.floats if self.floats and follows else STORED[dtype.name]
        if stored == "f16" and "f16" not in self.graph.device.info.features:
            raise Error("this device has no f16")
        return stored

    @contextmanager
    def widening(self, wanted: bool = True) -> Iterator[None]:
        """Have the current node read its floats as f32, for steps that f16 may lack range for."""
        floats = self.floats
        self.floats = "f32" if wanted else floats
        try:
            yield
        finally:
            self.floats = floats

    def upload(self, source: Any, dtype: Dtype, shape: Sequence[Any] | None) -> Value:
        return self.graph.tensor(source, self.stored(dtype), shape)

    def once(self, op: Callable[..., Value], *args: Any) -> Value:
        """`op(*args)`, which is recorded once, however many nodes ask for it."""
        key = (op, freeze(args))
        if key not in self._calls:
            self._calls[key] = op(*args), args  # the key holds only their ids
        return self._calls[key][0]

    def cast(self, x: Value, dtype: str) -> Value:
        """As `ops.cast`, but it is shared, and lets the permutes on its two sides meet."""
        if x.dtype == dtype:
            return x
        if dtype == "f16" and x in self.widened:
            return self.widened[x]
        if x in self.permuted:
            source, order = self.permuted[x]
            result = self.once(self.permute, self.cast(source, dtype), order)
        else:
            result = self.once(cast, x, dtype)
        if (x.dtype, dtype) == ("f16", "f32"):
            self.widened[result] = x
        return result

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
    need: Need = Need.ANY
    uploads: dict[str, Value] = field(default_factory=dict)  # of `host`, by dtype
    dims: tuple[Any, ...] | None = None  # its shape, if that is too long and `device` is flat
    returned: bool = False  # it is an output of its model, so no fusion saves computing it
    members: Any = None  # what it holds, if it is a sequence

    @property
    def value(self) -> Value:
        """It on the device, in the dtype in which the current node computes."""
        if self.fault:
            raise Blocked(*self.fault)
        return self.stored_as(self.context.stored(self.dtype))

    @property
    def unrounded(self) -> Value:
        """It on the device, in the dtype in which it was computed or given."""
        if self.device is not None and not self.fault and not self.dims:
            return self.device
        return self.stored_as(STORED.get(self.dtype.name) or self.value.dtype)

    @property
    def flat(self) -> Value:
        """As `value`, with one axis. This alone serves at any rank."""
        if self.dims or (self.known_rank or 0) <= MAX_RANK:
            return ops.flatten(replace(self, dims=None).value)
        elements = self.context.graph.host(np.ravel, self.array)
        return self.context.upload(elements, self.dtype, (prod(self.shape),))

    def stored_as(self, dtype: str) -> Value:
        if self.fault:
            raise Blocked(*self.fault)
        if self.members is not None:
            raise Error(f"`{self.name}` is a sequence, which is not supported here")
        if self.dims:
            raise Error(
                f"`{self.name}` has rank {len(self.dims)}, which is not supported here: "
                f"past rank {MAX_RANK}, only movement and elementwise ops run"
            )
        if self.device is None and self.host is None:
            raise Error(f"`{self.name}` is not computed")
        if self.device is not None:
            return self.context.cast(self.device, dtype)
        if self.dtype == np.float64 and self.constant is not None and _past_f32(self.constant):
            raise Error(f"`{self.name}` does not fit in f32, the widest float on the device")
        if dtype not in self.uploads:
            shape = self.host.shape if isinstance(self.host, np.ndarray) else None
            self.uploads[dtype] = self.context.graph.tensor(self.array, dtype, shape)
        return self.uploads[dtype]

    def alias(self) -> "Term":
        """The same tensor for another name, whose readers may outlast those of this one."""
        return self if self.constant is None else replace(self, uploads=dict(self.uploads))

    def release(self) -> None:
        """Let go of a large constant, once its last reader is recorded."""
        if self.constant is None or self.constant.size <= SHORT:
            return
        if self.device is None and self.uploads:
            self.device = self.uploads.get("f32", next(iter(self.uploads.values())))
            self.need = Need.HALF if self.device.dtype == "f16" else Need.WIDE
        self.host = None

    @property
    def constant(self) -> Array | None:
        fixed = isinstance(self.host, np.ndarray) and self.host.dtype != object
        return self.host if fixed else None  # type: ignore[return-value]

    @property
    def array(self) -> Any:
        """The elements, as an argument for `graph.host`. They are read back if need be."""
        if self.host is None:
            self.context.read_back(self)
        if isinstance(self.host, Symbol) or self.constant is not None:
            return self.host
        assert self.host is not None
        items = list(self.host.flat)
        return self.context.graph.host(_pack, items, self.host.shape, self.dtype.name)

    @property
    def items(self) -> Any:
        """The elements as a list of numbers and symbols, or one symbol if their count varies."""
        if self.host is None:
            self.context.read_back(self)
        if isinstance(self.host, np.ndarray):
            return self.host.ravel().tolist()
        # The rules of the device's ops may fix a length that shape arithmetic has lost.
        shape = None if self.device is None else self.fixed_shape
        if shape is None or len(shape) != 1 or shape[0] is None or shape[0] > SHORT:
            return self.array
        return [self.context.graph.host(np.ndarray.item, self.array, i) for i in range(shape[0])]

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
        if isinstance(self.host, np.ndarray):
            return self.host.shape
        return self.dims or self.unrounded.shape

    @property
    def fixed_shape(self) -> tuple[int | None, ...] | None:
        """Its shape with None for each dynamic size, or None if even its rank can change."""
        if isinstance(shape := self.shape, Symbol):
            return None
        return tuple(None if isinstance(size, Symbol) else size for size in shape)

    @property
    def known_rank(self) -> int | None:
        return None if isinstance(self.shape, Symbol) else len(self.shape)

    @property
    def rank(self) -> int:
        if isinstance(self.shape, Symbol):
            raise Error(f"the rank of `{self.name}` must be fixed")
        return len(self.shape)

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Error(f"the axis {axis} is out of range for `{self.name}` of rank {self.rank}")
        return axis % self.rank


def natural_dtype(x: Value, *candidates: Dtype | None) -> Dtype:
    """The first ONNX dtype that a value can stand for. Failing one, integers are int64."""
    for dtype in candidates:
        stored = "" if dtype is None else STORED.get(dtype.name)
        if dtype is not None and (stored == x.dtype or {stored, x.dtype} == {"f16", "f32"}):
            return dtype
    return INT64 if x.dtype == "i32" else DTYPES[x.dtype].numpy


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else ops.cast(x, dtype)  # type: ignore[arg-type]


def ranked(x: Value, rank: int | None) -> Value:
    """`x` with a rank that ONNX fixes, where the op's own rules could not tell it."""
    if x.rank is not None or rank is None:
        return x
    sizes = tuple(
        x.shape._scope.apply(_size, x.shape, axis, rank, kind=int) for axis in range(rank)
    )
    for size in sizes:
        size._natural = True
    result: Value = ops.reshape(x, sizes)
    result._shape = sizes  # no rule infers anything from an operand of unknown rank
    return result


def _size(shape: Sequence[int], axis: int, rank: int) -> int:
    if len(shape) != rank:
        raise Error(f"a tensor of rank {rank} would have the shape {list(shape)}")
    return shape[axis]


def expand(x: Value, sizes: Any, rank: int | None) -> Value:
    """As `ops.expand`, but with no dispatch at the shapes where nothing grows."""
    result = ops.expand(x, sizes)
    result._copy_of = x
    return ranked(result, rank)


def as_image(op: Callable[..., Value], x: Value, *args: Any, **settings: Any) -> Value:
    """`op` on a signal, [N, C, L], as an image of one row, which can keep its channels last."""
    if x.rank != 3:
        return op(x, *args, **settings)
    return ops.squeeze(op(ops.unsqueeze(x, [2]), *args, **settings), axes=[2])


def last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def value_of(term: Term | None) -> Value | None:
    return term.value if term else None


def _past_f32(array: Array) -> bool:
    return bool((np.abs(array[np.isfinite(array)]) > np.finfo(np.float32).max).any())


def _pack(items: list[Any], shape: tuple[int, ...], dtype: str) -> Array:
    return np.array(items, dtype).reshape(shape)
