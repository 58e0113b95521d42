"""What a raw shader asks of whoever dispatches it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.shader.params import CODES, padding
from shaderloom.codegen.wgsl.rewrites.bindings import SET_STRIDE
from shaderloom.codegen.workgroup_memory import WorkgroupMemory
from shaderloom.runtime.formats import BOOL_WORD, DTYPES, LAYOUTS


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
    read: bool = True


@dataclass(frozen=True)
class Member:
    """A number in the block of params, or a vector, matrix or array of them."""

    name: str  # a member of an inner struct is `outer.inner`
    type: str
    offsets: tuple[int, ...]  # of each number, in bytes
    listed: bool
    aliases: tuple[str, ...] = ()  # as `BLOCK.member`
    bits: int = 32  # of an integer as the shader declares it. It travels as 32.

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases

    @property
    def narrow_range(self) -> tuple[int, int] | None:
        """The least and the greatest value, if the shader would lose bits of others."""
        least = -(1 << self.bits - 1) if self.type == "i32" else 0
        return (least, least + (1 << self.bits) - 1) if self.bits < 32 else None


@dataclass(frozen=True)
class SpecConstant:
    """A specialization constant, which WGSL calls an override."""

    id: int
    name: str
    type: str
    needs_value: bool = False  # it is used, and has no default that the host can work out
    default: float = 0  # of an override
    rule: str = ""  # its default, as an expression of the overrides before it; `oN` is that of id N


@dataclass(frozen=True)
class Interface:
    resources: tuple[Resource, ...]  # by binding
    block_binding: int | None
    members: tuple[Member, ...]  # by offset
    constants: tuple[SpecConstant, ...]
    workgroup: tuple[int, ...]  # with its constants at their defaults
    workgroup_ids: tuple[int | None, ...]  # the constant that sets each side
    memory: WorkgroupMemory
    requires: frozenset[str]


def member(name: str, scalar: str, offsets: Iterable[int], listed: bool) -> Member:
    if scalar not in CODES:
        cause = f"the param `{name}` is {scalar}, which a block of params cannot hold here"
        raise Unsupported(name.rpartition(".")[2], cause, "declare it as a 32-bit number")
    return Member(name, scalar, tuple(offsets), listed)


def named(members: Sequence[tuple[tuple[str, ...], Member]]) -> tuple[Member, ...]:
    """A member goes by its bare name where that is unique, and by `BLOCK.member` too.

    Each comes with the names of its block.
    """
    spellings = [
        list(dict.fromkeys([item.name, *(f"{block}.{item.name}" for block in blocks)]))
        for blocks, item in members
    ]
    counts = Counter(name for names in spellings for name in names)
    found = []
    for names, (_, item) in zip(spellings, members, strict=True):
        name, *aliases = [name for name in names if counts[name] == 1] or names
        found.append(replace(item, name=name, aliases=tuple(aliases)))
    return tuple(found)


def with_formats(found: Interface, formats: Mapping[str, str]) -> Interface:
    """An image that became a plain texture still takes only tensors of its format."""
    resources = (replace(r, texel=formats.get(r.names[0], r.texel)) for r in found.resources)
    return replace(found, resources=tuple(resources))


def unknown(key: str, known: Sequence[str], what: str = "") -> tuple[str, str]:
    """The cause and the fix, for a name that is none of the shader's."""
    if several := [name for name in known if name.partition(".")[2] == key]:
        return f"several blocks have a `{key}`", f"write one of {', '.join(several)}"
    return f"the shader has no {what}`{key}`", suggest(key, known)


def other_set(name: str, number: int) -> Unsupported:
    cause = f"`{name}` is in set or group {number}, beside a binding of {SET_STRIDE} or more"
    return Unsupported(name, cause, f"with several sets, keep each binding below {SET_STRIDE}")


def packing(members: Iterable[Member]) -> str:
    """The `struct` format that puts each number at its offset."""
    text, end = "<", 0
    for item in members:
        for offset in item.offsets:
            text += padding(max(offset - end, 0)) + CODES[item.type]
            end = offset + 4
    return text + padding(-end % 16)


def mismatch(resource: Resource, dtype: str, layout: str) -> str | None:
    """Why a tensor cannot be bound here.

    A buffer of unsigned integers may hold the bits of any tensor, and any buffer those of bytes.
    """
    element = BOOL_WORD if dtype == "bool" else DTYPES[dtype]
    dimensions = LAYOUTS[layout].dimensions
    if resource.texture != (texture := LAYOUTS[layout].texture):
        kinds = ("a buffer", "a texture")
        return f"is {kinds[resource.texture]} in the shader, and the tensor is {kinds[texture]}"
    if resource.dimensions != dimensions:
        return f"is {resource.dimensions}D in the shader, and {layout} is a {dimensions}D texture"
    if resource.texel:
        allowed = {element.texel.glsl}
    elif texture:
        allowed = {element.texel.scalar}
    elif dtype == "u8":
        return None
    else:
        allowed = {element.stored or dtype, "", "u32", "u16", "u8"}
        if element.kind == "bool" or element.packed:
            allowed.add("i32")
    if (held := resource.texel or resource.scalar) not in allowed:
        cause = f"holds {held} in the shader, and the tensor is {dtype}"
        return cause if texture or held in DTYPES else f"{cause}; pass its bytes as u8"
    return None
