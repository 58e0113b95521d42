"""How a case is written: an op, the shapes of its inputs, and its attrs."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.operands import flat

FLOATS = ("f16", "f32")
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """A random tensor. Without `between`, floats are normal and integers are from -3 to 3."""

    shape: Shape
    dtype: str = ""  # the case's, if empty
    between: tuple[float, float] | None = None
    layout: str = "row_major"


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    inputs: tuple[Input | list[Input] | None, ...]  # one for each of the op's
    attrs: Mapping[str, Any] = field(default_factory=dict)
    headline: bool = False  # the same for every seed, and always printed

    def __str__(self) -> str:
        given = flat(self.inputs)
        words = [self.op, self.dtype, *("x".join(map(str, each.shape)) or "1" for each in given)]
        words += sorted({each.layout for each in given} - {"row_major"})
        words += [f"{name}={value}".replace(" ", "") for name, value in self.attrs.items()]
        return " ".join(words)


def case(op: str, dtype: str, *inputs: Any, headline: bool = False, **named: Any) -> Case:
    """A call as `sl.ops` takes it, with a shape or an `Input` in place of each tensor."""

    def settled(given: Any) -> Any:
        if isinstance(given, list):
            return [settled(item) for item in given]
        if isinstance(given, tuple):
            return Input(given, dtype)
        return given and replace(given, dtype=given.dtype or dtype)

    rest = [named.pop(operand.name, None) for operand in LIBRARY.op(op).inputs[len(inputs) :]]
    return Case(op, dtype, tuple(map(settled, (*inputs, *rest))), named, headline)


def floats(op: str, *inputs: Any, **named: Any) -> Iterator[Case]:
    """The same call in f16 and in f32."""
    return (case(op, dtype, *inputs, **named) for dtype in FLOATS)


class Sizes:
    """Sizes near those that a case names, drawn from a seed. With no GPU, they are far smaller."""

    def __init__(self, seed: int, small: bool) -> None:
        self.random, self._small = random.Random(seed), small

    def exact(self, size: int) -> int:
        return min(size, 8 * round(size**0.2)) if self._small else size

    def aligned(self, size: int, step: int = 8) -> int:
        near = self.exact(size) * 2 ** self.random.uniform(-0.3, 0.3)
        return max(round(near / step), 1) * step

    def odd(self, size: int) -> int:
        return self.aligned(size, 2) + 1
