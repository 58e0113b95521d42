"""What a check found."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from .failures import Failure

_MOST_LISTED = 6


@dataclass(frozen=True)
class Outcome:
    """One variant on one backend."""

    op: str
    variant: str
    backend: str
    status: str  # "passed", "failed", "unsupported" by the device, or otherwise "untested"
    cases: int = 0
    detail: str = ""  # the smallest failing call and its fault, or why it did not run
    unchecked: str = ""  # what the sanitizer could not check, and why
    #: That call with its data, and then the one that it was shrunk from.
    failures: tuple[Failure, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    """Every outcome, and calls that an op takes but that no variant serves."""

    outcomes: tuple[Outcome, ...]
    uncovered: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def having(self, *statuses: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status in statuses]

    def __str__(self) -> str:
        lines = [*self.notes]
        lines += [f"NOT COVERED {call}" for call in self.uncovered]
        partly = [replace(o, detail=o.unchecked) for o in self.having("passed") if o.unchecked]
        lines += _grouped("PARTLY CHECKED", partly)
        lines += _grouped("UNTESTED", self.having("unsupported", "untested"))
        lines += _grouped("FAILED", self.having("failed"))
        counts = (
            f"{len(self.having('passed'))} passed, {len(self.having('failed'))} failed, "
            f"{len(self.having('unsupported', 'untested'))} untested"
        )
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
