"""Workgroup memory starts at zero in WGSL. Neither GLSL nor wgpu sees to that, so this does.

Every invocation clears its share, and then waits for the others.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from . import syntax as s
from .constructors import zero
from .declarations import Declarations
from .editing import Editor
from .names import OWN, glsl_name
from .support import Support
from .types import Type
from .values import Value


def in_glsl(support: Support, variables: list[Value], threads: str) -> list[str]:
    """The first lines of `main`."""
    lines = []
    for variable in variables:
        parts = {f"{variable.text}.{glsl_name(k)}": v for k, v in variable.type.members.items()}
        for place, type_ in (parts or {variable.text: variable.type}).items():
            lines += _clear_glsl(support, place, type_, threads)
    return ["// WGSL's workgroup memory starts at zero.", *lines, "barrier();"] if lines else []


def _clear_glsl(support: Support, place: str, type_: Type, threads: str) -> list[str]:
    if type_.kind != "array":
        return [f"if (gl_LocalInvocationIndex == 0u) {place} = {zero(support, type_).text};"]
    i = f"{OWN}i"
    subscripts, each, element = _flattened(type_, i)
    total = f"{type_.count * each}u"
    if type_.overridden:
        total = f"uint({type_.override})" + (f" * {each}u" if each > 1 else "")
    header = f"for (uint {i} = gl_LocalInvocationIndex; {i} < {total}; {i} += {threads}) {{"
    return [header, f"  {place}{subscripts} = {zero(support, element).text};", "}"]


def _flattened(type_: Type, index: str) -> tuple[str, int, Type]:
    """An array of arrays as one: subscripts, the elements in an outermost item, and their type."""
    counts, subscripts = [], ""
    while type_.kind == "array":
        counts.append(type_.count)
        type_ = type_.element
    for axis, count in enumerate(counts):
        stride = math.prod(counts[axis + 1 :])
        subscripts += f"[{index}{f' / {stride}u' if stride > 1 else ''}"
        subscripts += f" % {count}u]" if axis else "]"
    return subscripts, math.prod(counts[1:]), type_


def in_wgsl(
    module: Declarations, entry: s.Function, variables: Mapping[str, Type], editor: Editor
) -> None:
    """Make the entry point begin with a call that clears these variables."""
    function, first, threads = (editor.unused(OWN + stem) for stem in ("zero", "first", "threads"))
    sides = (f"u32({editor.copy(*side.span)})" for side in entry.attributes["workgroup_size"])
    lines = [f"fn {function}({first}: u32) {{", f"let {threads} = {' * '.join(sides)};"]
    i = editor.unused(f"{OWN}i")

    def share(place: str, type_: Type) -> Iterator[str]:
        if type_.members:
            for name, member in type_.members.items():
                yield from share(f"{place}.{name}", member)
            return
        head = f"if {first} == 0u"
        if type_.kind == "array":
            count = module.length(type_)
            subscripts, each, type_ = _flattened(type_, i)
            head = f"for (var {i} = {first}; {i} < {count} * {each}u; {i} += {threads})"
            place += subscripts
        yield f"{head} {{ {' '.join(_clear_wgsl(place, type_, i))} }}"

    for name, type_ in variables.items():
        lines += share(name, type_)
    editor.declare("\n  ".join([*lines, "workgroupBarrier();"]) + "\n}")
    opener = entry.span[0] + 1
    if not (index := _local_index(module, entry.parameters)):
        index = first
        editor.tokens[opener] += f"@builtin(local_invocation_index) {index}: u32, "
    editor.tokens[editor.next(opener, "{")] += f" {function}({index});"


def _clear_wgsl(place: str, type_: Type, outer: str) -> Iterator[str]:
    """An atomic has no zero value, so whatever holds one is cleared part by part."""
    if not _holds_atomic(type_):
        yield f"{place} = {type_.name}();"
    elif type_.kind == "atomic":
        yield f"atomicStore(&{place}, {type_.element.name}());"
    elif type_.kind == "array":
        i = f"{outer}i"
        yield f"for (var {i} = 0u; {i} < {type_.count}u; {i}++) {{"
        yield from _clear_wgsl(f"{place}[{i}]", type_.element, i)
        yield "}"
    else:
        for name, member in type_.members.items():
            yield from _clear_wgsl(f"{place}.{name}", member, outer)


def _holds_atomic(type_: Type) -> bool:
    parts = [type_.element] if type_.kind == "array" else type_.members.values()
    return type_.kind == "atomic" or any(map(_holds_atomic, parts))


def _local_index(module: Declarations, fields: Sequence[s.Field]) -> str:
    """How the entry point already reads `local_invocation_index`, which it may take only once."""
    for field in fields:
        match field.attributes.get("builtin"), field.type:
            case [s.Name(text="local_invocation_index")], _:
                return field.name
            case None, s.Name(text=name) if isinstance(type_ := module.resolve(name), Type):
                struct = module.declared.get(type_.name)
                if isinstance(struct, s.Struct) and (inner := _local_index(module, struct.fields)):
                    return f"{field.name}.{inner}"
    return ""
