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

from .failures import Failure
from .hard import with_inputs
from .options import Options, select
from .oracle import Oracle
from .saved import Saved, SavedCase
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


def replay(
    saved: Saved, source: Source, device: Device, *, once: bool = False
) -> Iterator[tuple[Choice, Failure | None]]:
    """Each case, and how it fails now. With `once`, only the smallest is run, a single time."""
    groups = select(source, Options(op=saved.op, variant=saved.variant))
    subject, bench = groups[0][0], Bench(device)
    for case in saved.cases[: 1 if once else None]:
        choice = _choice(subject, source, device, case)
        inputs = [case.inputs.get(operand.name) for operand in subject.op.inputs]
        oracle = Oracle(subject, choice.call, case.seed, inputs=inputs)
        if case.hardship:
            oracle = with_inputs(oracle, case.hardship, inputs)
        with bench.holding():
            finding = bench.fault(choice, oracle, 1 if once or case.hardship else 3)
            bench.wait()
        yield choice, Failure(choice, oracle, finding) if finding else None


def _choice(subject: Subject, source: Source, device: Device, case: SavedCase) -> Choice:
    """A software driver is given the constants that the GPU had."""
    info, op = device.info, subject.op
    if info.kind == "cpu":
        info = replace(info, kind=case.kind)
    extensions = [source.library] if source.library.extends else []
    dispatcher = Dispatcher(info, open_library(None).library, extensions)
    known = {each.name for each in (*op.inputs, *op.attrs)}
    if gone := (case.forms.keys() | case.attrs.keys()) - known:
        fix = "run `shaderloom check` again"
        raise Error(f"`{op.name}` no longer has `{min(gone)}`\n  fix: {fix}")
    forms = [case.forms.get(operand.name) for operand in op.inputs]
    call = bind(op, forms, [case.attrs.get(attr.name) for attr in op.attrs], info)
    candidate = dispatcher.candidate(subject.library, subject.variant)
    if choice := dispatcher.attempt(call, candidate, ()):
        return choice
    reason = dispatcher.refusal(call, candidate)
    raise Error(f"{subject.variant.name} cannot run {call} on {info.name}: {reason}")
