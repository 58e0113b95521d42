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


#: Each thread fills eight elements, and works all of them out before its first store.
_STREAM = """
fn run(group: vec3u, local_index: u32) {
  let first = group.x * 1024u + local_index;
  var values: array<TYPE, 8>;
  for (var i = 0u; i < 8u; i++) {
    values[i] = filler(min(first + i * 128u, params.NAME_size - 1u));
  }
  for (var i = 0u; i < 8u; i++) {
    if first + i * 128u < params.NAME_size {
      store_NAME(first + i * 128u, values[i]);
    }
  }
}
"""


def _filling(
    key: str, target: Operand, value: str, params: dict[str, dict[str, str]] | None = None
) -> OwnStep:
    fields: dict[str, object] = {"template": f"{key}.wgsl", "params": params or {}}
    kind = target.element.computed
    function = f"(i: u32) -> {kind} {{\n  return {value};\n}}\n"
    if target.texture or target.element.packed or target.arrangement.permuted:
        fields["writes"], wgsl = target.name, f"fn element{function}"
    else:
        fields |= {"workgroup": 128, "grid": f"ceil_div({target.name}.size, 1024)"}
        wgsl = f"fn filler{function}" + _STREAM.replace("TYPE", kind).replace("NAME", target.name)
    return OwnStep(key, schema.StepSpec.model_validate(fields), wgsl)
