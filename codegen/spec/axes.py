"""A kernel's axes: the values that they may have, their labels, and `exclude`."""

import math
import re
from collections.abc import Callable
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest

from . import schema
from .formats import GROUPS, expand_groups
from .scopes import Scope

#: The place of one of the kernel's fields.
Locate = Callable[..., Place]


def label(axis: str, value: Any) -> str:
    """An axis value as it shows in a variant's name."""
    if isinstance(value, dict):
        return label(axis, value["name"] if "name" in value else list(value.values()))
    if isinstance(value, list):
        return "x".join(label(axis, item) for item in value)
    if isinstance(value, bool):
        return axis if value else f"no{axis}"
    return re.sub(r"[^A-Za-z0-9_]+", "_", str(value).replace("-", "m").replace(".", "p"))


def check_values(model: schema.KernelSpec, at: Locate) -> None:
    for axis, values in model.axes.items():
        for index, value in enumerate(values):
            items = list(value.values()) if isinstance(value, dict) else [value]
            flat = [i for item in items for i in (item if isinstance(item, list) else [item])]
            if not all(isinstance(item, schema.Scalar) for item in flat):
                cause = "an axis value is a number, bool or word, or a list or mapping of them"
                raise fail(at("axes", axis, index), cause)
            if any(isinstance(item, float) and not math.isfinite(item) for item in flat):
                raise fail(at("axes", axis, index), "an axis value must be finite")


def is_excluded(model: schema.KernelSpec, axes: dict[str, Any], scope: Scope, at: Locate) -> bool:
    for index, rule in enumerate(model.exclude):
        place = at("exclude", index)
        if isinstance(rule, dict):
            # Every item is tested, so that a misspelt axis is always reported.
            matches = [_matches(axes, axis, wanted, place) for axis, wanted in rule.items()]
            if all(matches):
                return True
            continue
        test = scope.compile(str(rule), place, x.BOOL)
        if not test.static:
            raise fail(place, "`exclude` reads axes only", "put rules about shapes in `when`")
        if test.value:
            return True
    return False


def _matches(axes: dict[str, Any], axis: str, wanted: Any, place: Place) -> bool:
    if axis not in axes:
        raise fail(place, f"there is no axis `{axis}`", suggest(axis, axes))

    def match(value: Any, pattern: Any) -> bool:
        if isinstance(value, dict) and isinstance(pattern, dict):
            return pattern.items() <= value.items()
        if isinstance(pattern, list) and value != pattern:
            return any(match(value, item) for item in pattern)
        return bool(value == pattern)

    if isinstance(wanted, str) and wanted in GROUPS:
        wanted = [wanted]
    return match(axes[axis], expand_groups(wanted) if isinstance(wanted, list) else wanted)
