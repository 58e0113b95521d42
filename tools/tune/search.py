"""The search for one call's fastest variant. It can be stopped, and taken up again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from statistics import median
from typing import Any

import numpy as np

from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.dispatcher import score
from shaderloom.runtime.dispatch.launches import Choice, Workgroups
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.runtime.registry_v1 import Library, Variant
from shaderloom.tools.check.oracle import Oracle, Undefined
from shaderloom.tools.check.plans import EFFORTS, CasePlanner
from shaderloom.tools.check.session import describe
from shaderloom.tools.check.subjects import Subject
from shaderloom.tools.check.trials import Bench

from . import timing
from .catalog import Catalog, Prospect, apart
from .timing import Rig, workgroups_of

#: A winner's median is at most this share of the default's, and it wins nearly every round. By
#: chance, 13 of 15 happens once in 270 times.
MARGIN, ROUNDS, WINS = 0.97, 15, 13
FINALISTS = 3
#: What is tried on a step that is right at any size.
THREADS = (32, 64, 128, 256, 512, 1024)

_SAMPLES = 5
_HOPELESS = 1.5  # so many times the best, two timings tell enough
_DOUBT = 1.2  # each axis that differs from a timed variant's is taken to cost this factor


@dataclass(eq=False)
class Trial:
    """Something to try. `guess` is its seconds, going by the trials that are most like it."""

    owner: Library
    kernel: str
    axes: Mapping[str, Any]
    variant: Variant | Prospect
    workgroups: Workgroups = ()
    subject: Subject | None = None
    guess: float = inf


@dataclass(eq=False)
class Timed:
    trial: Trial
    choice: Choice
    seconds: float


@dataclass
class Verdict:
    default_seconds: float
    winner: Timed | None = None


@dataclass
class Tally:
    timed: int = 0
    wrong: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # by reason


class Search:
    """Its user holds the device's lock."""

    def __init__(self, device: Device, catalog: Catalog, library: Library, default: Choice) -> None:
        self.device, self.catalog, self.library, self.default = device, catalog, library, default
        self.call, self.tally = default.call, Tally()
        self.verdict: Verdict | None = None
        self._dispatcher = device.context.dispatcher
        self._timed: list[Timed] = []
        self._seen: set[str] = set()
        self._right: list[Array] = []  # results that passed
        self._proved: set[Timed] = set()
        self.pending = [*self._shipped(), *self._unshipped()]

    @cached_property
    def subject(self) -> Subject | None:
        """The op's spec, where that is known and has a reference."""
        known = self.catalog.subjects(self.library, self.call.op.name)
        own = self._subject(self.default.library, self.default.variant)
        return (own or known[0]) if known and known[0].reference else None

    @property
    def has_alternatives(self) -> bool:
        others = any(trial.variant is not self.default.variant for trial in self.pending)
        return others or any(step.any_size or step.sizes for step in self.default.variant.steps)

    @cached_property
    def oracle(self) -> Oracle:
        assert self.subject
        return Oracle(self.subject, self.call)

    def close(self) -> None:
        """Let go of the reference's arrays."""
        vars(self).pop("oracle", None)
        self._right = []

    def run(self, deadline: float) -> None:
        """Try what is most promising until the deadline, then settle the verdict."""
        oracle, started = self.oracle, timing.now()
        rig, leader = Rig(self.device, self.call, oracle.inputs), self._leader()
        with rig.watch(self.default) as watch:
            timing.warm_up(watch)
            reserve = ROUNDS * (FINALISTS + 1) * watch()
        deadline -= min(reserve + 0.1 * (deadline - started), 0.5 * (deadline - started))
        tried = self.tally.timed + 1 + (not self._timed)  # there is always time for one alternative
        while self.pending and (timing.now() < deadline or self.tally.timed < tried):
            trial = min(self.pending, key=lambda trial: trial.guess)
            self.pending.remove(trial)
            self._try(rig, trial)
        if self.verdict is None or self._leader() is not leader:
            self.verdict = self._confirm(rig)

    def _leader(self) -> Timed | None:
        return min(self._timed, key=lambda timed: timed.seconds, default=None)

    def _subject(self, owner: Library, variant: Variant) -> Subject | None:
        known = self.catalog.subjects(owner, self.call.op.name)
        return next((subject for subject in known if subject.variant.key == variant.key), None)

    def _shipped(self) -> Iterator[Trial]:
        """The default, the present winner, then the rest by score. All come before any guess."""
        dispatcher, call = self._dispatcher, self.call
        first = [self.default]
        if dispatcher.table:
            first.append(dispatcher.table.apply(dispatcher, self.library, self.default))
        listed = [(c.library, c.variant, workgroups_of(c)) for c in first]
        every = dispatcher.candidates(self.library, call.op.name)
        able = [c for c in every if self._alike(c.variant) and dispatcher.attempt(call, c, ())]
        able.sort(key=lambda candidate: -score(candidate.variant, call))
        listed += [(owner, variant, ()) for owner, variant, _ in able]
        for owner, variant, workgroups in listed:
            subject = self._subject(owner, variant)
            yield Trial(owner, variant.kernel, variant.axes, variant, workgroups, subject, 0.0)

    def _unshipped(self) -> Iterator[Trial]:
        op, wanted = (
            self.call.op.name,
            self.call.dtypes | {"layout": self.default.variant.axes["layout"]},
        )
        for owner in {c.library: None for c in self._dispatcher.candidates(self.library, op)}:
            for prospect in self.catalog.prospects(owner, op):
                like = prospect.sibling.variant
                if not apart(wanted, {**like.axes, **prospect.axes}) and self._may_run(prospect):
                    yield Trial(owner, like.kernel, prospect.axes, prospect)

    def _may_run(self, prospect: Prospect) -> bool:
        info, like = self.device.info, prospect.sibling.variant
        portable = info.backend == "vulkan" or all(step.wgsl for step in like.steps)
        return portable and set(like.requires) <= info.features

    def _alike(self, variant: Variant) -> bool:
        """Conversions are not timed, so an alternative must have the default's layouts."""
        own, op = self.default.variant, self.call.op
        packed = {prepack.operand for prepack in (*own.prepack, *variant.prepack)}
        given = zip(op.inputs, self.call.inputs, strict=True)
        names = {i.name for i, form in given if form} | {name for name, _ in op.outputs}
        return variant.axes["layout"] == own.axes["layout"] and all(
            variant.layouts[name] == own.layouts[name] for name in names - packed
        )

    def _choice(self, trial: Trial) -> Choice | None:
        if isinstance(prospect := trial.variant, Prospect):
            if not prospect.may_serve(self.call):
                return None
            built = self.catalog.obtain(prospect)
            if not isinstance(built, Subject):
                self.tally.skipped[
                    "not built" if built else "not shipped, which need shaderc or --candidates"
                ] += 1
                return None
            trial.variant, trial.subject = built.variant, built
        assert isinstance(trial.variant, Variant)
        candidate = self._dispatcher.candidate(trial.owner, trial.variant)
        choice = self._dispatcher.attempt(self.call, candidate, trial.workgroups)
        return choice if choice and self._alike(choice.variant) else None

    def _try(self, rig: Rig, trial: Trial) -> None:
        choice = self._choice(trial)
        if choice is None or (name := timing.label(choice)) in self._seen:
            return
        self._seen.add(name)
        try:
            fault = self._mismatch(rig.results(choice), trial.subject)
            if not fault:
                leader = self._leader()
                with rig.watch(choice) as watch:
                    samples = [watch(), watch()]
                    if leader is None or min(samples) < _HOPELESS * leader.seconds:
                        samples += [watch() for _ in range(_SAMPLES - 2)]
        except Error as error:
            self.device.wait()  # raises if the device is lost
            fault = str(error)
        if fault:
            self.tally.wrong.append(f"{name}: {fault}")
            return
        self.tally.timed += 1
        self._timed.append(timed := Timed(trial, choice, median(samples)))
        for other in self.pending:
            if (other.owner, other.kernel) == (trial.owner, trial.kernel):
                guess = timed.seconds * _DOUBT ** apart(other.axes, trial.axes)
                other.guess = min(other.guess, guess)
        if not trial.workgroups or timed is self._leader():
            self.pending += self._resized(timed)

    def _resized(self, timed: Timed) -> Iterator[Trial]:
        """The same with another workgroup in one step."""
        steps = timed.choice.variant.steps
        base = timed.trial.workgroups or (None,) * len(steps)
        for index, step in enumerate(steps):
            usual = [(threads, 1, 1) for threads in THREADS] if step.any_size else []
            for size in step.sizes or usual:
                workgroups = (*base[:index], size, *base[index + 1 :])
                yield replace(timed.trial, workgroups=workgroups, guess=timed.seconds * _DOUBT)

    def _mismatch(self, results: list[Array], subject: Subject | None) -> str | None:
        # Most tiles of a kernel give the very same bits, and comparing those is far quicker.
        if self._right and all(map(np.array_equal, results, self._right)):
            return None
        fault = self._judge(subject).mismatch(results)
        if not fault:
            self._right = results
        return str(fault) if fault else None

    def _judge(self, subject: Subject | None) -> Oracle:
        return self.oracle.judging(subject or self.oracle.subject)

    def _confirm(self, rig: Rig) -> Verdict:
        """Time the default and the best few afresh, side by side. Luck does not repeat."""
        usual = timing.label(self.default)
        bar = next((t.seconds for t in self._timed if timing.label(t.choice) == usual), inf)
        alternatives = sorted((t for t in self._timed if t.seconds < bar), key=lambda t: t.seconds)
        alternatives = alternatives[:FINALISTS]
        with rig.watches(
            [self.default, *(alternative.choice for alternative in alternatives)]
        ) as watches:
            timing.warm_up(watches[0])
            base, *others = timing.interleaved(watches, ROUNDS if alternatives else _SAMPLES)
        for alternative, samples in sorted(
            zip(alternatives, others, strict=True), key=lambda p: median(p[1])
        ):
            if beats(samples, base):
                if (fault := self._proof(alternative)) is None:
                    return Verdict(median(base), replace(alternative, seconds=median(samples)))
                self.tally.wrong.append(f"{timing.label(alternative.choice)}: {fault}")
                self._timed.remove(alternative)
                return self._confirm(rig)
        return Verdict(median(base))

    def _proof(self, timed: Timed) -> str | None:
        """Check a winner as `check` would: in guarded memory, and over again to catch races."""
        if timed in self._proved:
            return None
        bench, subject = Bench(self.device), timed.trial.subject
        try:
            finding = bench.fault(timed.choice, self._judge(subject), 2)
            fault = str(finding) if finding else None
            # Nothing else has run it on ragged sizes, and the table sends it those nearby.
            if not fault and subject and subject.variant.steps[0].folder:
                fault = self._elsewhere(bench, subject)
        finally:
            bench.free()
        if not fault:
            self._proved.add(timed)
        return fault

    def _elsewhere(self, bench: Bench, subject: Subject) -> str | None:
        for planned in CasePlanner(subject, self._dispatcher, EFFORTS["quick"], 0).plan():
            call = planned.choice.call
            try:
                if fault := bench.fault(planned.choice, Oracle(subject, call), 2):
                    return f"on {describe(call)}, {fault}"
            except Undefined:
                continue
        return None


def beats(samples: Sequence[float], base: Sequence[float]) -> bool:
    wins = sum(own < other for own, other in zip(samples, base, strict=True))
    return wins >= WINS and median(samples) <= MARGIN * median(base)
