"""Fitting a library's costs to the times that its variants took on one device.

A score is linear in its kernel's `micros`, so the spec's own expressions give the terms of the fit.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shaderloom.codegen.errors import BuildError, Place, Problem, fail
from shaderloom.codegen.model import cost_name as unknown
from shaderloom.codegen.spec import costs, signatures, specs, variants
from shaderloom.codegen.spec.cost_names import KernelCosts, conditions
from shaderloom.codegen.spec.costs import CostTables, DeviceCosts, Entry, Terms
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Call

from .check.rules import RULE_ERRORS, rule
from .generate import BUILTIN, as_user_error

# A count is tried at these multiples of the spec's guess.
_MULTIPLES = (0.5, 1, 1.5, 2, 3, 4)


class Timing(NamedTuple):
    call: Call
    seconds: Mapping[str, float]  # by the variant's name


@dataclass(frozen=True)
class Fit:
    entry: Entry
    terms: Terms
    timings: int
    error: float  # relative, and weighted as the fit is


class _Sample(NamedTuple):
    score: "_Score"
    call: Call
    micros: float
    weight: float


class _Score:
    """A variant's score as a function of a call and of its costs."""

    def __init__(self, variant: variants.Variant) -> None:
        self.variant, scope = variant, variant.scope
        self.costs = KernelCosts(variant.signature, variant.kernel)
        self.guess = self.costs.guess(variant.axes)
        needed = [
            s for s in scope.needs([variant.score]) if s.local and not s.name.startswith("cost_")
        ]
        self._params = [(s.name, rule(s.definition.node)) for s in needed if s.definition]
        self._result = rule(variant.score.node)

    def __call__(self, call: Call, terms: Mapping[str, Any]) -> Any:
        env = SimpleNamespace(**vars(call.env), **{unknown(n): v for n, v in terms.items()})
        for name, definition in self._params:
            setattr(env, name, definition(env))
        return self._result(env)

    def shapes_launch(self, count: str) -> bool:
        """Whether a count decides how the work is divided, as `resident` does for split-K."""
        scope = self.variant.scope
        scratch = [scope.symbol(name).use for name in self.variant.model.scratch]
        sizes = [size for step in self.variant.steps for size in step.workgroup or ()]
        return any(symbol.name == unknown(count) for symbol in scope.needs([*scratch, *sizes]))


def fit(root: Path, device: DeviceInfo, timings: Iterable[Timing]) -> list[Fit]:
    """The costs of each entry that was timed often enough, of the specs under `root`."""
    scores: dict[str, _Score] = {}
    in_force: dict[str, tuple[CostTables, DeviceCosts | None]] = {}
    with as_user_error():
        for signature in _costed(root):
            tables = signature.spec.costs
            in_force[signature.spec.name] = tables, _matching(signature, device) or tables.default
            for variant in variants.expand(signature, []):
                if variant.model.costs.micros:
                    scores[variant.name] = _Score(variant)

    samples: dict[Entry, list[_Sample]] = defaultdict(list)
    for call, seconds in timings:
        for name in (name for name in seconds if name in scores):
            # Errors are relative, and matter less far behind the winner.
            closeness = min(1.3 * min(seconds.values()) / seconds[name], 1) ** 1.5
            micros = seconds[name] * 1e6
            sample = _Sample(scores[name], call, micros, closeness / micros)
            samples[scores[name].guess.entry].append(sample)

    fits = []
    for entry, found in samples.items():
        score, (tables, own) = found[0].score, in_force[entry[0]]
        if len(found) > 2 * len(score.guess.micros):
            fits.append(_fit_entry(found, tables.terms(own, score.guess, score.costs.shipped)))
    return fits


def save(root: Path, device: DeviceInfo, fits: Iterable[Fit], folder: str | None) -> DeviceCosts:
    """Write fits into a file, keeping its other entries.

    The file is that of `folder`, or else the one that applies to the device, or else a new one.
    """
    with as_user_error():
        old = None if folder else _matching(_costed(root)[0], device)
        if old is None:
            folder = folder or re.sub(r"[^a-z0-9]+", "_", device.name.lower()).strip("_")
            path = root / "devices" / (folder or "unnamed") / "costs.toml"
            blank = DeviceCosts(path, f"device.name == {device.name!r}", default=False, entries={})
            old = costs.read(path) if path.exists() else blank
    new = replace(old, entries={**old.entries, **{each.entry: each.terms for each in fits}})
    new.path.parent.mkdir(parents=True, exist_ok=True)
    new.path.write_text(new.text(), "utf-8")
    return new


def _costed(root: Path) -> list[signatures.Signature]:
    problems: list[Problem] = []
    found = [
        signatures.analyse(spec, problems)
        for spec in specs.load(root, BUILTIN, problems)
        if any(kernel.costs.micros for kernel in spec.kernels.values())
    ]
    if problems:
        raise BuildError(*problems)
    if not found:
        raise fail(Place(root), "no kernel here has `costs` to fit")
    return found


def _matching(signature: signatures.Signature, device: DeviceInfo) -> DeviceCosts | None:
    env = SimpleNamespace(device=device)
    pairs = zip(signature.spec.costs.devices, conditions(signature), strict=True)
    return next((each for each, test in pairs if rule(test.node)(env)), None)


def _fit_entry(samples: list[_Sample], measured_with: Terms) -> Fit:
    """Try each count in turn, but keep those that shaped the launches that were timed."""
    score = samples[0].score
    best = _fit_micros(samples, {name: measured_with[name] for name in score.guess.counts})
    for name, guess in score.guess.counts.items():
        if not score.shapes_launch(name):
            counts = {count: best.terms[count] for count in score.guess.counts}
            values = sorted({max(round(guess * multiple), 1) for multiple in _MULTIPLES})
            tried = [_fit_micros(samples, counts | {name: value}) for value in values]
            best = min(best, *tried, key=lambda each: each.error)
    return best


def _fit_micros(samples: list[_Sample], counts: Terms) -> Fit:
    guess = samples[0].score.guess
    # Each term is a vector, so one evaluation gives the time with no costs, then with each as 1.
    units = dict(zip(guess.micros, np.eye(len(guess.micros) + 1)[1:], strict=True))
    rows = np.zeros((len(samples), len(units) + 1))
    weights = np.array([sample.weight for sample in samples])
    for index, sample in enumerate(samples):
        try:
            rows[index] = -sample.score(sample.call, counts | units)
        except RULE_ERRORS:  # as on an empty shape
            weights[index] = 0
    rows *= weights[:, None]
    measured = np.array([sample.micros for sample in samples]) * weights
    columns, wanted = rows[:, 1:] - rows[:, :1], measured - rows[:, 0]
    solution = _nonnegative(columns, wanted)
    error = float(np.linalg.norm(columns @ solution - wanted) / np.linalg.norm(measured))
    # A term that no timing bore on is left out, to be estimated.
    seen = zip(units, solution, np.abs(columns).sum(axis=0) > 0, strict=True)
    micros = {name: float(f"{value:.3g}") for name, value, used in seen if used}
    return Fit(guess.entry, counts | micros, len(samples), error)


def _nonnegative(columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares, dropping the most negative term until none is."""
    live = np.abs(columns).sum(axis=0) > 0
    while True:
        solution = np.zeros(len(live))
        solution[live] = np.linalg.lstsq(columns[:, live], wanted)[0]
        if solution.min() >= 0:
            return solution
        live[np.argmin(solution * np.linalg.norm(columns, axis=0))] = False
