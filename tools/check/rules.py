"""A spec's expressions as functions, and its conditions as distances from being true."""

import ast
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from shaderloom.codegen.spec.scopes import Scope
from shaderloom.runtime import registry_v1
from shaderloom.runtime.errors import Error

Rule = Callable[[Any], Any]
Distance = Callable[[Any], float]

#: What a rule raises on a call that it was not written for.
RULE_ERRORS = (ArithmeticError, IndexError, ValueError, RecursionError, Error)

_FUNCTIONS = vars(registry_v1) | {"range": registry_v1.span, "sorted": registry_v1.ordered}
_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.NotEq,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.In: ast.NotIn,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def rule(node: ast.expr) -> Rule:
    """A function of an object that has the spec's names as its attributes."""
    return _compiled(ast.unparse(_spell(node)))


@lru_cache(maxsize=4096)
def _compiled(text: str) -> Rule:
    # The text is of a tree that the expression compiler built, never the author's own.
    found: Rule = eval(f"lambda e: {text}", _FUNCTIONS)
    return found


def _spell(node: Any) -> Any:
    if isinstance(node, list):
        return [_spell(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Name):
        return node if node.id.endswith("_") else ast.Name(f"e.{node.id}")  # `i_` is a loop's
    if isinstance(node, ast.Call):
        return ast.Call(node.func, _spell(node.args), [])
    copy: Any = type(node)(**{name: _spell(value) for name, value in ast.iter_fields(node)})
    return ast.Call(ast.Name("tuple"), [copy], []) if isinstance(node, ast.ListComp) else copy


def distance(node: ast.expr, scope: Scope, want: bool = True) -> Distance:
    """How far a condition is from having the value `want`: 0 if it has it."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return distance(operand, scope, not want)
        case ast.BoolOp(op, values):
            parts = [distance(value, scope, want) for value in values]
            return _every(parts) if isinstance(op, ast.And) == want else _any(parts)
        case ast.Name(name) if name in scope and (meaning := scope.symbol(name).definition):
            return distance(meaning.node, scope, want)
        case ast.Compare(ast.BinOp(number, ast.Mod(), step), [ast.Eq()], [ast.Constant(0)]) if want:
            value, modulus = rule(number), rule(step)
            return lambda env: abs(-value(env) % modulus(env))
        case ast.Compare(left, [comparison], [right]):
            how = _GAPS[type(comparison) if want else _OPPOSITES[type(comparison)]]
            first, second = rule(left), rule(right)
            return lambda env: how(first(env), second(env))
        case ast.Call(ast.Name("all"), [items]) if want:
            tests = rule(items)
            return lambda env: sum(not test for test in tests(env))
    truth = rule(node)
    return lambda env: float(bool(truth(env)) != want)


def _every(parts: list[Distance]) -> Distance:
    def total_gap(env: Any) -> float:
        total = 0.0
        for part in parts:
            try:
                total += part(env)
            except RULE_ERRORS:
                if not total:  # otherwise an earlier part, which fails, guards this one
                    raise
        return total

    return total_gap


def conjuncts(node: ast.expr) -> list[ast.expr]:
    """The parts of `a and b`. A search does better with each as a condition of its own."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        return [part for value in node.values for part in conjuncts(value)]
    return [node]


def _any(parts: list[Distance]) -> Distance:
    def least_gap(env: Any) -> float:
        least = float("inf")
        for part in parts:
            if not (least := min(least, part(env))):
                break
        return least

    return least_gap


def _apart(a: Any, b: Any) -> float:
    if isinstance(a, tuple):
        return sum(map(_apart, a, b)) + abs(len(a) - len(b)) * 8
    return float(a != b if isinstance(a, str) else abs(a - b))


_GAPS: dict[type[ast.cmpop], Callable[[Any, Any], float]] = {
    ast.Eq: _apart,
    ast.NotEq: lambda a, b: a == b,
    ast.Lt: lambda a, b: 0 if a < b else a - b + 1,
    ast.LtE: lambda a, b: max(a - b, 0),
    ast.Gt: lambda a, b: 0 if a > b else b - a + 1,
    ast.GtE: lambda a, b: max(b - a, 0),
    ast.In: lambda a, items: min((_apart(a, item) for item in items), default=1),
    ast.NotIn: lambda a, items: a in items,
}
