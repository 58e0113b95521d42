"""The ways that only a graph runs a kernel: on views, and with a program fused in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.views import through_views
from shaderloom.runtime.errors import Error

from . import programs, views
from .oracle import Oracle
from .reference import Data
from .views import Views

_VIEW_FIX = (
    "reach a `strided` operand through its accessors or `place_NAME(i)`, and stay inside it; "
    "say under `strided` what the kernel relies on"
)
_PROGRAM_FIX = "apply `activate` once to every result, as the last thing before it is stored"
_INPUT_FIX = "apply `prepare4` once to each value that is loaded, and not to padding"


class Use(NamedTuple):
    """It says nothing of sizes, so that it fits any call of its variant."""

    seed: int
    views: tuple[str, ...] = ()  # the operands that are views
    program: str = ""  # the operand that a program works on

    def simpler(self) -> Iterator["Use"]:
        """Each of its parts alone, if it has several."""
        parts = [Use(self.seed, (name,)) for name in self.views]
        parts += [Use(self.seed, (), self.program)] if self.program else []
        return iter(parts if len(parts) > 1 else ())


@dataclass(frozen=True)
class Arranged:
    """One call, as a use makes it."""

    choice: Choice
    oracle: Oracle
    inputs: list[Data]
    views: Views
    onto: str = ""
    formula: str = ""

    @property
    def tries(self) -> set[tuple[str, str]]:
        """What it puts to the test. A view that is in one piece tests only its offset."""
        pairs = self.views.items()
        found = {(name, "offset") for (name, _), _ in pairs}
        found |= {(name, "strides") for (name, _), view in pairs if view.moves != (1,)}
        return found | ({(self.onto, "program")} if self.formula else set())

    @property
    def story(self) -> str:
        lines = [
            f"This was with `{name}` as a view, as in a graph: {views.in_words(view)}."
            for (name, _), view in self.views.items()
        ]
        fixes = [_VIEW_FIX] if self.views else []
        if self.formula:
            lines.append(f"This was with a program fused in, as in a graph: {self.formula}.")
            fixes.append(_INPUT_FIX if self.choice.call.env.program_on_input else _PROGRAM_FIX)
        return "\n".join([*lines, *(f"fix: {fix}" for fix in fixes)])


def arrange(choice: Choice, oracle: Oracle, use: Use, dispatcher: Dispatcher) -> Arranged:
    """With as much of a use as this call can take."""
    inputs, formula = oracle.inputs, ""
    if use.program in programs.places(oracle.subject) and (
        fused := programs.fuse(choice, oracle, use.program, dispatcher, use.seed)
    ):
        choice, oracle, inputs, formula = fused
    drawn = views.draw(choice, dispatcher.device, use.seed)
    drawn = {key: view for key, view in drawn.items() if key[0] in use.views}
    try:
        choice = through_views(choice, drawn, dispatcher.device) if drawn else choice
    except Error:  # a graph would copy them
        drawn = {}
    return Arranged(choice, oracle, inputs, drawn, use.program, formula)
