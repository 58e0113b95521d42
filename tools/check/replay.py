"""Running a saved failure again, on the kernel as it is now."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.errors import Error
from shaderloom.tools.library import Source, open_library

from .failures import Failure, describe
from .hard import with_inputs
from .options import Options, select
from .oracle import Oracle
from .plans import EFFORTS
from .sanitizing import Sanitizer
from .saved import Saved, SavedCase
from .screening import Hangs, Screen
from .subjects import Subject
from .trials import Bench


def specs_of(saved: Saved, path: Path) -> Path | None:
    """The folder that the failure came from, or None for the built-in library."""
    for folder in saved.specs:
        if folder.is_dir():
            return folder
    if saved.specs:
        fix = f"name their folder, as in `shaderloom replay {path} SPECS`"
        raise Error(f"{path}: its specs are no longer at {saved.specs[-1]}\n  fix: {fix}")
    return None


class Replay:
    """The cases of a saved failure, each with how it fails now, if it does."""

    def __init__(self, saved: Saved, source: Source, device: Device) -> None:
        self._saved, self._source, self._device = saved, source, device
        self._subject = select(source, Options(op=saved.op, variant=saved.variant))[0][0]

    def run(self) -> Iterator[tuple[str, Failure | None]]:
        """Each where it was found: on the device, or in the sanitizer."""
        for case in self._saved.cases:
            yield self._on_host(case) if case.lanes else self._on_device(case, repeats=3)

    def run_once(self) -> tuple[str, Failure | None]:
        """The smallest, a single time on the device, so that its prints come once."""
        return self._on_device(self._saved.cases[0], repeats=1)

    def _on_device(self, case: SavedCase, repeats: int) -> tuple[str, Failure | None]:
        """A software driver is given the constants that the GPU had."""
        info, source, bench = self._device.info, self._source, Bench(self._device)
        info = replace(info, kind=case.kind) if info.kind == "cpu" else info
        extensions = [source.library] if source.library.extends else []
        dispatcher = Dispatcher(info, open_library(None).library, extensions)
        written = _choice(self._subject, dispatcher, case)  # with nothing added for a debugger
        dispatcher.watch = self._device.context.dispatcher.watch
        choice = _choice(self._subject, dispatcher, case)
        oracle = self._oracle(choice, case)
        try:
            Screen(self._sanitizer(case), self._subject).admit(written, oracle)
        except Hangs as hangs:
            return str(hangs.failure), hangs.failure
        with bench.holding():
            finding = bench.fault(choice, oracle, 1 if case.hardship else repeats)
            bench.wait()
        failure = Failure(choice, oracle, finding) if finding else None
        return str(failure or describe(choice.call)), failure

    def _on_host(self, case: SavedCase) -> tuple[str, Failure | None]:
        sanitizer = self._sanitizer(case)
        choice = _choice(self._subject, sanitizer.dispatchers[case.lanes], case)
        verdict = sanitizer.replay(choice, self._oracle(choice, case), case.lanes, case.use)
        if verdict.unchecked and not verdict.mistake:
            raise Error(f"{describe(choice.call)}: {verdict.unchecked}")
        return verdict.mistake or describe(choice.call), verdict.failure

    def _sanitizer(self, case: SavedCase) -> Sanitizer:
        effort = EFFORTS["thorough"]
        return Sanitizer(self._device.info, self._source, effort, case.seed, alone=True)

    def _oracle(self, choice: Choice, case: SavedCase) -> Oracle:
        inputs = [case.inputs.get(operand.name) for operand in choice.call.op.inputs]
        oracle = Oracle(self._subject, choice.call, case.seed, inputs=inputs)
        return with_inputs(oracle, case.hardship, inputs) if case.hardship else oracle


def _choice(subject: Subject, dispatcher: Dispatcher, case: SavedCase) -> Choice:
    op, info = subject.op, dispatcher.device
    known = {operand.name for operand in op.inputs} | {attr.name for attr in op.attrs}
    if gone := (case.forms.keys() | case.attrs.keys()) - known:
        fix = "run `shaderloom check` again"
        raise Error(f"`{op.name}` no longer has `{min(gone)}`\n  fix: {fix}")
    forms = [case.forms.get(operand.name) for operand in op.inputs]
    call = bind(op, forms, [case.attrs.get(attr.name) for attr in op.attrs], info)
    candidate = dispatcher.candidate(subject.library, subject.variant)
    if dispatcher.watch:
        watched = dispatcher.watch(subject.library, op.name, subject.variant)
        candidate = candidate._replace(variant=watched)
    if choice := dispatcher.attempt(call, candidate, ()):
        return choice
    reason = dispatcher.refusal(call, candidate)
    raise Error(f"{subject.variant.name} cannot run {call} on {info.name}: {reason}")
