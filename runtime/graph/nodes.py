"""What a graph records: values, and the nodes that compute them."""

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from shaderloom.runtime.dispatch.dispatcher import Forced
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.operators import Operators
from shaderloom.runtime.registry_v1 import Library, Op

from .symbols import Symbol, comparing_by_identity


class Owner(Protocol):
    """What a value hands its calls to."""

    def weight(self, data: Array, *, dtype: str | None = None) -> "Value": ...

    def _record(
        self,
        library: Library,
        op: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        forced: Forced,
    ) -> tuple["Value", ...]: ...


class Value(Operators):
    """A tensor in a graph. Passing it to an op records the call, as operators and indexing do."""

    __slots__ = (
        "_constant",
        "_copy_of",
        "_dtype",
        "_graph",
        "_number",
        "_pinned",
        "_shape",
        "_state",
    )

    def __init__(self, graph: weakref.ref[Owner], shape: Any, dtype: str) -> None:
        # Weak, so that a value which the user still has does not keep the weights alive.
        self._graph = graph
        self._shape, self._dtype = shape, dtype
        self._constant = False  # it comes from weights alone
        self._number: float | None = None  # its element, if it is a weight with only one
        self._state = False  # it is a state tensor, or a view of one
        self._pinned: str | None = None  # the layout that the user asked for
        self._copy_of: Value | None = None  # what it equals whenever the two have one shape

    @property
    def shape(self) -> Any:
        """A tuple of ints and `Symbol`s. Where the rank is not fixed, one `Symbol` for it all."""
        return self._shape

    @property
    def rank(self) -> int | None:
        """The number of dimensions, or None if it can change between runs."""
        return None if isinstance(self._shape, Symbol) else len(self._shape)

    @property
    def dtype(self) -> str:
        """The type of the elements, such as "f32"."""
        return self._dtype

    def __repr__(self) -> str:
        return f"Value({self._dtype}{self._shape if self.rank is None else list(self._shape)})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise Error(f"{self} has no elements yet: name it with graph.output, and run the graph")

    def __bool__(self) -> bool:
        if comparing_by_identity():
            return True
        raise Error(
            f"{self} has no elements yet, so it is neither true nor false: "
            "choose between values with ops.where, or use `is not None`"
        )

    def __eq__(self, other: object) -> Any:
        return other is self if comparing_by_identity() else self._compare("==", other)

    def __ne__(self, other: object) -> Any:
        return other is not self if comparing_by_identity() else self._compare("!=", other)

    __hash__ = object.__hash__

    def _owner(self) -> Owner:
        if (graph := self._graph()) is None:
            raise Error(f"the graph of {self} is gone. Keep a reference to it.")
        return graph

    def _constant_of(self, array: Array, dtype: str) -> "Value":
        return self._owner().weight(array, dtype=dtype)

    def _assign(self, sign: str, result: "Value") -> "Value":
        if self._state:
            raise Error(
                f"`{sign}=` would leave the state tensor of {self} as it is: write "
                f"`y = x {sign} ...` for a new value, or call an op that updates its input"
            )
        return result

    def _apply(
        self,
        library: Library,
        op: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        variant: Forced,
        out: tuple[Any, ...] = (),
    ) -> tuple["Value", ...]:
        if out:
            raise Error(f"{op}: a graph places its own results, so leave out `out`")
        return self._owner()._record(library, op, inputs, attrs, variant)


Operand = Value | list[Value] | None


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One call. A view gives its one input a new shape, and a pin gives it a layout."""

    kind: Literal["call", "view", "pin"]
    library: Library
    op: Op
    inputs: Sequence[Operand]
    attrs: tuple[Any, ...]
    forced: Forced
    outputs: tuple[Value, ...]
    dtypes: dict[str, str]
    check: Symbol | None
    era: int  # how many nodes before it update state
    parts: tuple["Node", ...] = ()  # the nodes that were fused into it, in their order
    label: str = ""  # what an error calls the part of a model that it was recorded for

    @property
    def calls(self) -> list["Node"]:
        """The recorded calls whose work it does."""
        return [call for part in self.parts for call in part.calls] or [self]

    @property
    def labels(self) -> tuple[str, ...]:
        """Those of the calls that its own kernel stands for."""
        own = [call for call in self.calls if call.op.name == self.op.name] or self.calls
        return tuple(dict.fromkeys(call.label for call in own if call.label))

    @property
    def fused(self) -> tuple[str, ...]:
        """The ops of those calls, apart from its own."""
        names = [call.op.name for call in self.calls]
        if self.op.name != self.library.chain:
            names.remove(self.op.name)
        return tuple(names)

    @property
    def updated(self) -> list[Value]:
        if self.kind != "call":
            return []
        return flat(g for i, g in zip(self.op.inputs, self.inputs, strict=True) if i.update)


def live(nodes: Sequence[Node], outputs: Iterable[Value]) -> tuple[list[Node], set[Value]]:
    """The nodes that an output or an update of state depends on, and the values that they need."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.updated or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(flat(node.inputs))
    return kept[::-1], needed
