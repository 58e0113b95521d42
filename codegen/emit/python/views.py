"""An op's launches with the views that a graph gives them, where the model has dense operands."""

from dataclasses import replace

from shaderloom.codegen import model


def with_views(op: model.OpInfo) -> model.OpInfo:
    return replace(op, variants=tuple(map(_variant, op.variants)))


def _variant(variant: model.VariantInfo) -> model.VariantInfo:
    # A slice of the whole list makes it a term, which is then looked up only once.
    views = {
        model.view_name(each.operand): ("slice", ("view", each.operand), 0)
        for each in variant.strided
    }
    steps = []
    for step in variant.steps:
        let = tuple((name, views.get(name, value)) for name, value in step.launch.let)
        steps.append(replace(step, launch=replace(step.launch, let=let)))
    return replace(variant, steps=tuple(steps))
