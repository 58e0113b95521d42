"""What a device that is not here would pick for an op, and whether that is sound there."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod

from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Form
from shaderloom.runtime.registry_v1 import Library
from shaderloom.tools.library import Source, open_library
from shaderloom.tools.profiles import Profile

from ..failures import describe
from ..options import FEW_VARIANTS, Options, Progress, select
from ..plans import EFFORTS, CasePlanner, unsupported
from ..report import Outcome, Report
from ..sample import sample
from ..sanitizing import Sanitizer
from ..saved import save_all
from ..subjects import Subject
from .requests import Request, ordinary, reaching, roomy_devices
from .shaders import Inspector

#: A variant that is picked and spills this many registers is pointed out.
HEAVY_SPILLS = 32

_ORDINARY_CALLS = {False: 12, True: 48}
_PIPELINES = {False: 2, True: 12}  # for each variant


def run_as(
    profile: Profile,
    source: Source,
    options: Options,
    progress: Progress = lambda device, outcomes: None,
) -> Report:
    """Check for a device that is not here."""
    chosen, outcomes = select(source, options), list[Outcome]()
    many = sum(map(len, chosen)) > FEW_VARIANTS
    thorough = (options.effort or ("quick" if many else "thorough")) == "thorough"
    effort = EFFORTS["thorough" if thorough else "quick"]
    sanitizer = Sanitizer(profile.device, source, effort, options.seed, alone=True)
    with Inspector(profile) as inspector:
        survey = Survey(profile, source, inspector, thorough=thorough, seed=options.seed)
        kept = {s for group in chosen for s in group if not survey.unsupported(s)}
        left_out = kept - sample([s for g in chosen for s in g if s in kept], f"{options.seed}")
        for group in chosen:
            found = list(survey.check(group, left_out if options.sample else ()))
            named = {subject.variant.name: subject for subject in group}
            found = [_run_on_host(sanitizer, named[each.variant], each) for each in found]
            outcomes += found
            if found:
                progress(profile.device, found)
    outcomes, unsaved = save_all(outcomes, source, options.save)
    report = survey.report(outcomes)
    return replace(report, notes=(*report.notes, *unsaved))


def _run_on_host(sanitizer: Sanitizer, subject: Subject, outcome: Outcome) -> Outcome:
    """With the device's constants and subgroups, against the reference."""
    if outcome.status in ("unsupported", "failed"):
        return outcome
    if subject.reference is None:
        return replace(outcome, unchecked=f"it was not run, as `{outcome.op}` has no reference")
    planner = CasePlanner(subject, sanitizer.here, sanitizer.effort, sanitizer.seed)
    planner.plan()
    verdict = sanitizer.inspect(subject, planner)
    if not (verdict.lanes or verdict.unchecked):
        verdict.unchecked = "it was not run, as no call was found that has an answer"
    return verdict.onto(outcome)


class Survey:
    """`thorough` tries more calls, and validates more of each variant's pipelines."""

    def __init__(
        self,
        profile: Profile,
        source: Source,
        inspector: Inspector,
        *,
        thorough: bool,
        seed: int = 0,
    ) -> None:
        self._profile, self._source, self._inspector = profile, source, inspector
        self._thorough, self._seed = thorough, seed
        builtin = open_library(None).library
        extensions = [source.library] if source.library.extends else []
        self._own, *self._roomy = (
            Dispatcher(device, builtin, extensions) for device in (profile.device, *roomy_devices())
        )
        self._unserved: list[str] = []  # for each op, the smallest call that only others serve
        self._spilling: list[str] = []

    def unsupported(self, subject: Subject) -> str | None:
        return unsupported(subject, self._own)

    def check(
        self, subjects: Sequence[Subject], left_out: Collection[Subject] = ()
    ) -> Iterator[Outcome]:
        """Some variants of one op. Those that are left out, or cannot run, still supply calls."""
        home = self._source.home(subjects[0].op.name)
        hosts = [self._own, *self._roomy]
        served = reaching(home, subjects, hosts, every_case=self._thorough, seed=self._seed)
        reasons = {subject: self.unsupported(subject) for subject in subjects}
        large = self._ordinary(home, subjects, reasons)
        picks = self._picks([*large, *(r for found in served.values() for r in found)])
        for subject in (each for each in subjects if each not in left_out):
            outcome = Outcome(subject.op.name, subject.variant.name, self._profile.name, "")
            if reason := reasons[subject]:
                yield replace(outcome, status="unsupported", detail=reason)
                continue
            picked = picks.get(subject.variant.key, [])
            choices = self._pipelines([*picked, *self._attempts(subject, served[subject])])
            if not choices:
                detail = "found no call that it serves there\nfix: give one under `check: cases`"
                yield replace(outcome, status="untested", detail=detail)
                continue
            status, detail, usage = self._inspector.inspect(choices)
            self._note_spills([c for c in choices if any(c is other for other in picked)])
            yield replace(
                outcome,
                status=status,
                cases=len(choices),
                detail=detail,
                picks=len(picked),
                usage=usage,
            )

    def report(self, outcomes: Sequence[Outcome]) -> Report:
        unserved, spilling = tuple(self._unserved), tuple(self._spilling)
        return Report(tuple(outcomes), (), (self._inspector.note,), unserved, spilling)

    def _ordinary(
        self, home: Library, subjects: Sequence[Subject], reasons: dict[Subject, str | None]
    ) -> list[Request]:
        """Half are drawn for this device's variants, and half for those of a device with more."""
        count, wide = _ORDINARY_CALLS[self._thorough] // 2, self._roomy[0]
        here = [subject for subject in subjects if not reasons[subject]]
        there = [subject for subject in subjects if not unsupported(subject, wide)]
        return [
            *ordinary(home, here, self._own.device, count, self._seed),
            *ordinary(home, there, wide.device, count, self._seed + 1),
        ]

    def _picks(self, requests: list[Request]) -> dict[int, list[Choice]]:
        """By variant, the choices for the calls whose tensors the device can hold."""
        picks: dict[int, list[Choice]] = {}
        gaps: list[tuple[int, str]] = []
        for request in {repr(r[2:]): r for r in requests}.values():
            try:
                request = request.on(self._own.device)
                call = request.bind(self._own.device)
            except Error:
                continue
            forms = [*flat(request.inputs), *(Form(*each, "row_major") for each in call.outputs)]
            if not all(map(self._holds, forms)):
                continue
            try:
                choice = request.choose(self._own)
            except Error as error:
                if any(_serves(dispatcher, request) for dispatcher in self._roomy):
                    reasons = str(error).split("\n")[1:4] or [f"  {error}"]
                    size = sum(prod(form.shape) or 1 << 40 for form in forms)
                    gaps.append((size, "\n".join([describe(call), *reasons])))
                continue
            if choice.dispatches:
                picks.setdefault(choice.variant.key, []).append(choice)
        self._unserved += [min(gaps)[1]] if gaps else []
        return picks

    def _holds(self, form: Form) -> bool:
        device, feature = self._own.device, DTYPES[form.dtype].feature
        return form.nbytes <= device.max_binding_bytes and feature in (None, *device.features)

    def _attempts(self, subject: Subject, requests: list[Request]) -> Iterator[Choice]:
        candidate = self._own.candidate(subject.library, subject.variant)
        for request in requests:
            try:
                call = request.bind(self._own.device)
            except Error:
                continue
            if (choice := self._own.attempt(call, candidate, ())) and choice.dispatches:
                yield choice

    def _pipelines(self, choices: list[Choice]) -> list[Choice]:
        """The first few that differ in their constants."""
        distinct: dict[object, Choice] = {}
        for choice in choices:
            distinct.setdefault(frozenset((d.step, d.constants) for d in choice.dispatches), choice)
        return list(distinct.values())[: _PIPELINES[self._thorough]]

    def _note_spills(self, picked: list[Choice]) -> None:
        for choice in picked:
            usage = self._inspector.inspect([choice]).usage
            if usage and usage.spills >= HEAVY_SPILLS:
                call = describe(choice.call)
                self._spilling.append(f"{choice.variant.name} has {usage.spills}, for {call}")
                return


def _serves(dispatcher: Dispatcher, request: Request) -> bool:
    try:
        request.choose(dispatcher)
    except Error:
        return False
    return True
