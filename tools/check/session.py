"""Checking variants on one device."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from shaderloom.runtime.backends.protocol import Constant
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import DriverLimit, Error
from shaderloom.tools.library import Source, open_library

from .failures import Failure
from .failures import describe as describe
from .findings import Finding
from .hard import hard_oracles, harden
from .oracle import BadReference, Hardship, Oracle, Undefined
from .plans import CasePlanner, Effort, Planned, unsupported
from .report import Outcome
from .sample import sample
from .sanitizing import Sanitizer, Verdict
from .screening import Hangs, Screen
from .shrinking import shrink
from .space import Case
from .subjects import Subject
from .trials import Runner

_REAL_SIZE = 8  # a case whose operands are all smaller proves little
_GAPS_SHOWN = 3
_HARD_ELEMENTS = 1 << 14


class Session:
    def __init__(
        self,
        bench: Runner,
        source: Source,
        effort: Effort,
        seed: int,
        sanitizer: Sanitizer | None = None,
    ) -> None:
        self._sanitizer = sanitizer
        self._screen: Screen | None = None  # of the variant that is running
        self._bench, self.source, self.effort, self.seed = bench, source, effort, seed
        extensions = [source.library] if source.library.extends else []
        self._dispatcher = Dispatcher(bench.info, open_library(None).library, extensions)
        self._gaps: dict[str, dict[str, int]] = {}
        gpu = replace(bench.info, kind="discrete")
        self._gpu_dispatcher = Dispatcher(gpu, open_library(None).library, extensions)

    def check(self, subjects: list[Subject]) -> Iterator[Outcome]:
        """Check some variants of one op."""
        op = subjects[0].op.name
        planners: dict[Subject, CasePlanner] = {}
        for subject in subjects:
            if reason := self.unsupported(subject):
                yield self._inspect(subject).onto(self._outcome(subject, "unsupported", reason))
            elif subject.reference is None:
                fix = "fix: add `reference: FILE.py:FUNCTION` to its spec"
                yield self._outcome(subject, "untested", f"`{op}` has no reference\n{fix}")
            else:
                planners[subject] = self._planner(subject)
                planners[subject].plan()
        for planner in () if self.effort.cases else planners.values():
            self._look_outside(planner, planners)
        for subject, planner in planners.items():
            verdict = self._inspect(subject, planner)
            # With no bounds checks, nothing would keep a stray access from the driver's own memory.
            contained = all(step.bounds_checks for step in subject.variant.steps)
            if verdict.is_final or (verdict.failure and not contained):
                yield verdict.onto(self._outcome(subject, "untested", ""))
                continue
            if verdict.doubted:
                planner.insist(verdict.doubted)
            yield verdict.onto(self._on_device(planner))

    def unsupported(self, subject: Subject) -> str | None:
        """Why this device can run a variant for no call at all."""
        return unsupported(subject, self._dispatcher)

    def sample(self, groups: list[list[Subject]]) -> list[list[Subject]]:
        """Thin out the variants that the device can run. The rest stay, to be reported."""
        runnable = [s for group in groups for s in group if not self.unsupported(s)]
        left_out = set(runnable) - sample(runnable, f"{self.seed} {self._bench.info.backend}")
        return [[subject for subject in group if subject not in left_out] for group in groups]

    def uncovered(self) -> list[str]:
        """For each op, the smallest of the calls that nothing served."""
        return [
            call
            for calls in self._gaps.values()
            for call in sorted(calls, key=calls.__getitem__)[:_GAPS_SHOWN]
        ]

    def _inspect(self, subject: Subject, planner: CasePlanner | None = None) -> Verdict:
        if self._sanitizer is None or subject.reference is None:
            return Verdict()
        return self._sanitizer.inspect(subject, planner)

    def _on_device(self, planner: CasePlanner) -> Outcome:
        subject, sanitizer = planner.subject, self._sanitizer
        self._screen = Screen(sanitizer, subject) if sanitizer and self._may_hang(subject) else None
        try:
            with self._bench.holding():
                outcome = self._run(planner)
                if outcome.status == "passed" and (on_gpu := self._as_on_gpu(planner)):
                    return _joined(outcome, self._run(on_gpu))
                return outcome
        except Hangs as hangs:
            return Verdict(hangs.failure).onto(self._outcome(subject, "failed", "", 1))

    def _may_hang(self, subject: Subject) -> bool:
        """The built-in kernels are many, and each has been run on such cases before."""
        assert self._sanitizer
        return subject.library is not self._dispatcher.builtin or self._sanitizer.has_failed(
            subject
        )

    def _planner(self, subject: Subject) -> CasePlanner:
        return CasePlanner(subject, self._dispatcher, self.effort, self.seed)

    def _as_on_gpu(self, planner: CasePlanner) -> CasePlanner | None:
        """The cases of a variant's first pipeline, where a GPU would get other constants.

        A kernel may take a branch that is quicker to compile when `device.kind` is "cpu". That
        must not hide the branch that GPUs run. Lavapipe takes minutes over unrolled matrix code,
        and other software drivers over any, so those are left as they are.
        """
        info, subject = self._bench.info, planner.subject
        if (info.kind, info.vendor) != ("cpu", "mesa"):
            return None
        if "cooperative_matrix" in subject.variant.requires:
            return None
        dispatcher = self._gpu_dispatcher
        candidate = dispatcher.candidate(subject.library, subject.variant)
        cases: dict[Case, Planned] = {}
        first = None
        for case, planned in planner.planned.items():
            call = bind(subject.op, planned.choice.call.inputs, case.attrs, dispatcher.device)
            choice = dispatcher.attempt(call, candidate, ())
            if choice and _constants(choice) != _constants(planned.choice):
                first = first or _constants(choice)
                if _constants(choice) == first:
                    cases[case] = planned._replace(choice=choice)
        if not cases:
            return None
        on_gpu = CasePlanner(subject, dispatcher, self.effort, self.seed)
        on_gpu.planned = cases
        return on_gpu

    def _look_outside(self, planner: CasePlanner, planners: dict[Subject, CasePlanner]) -> None:
        """A call past a variant's `when` goes to the variant that would get it, or is a gap."""
        op = planner.subject.op.name
        for case in planner.outside():
            try:
                call = planner.space.bind(case)
            except Error:
                continue
            try:
                choice = self._dispatcher.choose(self.source.home(op), op, call.inputs, case.attrs)
            except Error:
                size = sum(map(prod, planner.space.shapes(call.env)))
                self._gaps.setdefault(op, {})[describe(call)] = size
                continue
            for subject, heir in planners.items():
                if subject.variant.key == choice.variant.key and self.effort.exhaustive:
                    heir.adopt(case)

    def _run(self, planner: CasePlanner) -> Outcome:
        subject, cases, obstacle = planner.subject, 0, planner.obstacle
        real: list[tuple[Planned, int]] = []  # with the seed of its data
        cut_short = ""
        if self._screen:
            self._screen.run_all(planner)
        for planned in planner.planned.values():
            call = planned.choice.call
            try:
                oracle = Oracle(subject, call, self.seed + cases)
                finding = self._fault(planned.choice, oracle)
            except Undefined as error:
                obstacle = f"{describe(call)}: {error}"
                continue
            except DriverLimit as error:
                cut_short = f"{describe(call)}\n{error}"
                continue
            except Error as error:
                return self._outcome(subject, "failed", f"{describe(call)}\n{error}", cases)
            cases += 1
            if finding:
                return self._failed(
                    planner, planned, Failure(planned.choice, oracle, finding), cases
                )
            if _is_real(planned, oracle):
                real.append((planned, oracle.seed))
        if cut_short:
            return self._outcome(subject, "unsupported", cut_short, cases)
        if real:
            return self._run_hard(planner, _for_hard_data(real, self.effort.hard), cases)
        reason = "it ran only on empty or tiny calls, or gave only NaN" if cases else obstacle
        fix = "fix: give it a call under `check: cases`, or inputs under `check: ranges`"
        return self._outcome(subject, "untested", f"{reason}\n{fix}", cases)

    def _run_hard(
        self, planner: CasePlanner, passed: list[tuple[Planned, int]], cases: int
    ) -> Outcome:
        """Run some cases again on hard data. Their pipelines are built already."""
        subject = planner.subject
        for planned, seed in passed:
            choice = planned.choice
            for oracle in hard_oracles(Oracle(subject, choice.call, seed)):
                try:
                    finding = self._fault(choice, oracle)
                except (Undefined, DriverLimit):
                    continue
                except Error as error:
                    detail = f"{describe(choice.call)}\n{error}"
                    return self._outcome(subject, "failed", detail, cases)
                cases += 1
                if finding:
                    return self._failed(planner, planned, Failure(choice, oracle, finding), cases)
        return self._outcome(subject, "passed", "", cases)

    def _failed(
        self, planner: CasePlanner, planned: Planned, found: Failure, cases: int
    ) -> Outcome:
        subject, hardship = planner.subject, found.oracle.hardship
        verdict = Verdict()
        if self._sanitizer and not self._sanitizer.has_failed(subject):
            verdict = self._sanitizer.diagnose(planner, planned, found)
        if verdict.is_final:
            return verdict.onto(self._outcome(subject, "failed", "", cases))
        least = shrink(planner, planned, found, lambda c: self._retry(subject, c, hardship))
        outcome = self._outcome(subject, "failed", str(least), cases)
        outcome = replace(outcome, failures=(least,) if least is found else (least, found))
        return verdict.onto(outcome) if verdict.failure else outcome

    def _fault(self, choice: Choice, oracle: Oracle) -> Finding | None:
        if self._screen:
            self._screen.admit(choice, oracle)
        # Races hide on a CPU, so more repeats buy nothing there.
        repeats = 2 if self._bench.info.kind == "cpu" else self.effort.repeats
        finding = self._bench.fault(choice, oracle, 1 if oracle.hardship else repeats)
        self._bench.wait()
        return finding

    def _retry(self, subject: Subject, choice: Choice, hardship: Hardship | None) -> Failure | None:
        try:
            oracle = Oracle(subject, choice.call, self.seed)
            oracle = harden(oracle, hardship) if hardship else oracle
            finding = self._fault(choice, oracle)
        except (Undefined, BadReference, DriverLimit):
            return None
        return Failure(choice, oracle, finding) if finding else None

    def _outcome(self, subject: Subject, status: str, detail: str, cases: int = 0) -> Outcome:
        backend = self._bench.info.backend
        return Outcome(subject.op.name, subject.variant.name, backend, status, cases, detail)


def _constants(choice: Choice) -> list[tuple[Constant, ...]]:
    return [dispatch.constants for dispatch in choice.dispatches]


def _joined(here: Outcome, on_gpu: Outcome) -> Outcome:
    cases = here.cases + on_gpu.cases
    if on_gpu.status != "failed":
        return replace(here, cases=cases)
    detail = (
        f"{on_gpu.detail}\nThis was with the constants that a GPU gets: device.kind is not cpu."
    )
    return replace(on_gpu, cases=cases, detail=detail)


def _is_real(planned: Planned, oracle: Oracle) -> bool:
    if not any(dispatch.grid[0] for dispatch in planned.choice.dispatches):
        return False
    if not any(np.isfinite(array).any() for array in oracle.expected):
        return False
    lists = [data if isinstance(data, list) else [data] for data in oracle.inputs]
    sizes = [array.size for arrays in lists for array in arrays if array is not None]
    largest = max(*sizes, *(array.size for array in oracle.expected))
    return (largest >= _REAL_SIZE and min(sizes) > 0) or (planned.stated and max(sizes) > 0)


def _for_hard_data(real: list[tuple[Planned, int]], count: int) -> list[tuple[Planned, int]]:
    """Cases of middling size with no trivial dimension, on as many pipelines as can be."""

    def merit(planned: Planned) -> tuple[int, ...]:
        call = planned.choice.call
        shapes = [form.shape for form in flat(call.inputs)]
        size = max(map(prod, [*shapes, *(shape for shape, _ in call.outputs)]))
        largest = max(shapes, key=prod, default=())
        return -max(size, _HARD_ELEMENTS), len(shapes), min((4, *largest)), size

    ranked = sorted(real, key=lambda pair: merit(pair[0]), reverse=True)
    firsts: dict[object, tuple[Planned, int]] = {}
    for pair in ranked:
        firsts.setdefault(tuple(_constants(pair[0].choice)), pair)
    seeds = {seed for _, seed in firsts.values()}
    return [*firsts.values(), *(pair for pair in ranked if pair[1] not in seeds)][:count]
