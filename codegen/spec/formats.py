"""What a spec sees of the format records: words for groups of them, and their members in rules."""

from dataclasses import replace
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.expressions import Expr
from shaderloom.runtime.formats import BUFFERS, DTYPES, LAYOUTS, TEXTURES

#: The word that also tells that a kernel only moves values, and never computes with them.
ALL_WIDTHS = "all_widths"


def _of_kind(*kinds: str) -> tuple[str, ...]:
    return tuple(name for name, dtype in DTYPES.items() if dtype.kind in kinds)


def _one_of_each_width() -> tuple[str, ...]:
    """Dtypes whose bits a shader can copy exactly, and with no device feature."""
    found: dict[int, str] = {}
    for name, dtype in DTYPES.items():
        if dtype.kind == "integer" or (dtype.kind == "float" and dtype.packed):
            found.setdefault(dtype.nbytes, name)
    return tuple(found.values())


GROUPS = {
    "all_dtypes": tuple(DTYPES),
    "all_numbers": _of_kind("float", "integer"),
    "all_floats": _of_kind("float"),
    "all_integers": _of_kind("integer"),
    ALL_WIDTHS: _one_of_each_width(),
    "all_layouts": tuple(LAYOUTS),
    "all_buffers": BUFFERS,
    "all_textures": TEXTURES,
}


def expand_groups(values: list[Any]) -> list[Any]:
    """Replace each group's word by those of its members that the list does not have yet."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, str) and value in GROUPS:
            found += [name for name in GROUPS[value] if name not in values and name not in found]
        else:
            found.append(value)
    return found


def facts(value: Any) -> dict[str, Any]:
    """What rules and templates may read of a dtype or a layout. Any other value has none."""
    if isinstance(value, str) and value in DTYPES:
        dtype = DTYPES[value]
        found: dict[str, Any] = {"kind": dtype.kind, "bytes": dtype.nbytes, "packed": dtype.packed}
        if dtype.kind != "float":
            found["min"], found["max"] = dtype.bounds
        else:
            found["min"], found["max"] = float("-inf"), float("inf")
        return found
    if isinstance(value, str) and value in LAYOUTS:
        layout = LAYOUTS[value]
        axis = layout.vector_place
        return {"texture": layout.texture, "order": layout.order, "vector_axis": axis}
    return {}


def constant(value: Any) -> Expr:
    """A constant, with the members of the dtype or layout that it names."""
    if known := facts(value):
        members = {name: x.constant(fact) for name, fact in known.items()}
        return replace(x.constant(value), members=members)
    return x.constant(value)
