"""Which calls of a variant the sanitizer runs, at which sizes of subgroup, and its verdict."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from shaderloom.codegen.sanitizer import (
    SUBGROUP_SIZES,
    TooLong,
    Unchecked,
)
from shaderloom.runtime.backends.protocol import DeviceInfo, matrix_fields, subgroup_features
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice, Dispatch
from shaderloom.runtime.errors import Error
from shaderloom.tools.library import Source, open_library

from . import programs
from .diagnosis import LONGEST_CASE, Host, Judge, names_a_line
from .diagnosis import Verdict as Verdict
from .failures import Failure
from .findings import Unending
from .oracle import Oracle
from .plans import CasePlanner, Effort, Planned, ruled_out
from .shrinking import shrink
from .simulation import Simulator, Trial
from .solver import Cap
from .subjects import Subject
from .uses import Use, arrange
from .verdicts import POISONS

#: What a variant's cases may cost, after the first two. A unit is about a nanosecond.
_BUDGETS = {False: 100_000_000, True: 1_000_000_000}  # by whether the effort is exhaustive
_PIPELINES = 8
#: How many cases may run again as a graph would run them, and how many are considered for that.
_USES, _CONSIDERED = {False: 3, True: 12}, 16
_SMALL = Cap(elements=1 << 14, work=1 << 18, threads=1 << 12, side=5000)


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

    def replay(self, choice: Choice, oracle: Oracle, lanes: int, use: Use | None) -> Verdict:
        """Run one case on its own data, under each poison."""
        inspection = _Inspection(self, oracle.subject)
        trials = (Trial(self.dispatchers[lanes], LONGEST_CASE, poison) for poison in POISONS)
        failures = (inspection.attempt(choice, oracle, trial, use) for trial in trials)
        return inspection.concluded(lambda: next(filter(None, failures), None))


class _Inspection(Judge):
    def __init__(self, owner: Sanitizer, subject: Subject) -> None:
        super().__init__(
            Host(owner.simulator, owner.here, owner.own, owner.dispatchers, owner.alone), subject
        )
        self.owner, self.budget = owner, _BUDGETS[owner.effort.exhaustive]
        #: Kernels with matrices are the slowest by far, so they get few cases at other sizes.
        self.sparing = (
            "cooperative_matrix" in subject.variant.requires and not owner.effort.exhaustive
        )
        self.passed: list[tuple[_Case, Oracle]] = []  # those with mostly finite answers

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
            cases = cases[:1] if seen and self.sparing else cases
            if failure := self.try_cases(cases, self.budget // 4 if seen else self.budget):
                return failure
            if not seen and not self.verdict.unchecked and (failure := self.try_uses()):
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
            trial = Trial(case.dispatcher, LONGEST_CASE, poison)
            if found := self.attempt(case.choice, failure.oracle, trial):
                if not names_a_line(found):
                    return None
                return self.shrunk(case, found, poison)
        return None

    def devices(self, *, has_cases: bool) -> list[Dispatcher]:
        owner, subject = self.owner, self.subject
        first = [owner.dispatchers[owner.own]] if has_cases else []
        others = [owner.dispatchers[lanes] for lanes in owner.sizes]
        others = [each for each in others if each not in first and can_run(subject, each)]
        if len(others) > 2 and self.sparing:
            # The commonest size, and one of the rest, which an op's variants share out.
            others[1:] = [others[1 + (subject.ordinal + owner.seed) % (len(others) - 1)]]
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

    def try_cases(self, cases: list[_Case], budget: int) -> Failure | None:
        """Run two cases, and then more until the budget is spent."""
        start, done, cut_short = self.verdict.cost, 0, False
        for turn, case in enumerate(cases):
            if self.verdict.cost - start > (budget if done > 1 else 2 * LONGEST_CASE):
                break
            try:
                oracle = Oracle(self.subject, case.choice.call, self.owner.seed + turn)
                limit = (LONGEST_CASE, 10 * budget, budget // 2)[min(done, 2)]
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
            if all(2 * np.isfinite(each).sum() > each.size for each in oracle.expected):
                self.passed.append((case, oracle))
            done += 1
            start = self.verdict.cost if done == 2 else start
        if cut_short and not done:
            raise Unchecked("each of its cases runs for too long")
        return None

    def try_uses(self) -> Failure | None:
        """Run cases that were right again, on views and with programs, while each tries more."""
        owner, subject = self.owner, self.subject
        strided, places = (
            tuple(s.operand for s in subject.variant.strided),
            programs.places(subject),
        )
        tried: set[Hashable] = set()
        runs = 0
        for (case, oracle), onto in product(self.passed[:_CONSIDERED], places or [""]):
            if not (strided or onto) or runs >= _USES[owner.effort.exhaustive]:
                break
            use = Use(owner.seed + subject.ordinal + runs, strided, onto)
            pipeline = _constants(case.choice) if owner.effort.exhaustive else ()
            with suppress(Error, TooLong):
                tries = arrange(case.choice, oracle, use, case.dispatcher).tries
                if not (new := {(pipeline, each) for each in tries} - tried):
                    continue
                trial = partial(Trial, case.dispatcher, 10 * self.budget, POISONS[runs % 2])
                runs += 1
                if failure := self.attempt(case.choice, oracle, trial(), use):
                    parts = (self.attempt(case.choice, oracle, trial(), u) for u in use.simpler())
                    return self.shrunk(case, next(filter(None, parts), failure), trial().poison)
                tried |= new
                self.verdict.tried |= tries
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
                found = self.attempt(choice, oracle, trial, failure.use)
                if found and names_a_line(found) >= names_a_line(failure):
                    return found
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
