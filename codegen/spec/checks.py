"""The `check` fields of a spec. They shape no output, but their mistakes are told with the rest."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, Problem, fail, suggest

from . import schema
from .signatures import Signature, collecting
from .specs import Spec

Locate = Callable[..., Place]


def applying(spec: Spec, kernels: Iterable[str]) -> list[tuple[schema.Check, Locate]]:
    """The op's field, then an extension's, then each kernel's, with where their parts are."""
    found: list[tuple[schema.Check, Locate]] = [
        (spec.op.check, partial(spec.op_document.place, "check"))
    ]
    if spec.extends:
        own = schema.Check.model_validate(spec.document.data.get("check", {}))
        found.append((own, partial(spec.document.place, "check")))
    for name in kernels:
        at = partial(spec.document.place, "kernels", name, "check")
        found.append((spec.kernels[name].check, at))
    return found


def problems(signature: Signature) -> list[Problem]:
    found: list[Problem] = []
    for check, at in applying(signature.spec, signature.spec.kernels):
        for name, ends in check.ranges.items():
            with collecting(found):
                _range(signature, name, ends, at("ranges", name))
        inputs = signature.spec.op.inputs
        for name in check.prepare:
            if name not in inputs:
                cause = f"`{name}` is not an input of `{signature.spec.name}`"
                found.append(Problem(at("prepare", name), cause, suggest(name, inputs)))
        written = [*signature.spec.op.outputs, *(n for n, i in inputs.items() if i.update)]
        for name in check.compare:
            if name not in written:
                cause = f"`{name}` is neither an output of `{signature.spec.name}` nor updated"
                found.append(Problem(at("compare", name), cause, suggest(name, written)))
        for index, case in enumerate(check.cases):
            with collecting(found):
                _case(signature.spec.op, case, partial(at, "cases", index))
    return found


def _known(op: schema.OpSpec, name: str, place: Place) -> None:
    if name not in op.inputs and name not in op.attrs:
        cause = f"`{name}` is neither an input nor an attr of `{op.op}`"
        raise fail(place, cause, suggest(name, [*op.inputs, *op.attrs]))


def _range(signature: Signature, name: str, ends: list[str], place: Place) -> None:
    op = signature.spec.op
    _known(op, name, place)
    low, high = (signature.scope.compile(end, place, x.FLOAT) for end in ends)
    if name in op.attrs and not (low.static and high.static):
        raise fail(place, f"the range of the attr `{name}` is two numbers")
    if low.static and high.static and not -math.inf < low.value <= high.value < math.inf:
        raise fail(place, f"the range of `{name}` is empty", "write it as [low, high]")


def _case(op: schema.OpSpec, case: dict[str, Any], at: Locate) -> None:
    for name in case:
        _known(op, name, at(name))
    for name, operand in op.inputs.items():
        if (given := case.get(name)) is None:
            if not operand.optional:
                raise fail(at(), f"the case gives no shape for `{name}`", f"add `{name}: [...]`")
            continue
        shapes = given if operand.variadic else [given]
        if not (isinstance(shapes, list) and shapes and all(map(_is_shape, shapes))):
            example = "[[2, 3], [4, 3]]" if operand.variadic else "[2, 3]"
            raise fail(at(name), f"{given!r:.60} is not a shape for `{name}`", f"write {example}")


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(type(size) is int and size >= 0 for size in value)
