"""What a check found."""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .failures import Failure, clearest

_MOST_LISTED = 6


class Usage(NamedTuple):
    """What a GPU's compiler says of a shader, in its own units."""

    registers: int | None
    spills: int

    def __str__(self) -> str:
        registers = "" if self.registers is None else f"{self.registers} registers, "
        return f"{registers}{self.spills or 'no'} spills"


@dataclass(frozen=True)
class Outcome:
    """One variant on one backend, or for one profile."""

    op: str
    variant: str
    backend: str
    status: str  # "passed", "failed", "unsupported" by the device, or otherwise "untested"
    cases: int = 0
    detail: str = ""  # the smallest failing call and its fault, or why it did not run
    unchecked: str = ""  # what the sanitizer could not check, and why
    #: That call with its data, and then the one that it was shrunk from.
    failures: tuple[Failure, ...] = field(default=(), repr=False, compare=False)
    saved: Path | None = None  # the file that holds those, for `shaderloom replay`
    picks: int = 0  # for a profile, how many of the calls that were tried it would win
    usage: Usage | None = None  # for a profile, that of its pipeline that spills the most


@dataclass(frozen=True)
class Report:
    """Every outcome, and calls that an op takes but that no variant serves."""

    outcomes: tuple[Outcome, ...]
    uncovered: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    unserved: tuple[str, ...] = ()  # for a profile, calls that only other devices can run
    spilling: tuple[str, ...] = ()  # for a profile, the variants that it picks and that spill much

    @property
    def failed(self) -> bool:
        return bool(self.having("failed") or self.unserved)

    def having(self, *statuses: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status in statuses]

    def __str__(self) -> str:
        lines = [*self.notes]
        lines += [f"NOT COVERED {call}" for call in self.uncovered]
        partly = [replace(o, detail=o.unchecked) for o in self.having("passed") if o.unchecked]
        lines += _grouped("PARTLY CHECKED", partly)
        lines += _grouped("UNTESTED", self.having("unsupported", "untested"))
        lines += [f"SPILLS {text}" for text in self.spilling]
        lines += [f"NOT SERVED {call}" for call in self.unserved]
        lines += _grouped("FAILED", self.having("failed"))
        counts = (
            f"{len(self.having('passed'))} passed, {len(self.having('failed'))} failed, "
            f"{len(self.having('unsupported', 'untested'))} untested"
        )
        counts += f", {len(self.unserved)} not served" if self.unserved else ""
        return "\n".join([*lines, f"{counts} ({sum(o.cases for o in self.outcomes)} cases)"])


def _grouped(label: str, outcomes: list[Outcome]) -> Iterator[str]:
    """Variants that have the same story share one entry."""
    groups: dict[str, dict[str, list[str]]] = {}
    for outcome in outcomes:
        backends = groups.setdefault(outcome.detail, {}).setdefault(outcome.variant, [])
        backends.append(outcome.backend)
    for detail, variants in groups.items():
        for variant, backends in list(variants.items())[:_MOST_LISTED]:
            yield f"{label} {variant} on {' and '.join(backends)}"
        if len(variants) > _MOST_LISTED:
            yield f"{label} {len(variants) - _MOST_LISTED} more variants"
        yield textwrap.indent(detail, "  ")
        first = next(outcome for outcome in outcomes if outcome.detail == detail)
        yield from (f"  {line}" for line in _evidence(first))


def _evidence(outcome: Outcome) -> Iterator[str]:
    picture = clearest(outcome.failures).picture() if outcome.failures else []
    yield from picture
    if outcome.saved and picture:
        yield f"picture: {outcome.saved.with_suffix('.svg')}"
    if outcome.saved:
        yield f"replay: shaderloom replay {shlex.quote(str(outcome.saved))}"
