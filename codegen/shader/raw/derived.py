"""The values of overrides that follow from other overrides."""

from collections.abc import Iterable, Mapping

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place
from shaderloom.codegen.expressions import Expr

from .interface import SpecConstant


def derive(
    constants: Iterable[SpecConstant], given: Mapping[int, Expr], place: Place
) -> dict[int, Expr]:
    """By id, the value of each override that has a rule and is not `given`."""
    known: dict[str, Expr] = {}
    found = {}
    for constant in constants:
        if constant.id in given:
            value = given[constant.id]
        elif constant.rule:
            value = x.compile_text(constant.rule, place, lambda name, _: known[name], None)
            found[constant.id] = value
        else:
            value = x.constant(constant.default)
        known[f"o{constant.id}"] = value
    return found
