"""A graph lowered for a host that chooses its variants, and so its prepacks, when it runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shaderloom.runtime.graph.feeds import DeclaredInput
from shaderloom.runtime.graph.lowering import Lowering, Origin
from shaderloom.runtime.graph.movement import Movement
from shaderloom.runtime.graph.nodes import Node, Value
from shaderloom.runtime.graph.selection import Selection
from shaderloom.runtime.graph.symbols import symbols_in
from shaderloom.runtime.graph.tasks import AnyView, Block, Bound, Group, Lowered, Place


class Fused(Lowering):
    """With all that a graph does at these shapes. Inputs and outputs are row_major."""

    def run(self) -> Lowered:
        lowered = super().run()
        for name, place in lowered.outputs.items():
            lowered.outputs[name] = self._copies.in_layout(place, "row_major")
        return lowered

    def _source(self, value: Value, origin: Origin) -> Place:
        place = super()._source(value, origin)
        if not isinstance(origin, DeclaredInput) or place.form.layout == "row_major":
            return place
        form = place.form._replace(layout="row_major")
        fed = self._result.inputs[origin.name] = Place(Block(form), form)
        return self._copies.in_layout(fed, place.form.layout)

    def _fold(self, group: Group, bound: Mapping[str, Bound], index: int) -> Place:
        """The graph's own device computes it."""
        choice = group.request.choose(self._context.dispatcher, self._values)
        return super()._fold(replace(group, choice=choice), bound, index)

    def _ready(
        self, group: Group, name: str, given: Bound, views: dict[tuple[str, int], AnyView]
    ) -> Bound:
        return given if name in group.choice.prepack else super()._ready(group, name, given, views)


class _Cautious(Selection):
    def assume(self, test: Callable[..., bool], *args: Any) -> bool:
        return not symbols_in(args) and super().assume(test, *args)


class _Still(Movement):
    def moves(self, node: Node) -> bool:
        return False

    joins = reshapes = moves


class Plain(Fused):
    """A dispatch for each call, with no fusion and no views, which is right at every shape."""

    selecting, moving = _Cautious, _Still

    def _rewritten(
        self, sources: Mapping[Value, str]
    ) -> tuple[Sequence[Node], Mapping[Value, Value]]:
        return self._outline.nodes, {}

    def _settled(self, value: Value) -> str:
        return "row_major"
