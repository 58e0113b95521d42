"""Every op over thin, tall, huge, batched and ragged shapes, to find where it is slowest.

Each case is checked, and then timed with the GPU's timestamps. Its peer is PyTorch where that has
the op, and else a copy of as many bytes. When both backends run, wgpu's peer is our own Vulkan
without tensor cores.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.formats import kind_of

from ..measure import Failed, verify
from ..peers import Absent
from . import drawn, products, searches, streams
from .case import Case, Sizes
from .data import Pools
from .runner import Runner, numpy_results

#: Under this many seconds, a time is mostly that of the launch.
SHORT = 10e-6
_TOLERANCES = {"float32": 2e-4, "float16": 3e-3, "bfloat16": 1.6e-2}


@dataclass(frozen=True)
class Row:
    case: str
    backend: str
    variant: str
    seconds: float
    peer: str
    peer_seconds: float
    headline: bool

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def rank(self) -> float:
        """As `ratio`, but a peer counts as no quicker than SHORT."""
        return max(self.peer_seconds, SHORT) / self.seconds


def every(seed: int, small: bool, patterns: Sequence[str] = ("*",)) -> list[Case]:
    families = (*products.FAMILIES, *streams.FAMILIES, *searches.FAMILIES, *drawn.FAMILIES)
    cases = (case for family in families for case in family(Sizes(seed, small)))
    return [case for case in cases if any(fnmatchcase(case.op, pattern) for pattern in patterns)]


class Suite:
    """Measures cases on some devices. `torch` is the peer, or None."""

    def __init__(self, devices: Sequence[sl.Device], pools: Pools, torch: Any) -> None:
        self._pools, self._torch = pools, torch
        self._runners = [Runner(device, pools) for device in devices]
        self._plain = self._runners[0].without_tensor_cores() if len(devices) > 1 else None
        self.failures: list[str] = []
        self.untested: list[str] = []

    def run(self, cases: Sequence[Case]) -> Iterator[Row]:
        for runner in self._runners:
            chosen = list(self._choices(runner, cases))
            pipelines = runner.build(choice for _, choice in chosen)
            for case, choice in chosen:
                try:
                    yield self._measure(runner, case, choice)
                except (Failed, sl.Error, RuntimeError) as error:  # the last is PyTorch's
                    self.failures.append(f"{case} on {runner.device.info.backend}: {error}")
            del pipelines

    def _choices(self, runner: Runner, cases: Sequence[Case]) -> Iterator[tuple[Case, Choice]]:
        info = runner.device.info
        for case in cases:
            try:
                yield case, runner.choose(case)
            except sl.Error as error:
                self.untested.append(f"{case} on {info.backend}: {str(error).splitlines()[0]}")

    def _measure(self, runner: Runner, case: Case, choice: Choice) -> Row:
        torch = self._torch if self._torch and self._torch.has(case.op) else None
        if torch and torch.answers(case.op):
            expected = torch.results(case, choice.call)
        else:
            expected = numpy_results(case, choice.call, self._pools)
        for got, wanted in zip(runner.results(case, choice), expected, strict=True):
            _check(choice, got, wanted)
        seconds = runner.seconds(case, choice)
        if self._plain and runner is not self._runners[0]:
            peer, peer_seconds = "vulkan", self._plain.seconds(case, self._plain.choose(case))
        elif torch:
            peer, peer_seconds = "torch", torch.seconds(case, choice.call)
        else:
            peer, peer_seconds = "copy", runner.copy_seconds(choice)
        backend, variant = runner.device.info.backend, choice.variant.name
        return Row(str(case), backend, variant, seconds, peer, peer_seconds, case.headline)


def _check(choice: Choice, got: np.ndarray, wanted: np.ndarray) -> None:
    if kind_of(got) != "float":
        # A reference computes in 64 bits, of which an integer keeps the lowest.
        if wrong := np.count_nonzero(got != wanted.astype(got.dtype)):
            raise Failed(f"{choice.variant.name} is wrong in {wrong} of {got.size} elements")
    elif not np.array_equal(got, wanted.astype(got.dtype)):
        # Rounding the answer allows for results too small for f16, as a long softmax has.
        rounded = wanted.astype(got.dtype).astype(np.float64)
        verify(choice.variant.name, got, rounded, _TOLERANCES[got.dtype.name])


def table(rows: Sequence[Row]) -> str:
    lines = ["| ratio | µs | peer's µs | peer | case | variant |", "|---" * 6 + "|"]
    for row in rows:
        times = f"{row.ratio:.2f} | {row.seconds * 1e6:.1f} | {row.peer_seconds * 1e6:.1f}"
        lines.append(f"| {times} | {row.peer} | {row.case} | {row.variant} |")
    return "\n".join(lines)


def report(rows: Sequence[Row], shown: int) -> str:
    """One backend's worst rows, its headline rows, and a summary."""
    worst = sorted(rows, key=lambda row: row.rank)[:shown]
    parts = [f"The worst {len(worst)} of {len(rows)} cases on {rows[0].backend}:", table(worst)]
    if headlines := [row for row in rows if row.headline]:
        parts += ["The cases that every seed has:", table(headlines)]
    if ratios := [row.ratio for row in rows if row.peer_seconds >= SHORT]:
        low, middle = np.quantile(ratios, [0.1, 0.5])
        parts.append(
            f"Of the {len(ratios)} cases that take the peer {SHORT * 1e6:.0f} µs or more, the "
            f"worst ratio is {min(ratios):.2f}, a tenth are under {low:.2f}, the median is "
            f"{middle:.2f} and the geometric mean is {geometric_mean(ratios):.2f}."
        )
    return "\n\n".join(parts)


def _torch(pools: Pools) -> Any:
    try:
        from .torch_peer import Torch

        peer = Torch(pools)
    except (ImportError, Absent) as reason:
        print(f"torch: left out ({reason}). NumPy checks the results, which takes longer.")
        return None
    print(f"torch: {peer.describe()}")
    return peer


def main(
    devices: Sequence[sl.Device],
    cases: Sequence[Case],
    *,
    seed: int,
    with_torch: bool,
    shown: int,
    save: Path | None,
) -> bool:
    """Print the report, and tell whether every result was right."""
    if not cases:
        raise sl.Error("no op matches --op: `shaderloom list` names them")
    pools = Pools(cases, seed)
    suite = Suite(devices, pools, _torch(pools) if with_torch else None)
    rows = list(suite.run(cases))
    print("\nA ratio is how many times as fast as the peer we are.")
    for device in devices:
        if own := [row for row in rows if row.backend == device.info.backend]:
            print(f"\n{report(own, shown)}")
    if save:
        save.write_text(json.dumps([asdict(row) for row in rows], indent=1), "utf-8")
    for line in suite.untested:
        print(f"UNTESTED {line}")
    for line in suite.failures:
        print(f"FAILED {line}", file=sys.stderr)
    return not suite.failures
