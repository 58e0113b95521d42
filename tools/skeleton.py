"""The first draft of a spec for a raw shader, from the shader's interface.

It builds as it is. What no interface tells, which is the shapes and the grid, is marked TODO.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from shaderloom.codegen.expressions import FUNCTIONS
from shaderloom.codegen.shader.raw.interface import Interface, Member, Resource
from shaderloom.codegen.shader.raw.settings import Settings
from shaderloom.codegen.shader.raw.text import RawText
from shaderloom.codegen.spec.schema import SamplerSpec, name_problem
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES

from .raw_program import RawProgram

#: Names that a spec, or the function that is generated from it, has other uses for.
_TAKEN = {*FUNCTIONS, "device", "dtype", "layout", "variant", "workgroup", "index", "cost", "work"}
_TAKEN |= {
    "out",
    "faults",
    "params",
    "grid",
    "op",
    "on",
    "off",
    "yes",
    "no",
    "true",
    "false",
    "null",
}
_LAYOUTS = {1: "row_major", 2: "texture_2d", 3: "texture_channels"}
_LONGEST_ATTR = 16


def op_name(text: RawText) -> str:
    return _Names().add(text.path.name.partition(".")[0].lower())


def spec(text: RawText, settings: Settings, template: str) -> str:
    """`template` is the shader's path from the spec's folder."""
    samplers = dict.fromkeys(_sampled(text), SamplerSpec(filter="linear"))
    found = RawProgram(text, replace(settings, samplers=samplers)).interface
    if not any(resource.writable for resource in found.resources):
        raise Error(f"{text.path.name}: the shader writes no buffer or texture, so it makes no op")
    names = _Names()
    operands = {resource: names.add(resource.names[0]) for resource in found.resources}
    attrs = {member: names.add(member.name) for member in found.members if _fits_attr(member)}
    constants = {
        constant: names.add(constant.name)
        for constant in found.constants
        if constant.needs_value and constant.id not in found.workgroup_ids
    }
    lines = [
        "# yaml-language-server: $schema=spec.schema.json",
        f"op: {op_name(text)}",
        *_operands(operands),
        *_section(
            "attrs",
            {name: _attr(member) for member, name in attrs.items()}
            | {name: c.type for c, name in constants.items()},
            "",
            "an attr that follows from the shapes belongs under `block`",
        ),
        "# reference: reference.py:NAME  # TODO: `shaderloom check` needs one",
        "",
        "kernels:",
        "  adopted:",
        f"    template: {json.dumps(template)}",
    ]
    if settings.entry:
        lines.append(f"    entry: {json.dumps(settings.entry)}")
    defines = {name: json.dumps(repr(value)) for name, value in settings.defines.items()}
    bindings = {
        str(resource.binding): f"{name}  # {resource.names[0]}"
        for resource, name in operands.items()
        if name != resource.names[0]
    }
    block = {
        json.dumps(member.name): attrs.get(member, "[0]  # TODO: this list is too long for an attr")
        for member in found.members
        if attrs.get(member) != member.name
    }
    lines += [
        *_section("defines", defines),
        *_section("bindings", bindings),
        *_section("block", block),
        *_section("samplers", dict.fromkeys(samplers, "linear"), todo="or nearest"),
        *_section("constants", {str(constant.id): name for constant, name in constants.items()}),
        *_defaults(found),
        *_launch(found, operands),
    ]
    return "\n".join(lines) + "\n"


class _Names:
    """Names for a spec, each as near to the shader's own as may be."""

    def __init__(self) -> None:
        self._taken = set(_TAKEN)

    def add(self, wanted: str) -> str:
        stem = "_".join(re.findall("[A-Za-z0-9]+", wanted))[:56].rstrip("_")
        name = stem = stem if stem[:1].isalpha() else f"x{stem}"
        number = 0
        while name.lower() in self._taken or name_problem(name):
            number += 1
            name = f"{stem}{number}"
        self._taken.add(name.lower())
        return name


def _sampled(text: RawText) -> list[str]:
    """The samplers, unless the shader only fetches texels through them."""
    editor = text.editor()
    if text.language == "wgsl":
        declared = editor.find(":", "sampler", ";")
        return [editor.at(at - 1) for at in declared]
    if not any(editor.has(word, "(") for word in ("texture", "textureLod", "textureLodOffset")):
        return []
    types = sorted(word for word in editor.words if word.lstrip("iu").startswith("sampler"))
    places = (at for word in types for at in editor.find(word) if editor.at(at + 2) == ";")
    return [editor.at(at + 1) for at in places]


def _section(
    name: str, fields: Mapping[str, str], indent: str = "    ", todo: str = ""
) -> list[str]:
    head = f"{indent}{name}:  # TODO: {todo}" if todo else f"{indent}{name}:"
    return [head, *(f"{indent}  {key}: {value}" for key, value in fields.items())] if fields else []


def _operands(operands: Mapping[Resource, str]) -> list[str]:
    """A tensor that is both read and written is updated in place, and an op needs one input."""
    inputs = [resource for resource in operands if resource.read or not resource.writable]
    inputs = inputs or list(operands)[:1]
    first = operands[inputs[0]]
    given, made = {}, {}
    for resource, name in operands.items():
        form = f"dtype: {_dtype(resource)}, layout: {_LAYOUTS[resource.dimensions]}"
        if resource not in inputs:
            made[name] = f'{{shape: "...{first}.shape", {form}}}'
        else:
            update = ", update: true" if resource.writable else ""
            given[name] = f'{{shape: "...", independent: true, {form}{update}}}'
    return [
        *_section("inputs", given, "", 'name the dimensions, as in `shape: "M, K"`'),
        *_section("outputs", made, "", "give each its true shape"),
    ]


def _dtype(resource: Resource) -> str:
    """Anything that is not a tensor of one dtype is passed as its bytes."""
    if resource.texel:
        matching = [d.name for d in DTYPES.values() if d.texel.glsl == resource.texel]
        return matching[-1] if matching else "u8"
    return resource.scalar if resource.scalar in DTYPES else "u8"


def _fits_attr(member: Member) -> bool:
    return len(member.offsets) <= _LONGEST_ATTR


def _attr(member: Member) -> str:
    return (
        f"{{type: {member.type}, length: {len(member.offsets)}}}" if member.listed else member.type
    )


def _defaults(found: Interface) -> Iterator[str]:
    free = (c for c in found.constants if c.id not in found.workgroup_ids)
    if names := [c.name or str(c.id) for c in free if not c.needs_value and not c.rule]:
        yield f"    # These keep their defaults unless `constants` sets them: {', '.join(names)}"


def _launch(found: Interface, operands: Mapping[Resource, str]) -> Iterator[str]:
    derived = any(c.rule and c.id in found.workgroup_ids for c in found.constants)
    if not derived and any(number is not None for number in found.workgroup_ids):
        yield f"    workgroup: {list(found.workgroup)}  # TODO: the shader lets you choose"
    written, name = next(pair for pair in operands.items() if pair[0].writable)
    if written.texture:
        extent = f"texels({name}.shape, {name}.layout)"
        grid = ", ".join(f"ceil_div({extent}[{n}], workgroup.{s})" for n, s in enumerate("xyz"))
    else:
        grid = f"ceil_div({name}.size, workgroup.x)"
    yield f"    grid: {grid}  # TODO: this has a thread for each item of `{name}`"
