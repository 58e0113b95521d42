"""Which calls of a variant the sanitizer runs, at which sizes of subgroup, and its verdict."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from shaderloom.codegen.sanitizer import (
    SUBGROUP_SIZES,
    TRACER,
    Program,
    TooLong,
    Unchecked,
    explain,
    explain_lanes,
)
from shaderloom.runtime.backends.protocol import DeviceInfo, matrix_fields, subgroup_features
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice, Dispatch
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array
from shaderloom.tools.library import Source, open_library

from .failures import Failure
from .findings import AtLine, Erratic, Finding, Unending
from .oracle import Oracle
from .plans import CasePlanner, Effort, Planned, ruled_out
from .report import Outcome
from .shrinking import shrink
from .simulation import Mistake, Simulator, Trial
from .solver import Cap
from .subjects import Subject
from .verdicts import POISONS, bits

#: What a variant's cases may cost, after the first two. A unit is about a nanosecond.
_BUDGETS = {False: 100_000_000, True: 1_000_000_000}  # by whether the effort is exhaustive
_LONGEST_CASE = 10_000_000_000
_PIPELINES = 8
_SMALL = Cap(elements=1 << 14, work=1 << 18, threads=1 << 12, side=5000)

_LANES_FIX = (
    "a subgroup has 4 to 128 lanes: work from `subgroup_size`, or say what the kernel needs, "
    "as in `when: device.min_subgroup_size == 32 and device.subgroup_size == 32`"
)


@dataclass
class Verdict:
    failure: Failure | None = None  # the smallest that was found
    unchecked: str = ""  # what could not be checked, and why
    lanes: tuple[int, ...] = ()  # the sizes of subgroup at which its results were right
    cost: int = 0
    cases: int = 0

    @property
    def mistake(self) -> str:
        return str(self.failure or "")

    @property
    def is_final(self) -> bool:
        """A device would hang on this mistake, or show it by luck, so it is not asked."""
        return bool(self.failure and isinstance(self.failure.finding, Erratic))

    def onto(self, outcome: Outcome) -> Outcome:
        """What a device found, with what the sanitizer has to add."""
        if self.failure and self.is_final:
            failures: tuple[Failure, ...] = (self.failure,)
            cases = outcome.cases or self.cases
            return replace(
                outcome, status="failed", cases=cases, detail=self.mistake, failures=failures
            )
        if self.failure and outcome.status == "failed" and not _names_a_line(self.failure):
            return outcome  # which has wrong results to show already
        if self.failure:
            before = f"{outcome.detail}\n" if outcome.status == "failed" else ""
            failures = (*outcome.failures[:1], self.failure, *outcome.failures[1:])
            return replace(
                outcome, status="failed", detail=before + self.mistake, failures=failures
            )
        if outcome.status == "unsupported" and self.lanes:
            sizes = ", ".join(map(str, self.lanes))
            more = f"on the host it was right, with subgroups of {sizes} lanes"
            outcome = replace(outcome, detail=f"{outcome.detail}; {more}")
        return replace(outcome, unchecked=self.unchecked)


def _names_a_line(failure: Failure) -> bool:
    return isinstance(failure.finding, AtLine)


class _Case(NamedTuple):
    planner: CasePlanner
    planned: Planned
    dispatcher: Dispatcher  # of the device that the host is to play
    choice: Choice  # as that device would run it


def with_lanes(info: DeviceInfo, lanes: int) -> DeviceInfo:
    """A GPU like this device, but for its subgroups. Wide ones get the commonest matrices."""
    features = info.features - subgroup_features(1, 128).keys()
    features |= {"subgroups", *subgroup_features(lanes, lanes)}
    other = info.matrix_shapes and lanes >= 16 and lanes != info.subgroup_size
    matrices = matrix_fields([(16, 16, 16)]) if other else {}
    return replace(
        info,
        kind="discrete" if info.kind == "cpu" else info.kind,
        features=features,
        subgroup_size=lanes,
        min_subgroup_size=lanes,
        **matrices,
    )


def can_run(subject: Subject, dispatcher: Dispatcher) -> bool:
    lacking = dispatcher.candidate(subject.library, subject.variant).unsupported
    return not lacking and not ruled_out(subject, dispatcher.device)


class Sanitizer:
    """It needs no device, only the description of one.

    When it is `alone`, no device judges the results, and only this device's subgroups are tried.
    The sanitizers of one check share what has `failed`, so that the backends report it alike.
    """

    def __init__(
        self,
        info: DeviceInfo,
        source: Source,
        effort: Effort,
        seed: int,
        *,
        alone: bool = False,
        failed: dict[Subject, Verdict] | None = None,
    ) -> None:
        self.alone, self._failed = alone, {} if failed is None else failed
        fewest, most = (info.min_subgroup_size, info.subgroup_size) if alone else (4, 128)
        self.sizes = [lanes for lanes in SUBGROUP_SIZES if fewest <= lanes <= most]
        self.simulator, self.effort, self.seed = Simulator(source), effort, seed
        extensions = [source.library] if source.library.extends else []
        builtin = open_library(None).library
        self.own = info.subgroup_size or SUBGROUP_SIZES[0]
        #: For each size of subgroup, from the device's own.
        self.dispatchers = {
            lanes: Dispatcher(with_lanes(info, lanes), builtin, extensions)
            for lanes in (self.own, *SUBGROUP_SIZES)
        }
        self.here = Dispatcher(replace(info, subgroup_size=self.own), builtin, extensions)

    def inspect(self, subject: Subject, planner: CasePlanner | None = None) -> Verdict:
        """Run a variant on its planner's cases. It has none if this device cannot run it."""
        if planner and subject in self._failed:
            return self._failed[subject]
        inspection = _Inspection(self, subject)
        if (verdict := inspection.concluded(partial(inspection.search, planner))).failure:
            self._failed[subject] = verdict
        return verdict

    def has_failed(self, subject: Subject) -> bool:
        return subject in self._failed

    def diagnose(self, planner: CasePlanner, planned: Planned, failure: Failure) -> Verdict:
        """Look for the cause of a failure on a device, in a case that may have been passed over."""
        inspection = _Inspection(self, planner.subject)
        return inspection.concluded(partial(inspection.diagnose, planner, planned, failure))

    def replay(self, choice: Choice, oracle: Oracle, lanes: int) -> Verdict:
        """Run one case on its own data, under each poison."""
        inspection = _Inspection(self, oracle.subject)
        trials = (Trial(self.dispatchers[lanes], _LONGEST_CASE, poison) for poison in POISONS)
        failures = (inspection.attempt(choice, oracle, trial) for trial in trials)
        return inspection.concluded(lambda: next(filter(None, failures), None))


class _Inspection:
    def __init__(self, owner: Sanitizer, subject: Subject) -> None:
        self.owner, self.subject, self.verdict = owner, subject, Verdict()
        self.budget = _BUDGETS[owner.effort.exhaustive]

    @cached_property
    def programs(self) -> list[Program]:
        return [program for _, program in self.owner.simulator.shaders(self.subject).values()]

    @property
    def uses_subgroups(self) -> bool:
        return any(program.uses_subgroups for program in self.programs)

    def concluded(self, search: Callable[[], Failure | None]) -> Verdict:
        try:
            self.verdict.failure = search()
        except Unchecked as reason:
            self.verdict.unchecked = f"it was not sanitized, as {reason}"
        return self.verdict

    def search(self, planner: CasePlanner | None) -> Failure | None:
        owner, planned = self.owner, _in_order(planner) if planner else []
        seen: list[list[tuple[Dispatch, ...]]] = []
        for dispatcher in self.devices(has_cases=bool(planned)):
            cases = self.cases(planner, planned, dispatcher)
            dispatches = [case.choice.dispatches for case in cases]
            if cases and dispatches in seen and not self.uses_subgroups:
                continue
            if dispatcher is owner.dispatchers[owner.own] and planned:
                # A branch for software drivers may count on their lanes being in step, so the
                # device's own constants are only for the calls that no GPU would get.
                served = {id(case.planned) for case in cases}
                rest = [each for each in planned if id(each) not in served]
                cases += self.cases(planner, rest, owner.here)
                cases[2:2] = self.other_pipelines(dispatcher, cases)
            elif 2 * len(cases) < len(planned) or not cases:
                effort = replace(owner.effort, cases=3)
                (own := CasePlanner(self.subject, dispatcher, effort, owner.seed)).plan()
                cases = self.cases(own, _in_order(own), dispatcher) + cases
            if failure := self.try_cases(cases, self.budget // 4 if seen else self.budget):
                return failure
            seen.append(dispatches)
        for reason in (program.unordered for program in self.programs) if seen else ():
            if reason:
                self.verdict.unchecked = f"races in storage were not sought, as {reason}"
        return None

    def diagnose(self, planner: CasePlanner, planned: Planned, failure: Failure) -> Failure | None:
        on_gpu = planner.dispatcher.device.kind != self.owner.here.device.kind
        dispatcher = self.owner.dispatchers[self.owner.own] if on_gpu else self.owner.here
        if not (choice := self.prepared(failure.choice, dispatcher)):
            return None
        case = _Case(planner, planned, dispatcher, choice)
        for poison in POISONS:
            trial = Trial(case.dispatcher, _LONGEST_CASE, poison)
            if found := self.attempt(case.choice, failure.oracle, trial):
                if not _names_a_line(found):
                    return None
                return self.shrunk(case, found, poison)
        return None

    def devices(self, *, has_cases: bool) -> list[Dispatcher]:
        owner, subject = self.owner, self.subject
        first = [owner.dispatchers[owner.own]] if has_cases else []
        others = [owner.dispatchers[lanes] for lanes in owner.sizes]
        others = [each for each in others if each not in first and can_run(subject, each)]
        if (
            others
            and "cooperative_matrix" in subject.variant.requires
            and not owner.effort.exhaustive
        ):
            # These are the slowest by far, so an op's variants share the sizes out.
            others = [others[(subject.ordinal + owner.seed) % len(others)]]
        return first + others

    def cases(
        self, planner: CasePlanner | None, planned: list[Planned], dispatcher: Dispatcher
    ) -> list[_Case]:
        pairs = ((each, self.prepared(each.choice, dispatcher)) for each in planned)
        return [
            _Case(planner, each, dispatcher, there) for each, there in pairs if there and planner
        ]

    def other_pipelines(self, dispatcher: Dispatcher, known: list[_Case]) -> list[_Case]:
        """A device can afford few sets of constants. On the host they cost nothing."""
        effort, steps = self.owner.effort, self.subject.variant.steps
        if effort.pipelines >= _PIPELINES or not any(step.constants for step in steps):
            return []
        effort = replace(effort, pipelines=_PIPELINES, large=1, cap=_SMALL)
        (planner := CasePlanner(self.subject, dispatcher, effort, self.owner.seed + 1)).plan()
        taken = {_constants(case.choice) for case in known}
        others = {_constants(each.choice): each for each in _in_order(planner)[::-1]}
        fresh = [each for constants, each in reversed(others.items()) if constants not in taken]
        return self.cases(planner, fresh, dispatcher)

    def prepared(self, choice: Choice, dispatcher: Dispatcher) -> Choice | None:
        """The same call on another device."""
        subject, call = self.subject, choice.call
        attrs = tuple(getattr(call.env, attr.name) for attr in call.op.attrs)
        try:
            call = bind(call.op, call.inputs, attrs, dispatcher.device)
        except Error:
            return None
        return dispatcher.attempt(call, dispatcher.candidate(subject.library, subject.variant), ())

    def try_cases(self, cases: list[_Case], budget: int) -> Failure | None:
        """Run two cases, and then more until the budget is spent."""
        start, done, cut_short = self.verdict.cost, 0, False
        for turn, case in enumerate(cases):
            if self.verdict.cost - start > (budget if done > 1 else 2 * _LONGEST_CASE):
                break
            try:
                oracle = Oracle(self.subject, case.choice.call, self.owner.seed + turn)
                limit = (_LONGEST_CASE, 10 * budget, budget // 2)[min(done, 2)]
                trial = Trial(case.dispatcher, limit, POISONS[turn % len(POISONS)])
                failure = self.attempt(case.choice, oracle, trial)
            except Error:  # of the reference, which the run on the device reports
                continue
            except TooLong:
                cut_short = True
                continue
            self.verdict.cases += 1
            if failure:
                return self.shrunk(case, failure, trial.poison)
            done += 1
            start = self.verdict.cost if done == 2 else start
        if cut_short and not done:
            raise Unchecked("each of its cases runs for too long")
        return None

    def shrunk(self, case: _Case, failure: Failure, poison: int) -> Failure:
        if isinstance(failure.finding, Unending):
            return failure  # as each further trial would take as long
        return shrink(
            case.planner, case.planned, failure, partial(self.retry, case, failure, poison)
        )

    def retry(self, case: _Case, failure: Failure, poison: int, smaller: Choice) -> Failure | None:
        """A mistake at a line must not shrink to one that only shows in the results."""
        with suppress(Error, Unchecked):
            if choice := self.prepared(smaller, case.dispatcher):
                oracle = Oracle(self.subject, choice.call, self.owner.seed)
                trial = Trial(case.dispatcher, self.budget, poison)
                found = self.attempt(choice, oracle, trial)
                if found and _names_a_line(found) >= _names_a_line(failure):
                    return found
        return None

    def attempt(self, choice: Choice, oracle: Oracle, trial: Trial) -> Failure | None:
        lanes = trial.dispatcher.device.subgroup_size
        try:
            finding = self.judge(choice, oracle, trial)
        except Mistake as mistake:
            finding = mistake.in_words()
        if finding and (lanes != self.owner.own or self.uses_subgroups):
            finding = replace(finding, text=f"with subgroups of {lanes} lanes:\n{finding}")
        return Failure(choice, oracle, finding, lanes) if finding else None

    def results(self, choice: Choice, oracle: Oracle, trial: Trial) -> list[Array]:
        try:
            found = self.owner.simulator.run(self.subject, choice, oracle.inputs, trial)
        except TooLong:
            self.verdict.cost += int(trial.budget)
            raise
        self.verdict.cost += trial.cost
        return [found[name] for name in oracle.forms]

    def unwritten(self, choice: Choice, oracle: Oracle, trial: Trial) -> str:
        """Where a traced trial first reads memory that nothing has written, if it does."""
        self.results(choice, oracle, trial)
        return next((explain(r.unwritten, listing) for r, listing in trial.runs if r.unwritten), "")

    def judge(self, choice: Choice, oracle: Oracle, trial: Trial) -> Finding | None:
        """The device judges what it can run itself. The host judges what only it can show."""
        owner, lanes = self.owner, trial.dispatcher.device.subgroup_size
        results = self.results(choice, oracle, trial)
        if not (wrong := oracle.mismatch(results)):
            self.verdict.lanes = tuple(sorted({*self.verdict.lanes, lanes}))
            return None

        def is_right(dispatcher: Dispatcher, poison: int = trial.poison) -> bool | None:
            """None if the variant would not get this call there."""
            if there := self.prepared(choice, dispatcher):
                again = Trial(dispatcher, _LONGEST_CASE, poison)
                return not oracle.mismatch(self.results(there, oracle, again))
            return None

        others = (each for size, each in owner.dispatchers.items() if size != lanes)
        only_here = lanes != owner.own and is_right(owner.dispatchers[owner.own]) is not False
        absent = any(run.absent_lanes for run, _ in trial.runs)
        if only_here or ((absent or owner.alone) and any(map(is_right, others))):
            lines = filter(None, (explain_lanes(trial.runs, lanes), f"  fix: {_LANES_FIX}"))
            return Erratic("\n".join([wrong.text, *lines]), wrong.elements)
        rerun = partial(Trial, trial.dispatcher, _LONGEST_CASE)
        if line := self.unwritten(choice, oracle, rerun(0, leftover=TRACER, traced=True)):
            zeroed = self.results(choice, oracle, rerun(trial.poison, leftover=0))
            if any((bits(a) != bits(b)).any() for a, b in zip(results, zeroed, strict=True)):
                cause = "it depends on what was left in workgroup memory"
                return Erratic(f"{wrong.text}; {cause}\n{line}", wrong.elements)
        if is_right(trial.dispatcher, 0):
            wrong = wrong.extended(
                "; it is right only if memory that nothing has written holds zeros"
            )
            line = self.unwritten(choice, oracle, rerun(TRACER, leftover=0, traced=True))
            return AtLine(f"{wrong.text}\n{line}", wrong.elements) if line else wrong
        if trial.dispatcher is not owner.here and is_right(owner.here):
            return wrong.extended(
                "\nThis was with the constants that a GPU gets: device.kind is not cpu."
            )
        if owner.alone:
            return wrong
        self.verdict.unchecked = f"its results on the host are not the reference's: {wrong}"
        return None


def _constants(choice: Choice) -> tuple[object, ...]:
    return tuple(dispatch.constants for dispatch in choice.dispatches)


def _in_order(planner: CasePlanner) -> list[Planned]:
    """The large case, then one with no padding to hide in, then one for each further pipeline."""
    planned = [p for p in planner.planned.values() if any(d.grid[0] for d in p.choice.dispatches)]
    firsts = {_constants(each.choice): each for each in planned[::-1]}
    ordered = [*planned[:1], *islice(_aligned(planner), 1), *reversed(firsts.values()), *planned]
    return list({id(each): each for each in ordered}.values())


def _aligned(planner: CasePlanner) -> Iterator[Planned]:
    """Calls like the planned ones, whose tensors end where their padding would start."""
    space = planner.space
    sizes = [name for name, variable in space.variables.items() if variable.kind == "size"]
    points = [each.point for each in planner.planned.values() if each.point]

    def grown(value: int | tuple[int, ...], step: int) -> int | tuple[int, ...]:
        if isinstance(value, tuple):
            return (*value[:-1], *(size + -size % step for size in value[-1:]))
        return value + -value % step if value > step else value

    for point in points[:2]:
        for step in (8, 4):
            moved = point | {name: grown(point[name], step) for name in sizes}
            if moved != point and (choice := planner.choice(space.case(moved))):
                yield Planned(choice, moved)
