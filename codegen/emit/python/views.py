"""An op's launches with the views that a graph gives them, where the model has dense operands."""

from dataclasses import replace

from shaderloom.codegen import model


def with_views(op: model.OpInfo) -> model.OpInfo:
    return replace(op, variants=tuple(map(_variant, op.variants)))


def _variant(variant: model.VariantInfo) -> model.VariantInfo:
    operands = [each.operand for each in variant.strided]
    return replace(variant, steps=tuple(_step(step, operands) for step in variant.steps))


def _step(step: model.StepInfo, operands: list[str]) -> model.StepInfo:
    # A slice of the whole list makes it a term, which is then looked up only once.
    views = {
        model.view_name(operand, item): ("slice", ("view", operand, item), 0)
        for operand in operands
        for item in (range(step.together) if operand == step.each else [None])
    }
    let = tuple((name, views.get(name, value)) for name, value in step.launch.let)
    return replace(step, launch=replace(step.launch, let=let))
