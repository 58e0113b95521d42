"""The params that tell a user's shader where each of its tensors ends.

`wgsl.bounds` and `spirv.bounds` add the checks that read them. As they are params like any other,
a graph that is resized patches them in place, and an exported host needs to know nothing of them.
"""

from dataclasses import replace

from shaderloom.codegen.spec.operands import Operand
from shaderloom.codegen.spec.variants import Variant
from shaderloom.codegen.wgsl.bounds import free_binding

from .params import Param
from .source import Shader

#: No rule knows the size of what prepacking makes, so the end of its storage has to serve.
_UNKNOWN = 0xFFFFFFF0


def with_bounds(variant: Variant, shader: Shader) -> Shader:
    bindings = sorted(shader.bindings, key=lambda binding: binding.index)
    if not bindings:
        return shader
    if shader.raw and not shader.params:
        shader = replace(shader, params_binding=free_binding([b.index for b in bindings]))
    place, params, packing = variant.place(*shader.step.keys), list(shader.params), shader.packing
    for binding in bindings:
        rules = _rules(variant, binding.operand)
        for lane, rule in zip("xyz", rules, strict=False):
            value = shader.scope.compile(rule, place)
            params.append(Param(f"bounds_{binding.index}_{lane}", "u32", value))
        packing += f"{len(rules)}I{16 - 4 * len(rules)}x"
    return replace(shader, params=tuple(params), packing=packing)


def _rules(variant: Variant, operand: Operand) -> list[str]:
    """An expression for a buffer's bytes, or one for each side of a texture."""
    name, sides = operand.name, range(operand.arrangement.dimensions)
    if name in variant.prepack:
        return [str(_UNKNOWN) for _ in sides]
    if operand.texture:
        rules = [f"texels({name}.shape, {name}.layout)[{side}]" for side in sides]
    else:
        rules = [f"{name}.size * {operand.element.nbytes}"]
    given = variant.signature.spec.op.inputs.get(name)
    return [f"{rule} if has_{name} else 0" for rule in rules] if given and given.optional else rules
