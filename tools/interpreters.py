"""Bypassing the interpreter of programs in an export, as the runtime does at a pipeline."""

from collections.abc import Collection
from dataclasses import replace

from shaderloom.codegen import model
from shaderloom.runtime.dispatch import bypass


def without_interpreters(
    library: model.Library, fused: Collection[str] = (), *, spirv: bool
) -> model.Library:
    """A variant that no call gives a program is quicker to build. `fused` has the others' keys.

    With `spirv` that is changed too, and so are the keys, by which a C++ device shares pipelines.
    """
    code = dict(library.code)

    def step_of(step: model.StepInfo) -> model.StepInfo:
        own = code[step.name]
        wgsl = own.wgsl and bypass.bypassed_wgsl(own.wgsl.encode()).decode()
        module = bypass.bypassed_spirv(own.spirv) if spirv else own.spirv
        code[step.name] = replace(own, wgsl=wgsl, spirv=module)
        return replace(step, key=f"{int(step.key, 16) ^ 1:016x}") if spirv else step

    def variant_of(variant: model.VariantInfo) -> model.VariantInfo:
        if variant.key in fused or not variant.runs_program:
            return variant
        return replace(variant, steps=tuple(map(step_of, variant.steps)))

    ops = tuple(replace(op, variants=tuple(map(variant_of, op.variants))) for op in library.ops)
    return model.Library(ops, code)
