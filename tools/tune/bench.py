"""Timing an op's variants side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from types import ModuleType

from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import by_hand, matches
from shaderloom.runtime.dispatch.launches import Choice, Unfit
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.tools.check.session import describe

from . import timing
from .catalog import Catalog
from .words import Named

#: The GPU seconds that one variant's rounds may take, past the fewest that give a spread.
_PATIENCE, _FEWEST_ROUNDS = 0.5, 3


@dataclass(frozen=True)
class Row:
    name: str
    seconds: float  # the median
    spread: float  # between the quartiles, as a share of the median
    role: str  # "default", "tuned" or ""


@dataclass(frozen=True)
class Comparison:
    call: str
    nbytes: int  # of its inputs and outputs
    rows: tuple[Row, ...]  # the fastest first

    def __str__(self) -> str:
        width = max(len(row.name) for row in self.rows)
        lines = [
            self.call,
            f"  {'variant':{width}} {'us':>11} {'spread':>7} {'GB/s':>8} {'time':>8}",
        ]
        for row in self.rows:
            rate, ratio = self.nbytes / row.seconds / 1e9, row.seconds / self.rows[0].seconds
            numbers = f"{row.seconds * 1e6:11.2f} {row.spread:7.1%} {rate:8.1f} {ratio:7.2f}x"
            lines.append(f"  {row.name:{width}} {numbers}  {row.role}".rstrip())
        return "\n".join(lines)


def compare(
    device: Device, catalog: Catalog, named: Named, patterns: Sequence[str], rounds: int
) -> Comparison:
    """Time the default, what the table picks, and each variant that serves the call."""
    timing.require_timestamps(device)
    dispatcher, (library, op, inputs, attrs) = device.context.dispatcher, named
    if dispatcher.op(library, op).view:
        raise Error(f"`{op}` is a view, which runs no kernel")
    call = bind(dispatcher.op(library, op), inputs, attrs, device.info)
    default, tuned = dispatcher.untuned(library, call, None), dispatcher.choose(*named)
    if not any(dispatch.grid[0] for dispatch in default.dispatches):
        raise Error(f"{call}: the result is empty, so there is nothing to time")
    choices = {
        timing.label(c): c
        for c in (default, tuned, *_alternatives(device, named, default, patterns))
    }
    roles = {timing.label(tuned): "tuned", timing.label(default): "default"}
    subject = next(iter(catalog.subjects(library, op)), None)
    with device.context.session():
        rig = timing.Rig(device, call, timing.random_inputs(subject, call))
        with rig.watches(list(choices.values())) as watches:
            timing.warm_up(watches[0])
            samples = timing.interleaved(watches, _FEWEST_ROUNDS)
            quick = [i for i, own in enumerate(samples) if median(own) * rounds < _PATIENCE]
            more = timing.interleaved([watches[i] for i in quick], rounds - _FEWEST_ROUNDS)
    for index, own in zip(quick, more, strict=True):
        samples[index] += own
    rows = []
    for name, own in zip(choices, samples, strict=True):
        low, middle, high = quantiles(own, method="inclusive")
        rows.append(Row(name, middle, (high - low) / middle, roles.get(name, "")))
    nbytes = sum(form.nbytes for form in flat([*call.inputs, *default.outputs]))
    return Comparison(describe(call), nbytes, tuple(sorted(rows, key=lambda row: row.seconds)))


def _alternatives(
    device: Device, named: Named, default: Choice, patterns: Sequence[str]
) -> list[Choice]:
    dispatcher, call = device.context.dispatcher, default.call
    every = list(dispatcher.candidates(named.library, named.op))
    if not patterns:
        layout = default.variant.axes["layout"]
        alike = (c for c in every if c.variant.axes["layout"] == layout)
        return [choice for c in alike if (choice := dispatcher.attempt(call, c, ()))]
    found = []
    for pattern in patterns:
        found.append(dispatcher.untuned(named.library, call, None, pattern))  # or says why not
        for candidate in (c for c in every if matches(c.variant, pattern)):
            try:
                sizes = by_hand(candidate.variant, pattern)
            except Unfit:
                continue
            found += filter(None, [dispatcher.attempt(call, candidate, sizes)])
    return found


def plotter() -> ModuleType:
    try:
        from matplotlib import figure
    except ImportError:
        raise Error("plotting needs matplotlib\n  fix: pip install 'shaderloom[plot]'") from None
    module: ModuleType = figure
    return module


def plot(path: Path, title: str, axis: str, comparisons: Mapping[int, Comparison]) -> None:
    """Draw each variant's speed against the size."""
    figure = plotter().Figure((10, 5), layout="constrained")
    axes = figure.subplots()
    lines: dict[str, dict[int, float]] = {}
    for size, comparison in sorted(comparisons.items()):
        for row in comparison.rows:
            for name in [row.name, "default"] if row.role == "default" else [row.name]:
                lines.setdefault(name, {})[size] = comparison.nbytes / row.seconds / 1e9
    for name, points in lines.items():
        style = "k:" if name == "default" else "o-"
        axes.plot(list(points), list(points.values()), style, label=name)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sorted(comparisons), map(str, sorted(comparisons)))
    axes.set(title=title, xlabel=axis, ylabel="GB/s of inputs and outputs", ylim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise Error(f"{path}: cannot write the plot: {error}") from None
