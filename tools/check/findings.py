"""What is wrong with one run of one case."""

from dataclasses import dataclass

import numpy as np

from shaderloom.runtime.formats import Array


@dataclass(frozen=True, eq=False)
class Elements:
    """A tensor that a call wrote, with a mask of its wrong elements."""

    name: str
    got: Array
    expected: Array
    wrong: Array


@dataclass(frozen=True, eq=False)
class Finding:
    """A mistake in words, with the elements that show it if there are any."""

    text: str
    elements: Elements | None = None

    def __str__(self) -> str:
        return self.text

    def extended(self, more: str) -> "Finding":
        return Finding(self.text + more, self.elements)


class AtLine(Finding):
    """One that names a line of the template."""


class Erratic(AtLine):
    """One that would hang a device, or whose effect there is a matter of luck."""


class Unending(Erratic):
    """A loop that never ends."""


def first(name: str, mask: Array) -> tuple[tuple[int, ...], str]:
    """The index of a mask's first true element, and how to write that element of `name`."""
    at = tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))
    return at, f"{name}{list(at)}" if at else name
