"""The variants that a spec's `tune` fields add: those that only tuning builds."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from shaderloom.codegen.errors import Place, fail, suggest

from . import schema
from .axes import label
from .signatures import Signature
from .variants import MAX_VARIANTS


def further_values(signature: Signature, kernel: str) -> dict[str, list[Any]]:
    """For each axis that `tune` names, its values that are not shipped."""
    model, found = signature.spec.kernels[kernel], {}
    for axis, items in model.tune.items():
        place = signature.spec.document.place("kernels", kernel, "tune", axis)
        if axis == "workgroup":
            continue
        if axis not in model.axes:
            fix = suggest(axis, [*model.axes, "workgroup"])
            raise fail(place, f"there is no axis `{axis}` to tune", fix)
        shipped, fresh = model.axes[axis], {}
        taken = {repr(_unnamed(value)) for value in shipped}
        for item in items:
            for value in _product(axis, item, shipped[0], place):
                if (text := repr(_unnamed(value))) not in taken:
                    fresh[text] = value
        found[axis] = list(fresh.values())
    counts = (len(values) + len(found.get(axis, ())) for axis, values in model.axes.items())
    if math.prod(counts) > MAX_VARIANTS:
        place = signature.spec.document.place("kernels", kernel, "tune")
        raise fail(place, f"`tune` makes over {MAX_VARIANTS} combinations", "list fewer values")
    return found


def combinations(signature: Signature) -> Iterator[tuple[str, dict[str, Any]]]:
    """The kernel and axes of each candidate, before `exclude` and `when` have their say."""
    for kernel, model in signature.spec.kernels.items():
        further = further_values(signature, kernel)
        lists = [[*values, *further.get(axis, ())] for axis, values in model.axes.items()]
        for values in itertools.product(*lists) if further else ():
            axes = dict(zip(model.axes, values, strict=True))
            if any(axes[axis] in more for axis, more in further.items()):
                yield kernel, axes


def _unnamed(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted((key, item) for key, item in value.items() if key != "name")
    return value


def _product(axis: str, item: Any, model: Any, place: Place) -> Iterator[Any]:
    """A value, or for a mapping each combination of its members' lists."""
    if isinstance(item, dict) != isinstance(model, dict):
        raise fail(place, f"{item!r} is not like the other values of `{axis}`")
    if not isinstance(item, dict):
        yield _checked(item, place)
        return
    for key in item.keys() - model.keys() - {"name"}:
        raise fail(place, f"`{axis}` has no member `{key}`", suggest(key, model))
    choices = {}
    for key, own in model.items():
        given = item.get(key, own)
        several = isinstance(given, list) and (
            not isinstance(own, list) or any(isinstance(part, list) for part in given)
        )
        choices[key] = [_checked(value, place) for value in (given if several else [given])]
    choices.pop("name", None)
    count = math.prod(map(len, choices.values()))
    if count > MAX_VARIANTS:
        raise fail(place, f"`tune` makes over {MAX_VARIANTS} combinations", "list fewer values")
    for values in itertools.product(*choices.values()):
        value = dict(zip(choices, values, strict=True))
        if "name" in item and count == 1:
            value["name"] = item["name"]
        elif "name" in model:
            value["name"] = label(axis, value)
        yield value


def _checked(value: Any, place: Place) -> Any:
    if not all(
        isinstance(i, schema.Scalar) for i in (value if isinstance(value, list) else [value])
    ):
        raise fail(place, "an axis value is a number, bool or word, or a list or mapping of them")
    return value
