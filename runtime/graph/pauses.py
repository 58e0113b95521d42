"""Cutting a graph into stages, at the points where the host needs what the device computed.

Calls keep the order in which they were written. A stage ends just before the first call that needs
the result of a pause, so pauses that do not depend on each other share one wait.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shaderloom.runtime.dispatch.operands import flat

from .nodes import Node, Value, live
from .symbols import Symbol, symbols_in


@dataclass(frozen=True, eq=False)
class Pause:
    """Work of the host between two stages. With no function, it reads its one argument back.

    A function runs other graphs, as a branch or a loop does. It is given the `Launch` to run them
    with, then a tensor for each value among the arguments and the value of each symbol. It returns
    a tensor or an array for each output.
    """

    args: tuple[Any, ...]
    result: Symbol  # the elements that were read, or the shapes of the outputs
    function: Callable[..., Sequence[Any]] | None = None
    outputs: tuple[Value, ...] = ()
    bodies: tuple[Any, ...] = ()  # the graphs that the function may run

    @property
    def inputs(self) -> list[Value]:
        return [arg for arg in self.args if isinstance(arg, Value)]


Step = Node | Pause


@dataclass
class Cut:
    """The calls of one stage, and the pauses that follow them."""

    nodes: list[Node] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    gives: list[Value] = field(default_factory=list)  # for its pauses, and for later stages
    takes: list[Value] = field(default_factory=list)  # from earlier stages and pauses


def cut(
    steps: Sequence[Step], origins: Mapping[Value, object], outputs: Sequence[Value]
) -> list[Cut]:
    """The stages that the outputs need. The last gives the outputs, and has no pauses."""
    steps = _needed(steps, origins, outputs)
    cuts, waits = [Cut()], _Waits(steps, origins)
    for step in steps:
        # A pause must see state as it was when the pause was written.
        updates = isinstance(step, Node) and step.updated
        if not waits.of(step).isdisjoint(cuts[-1].pauses) or (updates and cuts[-1].pauses):
            cuts.append(Cut())
        if isinstance(step, Node):
            cuts[-1].nodes.append(step)
        else:
            cuts[-1].pauses.append(step)
    if cuts[-1].pauses:
        cuts.append(Cut())
    _connect(cuts, origins, outputs)
    return cuts


def _connect(
    cuts: Sequence[Cut], origins: Mapping[Value, object], outputs: Sequence[Value]
) -> None:
    """Find what passes between stages. Views and constants are free, so each stage has its own."""
    free = [[node for node in each.nodes if _free(node)] for each in cuts]
    handed = {value for each in cuts for pause in each.pauses for value in pause.outputs}
    wanted: set[Value] = set()
    for index, each in reversed(list(enumerate(cuts))):
        read = [value for pause in each.pauses for value in pause.inputs if value not in handed]
        later = [value for node in each.nodes for value in node.outputs if value in wanted]
        each.gives = list(dict.fromkeys([*read, *later]) if each.pauses else outputs)
        earlier = [node for nodes in free[:index] for node in nodes]
        each.nodes, _ = live([*earlier, *each.nodes], each.gives)
        made = {value for node in each.nodes for value in node.outputs}
        used = dict.fromkeys([*(v for node in each.nodes for v in flat(node.inputs)), *each.gives])
        each.takes = [value for value in used if value not in made and value not in origins]
        wanted.update(each.takes)


def _free(node: Node) -> bool:
    return node.kind == "view" or (not node.updated and all(v._constant for v in node.outputs))


def _needed(
    steps: Sequence[Step], origins: Mapping[Value, object], outputs: Sequence[Value]
) -> list[Step]:
    waits = _Waits(steps, origins)
    values, pauses, kept = set(outputs), waits.among(outputs), []
    for step in reversed(steps):
        wanted = step.updated if isinstance(step, Node) else step in pauses
        if wanted or not values.isdisjoint(step.outputs):
            kept.append(step)
            values.update(flat(step.inputs))
            pauses |= waits.of(step)
    return kept[::-1]


class _Waits:
    """Finds the pauses that a step depends on. It follows a symbol only for the first to ask."""

    def __init__(self, steps: Iterable[Step], origins: Mapping[Value, object]) -> None:
        pauses = [step for step in steps if isinstance(step, Pause)]
        self._by_result = {pause.result: pause for pause in pauses}
        self._by_output = {value: pause for pause in pauses for value in pause.outputs}
        self._origins = origins
        self._seen: set[Symbol] = set()

    def of(self, step: Step) -> set[Pause]:
        settings = (step.attrs, step.check) if isinstance(step, Node) else step.args
        return self.among(flat(step.inputs), settings)

    def among(self, values: Sequence[Value], settings: Any = ()) -> set[Pause]:
        found = {self._by_output[value] for value in values if value in self._by_output}
        stack = list(symbols_in([settings, [(v.shape, self._origins.get(v)) for v in values]]))
        while stack:
            if (symbol := stack.pop()) not in self._seen:
                self._seen.add(symbol)
                stack += symbol._reads
                if symbol in self._by_result:
                    found.add(self._by_result[symbol])
        return found
