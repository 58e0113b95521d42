"""One call on the host, and what is to blame if it goes wrong. The sanitizer's verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from shaderloom.codegen.sanitizer import TRACER, Program, TooLong, explain, explain_lanes
from shaderloom.runtime.dispatch.calls import Call, bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array

from .failures import Failure
from .findings import AtLine, Erratic, Finding
from .oracle import Oracle
from .report import Outcome
from .simulation import Mistake, Simulator, Trial
from .subjects import Subject
from .uses import Arranged, Use, arrange
from .verdicts import bits

#: What one case may cost. A unit is about a nanosecond.
LONGEST_CASE = 10_000_000_000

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
    doubted: Call | None = None  # the first whose results were wrong, with no cause found
    tried: frozenset[tuple[str, str]] = frozenset()  # the views and programs, as `Arranged.tries`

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
        if self.failure and outcome.status == "failed" and not names_a_line(self.failure):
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


def names_a_line(failure: Failure) -> bool:
    return isinstance(failure.finding, AtLine)


@dataclass(frozen=True)
class Host:
    """The devices that the host can play. When it is `alone`, no real one judges the results."""

    simulator: Simulator
    here: Dispatcher  # the real one
    own: int  # the size of its subgroups
    dispatchers: Mapping[int, Dispatcher]  # a GPU like it for each size, from its own
    alone: bool


class Judge:
    """Runs calls of one variant, and keeps what they show in `verdict`."""

    def __init__(self, host: Host, subject: Subject) -> None:
        self.host, self.subject, self.verdict = host, subject, Verdict()

    @cached_property
    def programs(self) -> list[Program]:
        return [program for _, program in self.host.simulator.shaders(self.subject).values()]

    @property
    def uses_subgroups(self) -> bool:
        return any(program.uses_subgroups for program in self.programs)

    def prepared(self, choice: Choice, dispatcher: Dispatcher) -> Choice | None:
        """The same call on another device."""
        subject, call = self.subject, choice.call
        attrs = tuple(getattr(call.env, attr.name) for attr in call.op.attrs)
        try:
            call = bind(call.op, call.inputs, attrs, dispatcher.device)
        except Error:
            return None
        return dispatcher.attempt(call, dispatcher.candidate(subject.library, subject.variant), ())

    def attempt(
        self, choice: Choice, oracle: Oracle, trial: Trial, use: Use | None = None
    ) -> Failure | None:
        lanes = trial.dispatcher.device.subgroup_size
        arranged = arrange(choice, oracle, use, trial.dispatcher) if use else None
        if arranged and not arranged.tries:
            return None
        try:
            finding = (
                self.in_use(arranged, trial) if arranged else self.judge(choice, oracle, trial)
            )
        except Mistake as mistake:
            finding = mistake.in_words()
        if finding and arranged:
            finding = replace(finding, text=f"{finding}\n{arranged.story}")
        if finding and (lanes != self.host.own or self.uses_subgroups):
            finding = replace(finding, text=f"with subgroups of {lanes} lanes:\n{finding}")
        return Failure(choice, oracle, finding, lanes, use) if finding else None

    def in_use(self, arranged: Arranged, trial: Trial) -> Finding | None:
        """No device runs it this way, so the host judges."""
        choice, oracle = arranged.choice, arranged.oracle
        wrong = oracle.mismatch(self.results(choice, oracle, trial, arranged))
        if wrong and arranged.views:
            traced = Trial(trial.dispatcher, LONGEST_CASE, TRACER, leftover=0, traced=True)
            if line := self.unwritten(choice, oracle, traced, arranged):
                return AtLine(f"{wrong.text}\n{line}", wrong.elements)
        return wrong

    def results(
        self, choice: Choice, oracle: Oracle, trial: Trial, arranged: Arranged | None = None
    ) -> list[Array]:
        inputs, views = (arranged.inputs, arranged.views) if arranged else (oracle.inputs, None)
        try:
            found = self.host.simulator.run(self.subject, choice, inputs, trial, views)
        except TooLong:
            self.verdict.cost += int(trial.budget)
            raise
        self.verdict.cost += trial.cost
        return [found[name] for name in oracle.forms]

    def unwritten(
        self, choice: Choice, oracle: Oracle, trial: Trial, arranged: Arranged | None = None
    ) -> str:
        """Where a traced trial first reads memory that nothing has written, if it does."""
        self.results(choice, oracle, trial, arranged)
        return next((explain(r.unwritten, listing) for r, listing in trial.runs if r.unwritten), "")

    def judge(self, choice: Choice, oracle: Oracle, trial: Trial) -> Finding | None:
        """The device judges what it can run itself. The host judges what only it can show."""
        host, lanes = self.host, trial.dispatcher.device.subgroup_size
        results = self.results(choice, oracle, trial)
        if not (wrong := oracle.mismatch(results)):
            self.verdict.lanes = tuple(sorted({*self.verdict.lanes, lanes}))
            return None

        def is_right(dispatcher: Dispatcher, poison: int = trial.poison) -> bool | None:
            """None if the variant would not get this call there."""
            if there := self.prepared(choice, dispatcher):
                again = Trial(dispatcher, LONGEST_CASE, poison)
                return not oracle.mismatch(self.results(there, oracle, again))
            return None

        others = (each for size, each in host.dispatchers.items() if size != lanes)
        only_here = lanes != host.own and is_right(host.dispatchers[host.own]) is not False
        absent = any(run.absent_lanes for run, _ in trial.runs)
        if only_here or ((absent or host.alone) and any(map(is_right, others))):
            lines = filter(None, (explain_lanes(trial.runs, lanes), f"  fix: {_LANES_FIX}"))
            return Erratic("\n".join([wrong.text, *lines]), wrong.elements)
        rerun = partial(Trial, trial.dispatcher, LONGEST_CASE)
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
        if trial.dispatcher is not host.here and is_right(host.here):
            return wrong.extended(
                "\nThis was with the constants that a GPU gets: device.kind is not cpu."
            )
        if host.alone:
            return wrong
        self.verdict.doubted = self.verdict.doubted or choice.call
        self.verdict.unchecked = f"its results on the host are not the reference's: {wrong}"
        return None
