"""Running a generated package of format 1, whose shaders hold each bool in a 32-bit word.

Such a shader is given scratch tensors in place of its buffers of bools. The built-in `cast` fills
those of the inputs before it, and those that it wrote are cast back after it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import Binding, Variant

from .launches import Choice, Dispatch

#: How the built-in `cast` turns a tensor into a dtype.
Cast = Callable[[Form, str], Choice]


def has_bools(variant: Variant) -> bool:
    return any(binding.dtype == "bool" for step in variant.steps for binding in step.bindings)


def migrated(choice: Choice, inputs: dict[str, list[Form]], cast: Cast) -> Choice:
    """`inputs` has the form of each item of each input, as the variant is given it."""
    names = (name for name, _ in choice.call.op.outputs)
    forms = inputs | {name: [form] for name, form in zip(names, choice.outputs, strict=True)}
    scratch = {
        name: form._replace(dtype="u32") if form.dtype == "bool" else form
        for name, form in choice.scratch.items()
    }
    before, own, after = dict[str, list[Dispatch]](), [], dict[str, list[Dispatch]]()
    for dispatch in choice.dispatches:
        bindings = list(dispatch.step.bindings)
        for place, binding in enumerate(bindings):
            name = binding.operand
            if binding.dtype != "bool" or binding.texture or not (items := forms.get(name)):
                continue
            item = min(dispatch.item + binding.item, len(items) - 1)
            wide, shape = f"{name} {item} as words", (prod(items[item].shape),)
            scratch[wide] = Form(shape, "u32", "row_major")
            bindings[place] = binding._replace(operand=wide, item=0)
            if name in inputs:
                widening = cast(Form(shape, "bool", "row_major"), "u32")
                before[wide] = _borrowed(widening, name, wide, item)
            if binding.writable:
                after[wide] = _borrowed(cast(scratch[wide], "bool"), wide, name, item)
        own.append(_rebound(dispatch, bindings))
    dispatches = (each for group in (*before.values(), own, *after.values()) for each in group)
    variant = replace(choice.variant, strided=())
    return replace(choice, variant=variant, scratch=scratch, dispatches=tuple(dispatches))


def _borrowed(cast: Choice, source: str, target: str, item: int) -> list[Dispatch]:
    operands = {"x": source, "y": target}
    return [
        _rebound(
            replace(each, item=item, origin=cast),
            [binding._replace(operand=operands[binding.operand]) for binding in each.step.bindings],
        )
        for each in cast.dispatches
    ]


def _rebound(dispatch: Dispatch, bindings: Sequence[Binding]) -> Dispatch:
    if tuple(bindings) == dispatch.step.bindings:
        return dispatch
    return replace(dispatch, step=replace(dispatch.step, bindings=tuple(bindings)))
