"""WGSL's types, with their GLSL spelling and their layout in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from .errors import WgslError

# The scalars of literals with no suffix, and what each becomes when nothing else decides.
INT, FLOAT = "abstract-int", "abstract-float"
DEFAULTS = {INT: "i32", FLOAT: "f32"}
INTEGERS = frozenset([INT, "i32", "u32"])
FLOATS = frozenset([FLOAT, "f32", "f16"])
NUMBERS = INTEGERS | FLOATS

_MAX_DEPTH = 15
_MAX_BYTES = 2**31 - 1
_GLSL = {  # the scalar, and the prefix of its vectors and matrices
    "bool": ("bool", "b"),
    "i32": ("int", "i"),
    "u32": ("uint", "u"),
    "f32": ("float", ""),
    "f16": ("float16_t", "f16"),
}


@dataclass(frozen=True, eq=False, slots=True)
class Type:
    kind: str  # scalar, vector, matrix, array, struct, atomic, pointer, texture, image or void
    name: str  # in WGSL; equal types have equal names
    base: str  # in GLSL, without array dimensions
    scalar: str = ""  # of a scalar, vector or matrix, or an array of them
    count: int = 1  # components, columns, elements or sides; 0 for a runtime-sized array
    inner: "Type | None" = None
    members: Mapping[str, "Type"] = field(default_factory=dict)
    dimensions: str = ""  # as GLSL writes them: `[4][TILE]`
    size: int = 0  # in bytes, by WGSL's rules; 0 where there is no fixed size
    align: int = 1
    depth: int = 0
    format: str = ""  # of a storage texture
    overridden: bool = False  # an override gives the length; `count` is its default

    def __str__(self) -> str:
        return f"`{self.name}`"

    @property
    def glsl(self) -> str:
        return self.base + self.dimensions

    @property
    def element(self) -> "Type":
        """A component, a column, an element, or what a pointer or an atomic holds."""
        return self.inner or self

    @property
    def override(self) -> str:
        """The GLSL name of the override that gives an array's length."""
        return self.dimensions[1:].partition("]")[0]

    @property
    def offsets(self) -> dict[str, int]:
        """Where each member of a struct starts."""
        found, end = {}, 0
        for name, member in self.members.items():
            found[name] = round_up(end, member.align)
            end = found[name] + member.size
        return found

    @property
    def plain(self) -> bool:
        return self.kind == "scalar" or self.kind == "vector"

    def declare(self, name: str) -> str:
        return f"{self.base} {name}{self.dimensions}"


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@cache
def vector(scalar: str, count: int, /) -> Type:
    """A vector, or with one component a scalar."""
    word, prefix = _GLSL[DEFAULTS.get(scalar, scalar)]
    size = 2 if scalar == "f16" else 4
    if count == 1:
        return Type("scalar", scalar, word, scalar, size=size, align=size)
    name, base = f"vec{count}<{scalar}>", f"{prefix}vec{count}"
    align = size * round_up(count, 2)
    return Type(
        "vector", name, base, scalar, count, vector(scalar, 1), size=size * count, align=align
    )


@cache
def matrix(scalar: str, columns: int, rows: int) -> Type:
    column = vector(scalar, rows)
    shape = f"mat{columns}x{rows}"
    name, base = f"{shape}<{scalar}>", ("f16" if scalar == "f16" else "") + shape
    size = columns * column.align
    return Type("matrix", name, base, scalar, columns, column, size=size, align=column.align)


def array(element: Type, count: int, override: str = "") -> Type:
    if not element.size or element.overridden:
        raise WgslError(f"an array cannot hold {element}", "use a type of fixed size")
    length = override or count or ""
    name = f"array<{element.name}, {length}>" if count else f"array<{element.name}>"
    result = Type(
        *("array", name, element.base, element.scalar, count, element),
        dimensions=f"[{length}]{element.dimensions}",
        size=count * round_up(element.size, element.align),
        align=element.align,
        depth=element.depth + 1,
        overridden=bool(override),
    )
    return _within_limits(result)


def struct(name: str, base: str, members: Mapping[str, Type]) -> Type:
    size = 0
    for member in members.values():
        size = round_up(size, member.align) + member.size
    align = max(member.align for member in members.values())
    depth = max(member.depth for member in members.values()) + 1
    size = round_up(size, align) if all(member.size for member in members.values()) else 0
    return _within_limits(
        Type("struct", name, base, members=members, size=size, align=align, depth=depth)
    )


def _within_limits(type_: Type) -> Type:
    if type_.depth > _MAX_DEPTH:
        raise WgslError(f"this type is nested more than {_MAX_DEPTH} deep", "flatten it")
    if type_.size > _MAX_BYTES:
        raise WgslError(f"{type_} takes 2 GiB or more", "make it smaller")
    return type_


def atomic(held: Type) -> Type:
    return replace(held, kind="atomic", name=f"atomic<{held.name}>", scalar="", inner=held)


def pointer(held: Type) -> Type:
    name = f"ptr<{held.name}>"
    return Type("pointer", name, held.base, inner=held, dimensions=held.dimensions)


def texture(scalar: str, sides: int, format_: str = "") -> Type:
    """A sampled 2D or 3D texture, or with a format a write-only storage one."""
    kind = "image" if format_ else "texture"
    name = f"texture_storage_{sides}d<{scalar}>" if format_ else f"texture_{sides}d<{scalar}>"
    base = f"{_GLSL[scalar][1]}{kind}{sides}D"
    return Type(kind, name, base, count=sides, inner=vector(scalar, 4), format=format_)


def with_scalar(type_: Type, scalar: str) -> Type:
    """The same shape, of another scalar."""
    if type_.kind == "array":
        return array(with_scalar(type_.element, scalar), type_.count)
    if type_.kind == "matrix":
        return matrix(scalar, type_.count, type_.element.count)
    return vector(scalar, type_.count)


VOID = Type("void", "no value", "void")
BOOL, I32, U32, F32 = vector("bool", 1), vector("i32", 1), vector("u32", 1), vector("f32", 1)

_SUFFIXES = {"i": "i32", "u": "u32", "f": "f32", "h": "f16"}
_SIZES = (2, 3, 4)
PREDECLARED = {
    **{scalar: vector(scalar, 1) for scalar in _GLSL},
    **{f"vec{n}{suffix}": vector(_SUFFIXES[suffix], n) for n in _SIZES for suffix in "iufh"},
    **{f"mat{c}x{r}{x}": matrix(_SUFFIXES[x], c, r) for c in _SIZES for r in _SIZES for x in "fh"},
}
#: The types that take their scalar as a template argument, or else from their arguments.
SHAPES = {
    **{f"vec{n}": vector(INT, n) for n in _SIZES},
    **{f"mat{c}x{r}": matrix(FLOAT, c, r) for c in _SIZES for r in _SIZES},
}
