"""The table of ops.

A mapping takes a node's inputs in order, as terms, and its attributes by keyword. Its signature is
all that it supports: another attribute, or a value outside a `Literal`, is refused. It also gets
the `node` and the `context` if it names them. It returns a value for each output, or a term where
neither the op's schema nor the value tells the ONNX dtype. An op with no mapping runs by its
function body.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from .model import Node
from .schemas import has_body

F = TypeVar("F", bound=Callable[..., Any])

Flag = Literal[0, 1]
#: ONNX's codes for f32, f16 and bf16. Our sums are kept in f32, which is at least as exact.
Precision = Literal[1, 10, 16]

MAPPINGS: dict[str, Callable[..., Any]] = {}


def maps(*names: str) -> Callable[[F], F]:
    def register(mapping: F) -> F:
        MAPPINGS.update(dict.fromkeys(names, mapping))
        return mapping

    return register


@cache
def keywords(op: str) -> Mapping[str, Any]:
    """The keywords that an op's mapping takes, with their annotations."""
    parameters = inspect.signature(MAPPINGS[op]).parameters.values()
    return {each.name: each.annotation for each in parameters if each.kind == each.KEYWORD_ONLY}


def call(mapping: Callable[..., Any], node: Node, context: object, inputs: Sequence[Any]) -> Any:
    """Run a node's mapping, or one that stands in for it."""
    asked, extras = keywords(node.op), {"node": node, "context": context}
    return mapping(*inputs, **node.attrs | {name: v for name, v in extras.items() if name in asked})


def _lacking(node: Node) -> Iterator[str]:
    parameters = inspect.signature(MAPPINGS[node.op]).parameters.values()
    known = {*node.attrs, "node", "context"}
    for index, each in enumerate(parameters):
        needed = each.kind == each.POSITIONAL_OR_KEYWORD and not get_args(each.annotation)
        if needed and not any(node.inputs[index : index + 1]):
            yield f"it lacks its input {index}"
        if each.kind == each.KEYWORD_ONLY and each.default is each.empty and each.name not in known:
            yield f"it lacks `{each.name}`"


def faults(node: Node) -> Iterator[str]:
    """What can be said against a node without knowing its inputs."""
    if node.op not in MAPPINGS and node.op != "Constant":
        yield from node.faults or ([] if has_body(node) else ["the op is not supported"])
        return
    yield from node.faults
    if not node.version and node.op in MAPPINGS:  # no schema has checked it
        yield from _lacking(node)
    for name, value in node.attrs.items():
        if node.op == "Constant" or any(f"`{name}`" in fault for fault in node.faults):
            continue
        if name not in keywords(node.op):
            yield f"the attribute `{name}` is not supported"
        elif get_origin(kind := keywords(node.op)[name]) is Literal and value not in get_args(kind):
            choices = ", ".join(map(str, get_args(kind)))
            yield f"`{name}` = {value} is not supported, only {choices}"
