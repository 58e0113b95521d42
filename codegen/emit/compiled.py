"""What the emitters are given of a whole model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shaderloom.codegen import model

from .translation import Translation


class Port(NamedTuple):
    name: str
    dtype: str
    #: Sizes, and the names of dynamic ones or None. It is None for a scalar, or an unknown rank.
    shape: tuple[int | str | None, ...] | None


class Signature(NamedTuple):
    name: str
    inputs: Sequence[Port]
    scalars: Sequence[Port]
    states: Sequence[Port]
    outputs: Sequence[Port]


@dataclass(frozen=True)
class Compiled:
    library: model.Library  # its ops are in the order in which the description counts them
    description: Any  # numbers, text, functions and lists of these
    planner: Callable[..., Any]
    translation: Translation
    methods: Sequence[Signature]

    def described(self, scalar: Callable[[Any], str]) -> str:
        """The description in JSON's notation for lists. Call this before translating."""

        def text(value: Any) -> str:
            if isinstance(value, tuple | list):
                return f"[{','.join(map(text, value))}]"
            return scalar(self.translation.number(value) if callable(value) else value)

        return text(self.description)
