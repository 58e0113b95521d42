"""The steps that the toolkit adds around a kernel's own, to start or convert its tensors.

They are ordinary steps of the variant, so every host runs them at every call.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shaderloom.codegen.errors import Place

from . import schema
from .operands import Operand, described
from .scopes import Scope
from .signatures import shaped


class OwnStep(NamedTuple):
    key: str
    model: schema.StepSpec
    wgsl: str
    cause: str  # the field of the kernel that an error in it points to


@dataclass
class OwnSteps:
    first: list[OwnStep] = field(default_factory=list)
    last: list[OwnStep] = field(default_factory=list)
    scratch: dict[str, Operand] = field(default_factory=dict)
    seen: dict[str, Operand] = field(default_factory=dict)  # as the kernel's own steps see each
    when: list[str] = field(default_factory=list)

    def widen(self, own: Operand, layout: str, scope: Scope, place: Place) -> Operand:
        """Add a scratch tensor that holds an operand's elements in 32 bits each."""
        name, dtype = f"{own.name}_wide", own.element.computed
        wide = Operand(name, dtype, layout, "scratch", name, words=dtype == "bool")
        scope.add(described(shaped(scope, name, [f"...{own.name}.shape"], place), wide))
        self.scratch[name] = wide
        return wide

    def show_as_words(self, own: Operand, scope: Scope, place: Place) -> None:
        """Let the kernel see a buffer of bools as 32-bit words."""
        name = own.name
        if own.role == "scratch":
            self.scratch[name] = self.seen[name] = replace(own, words=True)
            return
        wide = self.widen(own, own.layout, scope, place)
        self.seen[name] = replace(own, source=wide.name, words=True, strided=False)
        if own.role != "output":
            self.first.append(filling(f"initial_{name}", wide, f"load_{name}(i)", "template"))
        if own.role != "input":
            self.last.append(filling(f"final_{name}", own, f"load_{wide.name}(i)", "template"))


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


def filling(
    key: str,
    target: Operand,
    value: str,
    cause: str,
    params: dict[str, dict[str, str]] | None = None,
) -> OwnStep:
    fields: dict[str, object] = {"template": f"{key}.wgsl", "params": params or {}}
    kind = target.element.computed
    function = f"(i: u32) -> {kind} {{\n  return {value};\n}}\n"
    if target.texture or target.element.packed or target.arrangement.permuted:
        fields["writes"], wgsl = target.name, f"fn element{function}"
    else:
        fields |= {"workgroup": 128, "grid": f"ceil_div({target.name}.size, 1024)"}
        wgsl = f"fn filler{function}" + _STREAM.replace("TYPE", kind).replace("NAME", target.name)
    return OwnStep(key, schema.StepSpec.model_validate(fields), wgsl, cause)
