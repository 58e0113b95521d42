"""What a tuning run found."""

from collections.abc import Iterator
from dataclasses import dataclass

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Result:
    """One call. Times are on the GPU, the winner's from the same rounds as the default's."""

    call: str
    count: int  # how often the targets make it
    default: str
    default_seconds: float
    winner: str | None = None  # as `variant=` takes it; None where the default held
    winner_seconds: float | None = None
    timed: int = 0
    wrong: tuple[str, ...] = ()  # each variant that failed its check, and how
    note: str = ""

    def lines(self) -> Iterator[str]:
        yield f"{self.call}, {self.count} times" if self.count > 1 else self.call
        yield f"  default {self.default_seconds * 1e6:10.1f} us  {self.default}"
        if self.winner and self.winner_seconds:
            gain = self.default_seconds / self.winner_seconds
            yield f"  winner  {self.winner_seconds * 1e6:10.1f} us  {self.winner}  ({gain:.2f}x)"
        facts = [f"{self.timed} timed"] if self.timed else []
        if self.note:
            facts.append(self.note)
        if not self.winner:
            facts.append("the default holds")
        yield "  " + "; ".join(facts)
        yield from (f"  WRONG {fault}" for fault in self.wrong[:_MOST_SHOWN])
        if len(self.wrong) > _MOST_SHOWN:
            yield f"  WRONG {len(self.wrong) - _MOST_SHOWN} more"


@dataclass(frozen=True)
class Report:
    """A result for each distinct call, the costliest first."""

    results: tuple[Result, ...]
    table: str | None  # its path, or None if it could not be saved

    def summary(self) -> str:
        before = sum(r.count * r.default_seconds for r in self.results)
        after = sum(r.count * (r.winner_seconds or r.default_seconds) for r in self.results)
        won = sum(bool(result.winner) for result in self.results)
        return (
            f"{won} of {len(self.results)} calls are faster: "
            f"{before * 1e6:.1f} us in all, now {after * 1e6:.1f} us\n"
            + (f"table: {self.table}" if self.table else "the table was not saved")
        )

    def __str__(self) -> str:
        return "\n".join([*(line for r in self.results for line in r.lines()), self.summary()])
