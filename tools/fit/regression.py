"""Fitting an op's costs to the times that its variants took.

A score is linear in its kernel's `micros`, so the registry's own scores give the design matrix. The
unknowns are the logarithms of the terms, and the errors are those of the logarithms of the times.

A short run has fewer timings than terms. So each term has a prior, and the priors are correlated:
what the timings show of one tile's `launch` also moves its kernel's other tiles, and other kernels.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shaderloom.runtime.dispatch.calls import RULE_ERRORS, Call
from shaderloom.runtime.formats import Array
from shaderloom.runtime.registry_v1 import Costs

from .kernels import Kernels, Term

#: How far, as a standard deviation of logarithms, the terms that share something may be off alike.
_PRIORS: list[tuple[Callable[[Term], object], float]] = [
    (lambda term: "the device", 5.0),
    (lambda term: term.name, 1.5),
    (lambda term: term.entry.partition(".")[0], 0.5),
    (lambda term: (term.entry.partition(".")[0], term.name), 0.6),
    (lambda term: term.entry, 0.3),
    (lambda term: (term.entry, term.name), 0.6),
]
_NOISE = 0.12  # of one timing
_CALL_NOISE = 0.2  # that a call's timings share, which says nothing of their order
_MULTIPLES = (0.5, 1, 1.5, 2, 3, 4)  # of the spec's guess, at which a count is tried
_CLEARLY_BETTER = 8.0  # twice the gain in log-likelihood for which a count changes
_STEPS = 20


class Timing(NamedTuple):
    call: Call
    seconds: Mapping[str, float]  # by the variant's name


@dataclass(frozen=True)
class Solution:
    costs: Costs
    error: float  # the median, relative to the measured time


class _Sample(NamedTuple):
    number: int  # of its call
    call: Call
    variant: str
    entry: str
    micros: float
    weight: float


@dataclass(frozen=True)
class _Problem:
    """The estimated times are `offsets + columns @ terms`. The rows of a call are adjacent."""

    columns: Array
    offsets: Array
    measured: Array
    weights: Array
    calls: Array  # for each row, numbered from 0

    def times(self, logs: Array) -> Array:
        return np.asarray(np.maximum(self.offsets + self.columns @ np.exp(logs), 1e-9))

    def errors(self, logs: Array) -> Array:
        return np.asarray(np.log(self.times(logs) / self.measured))

    def whitened(self, rows: Array) -> Array:
        """Errors, or their derivatives, scaled to be independent with a variance of 1.

        That takes away most of what a call's rows have in common.
        """
        starts, weights = np.flatnonzero(np.diff(self.calls, prepend=-1)), self.weights[:, None]
        precisions = np.add.reduceat(weights**2, starts)
        means = np.add.reduceat(rows * weights**2, starts) / precisions
        common = means * (1 - 1 / np.sqrt(1 + _CALL_NOISE**2 * precisions))
        return np.asarray((rows - common[self.calls]) * weights)


def fit(kernels: Kernels, timings: Sequence[Timing]) -> Solution | None:
    """The costs that explain the timings best, or None if no timing bears on any."""
    costs, samples = list(kernels.before), _samples(kernels, timings)
    times = [term for term in kernels.terms if not term.is_count and not term.fixed]
    if not samples or not times:
        return None
    problem, precision = _problem(kernels, samples, times, costs), _precision(times)

    # The costs in force may be those of a similar device, or else the guesses are the better start.
    guesses = np.array([term.guess for term in times])
    present = np.array([costs[term.place] or term.guess / 20 for term in times])
    centres = [np.log(present), np.log(guesses)]
    solved = [(*_solve(problem, centre, precision), centre) for centre in centres]
    _, logs, centre = min(solved, key=lambda each: each[0])

    for count in (term for term in kernels.terms if term.is_count and not term.fixed):
        own = [index for index, term in enumerate(times) if term.entry == count.entry]
        rows = [sample for sample in samples if sample.entry == count.entry]
        if own and len(rows) > 2 * len(own):
            terms = [times[index] for index in own]
            costs[count.place] = _best_count(kernels, rows, terms, costs, count, logs[own])
    if costs != list(kernels.before):
        problem = _problem(kernels, samples, times, costs)
        _, logs = _solve(problem, centre, precision, logs)

    timed = Counter(sample.entry for sample in samples)
    for term, log in zip(times, logs, strict=True):
        caution = 1 + 0.5 / (1 + timed[term.entry]) ** 2  # so that the unknown does not win by luck
        costs[term.place] = float(f"{min(np.exp(log) * caution, 1e11):.3g}")
    return Solution(tuple(costs), float(np.expm1(np.median(np.abs(problem.errors(logs))))))


def _samples(kernels: Kernels, timings: Sequence[Timing]) -> list[_Sample]:
    samples = []
    for index, (call, seconds) in enumerate(timings):
        for name, own in seconds.items():
            # An error matters less far behind the winner.
            weight = min(1.3 * min(seconds.values()) / own, 1) ** 0.5 / _NOISE
            samples.append(_Sample(index, call, name, kernels.entry(name), own * 1e6, weight))
    return samples


def _problem(
    kernels: Kernels, samples: Sequence[_Sample], times: Sequence[Term], costs: Costs
) -> _Problem:
    """A column is the change in each estimate as one term goes from its guess to twice that."""
    trial, of_entry = list(costs), dict[str, list[tuple[int, Term]]]()
    for column, term in enumerate(times):
        trial[term.place] = term.guess
        of_entry.setdefault(term.entry, []).append((column, term))
    columns, at_guesses = np.zeros((len(samples), len(times))), np.zeros(len(samples))
    for row, sample in enumerate(samples):
        score, env = kernels.model.estimates[sample.variant].score, sample.call.env
        try:
            at_guesses[row] = base = -score(trial, env)
        except RULE_ERRORS:  # under a count that is being tried, which the loss then rules out
            continue
        for column, term in of_entry.get(sample.entry, ()):
            trial[term.place] = 2 * term.guess
            columns[row, column] = (-score(trial, env) - base) / term.guess
            trial[term.place] = term.guess
    return _Problem(
        columns=columns,
        offsets=at_guesses - columns @ np.array([term.guess for term in times]),
        measured=np.array([sample.micros for sample in samples]),
        weights=np.array([sample.weight for sample in samples]),
        calls=np.unique([sample.number for sample in samples], return_inverse=True)[1],
    )


def _precision(times: Sequence[Term]) -> Array:
    covariance = np.zeros((len(times), len(times)))
    for group_of, deviation in _PRIORS:
        numbers: dict[object, int] = {}
        groups = np.array([numbers.setdefault(group_of(term), len(numbers)) for term in times])
        covariance += deviation**2 * np.equal.outer(groups, groups)
    return np.linalg.inv(covariance)


def _solve(
    problem: _Problem, centre: Array, precision: Array, start: Array | None = None
) -> tuple[float, Array]:
    """The least loss and the logarithms that have it, by Gauss-Newton steps with backtracking."""

    def loss_at(logs: Array) -> float:
        errors = problem.whitened(problem.errors(logs)[:, None])
        return float(np.sum(errors**2) + (logs - centre) @ precision @ (logs - centre))

    logs = centre - np.median(problem.errors(centre)) if start is None else start
    loss = loss_at(logs)
    for _ in range(_STEPS):
        slopes = problem.whitened(problem.columns * np.exp(logs) / problem.times(logs)[:, None])
        errors = problem.whitened(problem.errors(logs)[:, None])[:, 0]
        gradient = slopes.T @ errors + precision @ (logs - centre)
        step = np.linalg.solve(slopes.T @ slopes + precision, -gradient)
        step /= max(np.abs(step).max() / 4, 1)
        trials = (logs + step / 2**halvings for halvings in range(8))
        better = next((trial for trial in trials if loss_at(trial) < loss), logs)
        logs, previous, loss = better, loss, loss_at(better)
        if previous - loss <= 1e-3 * loss:
            break
    return loss, logs


def _best_count(
    kernels: Kernels,
    samples: Sequence[_Sample],
    times: Sequence[Term],
    costs: Costs,
    count: Term,
    logs: Array,
) -> int:
    """Try one entry's count at several values, fitting its times again for each."""
    present, losses, trial = costs[count.place], dict[int, float](), list(costs)
    for value in sorted({present, *(max(round(count.guess * by), 1) for by in _MULTIPLES)}):
        trial[count.place] = value
        problem = _problem(kernels, samples, times, trial)
        loss, _ = _solve(problem, logs, np.eye(len(times)) / 3**2)
        losses[value] = len(samples) * np.log1p(loss)  # as the noise itself is unknown
    losses[present] -= _CLEARLY_BETTER
    return min(losses, key=losses.__getitem__)
