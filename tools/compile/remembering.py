"""A description arranged so that a resize works out only what depends on a changed size."""

from typing import Any

from .portable.graphs import same
from .portable.records import ARRAY, SYMBOL, Formula, Method, Model


def remembering(model: Model) -> Model:
    return model._replace(methods=[_method(method) for method in model.methods])


def _method(method: Method) -> Method:
    """A host keeps the value of a formula, so each kind and each form becomes one."""
    formulas: list[Formula] = list(method.formulas)
    places: dict[str, int] = {}

    def kept(tree: Any) -> tuple[str, int]:
        if places.setdefault(repr(tree), len(formulas)) == len(formulas):
            formulas.append(Formula(same, (tree,), ""))
        return SYMBOL, places[repr(tree)]

    structures = [
        each._replace(kinds=tuple(map(kept, each.kinds)), forms=tuple(map(kept, each.forms)))
        for each in method.structures
    ]
    leaves: list[frozenset[int]] = []
    for index, formula in enumerate(formulas):  # each comes after those that it reads
        own = _leaves(formula.arguments, leaves) if formula.function else frozenset([index])
        leaves.append(own)
    groups = {group: place for place, group in enumerate(dict.fromkeys(leaves))}
    return method._replace(
        formulas=[f._replace(group=groups[own]) for f, own in zip(formulas, leaves, strict=True)],
        structures=structures,
        groups=[sorted(group) for group in groups],
    )


def _leaves(tree: Any, known: list[frozenset[int]]) -> frozenset[int]:
    if not isinstance(tree, tuple | list) or not tree or tree[0] == ARRAY:
        return frozenset()
    if tree[0] == SYMBOL:
        found: frozenset[int] = known[tree[1]]
        return found
    return frozenset().union(*(_leaves(item, known) for item in tree))
