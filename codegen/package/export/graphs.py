"""Ops as a compiled model calls them: a program and views are further inputs and attrs."""

from dataclasses import replace
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.expressions import INT, INTS
from shaderloom.codegen.spec import programs

_WORDS = len(model.DENSE_VIEW)
_ANY_LENGTH = 2**31


def for_calls(op: model.OpInfo) -> model.OpInfo:
    """Without what only a graph uses."""
    return replace(op, variants=tuple(replace(v, strided=()) for v in op.variants), movement=None)


def for_graphs(op: model.OpInfo) -> model.OpInfo:
    return _with_views(_with_program(op, op.program) if op.program else op)


def _attr(name: str, kind: str, default: Any, **lengths: int) -> model.AttrInfo:
    length, most = lengths.get("length"), lengths.get("most")
    return model.AttrInfo(name, kind, default, (), length, most, None, None, "", internal=True)


def _with_program(op: model.OpInfo, program: model.Program) -> model.OpInfo:
    inputs = tuple(
        model.InputInfo(
            name=name,
            pattern="...",
            dims=(),
            lead=True,
            dtype=f"{name}_dtype" if program.alone else op.outputs[0].dtype,
            optional=True,
            variadic=False,
            broadcast=program.alone,
            independent=not program.alone,
            update=False,
            doc="",
            internal=True,
        )
        for name in program.operands
    )
    attrs = (
        _attr(programs.STEPS, "u32", (0,) * program.steps, length=program.steps),
        _attr(programs.SCALARS, "u32", (0,) * program.scalars, length=program.scalars),
        _attr(programs.ON_INPUT, "bool", False),
    )
    unread = dict.fromkeys(program.operands, "row_major")
    return replace(
        op,
        inputs=op.inputs + inputs,
        attrs=op.attrs + attrs,
        derive=op.derive[1:],  # the first stage gives a call an empty program
        variants=tuple(replace(v, layouts={**unread, **v.layouts}) for v in op.variants),
    )


def _with_views(op: model.OpInfo) -> model.OpInfo:
    """An operand's attr has the described views of all its items, one after another, or of none."""
    operands = dict.fromkeys(each.operand for variant in op.variants for each in variant.strided)
    names = [model.view_name(operand) for operand in operands]
    variants = (
        replace(v, steps=tuple(_step(step, [s.operand for s in v.strided]) for step in v.steps))
        for v in op.variants
    )
    return replace(
        op,
        attrs=(*op.attrs, *(_attr(name, "u32", (), most=_ANY_LENGTH) for name in names)),
        names={**op.names, **dict.fromkeys(names, INTS)},
        variants=tuple(variants),
    )


def _step(step: model.StepInfo, operands: list[str]) -> model.StepInfo:
    views = {}
    for operand in operands:
        given = model.view_name(operand)
        for item in range(step.together) if operand == step.each else [None]:
            start = 0 if item is None else ("*", ("+", ("index",), item), _WORDS)
            own = ("slice", given, start, ("+", start, _WORDS))
            dense = ("list", INT, *model.DENSE_VIEW)
            views[model.view_name(operand, item)] = ("if", ("<", start, ("len", given)), own, dense)
    let = tuple((name, views.get(name, value)) for name, value in step.launch.let)
    return replace(step, launch=replace(step.launch, let=let))
