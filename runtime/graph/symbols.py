"""Host values that are known only at a resize: sizes, scalars and what is computed from them.

A tree is a symbol, a plain value, or tuples and lists of trees. Equal expressions are one object,
so the layers of a model share their symbols and each is evaluated once.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from numbers import Real
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form

_serials = itertools.count()
_LONGEST_TEXT = 40
_SIGNS: dict[Any, str] = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.floordiv: "//",
    operator.truediv: "/",
    operator.mod: "%",
    operator.pow: "**",
}

_by_identity = ContextVar("by_identity", default=False)


@contextmanager
def comparing_expressions() -> Iterator[None]:
    """Let symbols and values act as plain objects in conditions, where that would be an error.

    `==` then asks whether two are the same expression, and a value is true. It is for code such
    as an importer, which takes a short cut where sizes are sure to be equal and is right anyway.
    """
    token = _by_identity.set(True)
    try:
        yield
    finally:
        _by_identity.reset(token)


def comparing_by_identity() -> bool:
    return _by_identity.get()


class Symbol:
    """A value that the host works out at each resize, such as a dynamic size.

    It takes arithmetic and indexing, and can go into any op's attrs. For anything else, see
    `Graph.host`.
    """

    __slots__ = ("_args", "_function", "_kind", "_natural", "_reads", "_scope", "_serial", "_text")
    __array_ufunc__ = None  # NumPy's numbers defer to the operators here

    def __init__(
        self,
        scope: "Scope",
        function: Callable[..., Any] | None,
        args: tuple[Any, ...] = (),
        *,
        kind: type | None = None,
        text: str = "?",
    ) -> None:
        self._scope, self._function, self._args = scope, function, args
        self._kind = kind  # int or float, if it is sure to be one
        self._natural = False  # it is never negative
        self._reads = symbols_in(args)
        self._serial = next(_serials)
        self._text = text if len(text) <= _LONGEST_TEXT else "?"

    def __add__(self, other: "Symbol | float") -> Any:
        return combine(operator.add, self, other)

    def __radd__(self, other: float) -> Any:
        return combine(operator.add, self, other)

    def __sub__(self, other: "Symbol | float") -> Any:
        return combine(operator.sub, self, other)

    def __rsub__(self, other: float) -> Any:
        return combine(operator.sub, other, self)

    def __mul__(self, other: "Symbol | float") -> Any:
        return combine(operator.mul, self, other)

    def __rmul__(self, other: float) -> Any:
        return combine(operator.mul, self, other)

    def __floordiv__(self, other: "Symbol | float") -> Any:
        return combine(operator.floordiv, self, other)

    def __rfloordiv__(self, other: float) -> Any:
        return combine(operator.floordiv, other, self)

    def __truediv__(self, other: "Symbol | float") -> Any:
        return combine(operator.truediv, self, other)

    def __rtruediv__(self, other: float) -> Any:
        return combine(operator.truediv, other, self)

    def __mod__(self, other: "Symbol | float") -> Any:
        return combine(operator.mod, self, other)

    def __rmod__(self, other: float) -> Any:
        return combine(operator.mod, other, self)

    def __pow__(self, other: "Symbol | float") -> Any:
        return combine(operator.pow, self, other)

    def __neg__(self) -> Any:
        return combine(operator.mul, self, -1)

    def __getitem__(self, index: "int | slice | Symbol") -> "Symbol":
        if isinstance(index, slice):
            return self._scope.apply(_slice, self, index.start, index.stop, index.step)
        return self._scope.apply(_item, self, index, text=f"{self}[{index}]")

    def _unknown(self, *_: object) -> NoReturn:
        raise Error(
            f"the value of `{self}` is not known until the graph runs: "
            "compute with it in graph.host(function, ...)"
        )

    def _compare(self, other: object) -> Any:
        """A comparison with a graph's value is for the value to record."""
        return NotImplemented if hasattr(other, "_apply") else self._unknown()

    __bool__ = __int__ = __float__ = __iter__ = _unknown
    __lt__ = __le__ = __gt__ = __ge__ = _compare

    def __eq__(self, other: object) -> bool:
        if other is self or other is None or comparing_by_identity():
            return other is self
        return self._compare(other)  # type: ignore[no-any-return]

    def __hash__(self) -> int:
        """A set would answer `size in {1, 2}` from the hash alone, and never reach `__eq__`.

        So only the package's own tables, which mean the expression, may have a symbol as a key.
        """
        frame: FrameType | None = sys._getframe(1)
        while frame:
            module = frame.f_globals.get("__name__", "")
            if module.startswith("shaderloom."):
                return object.__hash__(self)
            frame = frame.f_back if module.split(".")[0] in sys.stdlib_module_names else None
        raise Error(
            f"the value of `{self}` is not known until the graph runs, so no set or dict can look "
            "it up: do that in graph.host(function, ...), or use id(symbol) as the key"
        )

    def __repr__(self) -> str:
        return self._text


class Scope:
    """The symbols of one graph."""

    def __init__(self) -> None:
        self._interned: dict[Hashable, Symbol] = {}

    def leaf(self, text: str, kind: type | None = None, *, natural: bool = False) -> Symbol:
        symbol = Symbol(self, None, kind=kind, text=text)
        symbol._natural = natural
        return symbol

    def apply(
        self, function: Callable[..., Any], *args: Any, kind: type | None = None, text: str = "?"
    ) -> Symbol:
        key = (freeze(function), freeze(args))
        if (symbol := self._interned.get(key)) is None:
            symbol = Symbol(self, function, snapshot(args), kind=kind, text=text)
            for read in symbol._reads:
                if read._scope is not self:
                    raise Error(f"`{read}` belongs to another graph")
            self._interned[key] = symbol
        return symbol


def combine(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Arithmetic on symbols and numbers. Sizes cancel, so that a reshape's -1 is often an int."""
    a, b = (item.item() if isinstance(item, np.generic) else item for item in (a, b))
    if not all(isinstance(item, Symbol | Real) for item in (a, b)):
        return NotImplemented
    scope = (a if isinstance(a, Symbol) else b)._scope
    kinds = [item._kind if isinstance(item, Symbol) else type(item) for item in (a, b)]
    whole = all(kind in (int, bool) for kind in kinds)
    whole &= function not in (operator.truediv, operator.pow)
    if whole and (simple := _simplify(scope, function, a, b)) is not None:
        return simple
    kind = None if None in kinds else int if whole else float
    text = f"{_grouped(a)} {_SIGNS[function]} {_grouped(b)}"
    symbol = scope.apply(function, a, b, kind=kind, text=text)
    symbol._natural |= function is not operator.sub and natural(a) and natural(b)
    return symbol


def natural(item: Any) -> bool:
    return item._natural if isinstance(item, Symbol) else bool(item >= 0)


def _grouped(item: Any) -> str:
    return f"({item})" if " " in str(item) else str(item)


def _simplify(scope: Scope, function: Any, a: Any, b: Any) -> Any:
    if function in (operator.add, operator.sub):
        total = _linear(scope, _addends(a, 1) + _addends(b, 1 if function is operator.add else -1))
        if function is operator.add and isinstance(total, Symbol) and total._function:
            total._natural |= natural(a) and natural(b)
        return total
    (number, factors), (other, others) = _factors(a), _factors(b)
    if function is operator.mul:
        return _monomial(scope, number * other, factors + others)
    for factor in others:
        index = next((i for i, own in enumerate(factors) if own is factor), None)
        if index is None:
            return None
        del factors[index]
    if not other or number % other:
        return None
    return 0 if function is operator.mod else _monomial(scope, number // other, factors)


def _addends(item: Any, sign: int) -> list[tuple[int, list[Symbol]]]:
    parts = item._args if isinstance(item, Symbol) and item._function is _sum else (item,)
    return [(sign * number, factors) for number, factors in map(_factors, parts)]


def _linear(scope: Scope, addends: list[tuple[int, list[Symbol]]]) -> Any:
    """A sum in one standard order, so that `past + new` and `new + past` are one symbol."""
    merged: dict[tuple[int, ...], tuple[int, list[Symbol]]] = {}
    for number, factors in addends:
        key = tuple(factor._serial for factor in factors)
        merged[key] = number + merged.get(key, (0,))[0], factors
    kept = [merged[key] for key in sorted(merged, key=lambda key: (not key, key)) if merged[key][0]]
    parts = [_monomial(scope, *addend) for addend in kept]
    if len(parts) < 2:
        return parts[0] if parts else 0
    text = _grouped(parts[0])
    for number, factors in kept[1:]:
        text += f" {'-' if number < 0 else '+'} {_grouped(_monomial(scope, abs(number), factors))}"
    symbol = scope.apply(_sum, *parts, kind=int, text=text)
    symbol._natural |= all(map(natural, parts))
    return symbol


def _factors(item: Any) -> tuple[int, list[Symbol]]:
    if not isinstance(item, Symbol):
        return int(item), []
    return (item._args[0], list(item._args[1:])) if item._function is _product else (1, [item])


def _monomial(scope: Scope, number: int, factors: list[Symbol]) -> Any:
    if not number or not factors:
        return number
    if number == 1 and len(factors) == 1:
        return factors[0]
    factors.sort(key=lambda factor: factor._serial)
    text = " * ".join(map(_grouped, factors if number == 1 else [*factors, number]))
    symbol = scope.apply(_product, number, *factors, kind=int, text=text)
    symbol._natural |= number > 0 and all(map(natural, factors))
    return symbol


def _product(*factors: int) -> int:
    return prod(factors)


def _sum(*addends: int) -> int:
    return sum(addends)


def _item(whole: Any, index: Any) -> Any:
    item = whole[index]
    return item.item() if isinstance(item, np.generic) else item


def _slice(whole: Any, *bounds: int | None) -> Any:
    return whole[slice(*bounds)]


def plain(value: Any) -> Any:
    """A host function's result as an attr holds it: Python numbers, in tuples."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(plain, value)) if isinstance(value, list | tuple | range) else value


def symbols_in(tree: Any) -> frozenset[Symbol]:
    found, stack = [], [tree]
    while stack:
        if isinstance(item := stack.pop(), Symbol):
            found.append(item)
        elif isinstance(item, tuple | list):
            stack += item
    return frozenset(found)


def freeze(tree: Any) -> Hashable:
    """A key for a tree. Unlike the values themselves, it tells 1 from 1.0, and 0.0 from -0.0."""
    kind: Any = type(tree)
    if kind is int or kind is str or tree is None:
        return tree  # type: ignore[no-any-return]
    if kind is Symbol:
        return (Symbol, tree._serial)
    if isinstance(tree, tuple | list):
        return (kind is list, *map(freeze, tree))
    if isinstance(tree, np.ndarray) and not tree.dtype.hasobject:
        return (tree.dtype, tree.shape, tree.tobytes())
    if isinstance(tree, Real | range):
        return (kind, repr(tree))
    if kind is dict:
        return (kind, *map(freeze, tree.items()))
    if kind is set or kind is bytearray:
        return (kind, *map(freeze, tree))
    return (kind, id(tree))


def snapshot(tree: Any) -> Any:
    """A tree with its own copy of each array and container, which its author may change later."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind(map(snapshot, tree))
    if isinstance(tree, tuple) and hasattr(kind, "_make"):  # a named tuple
        return kind._make(map(snapshot, tree))
    if kind is dict:
        return {key: snapshot(item) for key, item in tree.items()}
    if kind is set or kind is bytearray:
        return kind(tree)
    if isinstance(tree, np.ndarray) and not tree.dtype.hasobject:
        return tree.copy()
    return tree


class Values(dict[Symbol, Any]):
    """What each symbol stands for at one resize. Set a symbol before anything resolves it."""

    def __init__(self, *known: Any) -> None:
        super().__init__(*known)
        self._resolved: dict[int, Any] = {}  # by serial, which is quicker to hash than a symbol

    def __missing__(self, symbol: Symbol) -> Any:
        # A plan's own symbols, such as the shape of a prepacked input, are in no table.
        return self.compute(symbol)

    def compute(self, symbol: Symbol) -> Any:
        assert symbol._function
        try:
            return symbol._function(*self.resolve(symbol._args))
        except Error:
            raise
        except Exception as error:
            raise Error(f"computing `{symbol}` failed: {type(error).__name__}: {error}") from error

    def resolve(self, tree: Any) -> Any:
        kind = type(tree)
        if kind is Symbol:
            if (value := self._resolved.get(tree._serial)) is None:
                value = self._resolved[tree._serial] = self[tree]
            return value
        if kind is Form:
            return Form(self.resolve(tree.shape), tree.dtype, tree.layout)
        if kind is tuple or kind is list:
            return kind([item if type(item) is int else self.resolve(item) for item in tree])
        return tree


class SymbolTable:
    """The symbols that a graph needs, each after those that it reads.

    Those that are `checks`, unless another reads them, are only there for the errors that they
    raise. They are put off until something else fails, or until `check` is called.

    Each tree comes with a label, and an error names that of the first tree to need its symbol.
    """

    def __init__(self, trees: Iterable[tuple[Any, str]], checks: Iterable[Symbol]) -> None:
        self.symbols: set[Symbol] = set()
        self.ordered: list[Symbol] = []
        self._labels: dict[Symbol, str] = {}
        for tree, label in trees:
            stack, found = list(symbols_in(tree)), []
            while stack:
                if (symbol := stack.pop()) not in self.symbols:
                    self.symbols.add(symbol)
                    stack += symbol._reads
                    if symbol._function is not None:
                        found.append(symbol)
            self.ordered += sorted(found, key=lambda symbol: symbol._serial)
            self._labels |= dict.fromkeys(found, label)
        self._put_off = set(checks).difference(*(symbol._reads for symbol in self.ordered))
        self._computed = [symbol for symbol in self.ordered if symbol not in self._put_off]

    def evaluate(self, leaves: dict[Symbol, Any], before: Values | None) -> Values:
        """Compute again only what reads a symbol that has changed since `before`."""
        values = Values(before or ())
        changed = {s for s, new in leaves.items() if before is None or not _same(new, before[s])}
        values.update((symbol, leaves[symbol]) for symbol in changed)
        for symbol in self._computed:
            if before is None or not changed.isdisjoint(symbol._reads):
                try:
                    value = values.compute(symbol)
                except Error as error:
                    self.check(values, until=symbol)
                    locate(error, [self._labels[symbol]])
                    raise
                if before is None or not _same(value, before[symbol]):
                    values[symbol] = value
                    changed.add(symbol)
        return values

    def check(self, values: Values, until: Symbol | None = None) -> None:
        for symbol in itertools.takewhile(lambda symbol: symbol is not until, self.ordered):
            if symbol in self._put_off:
                try:
                    values.compute(symbol)
                except Error as error:
                    locate(error, [self._labels[symbol]])
                    raise


def locate(error: Error, labels: Iterable[str]) -> None:
    """Have an error's first line name the parts of a model that it arose in."""
    if named := ", ".join(filter(None, labels)):
        first, newline, rest = str(error).partition("\n")
        error.args = (f"{first} (at {named}){newline}{rest}",)


def _same(a: Any, b: Any) -> bool:
    return a == b if type(a) is int and type(b) is int else freeze(a) == freeze(b)
