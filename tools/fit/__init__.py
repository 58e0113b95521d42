"""Fitting a device's costs, so that it chooses well at every shape. docs/tuning.md tells how."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import exp, log, sqrt
from pathlib import Path
from statistics import fmean, stdev

from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.errors import Error
from shaderloom.runtime.tuning import entries, store
from shaderloom.runtime.tuning.entries import Entry
from shaderloom.runtime.tuning.fits import Fit, Fits
from shaderloom.runtime.tuning.folders import COSTS, table_path
from shaderloom.tools.check import source_of
from shaderloom.tools.library import Named, Source
from shaderloom.tools.tune import catalog_of, checked_folder, timing

from . import cost_file, regression
from .kernels import Kernels, costed_kernels
from .regression import Solution
from .report import Report, Result
from .survey import Survey

BUDGET_PER_OP = 20.0
_TIMING_SHARE = 0.65  # of the budget. The rest is for the regression and the held-out calls.
_MOST_BATCHES, _MOST_HELD_OUT_BATCHES = 100, 16  # for each op
_LEAST_HELD_OUT = 8
_LEAST_TIMINGS = 2  # for each tile, on average. With fewer, a fit is mostly guesswork.
_LONGEST_CALL = 0.01  # seconds, so that slow variants stay far from the driver's watchdog
# New costs are accepted unless they may be this much slower on average, or are on any one call.
_NOISE, _CLIFF = 1.01, 3.0


def fit_costs(
    *ops: str,
    device: Device | None = None,
    budget: float | None = None,
    specs: str | os.PathLike[str] | None = None,
    library: Named = None,
    seed: int = 0,
    write_costs: str | os.PathLike[str] | None = None,
) -> Report:
    """Measure what each kernel costs on a device, and have it choose by that from now on.

    Args:
        ops: The names of the ops to fit. By default, all whose kernels have costs.
        device: By default the best one.
        budget: The seconds to spend. By default, 20 for each op.
        specs: The folder of specs of your own kernels, to fit those as well.
        library: The package generated from `specs`. With it, no compiler is needed.
        seed: Of the calls that are timed.
        write_costs: A `devices/NAME/costs.toml` to write too, for a library to ship. It gets the
            costs of `specs`, or with none, those of the built-in library.
    """
    source = source_of(specs, library)
    path = None if write_costs is None else Path(write_costs)
    with ExitStack() as stack:
        device = device or stack.enter_context(Device(libraries=source.extensions))
        return run(ops, device, source, budget=budget, seed=seed, write_costs=path)


def run(
    ops: Sequence[str],
    device: Device,
    source: Source,
    *,
    budget: float | None,
    seed: int,
    write_costs: Path | None,
    announce: Callable[[str], None] = lambda plan: None,
) -> Report:
    folder = checked_folder(device, BUDGET_PER_OP if budget is None else budget)
    context, dispatcher = device.context, device.context.dispatcher
    with catalog_of(source, None) as catalog, context.session():
        found = costed_kernels(ops, dispatcher, source, catalog)
        builtin_file = source.library is dispatcher.builtin
        file = cost_file.open_file(write_costs, device.info) if write_costs else None
        if file and not builtin_file and all(k.owner is dispatcher.builtin for k in found):
            raise Error(f"{write_costs}: none of these ops has costs in {source.specs} to write")
        budget = budget or BUDGET_PER_OP * len(found)
        deadline = timing.now() + budget
        announce(f"fitting {', '.join(kernels.op for kernels in found)} for up to {budget:g} s")
        call_seconds = min(budget / len(found) / 5000, _LONGEST_CALL)
        surveys = [Survey(device, kernels, seed, call_seconds) for kernels in found]
        _time(surveys, timing.now() + (deadline - timing.now()) * _TIMING_SHARE)

        enough = (s for s in surveys if s.count >= _LEAST_TIMINGS * s.entries)
        solved = {s: each for s in enough if (each := regression.fit(s.kernels, s.timings))}
        fits = {s: _fit_of(s.kernels, each, dispatcher) for s, each in solved.items()}
        path = table_path(folder, device.info, COSTS)
        _compare(list(fits), dispatcher.with_costs(Fits(path, [*fits.values()])), deadline)
        results = {survey: _result(survey, solved.get(survey)) for survey in surveys}
        accepted = {s.kernels: fit for s, fit in fits.items() if results[s].accepted}

        saved = bool(accepted) and store.save_fits(folder, device.info, list(accepted.values()))
        if saved:
            if pinned := _pinned_defaults(folder, device, list(accepted)):
                store.save(folder, device.info, pinned)
            context.load_tuning()
        shipped = [fit for fit in accepted.values() if fit.builtin == builtin_file]
        if file and shipped:
            cost_file.write_file(file, shipped)
    written = str(write_costs) if file and shipped else None
    return Report(tuple(results.values()), str(path) if saved else None, written)


def _time(surveys: Sequence[Survey], deadline: float) -> None:
    """The op that has had the least time for each of its tiles goes next."""
    spent, batches = dict.fromkeys(surveys, 0.0), dict.fromkeys(surveys, 0)
    while spent and (started := timing.now()) < deadline:
        survey = min(spent, key=spent.__getitem__)
        survey.time_batch(deadline)
        spent[survey] += (timing.now() - started) / max(survey.entries, 1)
        batches[survey] += 1
        if batches[survey] == _MOST_BATCHES:
            del spent[survey]


def _compare(surveys: Sequence[Survey], fitted: Dispatcher, deadline: float) -> None:
    for index, survey in enumerate(surveys):
        own_deadline = timing.now() + (deadline - timing.now()) / (len(surveys) - index)
        for _ in range(_MOST_HELD_OUT_BATCHES):
            if timing.now() < own_deadline or len(survey.comparisons) < _LEAST_HELD_OUT:
                survey.compare_batch(fitted, own_deadline, _LEAST_HELD_OUT)


def _fit_of(kernels: Kernels, solution: Solution, dispatcher: Dispatcher) -> Fit:
    builtin = kernels.owner is dispatcher.builtin
    return Fit.of(kernels.op, kernels.model, solution.costs, builtin=builtin)


def _result(survey: Survey, solution: Solution | None) -> Result:
    result = Result(
        op=survey.kernels.op,
        calls=len(survey.timings),
        timings=survey.count,
        failures=tuple(f"{name}: {cause}" for name, cause in survey.failures.items()),
    )
    if solution is None:
        cause = "too little was timed: give it a larger budget, or its spec `typical` calls"
        return replace(result, rejection=cause)
    ratios = [comparison.ratio for comparison in survey.comparisons]
    if len(ratios) < _LEAST_HELD_OUT:
        return replace(result, error=solution.error, rejection="too few calls could be held out")
    logs, rejection = [log(ratio) for ratio in ratios], ""
    mean = exp(fmean(logs))
    if max(ratios) > _CLIFF:
        worst = max(survey.comparisons, key=lambda comparison: comparison.ratio)
        rejection = f"the new ones choose badly for {worst.call}: try a larger budget"
    elif mean > _NOISE:
        rejection = "the new ones choose worse"
    elif mean * exp(stdev(logs) / sqrt(len(logs))) > _NOISE:  # by one standard error
        rejection = "the new ones gain on some calls about what they lose on others"
    return replace(
        result,
        error=solution.error,
        held_out=len(ratios),
        changed=sum(comparison.changed for comparison in survey.comparisons),
        speedup=1 / mean,
        worst=1 / max(ratios),
        rejection=rejection,
    )


def _pinned_defaults(folder: Path, device: Device, fitted: Sequence[Kernels]) -> list[Entry]:
    """The table's entries where the default held, with it as their winner.

    It was measured to be the best there, and the new costs may make another variant the default.
    """
    try:
        listed = entries.read(table_path(folder, device.info), device.info)
    except entries.Unusable:  # there is no table, or the device has warned of it
        return []
    pinned = []
    for kernels in fitted:
        keys = {variant.name: variant.key for variant in kernels.owner.variants(kernels.op)}
        builtin = kernels.home is device.context.dispatcher.builtin
        for entry in listed:
            held = entry.variant is None and entry.default_us is not None
            if (
                held
                and (entry.op, entry.builtin) == (kernels.op, builtin)
                and entry.default in keys
            ):
                winner = replace(
                    entry,
                    variant=entry.default,
                    key=f"{keys[entry.default]:016x}",
                    extension=kernels.owner is not kernels.home,
                    winner_us=entry.default_us,
                )
                pinned.append(winner)
    return pinned
