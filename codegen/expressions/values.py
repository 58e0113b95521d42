"""A checked expression, and ways to make one from its parts."""

import ast
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .types import INT

_DYNAMIC: Any = object()


@dataclass(frozen=True)
class Expr:
    node: ast.expr
    type: str
    value: Any = _DYNAMIC  # where it is known at build time
    choices: tuple[str, ...] = ()  # of an enum
    members: Mapping[str, "Expr"] = field(default_factory=dict)

    @property
    def static(self) -> bool:
        return self.value is not _DYNAMIC

    def names(self) -> list[str]:
        """The names that it reads, in order."""
        return [] if self.static else self._names

    @functools.cached_property
    def _names(self) -> list[str]:
        nodes = list(ast.walk(self.node))
        bound = {node.target for node in nodes if isinstance(node, ast.comprehension)}
        skip = {ast.unparse(target) for target in bound}
        calls = {node.func for node in nodes if isinstance(node, ast.Call)}
        found = (node.id for node in nodes if isinstance(node, ast.Name) and node not in calls)
        return [name for name in dict.fromkeys(found) if name not in skip]


def constant(value: Any) -> Expr:
    if isinstance(value, dict):
        members = {key: constant(item) for key, item in value.items()}
        return Expr(ast.Constant(None), "mapping", members=members)
    if isinstance(value, list | tuple):
        items = [constant(item) for item in value]
        kind = f"list[{items[0].type if items else INT}]"
        return Expr(ast.Tuple([item.node for item in items]), kind, tuple(value))
    if isinstance(value, int | float) and math.copysign(1, value) < 0:
        node: ast.expr = ast.UnaryOp(ast.USub(), ast.Constant(-value))
        return Expr(node, type(value).__name__, value)
    return Expr(ast.Constant(value), type(value).__name__, value)


def named(name: str, kind: str, **details: Any) -> Expr:
    return Expr(ast.Name(name), kind, **details)


def call(function: str, kind: str, *args: Expr) -> Expr:
    return Expr(ast.Call(ast.Name(function), [arg.node for arg in args], []), kind)


def total(numbers: list[Expr]) -> Expr:
    """The sum of whole numbers, of which some are not known to be 0."""
    nodes = [number.node for number in numbers if number.value != 0]
    return Expr(functools.reduce(lambda a, b: ast.BinOp(a, ast.Add(), b), nodes), INT)
