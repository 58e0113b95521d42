"""Giving a variant that was built with no bounds checks the params that those read."""

import struct
from collections.abc import Callable
from dataclasses import replace

from shaderloom.codegen.wgsl.bounds import free_binding
from shaderloom.runtime.formats import Extent, Form
from shaderloom.runtime.registry_v1 import Binding, Env, Launch, Step, Variant

BOUND_BYTES = 16

#: Of an operand whose size no rule gives. Its accesses are held to its storage alone.
_UNKNOWN = (0x7FFF_0000,) * 3


def with_bounds(variant: Variant) -> Variant:
    if all(step.bounds_checks for step in variant.steps):
        return variant
    return replace(variant, steps=tuple(_with_bounds(variant, step) for step in variant.steps))


def _with_bounds(variant: Variant, step: Step) -> Step:
    if step.bounds_checks:
        return step
    bindings = sorted(step.bindings, key=lambda binding: binding.binding)
    rules = [_rule(variant, step, binding) for binding in bindings]

    def launch(env: Env, item: int, workgroup: Extent) -> Launch:
        own = step.launch(env, item, workgroup)
        bounds = (side for rule in rules for side in rule(env, item))
        return own._replace(params=(*own.params, *bounds))

    size = struct.calcsize(step.params)
    return replace(
        step,
        params=f"{step.params}{-size % 16}x{'3I4x' * len(bindings)}",
        launch=launch,
        bounds_checks=True,
        params_binding=step.params_binding if size else free_binding([b.binding for b in bindings]),
    )


def _rule(variant: Variant, step: Step, binding: Binding) -> Callable[[Env, int], Extent]:
    """A buffer's size in bytes and two zeros, or a texture's extent."""
    name = binding.operand
    if any(how.operand == name for how in variant.prepack):
        return lambda env, item: _UNKNOWN
    scratch = next((rule for own, _, rule in variant.scratch if own == name), None)
    layout = variant.layouts.get(name, "row_major")

    def bound(env: Env, item: int) -> Extent:
        shape = scratch(env) if scratch else getattr(env, name)
        place = min(item + binding.item, len(shape) - 1) if name == step.each else 0
        if view := env._views.get((name, place)):
            shape = (view[3],)
        elif name == step.each:
            shape = shape[place]
        form = Form(shape, binding.dtype, layout if binding.texture else "row_major")
        return form.extent or (min(form.nbytes, 0xFFFF_0000), 0, 0)

    return bound
