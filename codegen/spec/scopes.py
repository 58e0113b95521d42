"""The names of a spec: one namespace that runs from the op down to each step."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest
from shaderloom.codegen.expressions import Expr

from . import schema

_MAX_CHAIN = 40
_TOOLKIT = ("device", "params", "grid", "workgroup", "variant", "op", "true", "false")


@dataclass(frozen=True)
class Symbol:
    """A name, and the form that it takes if a shader reads it as `params.NAME`."""

    name: str
    place: Place | None
    use: Expr  # what the name compiles to
    definition: Expr | None = None  # None where the runtime binds it
    local: bool = False  # it belongs to a kernel, not to the op
    param_type: str | None = None
    length: int | None = None
    max_length: int | None = None
    depth: int = 0  # of the definitions behind it


class Scope:
    """Definitions compile on first use, so a spec may list them in any order."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self.symbols: dict[str, Symbol] = {}
        self._pending: dict[str, tuple[Place | None, Callable[[], Symbol]]] = {}
        self.hideable: set[str] = set()
        self._busy: list[str] = []

    def __contains__(self, name: str) -> bool:
        here = name in self.symbols or name in self._pending
        return here or (self.parent is not None and name in self.parent)

    def known(self) -> list[str]:
        return [*(self.parent.known() if self.parent else ()), *self.symbols, *self._pending]

    def add(self, symbol: Symbol, *, shadow: bool = False) -> None:
        if not shadow:
            self._claim(symbol.name, symbol.place)
        self.symbols[symbol.name] = symbol

    def defer(self, name: str, place: Place | None, make: Callable[[], Symbol]) -> None:
        self._claim(name, place)
        self._pending[name] = (place, make)

    def define(self, name: str, place: Place, value: schema.Value) -> None:
        def make() -> Symbol:
            expr = self.compile(value.value, place)
            if expr.type == "mapping":
                raise fail(place, f"`{name}` is a mapping", "name one of its members")
            length = value.length
            if isinstance(expr.node, ast.Tuple) and not value.max_length:
                length = length or len(expr.node.elts)
            symbol = self.derived(name, place, expr)
            return replace(
                symbol, param_type=value.type, length=length, max_length=value.max_length
            )

        self.defer(name, place, make)

    def derived(self, name: str, place: Place | None, expr: Expr) -> Symbol:
        use = expr if expr.static else replace(expr, node=ast.Name(name))
        depth = self.depth(expr, place)
        return Symbol(name, place, use, expr, local=self.parent is not None, depth=depth)

    def depth(self, expr: Expr, place: Place | None) -> int:
        depth = 1 + max((self.symbol(n).depth for n in expr.names() if n in self), default=0)
        if depth > _MAX_CHAIN:
            raise fail(place, f"definitions chain past the limit of {_MAX_CHAIN}")
        return depth

    def _claim(self, name: str, place: Place | None) -> None:
        if place and name in _TOOLKIT:
            raise fail(place, f"the name `{name}` belongs to the toolkit", "rename it")
        if name in self and not self._may_hide(name):
            raise fail(place or self._place(name), f"the name `{name}` is taken", "rename one use")

    def _may_hide(self, name: str) -> bool:
        """An extension may reuse the name of an op's value, so that the op can gain values."""
        op = self.parent
        if op is None or op.parent is not None or name in self.symbols or name in self._pending:
            return False
        return name in op.hideable

    def _place(self, name: str) -> Place | None:
        if name in self._pending:
            return self._pending[name][0]
        if name in self.symbols or self.parent is None:
            return self.symbols[name].place
        return self.parent._place(name)

    def symbol(self, name: str, place: Place | None = None) -> Symbol:
        if name in self._pending:
            defined_at, make = self._pending[name]
            if name in self._busy:
                cycle = " -> ".join([*self._busy[self._busy.index(name) :], name])
                raise fail(defined_at, f"`{name}` is defined through itself: {cycle}")
            if len(self._busy) > _MAX_CHAIN:
                raise fail(defined_at, f"definitions chain past the limit of {_MAX_CHAIN}")
            self._busy.append(name)
            try:
                self.symbols[name] = make()
            except RecursionError:
                raise fail(defined_at, "definitions and their expressions nest too deep") from None
            finally:
                self._busy.pop()
            del self._pending[name]
        if name in self.symbols:
            return self.symbols[name]
        if self.parent is not None and name in self.parent:
            return self.parent.symbol(name, place)
        if name == "...":
            raise fail(place, "`...` stands for leading dimensions, and no input has any")
        raise fail(place, f"`{name}` is not defined", suggest(name, self.known()))

    def compile(self, text: str, place: Place, wanted: str | None = None) -> Expr:
        return x.compile_text(text, place, lambda name, at: self.symbol(name, at).use, wanted)

    def shape(self, pattern: list[str], place: Place) -> Expr:
        """An output's pattern as one list. `...EXPR` spreads a list into it."""
        parts: list[str] = []
        for dim in pattern:
            spread = dim.startswith("...")
            text = (dim[3:] or dim) if spread else dim
            self.compile(text, place, x.INTS if spread else x.INT)
            if spread:
                parts.append(f"({text})")
            elif parts and parts[-1].startswith("["):
                parts[-1] = f"{parts[-1][:-1]}, {text}]"
            else:
                parts.append(f"[{text}]")
        return self.compile(" + ".join(parts) or "[]", place)

    def needs(self, exprs: Iterable[Expr]) -> list[Symbol]:
        """Every symbol that `exprs` read, directly or not, each after those that it reads."""
        found: dict[str, Symbol] = {}

        def visit(expr: Expr) -> None:
            for name in expr.names():
                name = "..." if name == "_lead" else name
                if name not in found and name in self:
                    symbol = self.symbol(name)
                    if symbol.definition:
                        visit(symbol.definition)
                    found[name] = symbol

        for expr in exprs:
            visit(expr)
        return list(found.values())
