"""Timing an op's variants over a spread of calls, and comparing two sets of costs on new calls."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import inf, prod
from random import Random

import numpy as np

from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch import operands
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.ranking import score
from shaderloom.runtime.dispatch.work import operations_of
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.tools.check.oracle import Data
from shaderloom.tools.check.spread import Spread
from shaderloom.tools.check.subjects import Subject
from shaderloom.tools.tune import timing

from .kernels import Kernels
from .regression import Timing

_BATCH = 8  # calls whose pipelines are built together
_MOST_VARIANTS = 16  # that are timed on one call
_HOPELESS = 10  # a variant that is estimated this many times slower than the default is not timed
_LEAST_WORK = 1 << 22
_RANDOM_ELEMENTS = 4096
_ROUNDS, _HELD_OUT_ROUNDS = 2, 5


@dataclass(frozen=True)
class Comparison:
    """A held-out call, and the time of its choice by the new costs over that by the old."""

    call: Call
    changed: bool
    ratio: float


class Survey:
    """One op's part of a run. Its user holds the device's lock."""

    def __init__(self, device: Device, kernels: Kernels, seed: int, call_seconds: float) -> None:
        """The calls grow until their fastest variants take up to about `call_seconds`."""
        self.kernels = kernels
        self.timings: list[Timing] = []
        self.comparisons: list[Comparison] = []
        self.failures: dict[str, str] = {}  # by variant, why it could not be timed
        self._device, self._dispatcher = device, device.context.dispatcher
        self._call_seconds = call_seconds
        self._random, self._held_out = Random(f"fit {seed}"), Random(f"held out {seed}")
        self._groups = self._runnable()
        self._spread = Spread(self._groups, device.info)
        self._counts = Counter[str]()  # of each entry's timings
        self._rates: list[float] = []  # each call's multiply-adds a second
        self._built: set[object] = set()
        self._building = self._running = 0.0  # seconds
        self._stalled = True

    @property
    def entries(self) -> int:
        """How many sets of costs the device has variants for."""
        return len(self._groups)

    @property
    def count(self) -> int:
        """Of the timings."""
        return sum(len(each.seconds) for each in self.timings)

    def time_batch(self, deadline: float) -> None:
        """Time a few more calls.

        A pipeline takes far longer to build than to time. So a batch builds only a few, and none
        while building has taken over two thirds of the time.
        """
        threads = 1 if self._device.info.kind == "cpu" else os.cpu_count() or 1
        allowed = 3 * threads if self._stalled or self._building <= 2 * self._running else 0
        batch, new = [], dict[object, Choice]()
        for subject, default in self._draw(self._random, _BATCH):
            choices = []
            for choice in self._competitors(default):
                key = _pipelines(choice)
                if key not in self._built and len(new) < allowed:
                    new[key] = choice
                if key in self._built or key in new:
                    choices.append(choice)
                if len(choices) == _MOST_VARIANTS:
                    break
            self._counts.update(self.kernels.entry(choice.variant.name) for choice in choices)
            if choices:
                batch.append((subject, choices))
        self._stalled = not batch
        self._build(list(new.values()))
        for subject, choices in batch:
            if timing.now() < deadline and (seconds := self._time(subject, choices, _ROUNDS)):
                self.timings.append(Timing(choices[0].call, seconds))
                self._rates.append(operations_of(choices[0].call) / min(seconds.values()))

    def compare_batch(self, fitted: Dispatcher, deadline: float, least: int) -> None:
        """Compare on a few more calls. The deadline holds once `least` have been compared."""
        batch = [
            (subject, old, fitted.untuned(self.kernels.home, old.call, None))
            for subject, old in self._draw(self._held_out, _BATCH)
        ]
        differing = [pair for _, *pair in batch if pair[0].variant.key != pair[1].variant.key]
        self._build([choice for pair in differing for choice in pair])
        for subject, old, new in batch:
            if timing.now() >= deadline and len(self.comparisons) >= least:
                return
            if old.variant.key == new.variant.key:
                self.comparisons.append(Comparison(old.call, changed=False, ratio=1.0))
                continue
            seconds = self._time(subject, [old, new], _HELD_OUT_ROUNDS)
            if old.variant.name in seconds:
                ratio = seconds.get(new.variant.name, inf) / seconds[old.variant.name]
                self.comparisons.append(Comparison(old.call, changed=True, ratio=ratio))

    def _runnable(self) -> list[list[Subject]]:
        """By entry, the variants that the device can run, in the layout that ordinary calls get."""
        kernels = self.kernels
        subjects = [
            subject
            for subject in kernels.subjects
            if not self._dispatcher.candidate(kernels.owner, subject.variant).unsupported
        ]
        layout = kernels.home.op(kernels.op).prefer or "row_major"
        groups: dict[str, list[Subject]] = {}
        for subject in [s for s in subjects if s.variant.axes["layout"] == layout] or subjects:
            groups.setdefault(kernels.entry(subject.variant.name), []).append(subject)
        return list(groups.values())

    def _draw(self, random: Random, count: int) -> Iterator[tuple[Subject, Choice]]:
        """Up to so many calls whose choice the costs decide, each as its default choice."""
        rate = float(np.quantile(self._rates, 0.75)) if self._rates else 0.0
        most_work = max(rate * self._call_seconds, _LEAST_WORK)
        for _ in range(4 * count if self._groups else 0):
            if not (drawn := self._spread.draw(random, most_work)):
                continue
            try:
                default = self._dispatcher.untuned(self.kernels.home, drawn[1], None)
            except Error:  # it is past one of the device's limits
                continue
            if default.library is self.kernels.owner and self.kernels.entry(default.variant.name):
                yield drawn[0], default
                if not (count := count - 1):
                    return

    def _competitors(self, default: Choice) -> Iterator[Choice]:
        """The variants that are worth timing on a call. Those with the fewest timings go first."""
        call, kernels = default.call, self.kernels
        best, ranked = score(default.variant, call), []
        for candidate in self._dispatcher.candidates(kernels.home, kernels.op):
            variant, entry = candidate.variant, kernels.entry(candidate.variant.name)
            alike = variant.axes["layout"] == default.variant.axes["layout"]
            if candidate.library is not kernels.owner or not entry or not alike:
                continue
            choice = self._dispatcher.attempt(call, candidate, ())
            own = score(variant, call) if choice else -inf
            if choice and variant.name not in self.failures and own >= -_HOPELESS * abs(best):
                ranked.append(((self._counts[entry], -own), choice))
        return (choice for _, choice in sorted(ranked, key=lambda pair: pair[0]))

    def _build(self, choices: Sequence[Choice]) -> None:
        started = timing.now()
        try:
            self._device.context.pipelines.build_all(choices)
        except Error:
            return  # timing builds them one at a time, and names the variant that fails
        finally:
            self._building += timing.now() - started

    def _time(self, subject: Subject, choices: Sequence[Choice], rounds: int) -> dict[str, float]:
        """Each variant's least time, which is the one that other work has disturbed least."""
        call, started, building = choices[0].call, timing.now(), 0.0
        rig, watches = timing.Rig(self._device, call, _inputs(subject, call)), {}
        with ExitStack() as stack:
            for choice in choices:
                before = timing.now()
                try:
                    watches[choice.variant.name] = stack.enter_context(rig.watch(choice))
                except Error as error:
                    self.failures[choice.variant.name] = str(error)
                if _pipelines(choice) not in self._built:  # some drivers compile at the first run
                    self._built.add(_pipelines(choice))
                    building += timing.now() - before
            samples = timing.interleaved(list(watches.values()), rounds)
        self._building += building
        self._running += timing.now() - started - building
        return dict(zip(watches, map(min, samples), strict=True))


def _pipelines(choice: Choice) -> object:
    return tuple((dispatch.step.key, dispatch.constants) for dispatch in choice.dispatches)


def _inputs(subject: Subject, call: Call) -> list[Data]:
    """A few random rows, repeated. Drawing them all would take most of the budget."""

    def shortened(form: Form) -> Form:
        if len(form.shape) < 2 or not prod(form.shape):
            return form
        *lead, rows, length = form.shape
        few = min(rows, _RANDOM_ELEMENTS // length + 1)
        return form._replace(shape=(*(1 for _ in lead), few, length))

    short = replace(call, inputs=[operands.mapped(shortened, given) for given in call.inputs])
    inputs: list[Data] = []
    for given, data in zip(call.inputs, timing.random_inputs(subject, short), strict=True):
        if isinstance(given, list) and isinstance(data, list):
            inputs.append([np.resize(a, form.shape) for form, a in zip(given, data, strict=True)])
        elif isinstance(given, Form) and data is not None:
            inputs.append(np.resize(data, given.shape))
        else:
            inputs.append(None)
    return inputs
