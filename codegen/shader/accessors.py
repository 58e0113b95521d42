"""The WGSL that reads and writes an operand, whatever its dtype and layout.

Coordinates are a `vec4u` of (n, c, h, w). Each width of access has a binding of its own, named
`NAME_data`, `NAME_data2`, `NAME_data4` or `NAME_data8`. A buffer of a packed dtype has
`NAME_words` in their place, and one of bytes also has `NAME_words16`. The accessors of a strided
operand take the indices of a dense one, and `place_NAME` turns those into places in its buffer.
"""

from collections.abc import Container
from dataclasses import dataclass

from shaderloom.codegen.spec.operands import Operand
from shaderloom.runtime.formats import AXES, DTYPES

#: The member of a `vec4u` of coordinates that holds each axis.
MEMBER = dict(zip(AXES, "xyzw", strict=True))
#: A template may write `{{ dtype }}` as a type. Where WGSL has none, it is the type computed in.
ALIASES = {
    name: f"alias {name} = {dtype.computed};\n"
    for name, dtype in DTYPES.items()
    if dtype.packed and name != dtype.computed
}


@dataclass(frozen=True)
class Refusal:
    """A name that looks like an accessor and cannot be one."""

    cause: str
    fix: str


def bindings(operand: Operand) -> dict[str, int]:
    """The names of an operand's bindings, and the elements in one item of each."""
    if operand.element.packed and not operand.texture:
        widths = {"": 4, "16": 16} if operand.element.nbytes == 1 else {"": 4}
        return {f"{operand.name}_words{suffix}": width for suffix, width in widths.items()}
    widths = {"": 1} if operand.texture else {"": 1, "2": 2, "4": 4}
    if operand.element.stored == "f16" and not operand.texture:
        widths["8"] = 8
    return {f"{operand.name}_data{suffix}": width for suffix, width in widths.items()}


def is_atomic(operand: Operand, called: Container[str]) -> bool:
    """Whether a shader that calls these names stores parts of words, which threads may share."""
    name = operand.name
    partial = (f"store_{name}", f"store_{name}_at", f"store4_{name}_at")
    packed = operand.element.packed and not operand.texture
    return packed and operand.role != "input" and any(store in called for store in partial)


def declaration(operand: Operand, name: str, writable: bool, atomic: bool = False) -> str:
    texel, sides = operand.element.texel, operand.arrangement.dimensions
    if operand.texture and writable:
        return f"var {name}: texture_storage_{sides}d<{texel.webgpu}, write>;"
    if operand.texture:
        return f"var {name}: texture_{sides}d<{texel.scalar}>;"
    if stored := operand.element.stored:
        width = bindings(operand)[name]
        item = {1: stored, 8: "vec4u"}.get(width, f"vec{width}<{stored}>")
    elif bindings(operand)[name] == 16:
        item = "vec4u"
    else:
        item = "atomic<u32>" if atomic else _vector_of_words(operand.element.nbytes)
    return f"var<storage, {'read_write' if writable else 'read'}> {name}: array<{item}>;"


def _vector_of_words(count: int) -> str:
    return "u32" if count == 1 else f"vec{count}u"


def functions(operand: Operand, atomic: bool = False) -> dict[str, str | Refusal]:
    """Every accessor of an operand, by name. A shader gets those that it calls."""
    writer: _Writer
    if operand.texture:
        writer = _Texture(operand)
    else:
        writer = _PackedBuffer(operand, atomic) if operand.element.packed else _Buffer(operand)
    writer.write()
    found = writer.found
    for name in found:
        if name.startswith("store") and operand.role == "input":
            fix = "store to an output, or mark the input `update: true`"
            found[name] = Refusal(f"`{operand.name}` is an input, so it is read-only", fix)
        elif name.startswith("load") and operand.texture and operand.role != "input":
            found[name] = Refusal("a texture that is written cannot be read", "use a buffer layout")
    return found


def _flattened(terms: list[tuple[str, str]]) -> str:
    """The index of some coordinates, given outermost first, each with the size of its axis."""
    text = terms[0][0]
    for count, (coordinate, size) in enumerate(terms[1:]):
        outer = f"({text})" if count else text
        text = f"{outer} * {size} + {coordinate}"
    return text


def _lanes(text: str) -> str:
    """A vector of four, in which `#` stands for each lane in turn."""
    return f"vec4({', '.join(text.replace('#', lane) for lane in 'xyzw')})"


class _Writer:
    def __init__(self, operand: Operand, stored: str) -> None:
        self.operand, self.stored = operand, stored
        self.type = operand.element.computed
        self.type4 = f"vec4<{self.type}>"
        self.layout = operand.arrangement
        self.axis = MEMBER[self.layout.vector_axis]  # the coordinate that vectors run along
        self.found: dict[str, str | Refusal] = {}

    def define(self, head: str, *body: str) -> None:
        """Add a function. `$` stands for the operand's name."""
        lines = [f"fn {head} {{", *(f"  {line}" for line in body), "}\n"]
        name = head.partition("(")[0].replace("$", self.operand.name)
        self.found[name] = "\n".join(lines).replace("$", self.operand.name)

    def widen(self, value: str, vector: bool = False) -> str:
        kind = self.type4 if vector else self.type
        return value if self.stored == self.type else f"{kind}({value})"

    def narrow(self, value: str, vector: bool = False) -> str:
        kind = f"vec4<{self.stored}>" if vector else self.stored
        return value if self.stored == self.type else f"{kind}({value})"

    def write(self) -> None:
        if (element := self.operand.element).packed:
            self.define(f"$_decode(bits: u32) -> {self.type}", f"return {element.decode};")
            self.define(f"$_encode(value: {self.type}) -> u32", *element.encode)
            self.define(
                f"$_decode4(bits: vec4u) -> {self.type4}", f"return {_lanes('$_decode(bits.#)')};"
            )
            self.define(
                f"$_encode4(value: {self.type4}) -> vec4u", f"return {_lanes('$_encode(value.#)')};"
            )
        self.define(
            "$_coords(i: u32) -> vec4u",
            "let dims = params.$_dims;",
            "let row = i / dims.w;",
            "let plane = row / dims.z;",
            "return vec4u(plane / dims.y, plane % dims.y, row % dims.z, i % dims.w);",
        )
        self.define(
            "$_index(at: vec4u) -> u32",
            "let dims = params.$_dims;",
            "return ((at.x * dims.y + at.y) * dims.z + at.z) * dims.w + at.w;",
        )
        if self.operand.broadcast:
            self.define(
                "broadcast_$(i: u32) -> u32",
                "var index = 0u;",
                *(
                    line
                    for run in (f"params.$_run{n}" for n in range(3))
                    for line in (
                        f"if {run}.z != 0u {{",
                        f"  index += i / {run}.x % {run}.y * {run}.z;",
                        "}",
                    )
                ),
                "return index;",
            )


class _Buffer(_Writer):
    def __init__(self, operand: Operand) -> None:
        super().__init__(operand, operand.element.stored or "u32")

    def load(self, offset: str) -> str:
        """The expression for the element at an offset in storage."""
        return self.widen(f"$_data[{self.placed(offset)}]")

    def store(self, offset: str, value: str) -> str:
        """The statement that stores one there."""
        return f"$_data[{self.placed(offset)}] = {self.narrow(value)};"

    def placed(self, index: str, width: int = 1) -> str:
        """Where in the buffer an item of `width` elements is, given where a dense one has it."""
        return f"place{width if width > 1 else ''}_$({index})" if self.operand.strided else index

    def _places(self) -> None:
        view = [f"params.$_view_{part}" for part in ("runs", "ends", "spans", "moves")]
        place = f"follow_view(i, {', '.join(view)})" if self.operand.strided else "i"
        self.define("place_$(i: u32) -> u32", f"return {place};")
        for width in (2, 4, 8, 16):
            place = f"select(place_$({width}u * v) / {width}u, v, {view[0]} == 0u)"
            place = place if self.operand.strided else "v"
            self.define(f"place{width}_$(v: u32) -> u32", f"return {place};")

    def write(self) -> None:
        super().write()
        self._places()
        one, four = self.type, self.type4
        offset, of_index = "$_index(at)", "i"
        if self.layout.permuted:
            offset, of_index = "$_offset(at)", "$_offset($_coords(i))"
            members = [MEMBER[axis] for axis in self.layout.sides[0]]
            terms = [(f"at.{member}", f"dims.{member}") for member in members]
            self.define(
                "$_offset(at: vec4u) -> u32",
                "let dims = params.$_dims;",
                f"return {_flattened(terms)};",
            )
        for suffix, argument, where in (("", "i: u32", of_index), ("_at", "at: vec4u", offset)):
            self.define(f"load_${suffix}({argument}) -> {one}", f"return {self.load(where)};")
            self.define(f"store_${suffix}({argument}, value: {one})", self.store(where, "value"))
        self._pairs()
        self._vectors()
        room = (f"let first = {offset};", f"let room = params.$_dims.{self.axis} - at.{self.axis};")
        lanes = [(f"room > {n}u", f"first + {n}u", f"value.{c}") for n, c in enumerate("xyzw")]
        self.define(
            f"load4_$_at(at: vec4u) -> {four}",
            *room,
            f"var value = {four}();",
            *(f"if {fits} {{ {lane} = {self.load(where)}; }}" for fits, where, lane in lanes),
            "return value;",
        )
        self.define(
            f"store4_$_at(at: vec4u, value: {four})",
            *room,
            *(f"if {fits} {{ {self.store(where, lane)} }}" for fits, where, lane in lanes),
        )

    def _pairs(self) -> None:
        two, item = f"vec2<{self.type}>", f"$_data2[{self.placed('v', 2)}]"
        self.define(f"load2_$(v: u32) -> {two}", f"return {two}({item});")
        self.define(f"store2_$(v: u32, value: {two})", f"{item} = vec2<{self.stored}>(value);")

    def _vectors(self) -> None:
        four, item = self.type4, f"$_data4[{self.placed('v', 4)}]"
        self.define(f"load4_$(v: u32) -> {four}", f"return {self.widen(item, True)};")
        self.define(f"store4_$(v: u32, value: {four})", f"{item} = {self.narrow('value', True)};")
        if self.stored == "f32":
            low, high = self.placed("2u * v", 4), self.placed("2u * v + 1u", 4)
            body = [f"return mat2x4f($_data4[{low}], $_data4[{high}]);"]
        elif self.stored == "f16":
            body = [
                f"let words = $_data8[{self.placed('v', 8)}];",
                "let low = vec4f(unpack2x16float(words.x), unpack2x16float(words.y));",
                "return mat2x4f(low, vec4f(unpack2x16float(words.z), unpack2x16float(words.w)));",
            ]
        else:
            return
        self.define("load8_$(v: u32) -> mat2x4f", *body)


class _PackedBuffer(_Buffer):
    """Elements share 32-bit words, the first in the low bits, so no device feature is needed.

    A vector of four fills whole words, and is stored plainly. One element is stored by two atomics
    that touch its own bits alone, so threads never undo each other's stores to the same word.
    """

    def __init__(self, operand: Operand, atomic: bool) -> None:
        super().__init__(operand)
        self.atomic = atomic
        self.words = operand.element.nbytes  # in a vector of four
        self.bits = 8 * operand.element.nbytes
        self.per_word = 32 // self.bits

    def load(self, offset: str) -> str:
        return f"$_read({self.placed(offset)})"

    def store(self, offset: str, value: str) -> str:
        return f"$_write({self.placed(offset)}, {value});"

    def write(self) -> None:
        mask, index = self.operand.element.mask, f"offset / {self.per_word}u"
        shift = f"let shift = offset % {self.per_word}u * {self.bits}u;"
        word = f"$_words[{index}]"
        if self.atomic:
            word = f"atomicLoad(&{word})"
        elif self.words > 1:
            word = f"$_words[offset / 4u][{index} % {self.words}u]"
        super().write()
        self.define(
            f"$_read(offset: u32) -> {self.type}",
            shift,
            f"return $_decode(({word} >> shift) & {mask});",
        )
        self.define(
            f"$_write(offset: u32, value: {self.type})",
            shift,
            f"atomicAnd(&$_words[{index}], ~({mask} << shift));",
            f"atomicOr(&$_words[{index}], $_encode(value) << shift);",
        )
        name, dtype = self.operand.name, self.operand.dtype
        for binding in (f"{name}_data{width}" for width in ("", 2, 4, 8)):
            self.found[binding] = Refusal(
                f"there is no `{binding}`, since WGSL has no array of {dtype}",
                f"use load_{name} and store_{name}, or their forms for vectors",
            )

    def _pairs(self) -> None:
        name, dtype = self.operand.name, self.operand.dtype
        for accessor in (f"load2_{name}", f"store2_{name}"):
            self.found[accessor] = Refusal(
                f"there is no `{accessor}`, since WGSL has no array of {dtype}",
                f"use load4_{name} and store4_{name}",
            )

    def _vectors(self) -> None:
        vector, mask = _vector_of_words(self.words), self.operand.element.mask
        members = [f".{lane}" for lane in "xyzw"[: self.words]] if self.words > 1 else [""]
        v = self.placed("v", 4)
        fetch, stores = f"$_words[{v}]", [f"$_words[{v}] = words;"]
        if self.atomic:
            places = [f"&$_words[{self.words}u * {v} + {n}u]" for n in range(self.words)]
            fetch = f"{vector}({', '.join(f'atomicLoad({place})' for place in places)})"
            pairs = zip(places, members, strict=True)
            stores = [f"atomicStore({place}, words{member});" for place, member in pairs]
        holders = ", ".join(f"words{members[lane // self.per_word]}" for lane in range(4))
        shifts = f"vec4u({', '.join(f'{lane * self.bits % 32}u' for lane in range(4))})"
        self.define(
            f"load4_$(v: u32) -> {self.type4}",
            f"let words = {fetch};",
            f"return $_decode4((vec4u({holders}) >> {shifts}) & vec4u({mask}));",
        )
        joined = [
            " | ".join(f"bits.{lane}" for lane in "xyzw"[first : first + self.per_word])
            for first in range(0, 4, self.per_word)
        ]
        self.define(
            f"store4_$(v: u32, value: {self.type4})",
            f"let bits = $_encode4(value) << {shifts};",
            f"let words = {vector}({', '.join(joined)});",
            *stores,
        )
        if self.bits == 8:
            self.define("load16_$(v: u32) -> vec4u", f"return $_words16[{self.placed('v', 16)}];")
        if self.type == "f32":
            both = "load4_$(2u * v), load4_$(2u * v + 1u)"
            self.define("load8_$(v: u32) -> mat2x4f", f"return mat2x4f({both});")


class _Texture(_Writer):
    def __init__(self, operand: Operand) -> None:
        super().__init__(operand, operand.element.texel.scalar)

    def widen(self, value: str, vector: bool = False) -> str:
        if self.operand.element.packed and self.stored == "u32":
            return f"$_decode{'4' if vector else ''}({value})"
        return super().widen(value, vector)

    def narrow(self, value: str, vector: bool = False) -> str:
        if not self.operand.element.packed:
            return super().narrow(value, vector)
        # Devices differ on a value that a channel cannot hold, so it is wrapped first.
        bits = f"$_encode4({value})"
        return bits if self.stored == "u32" else f"$_decode4({bits})"

    def _term(self, axis: str) -> tuple[str, str]:
        """The coordinate on an axis and the size of that axis, both in texels."""
        coordinate, size = f"at.{MEMBER[axis]}", f"params.$_dims.{MEMBER[axis]}"
        if axis == self.layout.vector_axis:
            return f"{coordinate} / 4u", f"(({size} + 3u) / 4u)"
        return coordinate, size

    def write(self) -> None:
        super().write()
        one, four, axis = self.type, self.type4, self.axis
        place = f"vec{self.layout.dimensions}u"
        sides = [_flattened([self._term(axis) for axis in side]) for side in self.layout.sides]
        self.define(f"$_texel(at: vec4u) -> {place}", f"return {place}({', '.join(sides)});")
        rows = "row % extent.y, row / extent.y" if self.layout.dimensions == 3 else "row"
        self.define(
            f"$_texel_of(v: u32) -> {place}",
            "let extent = params.$_extent;",
            "let row = v / extent.x;",
            f"return {place}(v % extent.x, {rows});",
        )
        fetch = "textureLoad($_data, $_texel(at), 0)"
        self.define(
            f"load_$_at(at: vec4u) -> {one}", f"return {self.widen(f'{fetch}[at.{axis} % 4u]')};"
        )
        self.define(f"load_$(i: u32) -> {one}", "return load_$_at($_coords(i));")
        self.define(
            f"load4_$(v: u32) -> {four}",
            f"return {self.widen('textureLoad($_data, $_texel_of(v), 0)', True)};",
        )
        self.define(
            f"load4_$_at(at: vec4u) -> {four}",
            f"let inside = at.{axis} + vec4u(0u, 1u, 2u, 3u) < vec4u(params.$_dims.{axis});",
            f"return select({four}(), {self.widen(fetch, True)}, inside);",
        )
        value = self.narrow("value", True)
        for head, where in (("$(v: u32", "$_texel_of(v)"), ("$_at(at: vec4u", "$_texel(at)")):
            self.define(
                f"store4_{head}, value: {four})", f"textureStore($_data, {where}, {value});"
            )
        name = self.operand.name
        for scalar in (f"store_{name}", f"store_{name}_at"):
            self.found[scalar] = Refusal(
                f"`{scalar}` would race with its neighbours in a texel of {self.operand.layout}",
                f"write `fn element`, or whole texels with store4_{name}_at, or drop the layout",
            )
