"""Any number of uniforms, in any layout, as the one block that a dispatch has.

The host packs each number where it is told to, so the layout is ours to choose. A member that GLSL
lays out as WGSL does moves into the block as it is. Any other travels as 32-bit words, and a
function puts it together again.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl import types as t
from shaderloom.codegen.wgsl.bounds import free_binding
from shaderloom.codegen.wgsl.errors import WgslError, located
from shaderloom.codegen.wgsl.expressions import Expressions
from shaderloom.codegen.wgsl.types import Type, round_up

from .parsed import Parsed, within

MAX_BYTES = 65536


@dataclass(frozen=True)
class Uniform:
    """A member of a uniform struct, or a uniform of any other type."""

    variable: str
    block: tuple[str, ...]  # for a member, the names of its variable and of its struct
    name: str
    type: Type
    offset: int  # in the one block
    in_words: bool  # its numbers follow one another, with an f16 as an f32


def drop_padding(shader: Parsed) -> str:
    """Remove `@align` and `@size` from the structs that no storage buffer holds."""
    editor = shader.editor
    stored = shader.reached(*(node for node in shader.variables if "storage" in node.space))
    for node in shader.nodes:
        if isinstance(node, s.Struct) and node.name not in stored:
            for at in (*editor.find("@", "align", "("), *editor.find("@", "size", "(")):
                if node.whole[0] < at < node.whole[1]:
                    editor.replace(at, editor.closer(at + 2) + 1, "")
    return editor.result()


def lay_out(shader: Parsed) -> list[Uniform]:
    found, end = [], 0
    for node, whole in _blocks(shader):
        block = (node.name, whole.name) if whole.members else ()
        for name, type_ in (whole.members or {node.name: whole}).items():
            in_words = not _is_portable(type_)
            carrier = _words(type_) if in_words else type_
            offset = round_up(end, carrier.align)
            found.append(Uniform(node.name, block, name, type_, offset, in_words))
            if (end := offset + carrier.size) > MAX_BYTES:
                cause = f"the uniforms are over the limit of {MAX_BYTES} bytes"
                raise WgslError(cause, "move the large ones to a storage buffer", node.line)
    return found


def merge(shader: Parsed) -> str:
    editor, blocks, uniforms = shader.editor, _blocks(shader), lay_out(shader)
    if len(blocks) < 2 and not any(uniform.in_words for uniform in uniforms):
        return shader.source
    merged, struct = shader.fresh("merged"), shader.fresh("Merged")
    fields, values = [], {}
    for number, uniform in enumerate(uniforms):
        field = f"{uniform.name}_{number}"
        type_, value = uniform.type, f"{merged}.{field}"
        if uniform.in_words:
            lines = ["var value: $T;", *_unpacking("value", type_, value, "0u"), "return value;"]
            type_, value = _words(type_), _function(shader, field, type_, lines)
        fields.append(f"  {field}: {type_.name},\n")
        values[uniform.variable, uniform.name if uniform.block else ""] = value
    for node, whole in blocks:
        editor.replace(*node.whole, "")
        if whole.members:
            members = ", ".join(values[node.name, name] for name in whole.members)
            values[node.name, ""] = _function(shader, node.name, whole, [f"return $T({members});"])
    for use in (use for function in shader.functions for use in within(function)):
        base, name = (use.base, use.name) if isinstance(use, s.Member) else (use, "")
        if (variable := shader.variable(base)) and (variable.name, name) in values:
            editor.replace(*use.span, values[variable.name, name])
    others = (node for node in shader.variables if node.space != ["uniform"])
    binding = free_binding(
        [n for node in others if (n := shader.number(node, "binding")) is not None]
    )
    editor.declare(f"struct {struct} {{\n{''.join(fields)}}}")
    editor.declare(f"@group(0) @binding({binding}) var<uniform> {merged}: {struct};")
    return editor.result()


def count(type_: Type) -> int:
    """The numbers in a type."""
    if type_.members:
        return sum(map(count, type_.members.values()))
    return type_.count * count(type_.inner) if type_.inner else 1


def _blocks(shader: Parsed) -> list[tuple[s.Variable, Type]]:
    found = []
    for node in shader.variables:
        if node.space == ["uniform"] and node.type:
            with located(node.line):
                type_ = Expressions(shader.module).type(node.type)
                if not type_.size or type_.overridden:
                    raise WgslError(f"a uniform cannot hold {type_}", "give it a constant size")
            found.append((node, type_))
    return found


def _is_portable(type_: Type) -> bool:
    """Whether it is of 32-bit numbers, and std140 gives it WGSL's layout."""
    if type_.plain:
        return type_.scalar != "f16"
    return type_.align == 16 and all(map(_is_portable, type_.members.values() or [type_.element]))


def _words(type_: Type) -> Type:
    return t.array(t.vector("u32", 4), -(-count(type_) // 4))


def _function(shader: Parsed, stem: str, result: Type, lines: list[str]) -> str:
    """Declare a function that takes nothing, and give a call of it. `$T` is its result's type."""
    name = shader.fresh(f"uniform_{stem}")
    text = "\n  ".join([f"fn {name}() -> $T {{", *lines]) + "\n}"
    shader.editor.declare(text.replace("$T", result.name))
    return f"{name}()"


def _unpacking(place: str, type_: Type, words: str, start: str) -> Iterator[str]:
    if type_.members:
        offset = 0
        for name, member in type_.members.items():
            yield from _unpacking(f"{place}.{name}", member, words, f"{start} + {offset}u")
            offset += count(member)
    elif type_.inner:
        i = f"i{place.count('[')}"
        yield f"for (var {i} = 0u; {i} < {type_.count}u; {i}++) {{"
        start = f"{start} + {i} * {count(type_.inner)}u"
        yield from (f"  {line}" for line in _unpacking(f"{place}[{i}]", type_.inner, words, start))
        yield "}"
    else:
        word = f"{words}[({start}) / 4u][({start}) % 4u]"
        wide = "f32" if type_.scalar == "f16" else type_.scalar
        yield f"{place} = {type_.scalar}(bitcast<{wide}>({word}));"
