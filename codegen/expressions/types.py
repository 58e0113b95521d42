"""The types of the expression language, and those of the device's fields."""

INT, FLOAT, BOOL, STR, OPERAND = "int", "float", "bool", "str", "operand"
INTS = "list[int]"
NUMBERS = (BOOL, INT, FLOAT)

DEVICE = {
    "backend": STR,
    "name": STR,
    "vendor": STR,
    "kind": STR,
    "features": "list[str]",
    "subgroup_size": INT,
    "min_subgroup_size": INT,
    "matrix_sizes": INTS,
    "matrix_shapes": INTS,
    "multiprocessors": INT,
    "max_workgroup_memory": INT,
    "max_workgroup_threads": INT,
    "max_bindings": INT,
    "max_binding_bytes": INT,
    "max_texture_extent": INT,
    "max_texture_extent_2d": INT,
}


def fits(given: str, wanted: str) -> bool:
    if given in NUMBERS and wanted in NUMBERS:
        return NUMBERS.index(given) <= NUMBERS.index(wanted)
    return given == wanted or (wanted == "list" and given.startswith("list["))


def item_type(kind: str) -> str:
    """`int` for `list[int]`."""
    return kind[5:-1]
