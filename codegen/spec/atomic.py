"""A kernel's `atomic` tensors: the steps that start them and, where they are widened, end them.

WGSL has atomics on 32-bit words in buffers alone. Any other tensor is accumulated in a scratch
tensor of that kind.
"""

from dataclasses import replace
from functools import partial

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest

from . import schema
from .operands import Operand
from .own_steps import OwnSteps, filling
from .scopes import Scope

#: What YAML's `.inf` and `-.inf` arrive as. Neither an expression nor WGSL can spell them.
_INFINITIES = {"inf": "infinity()", "-inf": "-infinity()"}


def accumulate(
    added: OwnSteps,
    name: str,
    initial: str,
    op: schema.OpSpec,
    operands: dict[str, Operand],
    scope: Scope,
    place: Place,
) -> None:
    single = {n: o for n, o in operands.items() if not (n in op.inputs and op.inputs[n].variadic)}
    written = [n for n, operand in single.items() if operand.role != "input"]
    if name not in written:
        cause = f"`{name}` is not an output, a scratch tensor or an input that is updated"
        raise fail(place, cause, suggest(name, written))
    own = target = operands[name]
    if own.texture or own.element.nbytes < 4:
        target = added.widen(own, "row_major", scope, place)
        added.last.append(filling(f"final_{name}", own, f"load_{target.name}(i)", "atomic"))
    added.seen[name] = replace(target, name=name, atomic=True)

    key, kind = f"initial_{name}", own.element.computed
    start = partial(filling, key, target, cause="atomic")
    if initial in single and initial in op.inputs:
        if initial != name:
            added.when.append(f"{initial}.size == {name}.size")
        if initial != target.name:
            added.first.append(start(f"{kind}(load_{initial}(i))"))
    elif initial in _INFINITIES and kind == "f32":
        added.first.append(start(_INFINITIES[initial]))
    else:
        wanted = {"f32": x.FLOAT, "bool": x.BOOL}.get(kind, x.INT)
        scope.compile(initial, place, wanted)
        params = {key: {"value": initial, "type": kind}}
        added.first.append(start(f"{kind}(params.{key})", params=params))
