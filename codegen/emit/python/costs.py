"""An op's costs as one list of numbers, and its scores with or without the numbers in them.

The registry's scores hold the usual costs as constants, which is fastest. A second set reads the
list. So neither a library's other cost files nor the option of a fit slows any device's choices.
"""

from collections.abc import Callable
from dataclasses import replace

from shaderloom.codegen import model
from shaderloom.codegen.model import Tree

#: An entry and one of its terms.
Term = tuple[str, str]


def usual(op: model.OpInfo) -> dict[Term, float]:
    """Each term of the op, in the order of the list."""
    return {
        (costs.entry, term): value for costs in _costs(op) for term, value in costs.usual.items()
    }


def by_device(op: model.OpInfo) -> list[tuple[Tree, tuple[float, ...] | None]]:
    """Each cost file's condition and its list, or None where that is the usual one."""
    entries, common = {costs.entry: costs for costs in _costs(op)}, usual(op)
    files: list[tuple[Tree, tuple[float, ...] | None]] = []
    for index, (condition, _) in enumerate(_costs(op)[0].devices):
        values = tuple(entries[entry].devices[index][1][term] for entry, term in common)
        files.append((condition, None if values == tuple(common.values()) else values))
    return files


def with_usual_costs(op: model.OpInfo) -> model.OpInfo:
    def constant(costs: model.Costs, term: str) -> Tree:
        value = costs.usual[term]
        return value if isinstance(value, int) else ("real", repr(value))

    return _rescored(op, constant)


def with_variable_costs(op: model.OpInfo) -> model.OpInfo:
    places = {term: place for place, term in enumerate(usual(op))}
    return _rescored(op, lambda costs, term: ("cost", places[costs.entry, term]))


def _costs(op: model.OpInfo) -> list[model.Costs]:
    return [variant.costs for variant in op.variants if variant.costs and not variant.tuned_only]


def _rescored(op: model.OpInfo, value: Callable[[model.Costs, str], Tree]) -> model.OpInfo:
    variants = []
    for variant in op.variants:
        if costs := variant.costs:
            terms = {term: value(costs, term) for term in costs.usual}
            variant = replace(variant, score=model.with_costs(variant.score, terms))
        variants.append(variant)
    return replace(op, variants=tuple(variants))
