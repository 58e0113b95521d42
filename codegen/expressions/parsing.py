"""An expression's text to a Python syntax tree of bounded size."""

import ast
import functools
import warnings
from collections.abc import Iterator

from shaderloom.codegen.errors import Place, fail

MAX_LENGTH = 2000
MAX_DEPTH = 50


def parse(text: str, place: Place) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise fail(place, f"an expression is over the limit of {MAX_LENGTH} characters")
    try:
        return _parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = f"`{text}` is not an expression: {getattr(error, 'msg', error)}"
        raise fail(place, cause, "write it as in Python: `and`, `or`, `a if c else b`") from None


def conjuncts(text: str) -> Iterator[str]:
    """The parts of `a and b`, so that a refusal can name the one that failed."""
    try:
        tree = _parse(text) if len(text) <= MAX_LENGTH else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        tree = None
    if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
        yield from (ast.get_source_segment(f"({text}\n)", part) or "" for part in tree.values)
    else:
        yield text


@functools.lru_cache(4096)  # each variant of a kernel has the same texts
def _parse(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(f"({text}\n)", mode="eval").body
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"it is nested past the limit of {MAX_DEPTH} levels")
    return tree
