"""A kernel's `atomic` tensors: the steps that start them and, where they are widened, end them.

These are ordinary steps of the variant, so every host runs them at every call. WGSL has atomics on
32-bit words in buffers alone. Any other tensor is accumulated in a scratch tensor of that kind.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest

from . import schema
from .operands import Operand, described
from .scopes import Scope
from .signatures import shaped

#: What YAML's `.inf` and `-.inf` arrive as. Neither an expression nor WGSL can spell them.
_INFINITIES = {"inf": "infinity()", "-inf": "-infinity()"}


class OwnStep(NamedTuple):
    """A step that the toolkit writes."""

    key: str
    model: schema.StepSpec
    wgsl: str


@dataclass
class Accumulation:
    first: list[OwnStep] = field(default_factory=list)
    last: list[OwnStep] = field(default_factory=list)
    scratch: dict[str, Operand] = field(default_factory=dict)
    seen: dict[str, Operand] = field(default_factory=dict)  # as the kernel's own steps see each
    when: list[str] = field(default_factory=list)

    def add(
        self,
        name: str,
        initial: str,
        op: schema.OpSpec,
        operands: dict[str, Operand],
        scope: Scope,
        place: Place,
    ) -> None:
        single = {
            n: o for n, o in operands.items() if not (n in op.inputs and op.inputs[n].variadic)
        }
        written = [n for n, operand in single.items() if operand.role != "input"]
        if name not in written:
            cause = f"`{name}` is not an output, a scratch tensor or an input that is updated"
            raise fail(place, cause, suggest(name, written))
        own = target = operands[name]
        if own.texture or own.element.nbytes < 4:
            wide = f"{name}_wide"
            dtype = own.dtype if own.element.nbytes == 4 else own.element.computed
            target = self.scratch[wide] = Operand(wide, dtype, "row_major", "scratch", wide)
            scope.add(described(shaped(scope, wide, [f"...{name}.shape"], place), target))
            self.last.append(_filling(f"final_{name}", own, f"load_{wide}(i)"))
        self.seen[name] = replace(target, name=name, atomic=True)

        key, kind = f"initial_{name}", own.element.computed
        if initial in single and initial in op.inputs:
            if initial != name:
                self.when.append(f"{initial}.size == {name}.size")
            if initial != target.name:
                self.first.append(_filling(key, target, f"{kind}(load_{initial}(i))"))
        elif initial in _INFINITIES and kind == "f32":
            self.first.append(_filling(key, target, _INFINITIES[initial]))
        else:
            wanted = {"f32": x.FLOAT, "bool": x.BOOL}.get(kind, x.INT)
            scope.compile(initial, place, wanted)
            params = {key: {"value": initial, "type": kind}}
            self.first.append(_filling(key, target, f"{kind}(params.{key})", params))


def _filling(
    key: str, target: Operand, value: str, params: dict[str, dict[str, str]] | None = None
) -> OwnStep:
    fields = {"template": f"{key}.wgsl", "writes": target.name, "params": params or {}}
    wgsl = f"fn element(i: u32) -> {target.element.computed} {{\n  return {value};\n}}\n"
    return OwnStep(key, schema.StepSpec.model_validate(fields), wgsl)
