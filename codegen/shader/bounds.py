"""The params that tell a user's shader where each of its tensors ends.

`wgsl.bounds` and `spirv.bounds` add the checks that read them. As they are params like any other,
a graph that is resized patches them in place, and an exported host needs to know nothing of them.
"""

from dataclasses import replace

from shaderloom.codegen.model import view_name
from shaderloom.codegen.spec import prepacking
from shaderloom.codegen.spec.operands import Operand
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.variants import Variant
from shaderloom.codegen.wgsl.bounds import free_binding

from .params import Param
from .source import Shader


def with_bounds(variant: Variant, shader: Shader) -> Shader:
    bindings = sorted(shader.bindings, key=lambda binding: binding.index)
    if not bindings:
        return shader
    if shader.raw and not shader.params:
        shader = replace(shader, params_binding=free_binding([b.index for b in bindings]))
    place, params, packing = variant.place(*shader.step.keys), list(shader.params), shader.packing
    scope = Scope(shader.scope)
    shapes = {name: prepacking.define_shape(variant, name, scope) for name in variant.prepack}
    for binding in bindings:
        name = binding.operand.name
        rules = _rules(variant, binding.operand, shapes.get(name, f"{name}.shape"))
        for lane, rule in zip("xyz", rules, strict=False):
            value = scope.compile(rule, place)
            params.append(Param(f"bounds_{binding.index}_{lane}", "u32", value))
        packing += f"{len(rules)}I{16 - 4 * len(rules)}x"
    return replace(shader, params=tuple(params), packing=packing, scope=scope)


def _rules(variant: Variant, operand: Operand, shape: str) -> list[str]:
    """An expression for a buffer's bytes, or one for each side of a texture."""
    name, sides = operand.name, range(operand.arrangement.dimensions)
    if operand.texture:
        rules = [f"texels({shape}, {name}.layout)[{side}]" for side in sides]
    else:
        rules = [f"prod({shape}) * {operand.element.nbytes}"]
    if operand.strided:
        view = view_name(name)
        rules = [f"({view}[3] * {operand.element.nbytes} if {view}[0] > 0 else {rules[0]})"]
    given = variant.signature.spec.op.inputs.get(name)
    return [f"{rule} if has_{name} else 0" for rule in rules] if given and given.optional else rules
