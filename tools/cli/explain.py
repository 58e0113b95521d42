"""`shaderloom explain`."""

import argparse
from collections.abc import Iterator, Sequence

from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.calls import Call, bind
from shaderloom.runtime.dispatch.dispatcher import Candidate, Dispatcher, score
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form, same_bytes
from shaderloom.runtime.registry_v1 import Library
from shaderloom.tools import call_syntax, library, profiles
from shaderloom.tools.check.absent.shaders import Inspector

from .list import print_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", help="the op's name")
    call_syntax.add_arguments(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--backend", choices=list(BACKENDS), help="default: the best available")
    profiles.add_argument(where)
    library.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    profile = None if args.profile is None else profiles.read_profile(args.profile)
    source = library.open_library(args.library)
    home = source.home(args.op)
    if profile is None:
        with Device(args.backend, libraries=source.extensions) as device:
            return _explain(args, home, device.context.dispatcher, None)
    extensions = [source.library] if source.extensions else []
    dispatcher = Dispatcher(profile.device, library.open_library(None).library, extensions)
    with Inspector(profile) as inspector:
        return _explain(args, home, dispatcher, inspector)


def _explain(
    args: argparse.Namespace, home: Library, dispatcher: Dispatcher, inspector: Inspector | None
) -> int:
    op, info = home.op(args.op), dispatcher.device
    inputs, attrs = call_syntax.parse(op, args.words, args.dtype, args.layout, info)
    call = bind(op, inputs, attrs, info)
    results = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in call.outputs)
    print(f"{call} -> {results}" if results else call)
    print(f"{'as' if inspector else 'on'} {info.backend}: {info.name}\n")
    if op.view:
        print(f"{op.name} is a view of `{op.view}`: nothing runs")
        return 0
    try:
        chosen = dispatcher.choose(home, op.name, inputs, attrs)
    except Error:
        chosen = None
    rows = list(_verdicts(dispatcher, home, call, chosen))
    print_table(_with_usage(rows, dispatcher, home, call, inspector) if inspector else rows)
    if chosen is None:
        raise Error("no variant applies")
    print("", *_plan(chosen), sep="\n")
    if inspector is None:
        return 0
    verdict = inspector.inspect([chosen])
    print("", verdict.detail or "its shaders are valid there", inspector.note, sep="\n")
    return int(verdict.status == "failed")


def _with_usage(
    rows: list[tuple[str, str, str]],
    dispatcher: Dispatcher,
    home: Library,
    call: Call,
    inspector: Inspector,
) -> Sequence[Sequence[str]]:
    """With a column for the variants that compete: their registers and spills, or a flaw."""
    candidates = {each.variant.name: each for each in dispatcher.candidates(home, call.op.name)}
    winner = next((candidates[name] for result, name, _ in rows if result == "won"), None)
    cells = {}
    for result, name, _ in rows:
        if winner and result != "ruled out":
            layouts = {each.variant.axes["layout"] for each in (winner, candidates[name])}
            if len(layouts) == 1 and (choice := dispatcher.attempt(call, candidates[name], ())):
                verdict = inspector.inspect([choice])
                cells[name] = "INVALID" if verdict.status == "failed" else str(verdict.usage or "")
    if not any(cells.values()):
        return rows
    return [(result, name, cells.get(name, ""), reason) for result, name, reason in rows]


def _verdicts(
    dispatcher: Dispatcher, home: Library, call: Call, chosen: Choice | None
) -> Iterator[tuple[str, str, str]]:
    able, refused, other_dtypes = [], [], []
    for candidate in dispatcher.candidates(home, call.op.name):
        name, axes = candidate.variant.name, candidate.variant.axes
        reason = dispatcher.refusal(call, candidate)
        if reason is None:
            able.append(candidate)
        elif any(axes.get(axis, dtype) != dtype for axis, dtype in call.dtypes.items()):
            other_dtypes.append(("ruled out", name, reason))
        else:
            refused.append(("ruled out", name, reason))
    if chosen:
        default = dispatcher.untuned(home, call, None)
        tuned = chosen.variant is not default.variant or chosen.dispatches != default.dispatches
        reason = "the tuning table names it" if tuned else _why_won(call, default, able, home)
        if not tuned and dispatcher.fitted_costs(default.library, call.op.name):
            reason += _effect_of_fit(dispatcher, home, default)
        yield "won", chosen.variant.name, reason
        others = [candidate for candidate in able if candidate.variant is not chosen.variant]
        others.sort(key=lambda c: (not _alike(c, default), -score(c.variant, call)))
        for other in others:
            yield "lost", other.variant.name, _why_lost(call, other, default, home)
    yield from refused
    if chosen and len(other_dtypes) > 1:
        yield "ruled out", f"{len(other_dtypes)} more", "they are for other dtypes"
    else:
        yield from other_dtypes


def _effect_of_fit(dispatcher: Dispatcher, home: Library, default: Choice) -> str:
    unfitted = dispatcher.with_costs(None).untuned(home, default.call, None).variant
    if unfitted.key == default.variant.key:
        return ", with or without this device's fitted costs"
    return f", by this device's fitted costs; without them {unfitted.name} would win"


def _alike(candidate: Candidate, default: Choice) -> bool:
    """Whether only the score stood between a variant and the winner."""
    same_layout = candidate.variant.axes["layout"] == default.variant.axes["layout"]
    return same_layout and candidate.library is default.library


def _why_won(call: Call, default: Choice, able: list[Candidate], home: Library) -> str:
    if len(able) == 1:
        return "it is the only one that applies"
    if default.library is not home:
        return "it applies, and an extension comes before the op's own variants"
    if sum(_alike(candidate, default) for candidate in able) == 1:
        return f"it is the only one that applies in {default.variant.axes['layout']}"
    return f"its score, {score(default.variant, call):g}, is the highest"


def _why_lost(call: Call, other: Candidate, default: Choice, home: Library) -> str:
    if other.variant is default.variant:
        return "it would win without the tuning table"
    if other.library is home and default.library is not home:
        return "an extension comes first"
    if not _alike(other, default):
        return f"{default.variant.axes['layout']} comes before {other.variant.axes['layout']} here"
    own, best = score(other.variant, call), score(default.variant, call)
    if own == best:
        return f"its score, {own:g}, ties, and it is declared later"
    return f"its score, {own:g}, is under {best:g}"


def _plan(choice: Choice) -> Iterator[str]:
    yield f"key {choice.variant.key:016x}"
    for operand, given in zip(choice.call.op.inputs, choice.call.inputs, strict=True):
        layout = choice.variant.layouts[operand.name]
        if operand.name in choice.prepack:
            yield f"prepacks `{operand.name}` with {choice.prepack[operand.name][0]}"
        elif isinstance(given, Form) and not same_bytes(given.shape, given.layout, layout):
            yield f"converts `{operand.name}` from {given.layout} to {layout}"
    for name, form in choice.scratch.items():
        yield f"scratch `{name}`: {form.dtype}{list(form.shape)}"
    for dispatch in choice.dispatches:
        grid, workgroup = ("x".join(map(str, s)) for s in (dispatch.grid, dispatch.workgroup))
        yield f"dispatches {dispatch.step.name}: grid {grid}, workgroup {workgroup}"
