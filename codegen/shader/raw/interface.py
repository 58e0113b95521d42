"""What a raw shader asks of whoever dispatches it."""

from collections.abc import Iterable
from dataclasses import dataclass

from shaderloom.codegen.shader.params import padding
from shaderloom.runtime.formats import DTYPES, LAYOUTS

_CODES = {"u32": "I", "i32": "i", "f32": "f"}


class Unsupported(Exception):
    """The shader asks for what no dispatch gives. `word` is a name to find in its text."""

    def __init__(self, word: str, cause: str, fix: str) -> None:
        super().__init__(word, cause, fix)
        self.word, self.cause, self.fix = word, cause, fix


@dataclass(frozen=True)
class Resource:
    """A storage buffer or a texture."""

    binding: int
    names: tuple[str, ...]  # all that the shader calls it, the most telling first
    texture: bool
    scalar: str  # a buffer's one kind of number, or a texel's; "" where there are several
    writable: bool
    dimensions: int = 1  # a texture has 2 or 3
    texel: str = ""  # the format of a storage texture, as GLSL calls it


@dataclass(frozen=True)
class Member:
    """A number in the block of params, or a vector, matrix or array of them."""

    name: str  # a member of an inner struct is `outer.inner`
    type: str
    offsets: tuple[int, ...]  # of each number, in bytes
    listed: bool


@dataclass(frozen=True)
class SpecConstant:
    """A specialization constant, which WGSL calls an override."""

    id: int
    name: str
    type: str
    needs_value: bool = False  # it is used, and has no default


@dataclass(frozen=True)
class Interface:
    resources: tuple[Resource, ...]  # by binding
    block_binding: int | None
    members: tuple[Member, ...]  # by offset
    constants: tuple[SpecConstant, ...]
    workgroup: tuple[int, ...]  # with its constants at their defaults
    workgroup_ids: tuple[int | None, ...]  # the constant that sets each side
    workgroup_bytes: int
    requires: frozenset[str]


def member(name: str, scalar: str, offsets: Iterable[int], listed: bool) -> Member:
    if scalar not in _CODES:
        cause = f"the param `{name}` is {scalar}, and params are 32-bit numbers"
        raise Unsupported(name.rpartition(".")[2], cause, "declare it as one")
    return Member(name, scalar, tuple(offsets), listed)


def second_block(name: str) -> Unsupported:
    cause = f"`{name}` is a second uniform or push-constant block, and a dispatch has one"
    return Unsupported(name, cause, "move its members into the other")


def other_set(name: str, number: int) -> Unsupported:
    cause = f"`{name}` is in set or group {number}, and a dispatch binds only 0"
    return Unsupported(name, cause, "give it a free binding there")


def packing(members: Iterable[Member]) -> str:
    """The `struct` format that puts each number at its offset."""
    text, end = "<", 0
    for item in members:
        for offset in item.offsets:
            text += padding(max(offset - end, 0)) + _CODES[item.type]
            end = offset + 4
    return text + padding(-end % 16)


def mismatch(resource: Resource, dtype: str, layout: str) -> str | None:
    """Why a tensor cannot be bound here. A buffer of `u32` may hold the bits of anything."""
    element, dimensions = DTYPES[dtype], LAYOUTS[layout].dimensions
    if resource.texture != (texture := LAYOUTS[layout].texture):
        kinds = ("a buffer", "a texture")
        return f"is {kinds[resource.texture]} in the shader, and the tensor is {kinds[texture]}"
    if resource.dimensions != dimensions:
        return f"is {resource.dimensions}D in the shader, and {layout} is a {dimensions}D texture"
    if resource.texel:
        allowed = {element.texel.glsl}
    elif texture:
        allowed = {element.texel.scalar}
    else:
        allowed = {element.stored or dtype, "", "u32", "u16", "u8"}
        if element.kind == "bool" or element.packed:
            allowed.add("i32")
    if (held := resource.texel or resource.scalar) not in allowed:
        return f"holds {held} in the shader, and the tensor is {dtype}"
    return None
