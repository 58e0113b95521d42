"""A case that a variant got wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.launches import Choice

from . import pictures
from .findings import Elements, Finding
from .hard import explained
from .oracle import Oracle
from .uses import Use

_FEWEST_DRAWN = 16


@dataclass(frozen=True, eq=False)
class Failure:
    choice: Choice
    oracle: Oracle
    finding: Finding
    lanes: int = 0  # of a subgroup, where the sanitizer found it and no device did
    use: Use | None = None  # how a graph would have to run the call, for it to fail

    @property
    def pattern(self) -> Elements | None:
        """The wrong elements, if where they fall can say anything."""
        elements = self.finding.elements
        if elements and elements.wrong.size >= _FEWEST_DRAWN and not elements.wrong.all():
            return elements
        return None

    def picture(self) -> list[str]:
        """Where the wrong elements fall, in words and as a map."""
        if not (elements := self.pattern):
            return []
        count = f"{elements.wrong.sum()} of {elements.wrong.size} elements of `{elements.name}`"
        lines = [*pictures.in_words(elements), *pictures.as_text(elements)]
        return [f"In {describe(self.choice.call)}, {count} are wrong:", *(f"  {x}" for x in lines)]

    def __str__(self) -> str:
        hardship = self.oracle.hardship
        finding = explained(self.finding, hardship) if hardship else self.finding
        return f"{describe(self.choice.call)}\n{finding}"


def clearest(failures: Sequence[Failure]) -> Failure:
    """The one whose picture says the most. The larger cases come later."""
    return next((failure for failure in reversed(failures) if failure.pattern), failures[-1])


def describe(call: Call) -> str:
    """A call, with the attrs that are not at their defaults."""
    values = ((attr, getattr(call.env, attr.name)) for attr in call.op.attrs)
    unusual = "".join(f", {attr.name}={_short(v)!r}" for attr, v in values if v != attr.default)
    return f"{str(call)[:-1]}{unusual})"


def _short(value: object) -> object:
    """Floats with the fewest digits that give the same f32."""
    if isinstance(value, tuple):
        return tuple(map(_short, value))
    return float(str(np.float32(value))) if isinstance(value, float) else value
