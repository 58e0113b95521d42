"""The user's own mappings, which `load_onnx` takes as `ops`."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from functools import wraps
from typing import Any

from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .terms import Context, Term, natural_dtype, value_of


def checked(ops: Any) -> dict[str, Callable[..., Any]]:
    """Each mapping, made to run in the caller's context, where a symbol is no plain object."""
    if not isinstance(ops, Mapping):
        raise Error(f"`ops` maps op names to functions, as in {{'my.Op': f}}, not {ops!r:.60}")
    for name, mapping in ops.items():
        if not isinstance(name, str) or not callable(mapping):
            raise Error(f"`ops` maps op names to functions, not {name!r:.60} to {mapping!r:.60}")
    return {name.replace("::", "."): _in_context(mapping) for name, mapping in ops.items()}


def _in_context(mapping: Callable[..., Any]) -> Callable[..., Any]:
    context = copy_context()

    @wraps(mapping)
    def call(*args: Any, **keywords: Any) -> Any:
        return context.run(mapping, *args, **keywords)

    return call


def faults(node: Node) -> Iterator[str]:
    assert node.mapping
    yield from (f"its attribute `{name}` is a graph, which it cannot take" for name in node.bodies)
    try:
        inspect.signature(node.mapping).bind(*node.inputs, **_keywords(node, None))
    except TypeError as error:
        given = ", ".join(
            [*(name or "None" for name in node.inputs), *map("{}=".format, node.attrs)]
        )
        yield f"it cannot be called with ({given}): {error}"


def _keywords(node: Node, graph: object) -> dict[str, Any]:
    assert node.mapping
    wants_graph = "graph" in inspect.signature(node.mapping).parameters
    return ({"graph": graph} if wants_graph else {}) | node.attrs


def call(context: Context, node: Node, inputs: Sequence[Term | None]) -> list[Term]:
    assert node.mapping
    context.floats = None
    values = [value_of(term) for term in inputs]
    try:
        given = node.mapping(*values, **_keywords(node, context.graph))
    except Error:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename}:{frame.lineno}"
        raise Error(f"it raised {type(error).__name__} at {place}: {error}") from error
    results = list(given) if isinstance(given, tuple | list) else [given]
    terms = []
    for result, declared in zip(results, node.declared, strict=False):
        if not isinstance(result, Value) or result._graph() is not context.graph:
            raise Error(f"it must return values that ops gave it, not {result!r:.60}")
        dtypes = [declared, *(term.dtype for term in inputs if term)]
        terms.append(Term(context, "", natural_dtype(result, *dtypes), device=result))
    return terms
