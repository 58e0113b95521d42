"""Baking a device's fitted costs into the model's scores."""

from collections.abc import Mapping
from dataclasses import replace

from shaderloom.codegen import model
from shaderloom.codegen.package.lowering import literal


def bake_costs(
    op: model.OpInfo, device: str, fitted: Mapping[str, Mapping[str, float]]
) -> model.OpInfo:
    """`fitted` has the terms of each variant that they are for, by its name.

    As with a table, they apply where the host names this device or names none.
    """
    names = (("==", ("device", "name"), ("word", name)) for name in (device, ""))
    applies = ("or", *names)
    variants = []
    for variant in op.variants:
        present = dict(variant.score.let)
        terms = {
            term: ("if", applies, literal(value)[0], present[model.cost_name(term)])
            for term, value in fitted.get(variant.name, {}).items()
            if model.cost_name(term) in present
        }
        variants.append(replace(variant, score=model.with_costs(variant.score, terms)))
    return replace(op, variants=tuple(variants))
