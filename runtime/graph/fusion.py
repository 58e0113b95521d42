"""Merging consumers into the node that feeds them, by the `fuse` rules of its spec.

The elementwise calls that no rule takes are then fused as programs: see chains.py.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from shaderloom.runtime.dispatch.calls import check_attr
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.ranking import runs_whole
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Attr, Fuse, Library, Shape

from .chains import Assume, fuse_chains
from .nodes import Node, Value
from .symbols import symbols_in


def fuse(
    nodes: Sequence[Node], outputs: Collection[Value], dispatcher: Dispatcher, assume: Assume
) -> list[Node]:
    """A fused node takes the place of its last consumer, where all of its operands exist."""
    nodes = fuse_by_rules(nodes, outputs, dispatcher.builtin, assume)
    return fuse_chains(nodes, outputs, dispatcher, assume)


def holds(node: Node, dispatcher: Dispatcher, choose: Callable[[Node], Choice]) -> bool:
    """Whether to run a fused node, and not its parts.

    Not if the variant for it cannot do it all, nor if a user's kernel would lose the call.
    """
    try:
        choice = choose(node)
        library = choice.library
        contested = library is node.library and dispatcher.extended(library, node.op.name)
        if contested and choose(_unfused(node)).library is not library:
            return False
    except Error:
        return False
    return runs_whole(choice.variant, choice.call)


def _unfused(node: Node) -> Node:
    """A fused node's own call. Where it took a chain into its loads, on that chain's source."""
    call = next(call for call in node.calls if call.op.name == node.op.name)
    if call is node.calls[0]:
        return call
    return replace(call, inputs=node.inputs[: len(call.inputs)])


def fuse_by_rules(
    nodes: Sequence[Node], outputs: Iterable[Value], builtin: Library, assume: Assume
) -> list[Node]:
    readers = Counter([*outputs, *(value for node in nodes for value in flat(node.inputs))])
    done: list[Node | None] = []
    open_to: dict[Value, int] = {}  # where in `done` is the producer, if it could take more
    for node in nodes:
        producers = sorted(open_to[v] for v in flat(node.inputs) if v in open_to)
        for index in reversed(producers):
            producer = done[index]
            if producer and (merged := _merge(producer, node, builtin, assume)):
                done[index] = None
                *views, node = merged
                done += views
                break
        if node.op.fuse and node.kind == "call" and node.forced is None:
            (output,) = node.outputs
            if readers[output] == 1 and not output._constant:
                open_to[output] = len(done)
        done.append(node)
    return [node for node in done if node]


def _merge(producer: Node, consumer: Node, builtin: Library, assume: Assume) -> list[Node] | None:
    """The fused node, after any view that it reads."""
    name = consumer.op.name
    library = producer.library if name in producer.library.ops else builtin
    if consumer.kind != "call" or consumer.library is not library or consumer.forced is not None:
        return None
    # Across an update, the producer would read other state at its new place.
    if consumer.era != producer.era or consumer.updated or len(consumer.outputs) != 1:
        return None
    if consumer.outputs[0].dtype != producer.outputs[0].dtype:
        return None
    rules = producer.op.fuse
    for index, rule in enumerate(rules):
        if rule.op != name:
            continue
        later = (other for other in rules[index + 1 :] if other.op != name)
        unused = not any(_used(producer, other) for other in (rule, *later))
        if unused and (merged := _apply(rule, producer, consumer, assume)):
            return merged
    return None


def _used(node: Node, rule: Fuse) -> bool:
    inputs = zip(node.op.inputs, node.inputs, strict=True)
    if any(operand.name == rule.input and given is not None for operand, given in inputs):
        return True
    fixed, attrs = dict(rule.fixed), zip(node.op.attrs, node.attrs, strict=True)
    return any(attr.name in fixed and not _default(attr, value) for attr, value in attrs)


def _default(attr: Attr, value: Any) -> bool:
    return not symbols_in(value) and check_attr(attr, value) == attr.default


def _apply(rule: Fuse, producer: Node, consumer: Node, assume: Assume) -> list[Node] | None:
    (source,), (result,) = producer.outputs, consumer.outputs
    settings = dict(rule.fixed)
    for attr, value in zip(consumer.op.attrs, consumer.attrs, strict=True):
        if attr.name in rule.take:
            settings[attr.name] = attr.default if value is None else value
        elif not _default(attr, value):
            return None
    named = zip(consumer.op.inputs, consumer.inputs, strict=True)
    others = {i.name: given for i, given in named if given is not None and given is not source}
    if len(others) != (rule.input is not None) or not set(others) <= set(rule.operands):
        return None

    views: list[Node] = []
    if not others:
        operand = None
        if not assume(_alike, source.shape, result.shape):
            return None
    elif isinstance(operand := others.popitem()[1], list):
        return None
    elif rule.along is None:
        if not assume(_alike, source.shape, result.shape, operand.shape):
            return None
    elif assume(_along, rule.along, source.shape, result.shape, operand.shape):
        size = source.shape[rule.along] if symbols_in(operand.shape) else prod(operand.shape)
        vector = Value(operand._graph, (size,), operand.dtype)
        vector._constant = operand._constant
        views.append(replace(consumer, kind="view", inputs=(operand,), outputs=(vector,)))
        operand = vector
    else:
        return None

    op = producer.op
    inputs = zip(op.inputs, producer.inputs, strict=True)
    fused = replace(
        producer,
        inputs=[operand if i.name == rule.input else given for i, given in inputs],
        attrs=tuple(settings.get(a.name, v) for a, v in zip(op.attrs, producer.attrs, strict=True)),
        outputs=(result,),
        parts=(*(producer.parts or (producer,)), consumer),
    )
    return [*views, fused]


def _alike(first: Shape, *others: Shape) -> bool:
    return all(shape == first for shape in others)


def _along(axis: int, source: Shape, result: Shape, operand: Shape) -> bool:
    """Whether `operand` broadcasts to `source` as a vector along one axis."""
    if source != result or len(source) < -axis:
        return False
    return prod(operand) == source[axis] == ((1,) * -axis + operand)[axis] != 0
