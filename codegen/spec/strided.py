"""A kernel's `strided` to the names by which its shaders find an operand inside a larger buffer.

`NAME_view` is a list that the runtime may replace. Its definition is that of a dense operand, so
eager calls and exported hosts need to know nothing of views. `registry_v1.DENSE` explains it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.model import DENSE_VIEW, view_name

from . import schema
from .operands import Operand
from .scopes import Scope, Symbol


@dataclass(frozen=True)
class Needs:
    """What a variant needs of the view of one operand."""

    operand: str
    rule: Expr  # a list of `run`, `align`, `pitch` and `lines`


def mark(
    op: schema.OpSpec,
    kernel: schema.KernelSpec,
    operands: dict[str, Operand],
    at: Callable[..., Place],
) -> dict[str, Operand]:
    """The operands, with those marked that a variant takes views of. A texture has none."""
    known = op.inputs | op.outputs
    further = [name for name, each in operands.items() if each.role == "input"]  # a program's too
    marked = dict(operands)
    for name in kernel.strided:
        place, model = at("strided", name), known.get(name)
        if model is None and name not in further:
            raise fail(place, f"no operand `{name}`", suggest(name, known))
        own = isinstance(model, schema.InputSpec) and model.update
        if own or name in kernel.prepack or name in kernel.atomic:
            cause = f"`{name}` is updated, prepacked or atomic, so it cannot be strided"
            raise fail(place, cause, "remove it from `strided`")
        marked[name] = replace(operands[name], strided=not operands[name].texture)
    return marked


def define(
    kernel: schema.KernelSpec,
    operand: Operand,
    scope: Scope,
    at: Callable[..., Place],
    *,
    item: bool = False,
) -> None:
    """Add the names for one operand, or for an `item` of a variadic one."""
    if not operand.strided:
        return
    place, view = at("strided", operand.source), view_name(operand.name)
    given = view_name(operand.source, operand.item) if item else view
    scope.add(Symbol(given, place, x.named(given, x.INTS), x.constant(DENSE_VIEW), local=True))
    if given != view:
        scope.define(view, place, schema.Value(value=given))
    pitch = kernel.strided[operand.source].pitch
    for key, text, length in (
        (f"{view}_runs", f"{view}[0]", None),
        (f"{view}_ends", f"{view}[1:3]", 2),
        (f"{view}_spans", f"{view}[5:9]", 4),
        (f"{view}_moves", f"{view}[9:13]", 4),
        (f"{operand.name}_pitch", f"{view}[4] if {view}[0] > 0 else {pitch}", None),
    ):
        scope.define(key, place, schema.Value(value=text, length=length))


def needs_of(
    kernel: schema.KernelSpec,
    operands: dict[str, Operand],
    scope: Scope,
    at: Callable[..., Place],
) -> Iterator[Needs]:
    for name, needs in kernel.strided.items():
        if operands[name].strided:
            text = f"[{needs.run}, {needs.align}, {needs.pitch}, {needs.lines}]"
            yield Needs(name, scope.compile(text, at("strided", name), x.INTS))
