"""Swapping several calls for one op that does them all, as its spec's `replaces` says."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shaderloom.runtime.dispatch.calls import bind_dtypes, check_attr
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import Attr, Library, Pattern, PatternCall, Shape

from .nodes import Node, Value
from .symbols import freeze, symbols_in

#: Tells if a test holds of some shapes now. If it does, the plan serves only shapes where it does.
Assume = Callable[..., bool]


@dataclass(frozen=True, eq=False)
class _Match:
    node: Node  # the one call
    root: Node  # the call whose place and result it takes
    inner: tuple[Node, ...]  # the others


def substitute(
    nodes: Sequence[Node],
    outputs: Iterable[Value],
    dispatcher: Dispatcher,
    assume: Assume,
    suits: Callable[[Node, Node], bool],
) -> Sequence[Node]:
    """Several matches may share a call, as products do a norm. It goes if no other reads it.

    `suits` tells whether the last of some calls may give way to the one that does them all.
    """
    finder = _Finder(nodes, dispatcher)
    offers: dict[Node, list[_Match]] = {}
    for node in nodes:
        suitable = (match for match in finder.matches(node) if suits(node, match.node))
        if found := [match for match in suitable if _runs(match, dispatcher, assume)]:
            offers[node] = found
    if not offers:
        return nodes
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    for value in outputs:
        readers[value].append(None)
    for node in nodes:
        for value in flat(node.inputs):
            readers[value].append(node)
    while True:
        chosen = _choose(offers)
        if not (wasteful := _wasteful(chosen, readers)):
            break
        for match in wasteful:
            offers[match.root].remove(match)
    gone = {node for match in chosen for node in match.inner}
    swapped = {match.root: match.node for match in chosen}
    return [swapped.get(node, node) for node in nodes if node not in gone]


def _choose(offers: dict[Node, list[_Match]]) -> list[_Match]:
    """The first offer for each root, but for the roots that are inside a later match."""
    chosen, inside = [], set[Node]()
    for root, matches in reversed(offers.items()):
        if matches and root not in inside:
            chosen.append(matches[0])
            inside.update(matches[0].inner)
    return chosen


def _wasteful(chosen: list[_Match], readers: dict[Value, list[Node | None]]) -> list[_Match]:
    """The matches with a call that would have to run as well, or would update state twice."""
    owners: dict[Node | None, list[_Match]] = defaultdict(list)
    for match in chosen:
        for node in (match.root, *match.inner):
            owners[node].append(match)

    def needed(node: Node) -> bool:
        (value,) = node.outputs
        return (bool(node.updated) and len(owners[node]) > 1) or any(
            not owners[reader] or any(value in set(flat(m.node.inputs)) for m in owners[reader])
            for reader in readers[value]
        )

    return [match for match in chosen if any(map(needed, match.inner))]


def _runs(match: _Match, dispatcher: Dispatcher, assume: Assume) -> bool:
    """Whether the op takes the call at these shapes. The plan keeps to shapes that answer alike."""
    node = match.node
    forms = [mapped(lambda v: Form(v.shape, v.dtype, "row_major"), given) for given in node.inputs]
    (result,) = node.outputs
    call = (dispatcher, node.library, node.op.name, forms, node.attrs, result.shape, result.dtype)
    return assume(_takes, *call) or not assume(_refuses, *call)


def _takes(
    dispatcher: Dispatcher,
    library: Library,
    op: str,
    forms: list[Any],
    attrs: tuple[Any, ...],
    shape: Shape,
    dtype: str,
) -> bool:
    try:
        (result,) = dispatcher.choose(library, op, forms, attrs).outputs
    except Error:
        return False
    return (result.shape, result.dtype) == (shape, dtype)


def _refuses(*call: Any) -> bool:
    return not _takes(*call)


class _Finder:
    def __init__(self, nodes: Sequence[Node], dispatcher: Dispatcher) -> None:
        self._nodes, self._dispatcher = nodes, dispatcher
        self._places = {node: place for place, node in enumerate(nodes)}
        self._producers = {value: node for node in nodes for value in node.outputs}
        self._patterns: dict[str, list[tuple[Library, Pattern]]] = defaultdict(list)
        libraries = dict.fromkeys([*dispatcher.extensions, *(node.library for node in nodes)])
        libraries.pop(dispatcher.builtin, None)
        every = [(own, each) for own in (*libraries, dispatcher.builtin) for each in own.patterns]
        for library, pattern in sorted(every, key=lambda pair: -len(pair[1].calls)):
            self._patterns[pattern.calls[-1].op].append((library, pattern))

    def matches(self, root: Node) -> Iterator[_Match]:
        """Those that end at a node, the longest first."""
        for library, pattern in self._patterns.get(root.op.name, ()):
            if match := self._match(library, pattern, root):
                yield match

    def _match(self, library: Library, pattern: Pattern, root: Node) -> _Match | None:
        names: dict[str, Any] = {**dict(pattern.fixed), pattern.calls[-1].result: root.outputs[0]}
        parts = []
        for call in reversed(pattern.calls):
            value = names[call.result]
            node = self._producers.get(value) if isinstance(value, Value) else None
            if node is None or not self._is_call(node, library, call):
                return None
            if not _bind(node, call, names):
                return None
            parts.append(node)
        op = self._dispatcher.op(library, pattern.op)
        inputs = [names.get(operand.name) for operand in op.inputs]
        attrs = tuple(names.get(attr.name) for attr in op.attrs)
        try:
            forms = [mapped(lambda v: Form((), v.dtype, "row_major"), given) for given in inputs]
            settings = {a.name: names.get(a.name) or a.default for a in op.attrs}
            dtypes = bind_dtypes(op, forms, settings)
        except Error:
            return None
        era = min(part.era for part in parts)
        node = replace(
            root, library=library, op=op, inputs=inputs, attrs=attrs, dtypes=dtypes, era=era
        )
        inner = tuple(dict.fromkeys(parts[1:]))
        return _Match(node, root, inner) if self._can_wait(node, parts) else None

    def _is_call(self, node: Node, library: Library, call: PatternCall) -> bool:
        """A call keeps a variant that was forced on it, and a user's own kernels."""
        dispatcher = self._dispatcher
        home = library if call.op in library.ops else dispatcher.builtin
        if (node.kind, node.library, node.op.name) != ("call", home, call.op):
            return False
        extended = library is dispatcher.builtin and dispatcher.extended(home, call.op)
        return node.forced is None and not extended

    def _can_wait(self, node: Node, parts: list[Node]) -> bool:
        """Whether all of the calls can run at the place of the last, as state stands there."""
        updated = {value for part in parts for value in part.updated}
        if updated != set(node.updated):
            return False
        if not updated:
            return all(part.era == node.era for part in parts)
        places = [self._places[part] for part in parts]
        between = (n for n in self._nodes[min(places) : max(places)] if n not in parts)
        return not any(value._state for other in between for value in flat(other.inputs))


def _bind(node: Node, call: PatternCall, names: dict[str, Any]) -> bool:
    """Give the pattern's names their values. What the pattern leaves out, the call must too."""
    passed, fixed = dict(call.passed), dict(call.fixed)
    for operand, given in zip(node.op.inputs, node.inputs, strict=True):
        wanted = names.setdefault(passed[operand.name], given) if operand.name in passed else None
        if list(map(id, flat([wanted]))) != list(map(id, flat([given]))):
            return False
    for attr, value in zip(node.op.attrs, node.attrs, strict=True):
        given = attr.default if value is None else value
        if attr.name in passed:
            if freeze(names.setdefault(passed[attr.name], given)) != freeze(given):
                return False
        elif not _equal(attr, given, fixed.get(attr.name)):
            return False
    return True


def _equal(attr: Attr, given: Any, wanted: Any) -> bool:
    return not symbols_in(given) and check_attr(attr, given) == check_attr(attr, wanted)
