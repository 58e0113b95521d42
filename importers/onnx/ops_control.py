"""If, Loop, Scan and SequenceMap.

What constants decide is recorded in place: the branch that is taken, or each turn of a short loop.
Any other body is a graph of its own, which the host runs between two stages of the outer graph.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.device import Tensor
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.runner import Launch

from .model import Model, Node
from .nesting import Body, Kind, kind_of, nest
from .ops_sequences import joined
from .recording import apply, constant, record
from .sequences import sequence
from .table import maps
from .terms import INT64, STORED, Blocked, Context, Term, ranked

_UNROLLED = 2000  # the most nodes that a loop is written out to
_JOINED = 64  # how many turns' results one call joins

#: A turn of a loop. From its number, the carried terms and the captured ones, it gives whether to
#: go on, the next carried terms, and then this turn's part of each scan output.
Turn = Callable[[Term, Sequence[Term], Sequence[Term]], list[Term]]


def _captured(node: Node, inputs: Sequence[Any]) -> tuple[list[Any], list[Term]]:
    count = len(inputs) - len(node.captured)
    return list(inputs[:count]), list(inputs[count:])


def _record(context: Context, body: Model, given: dict[str, Term]) -> list[Term]:
    return _sound(record(context, body, given))


def _sound(results: list[Term]) -> list[Term]:
    for term in results:
        if term.fault and term.host is None:
            raise Blocked(*term.fault)
    return results


def _run(graph: Graph, launch: Launch, feeds: Sequence[Any]) -> list[Tensor]:
    return list(graph._run_nested(dict(zip(graph.inputs, feeds, strict=True)), launch).values())


@maps("If")
def _if(
    condition: Term, *captured: Term, then_branch: Model, else_branch: Model, node: Node
) -> list[Term]:
    context, outer = condition.context, dict(zip(node.captured, captured, strict=True))
    if any(each.inputs or len(each.outputs) < len(node.outputs) for each in node.bodies.values()):
        raise Error("each branch must take no inputs, and give all of its outputs")
    if condition.constant is not None:
        return _record(context, then_branch if condition.item else else_branch, outer)
    bodies, results = [Body(context), Body(context)], []
    for body, branch in zip(bodies, (then_branch, else_branch), strict=True):
        given = {name: body.capture(outer[name]) for name in branch.captured}
        results.append(record(body.context, branch, given))
    _sound(results[0] + results[1])
    pairs = [(bodies[0].kind_of(a), bodies[1].kind_of(b)) for a, b in zip(*results, strict=True)]
    kinds = [a | b for a, b in pairs]
    for body, terms in zip(bodies, results, strict=True):
        for kind, term in zip(kinds, terms, strict=True):
            body.give(kind, term)
    choose = partial(_choose, bodies[0].graph, bodies[1].graph)
    args = [condition.item, *bodies[0].captured, *bodies[1].captured]
    outputs = nest(context, choose, bodies, args, kinds)
    for output, kind, pair in zip(outputs, kinds, pairs, strict=True):
        if kind.is_packed and not kind.is_sequence:
            _assume_rank(output, pair, node.label)
    return outputs


def _assume_rank(output: Term, kinds: Sequence[Kind], label: str) -> None:
    context, ranks = output.context, output.context.branch_ranks
    ranks.differ = True
    if ranks.assumed is not None and (pattern := kinds[ranks.assumed].patterns[0]) is not None:
        shape = context.graph.host(_of_rank, output.shape, len(pattern), label)
        elements = ranked(ops.reshape(output.unrounded, shape), len(pattern))
        sizes = zip(pattern, elements.shape, strict=True)
        output.device = ops.reshape(elements, [size if n is None else n for n, size in sizes])


def _of_rank(shape: Sequence[int], rank: int, label: str) -> Sequence[int]:
    if len(shape) != rank:
        raise Error(
            f"the If at `{label}` gave the shape {list(shape)}, and the ops after it were loaded "
            f"for rank {rank}\n  fix: give the model's inputs fixed shapes, which choose the branch"
        )
    return shape


def _choose(yes: Graph, no: Graph, launch: Launch, condition: bool, *args: Any) -> list[Tensor]:
    count = len(yes.inputs)
    return _run(yes, launch, args[:count]) if condition else _run(no, launch, args[count:])


@maps("Loop")
def _loop(*inputs: Term | None, body: Model, node: Node, context: Context) -> list[Term]:
    own, captured = _captured(node, inputs)
    (limit, condition), carried = [*own, None, None][:2], own[2:]
    if len(body.inputs) != len(carried) + 2 or len(body.outputs) <= len(carried):
        raise Error(f"its body's inputs and outputs do not match its {len(carried)} carried values")
    names = [*(port.name for port in body.inputs), *node.captured]

    def turn(number: Term, carried: Sequence[Term], captured: Sequence[Term]) -> list[Term]:
        going = constant(number.context, np.ones(condition.shape if condition else (), bool))
        given = zip(names, (number, going, *carried, *captured), strict=True)
        return _record(number.context, body, dict(given))

    going = condition.item if condition else True
    return _repeat(context, turn, limit and limit.item, going, carried, captured, body)


@maps("Scan")
def _scan(
    *inputs: Term,
    body: Model,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    node: Node,
) -> list[Term]:
    context, (own, captured) = inputs[0].context, _captured(node, inputs)
    count = len(own) - num_scan_inputs
    if not 0 <= count < len(own) or len(body.inputs) != len(own) or len(body.outputs) < count:
        raise Error(f"its body's inputs and outputs do not match its {len(own)} inputs")
    names = [*(port.name for port in body.inputs), *node.captured]
    axes = scan_input_axes or [0] * num_scan_inputs
    backwards = scan_input_directions or [0] * num_scan_inputs

    def turn(number: Term, carried: Sequence[Term], captured: Sequence[Term]) -> list[Term]:
        context = number.context
        places = [number, apply("Sub", constant(context, -1), number)]
        scanned = zip(captured[:num_scan_inputs], axes, backwards, strict=True)
        parts = [apply("Gather", x, places[back], axis=axis) for x, axis, back in scanned]
        given = zip(names, (*carried, *parts, *captured[num_scan_inputs:]), strict=True)
        return [constant(context, True), *_record(context, body, dict(given))]

    lengths = [x.shape[x.axis(axis)] for x, axis in zip(own[count:], axes, strict=True)]
    limit = context.size(_one_length, lengths)
    results = _repeat(context, turn, limit, True, own[:count], own[count:] + captured, body)
    for index, backward in enumerate(scan_output_directions, count):
        if backward:
            bounds = (constant(context, [n]) for n in (-1, -(2**31), 0, -1))
            results[index] = apply("Slice", results[index], *bounds)
    for index, axis in enumerate(scan_output_axes, count):
        order = list(range(1, results[index].rank))
        order.insert(results[index].axis(axis), 0)
        results[index] = apply("Transpose", results[index], perm=tuple(order))
    return results


@maps("SequenceMap")
def _sequence_map(*inputs: Term, body: Model, node: Node, context: Context) -> list[Term]:
    own, captured = _captured(node, inputs)
    dtypes = [port.dtype for port, _ in body.outputs if port.dtype is not None]
    if own[0].members is None or len(body.inputs) != len(own) or len(dtypes) < len(body.outputs):
        raise Error("it needs a sequence, and a body that takes its inputs and declares its dtypes")
    names = [*(port.name for port in body.inputs), *node.captured]

    def turn(number: Term, carried: Sequence[Term], captured: Sequence[Term]) -> list[Term]:
        context = number.context
        parts = [
            term if term.members is None else apply("SequenceAt", term, number)
            for term in captured[: len(own)]
        ]
        given = zip(names, (*parts, *captured[len(own) :]), strict=True)
        pairs = zip(carried, _record(context, body, dict(given)), strict=True)
        return [constant(context, True), *(apply("SequenceInsert", *pair) for pair in pairs)]

    lengths = [apply("SequenceLength", term).item for term in own if term.members is not None]
    limit, empty = context.size(_one_length, lengths), [sequence(context, d, []) for d in dtypes]
    return _repeat(context, turn, limit, True, empty, own + captured, body)


def _one_length(lengths: Sequence[int]) -> int:
    if len(set(lengths)) > 1:
        raise Error(
            f"the inputs that Scan or SequenceMap walks must have one length, not {list(lengths)}"
        )
    return lengths[0]


def _repeat(
    context: Context,
    turn: Turn,
    limit: Any,
    going: Any,
    carried: Sequence[Term],
    captured: Sequence[Term],
    model: Model,
) -> list[Term]:
    """The last carried terms of a loop, and then its scan outputs."""
    size = sum(len(each.nodes) for each in model.walk()) + 1
    short = isinstance(limit, int) and 0 < limit * size <= _UNROLLED and going is True
    if short and (unrolled := _unrolled(context, turn, limit, carried, captured)):
        return unrolled
    # The carried shapes are taken to stay as they start, and are relaxed until a turn keeps them.
    count, kinds, wider = len(carried), None, [kind_of(term) for term in carried]
    while kinds != wider:
        body, kinds = Body(context), wider
        number = body.take(Kind(INT64, ((),)), "turn")
        taken = [body.take(kind, term.name) for kind, term in zip(kinds, carried, strict=True)]
        again, *results = turn(number, taken, [body.capture(term) for term in captured])
        wider = [kind | body.kind_of(term) for kind, term in zip(kinds, results, strict=False)]
    parts = [body.kind_of(term) for term in results[count:]]
    if any(kind.is_packed for kind in parts):
        raise Error("a scan output must be a tensor of fixed rank")
    for kind, term in zip((*wider, *parts), results, strict=True):
        body.give(kind, term)
    if stops := again.constant is None or not again.item:
        body.give(body.kind_of(again), again)
    elif limit is None and going is True:
        raise Error("it has neither a count nor a condition that can end it")
    starts = [wire for kind, term in zip(wider, carried, strict=True) for wire in kind.send(term)]
    shapes = [kind.patterns[0] or () for kind in parts]
    empty = [(STORED[kind.dtype.name], shape) for kind, shape in zip(parts, shapes, strict=True)]
    scans = [replace(k, patterns=((None, *s),)) for k, s in zip(parts, shapes, strict=True)]
    args = [limit, going, empty, *starts, *body.captured]
    return nest(context, _Loop(body.graph, len(starts), stops), [body], args, wider + scans)


def _unrolled(
    context: Context, turn: Turn, limit: int, carried: Sequence[Term], captured: Sequence[Term]
) -> list[Term] | None:
    """The loop's results, unless data decides when it stops."""
    count, parts = len(carried), []
    for number in range(limit):
        again, *results = turn(constant(context, number), carried, captured)
        carried = results[:count]
        parts.append(results[count:])
        if again.constant is None:
            return None
        if not again.item:
            break
    return [*carried, *(joined(each, 0, new_axis=True) for each in zip(*parts, strict=True))]


@dataclass(frozen=True)
class _Loop:
    """Runs a body whose outputs are the carried tensors, the scan parts, and whether to go on."""

    body: Graph
    carried: int
    stops: bool  # if not, the last output is left out, and no turn waits for the device

    def __call__(
        self,
        launch: Launch,
        limit: int | None,
        going: bool,
        empty: Sequence[tuple[str, Sequence[int | None]]],
        *args: Any,
    ) -> list[Any]:
        carried, captured = list(args[: self.carried]), args[self.carried :]
        scans: list[list[Tensor]] = [[] for _ in empty]
        for number in itertools.count() if limit is None else range(limit):
            if not going:
                break
            results = _run(self.body, launch, [np.asarray(number), *carried, *captured])
            going = not self.stops or bool(results.pop().numpy().item())
            carried = results[: self.carried]
            for parts, part in zip(scans, results[self.carried :], strict=True):
                parts.append(ops.unsqueeze(part, [0]))
        return carried + [
            self._stack(parts, *each) for parts, each in zip(scans, empty, strict=True)
        ]

    def _stack(self, parts: list[Tensor], dtype: str, pattern: Sequence[int | None]) -> Tensor:
        if not parts:
            return self.body.device.tensor(np.zeros([0, *(n or 0 for n in pattern)]), dtype=dtype)
        while len(parts) > 1:
            parts = [ops.concat(parts[i : i + _JOINED]) for i in range(0, len(parts), _JOINED)]
        return parts[0]
