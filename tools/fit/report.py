"""What a fit found."""

from collections.abc import Iterator
from dataclasses import dataclass

_MOST_SHOWN = 3


@dataclass(frozen=True)
class Result:
    """One library's kernels for one op."""

    op: str
    calls: int
    timings: int
    error: float | None = None  # of the new estimates: the median, relative to the measured time
    held_out: int = 0  # the further calls on which the new choices were compared with the old
    changed: int = 0  # how many of those get another variant
    speedup: float = 1.0  # the geometric mean over all of them
    worst: float = 1.0  # the least speedup on any of them
    rejection: str = ""  # why the costs stay as they were
    failures: tuple[str, ...] = ()  # each variant that could not be timed, and why

    @property
    def accepted(self) -> bool:
        return not self.rejection

    def lines(self) -> Iterator[str]:
        error = "" if self.error is None else f", fitted with a median error of {self.error:.0%}"
        yield f"{self.op}: {self.timings} timings of {self.calls} calls{error}"
        if self.held_out:
            yield (
                f"  {self.changed} of {self.held_out} held-out calls get another variant: "
                f"{self.speedup:.2f}x as fast on average, and {self.worst:.2f}x at worst"
            )
        yield from (f"  FAILED {failure}" for failure in self.failures[:_MOST_SHOWN])
        if len(self.failures) > _MOST_SHOWN:
            yield f"  FAILED {len(self.failures) - _MOST_SHOWN} more"
        if self.rejection:
            yield f"  the costs stay as they were, as {self.rejection}"


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    costs: str | None  # the file beside the device's table, or None if nothing was saved
    written: str | None = None  # the costs.toml, if one was asked for and written

    def __str__(self) -> str:
        lines = [line for result in self.results for line in result.lines()]
        lines.append(f"costs: {self.costs}" if self.costs else "no costs were saved")
        if self.written:
            lines.append(f"wrote {self.written}: generate its library again to use it")
        return "\n".join(lines)
