"""What the entry point needs: its size and its inputs."""

import math

from . import syntax as s
from . import types as t
from .errors import WgslError
from .expressions import Expressions
from .intrinsics import SUBGROUP_EXTENSION
from .types import Type
from .values import Value, call, convert

_INPUTS = {
    "local_invocation_id": ("vec3u", "gl_LocalInvocationID"),
    "local_invocation_index": ("u32", "gl_LocalInvocationIndex"),
    "global_invocation_id": ("vec3u", "gl_GlobalInvocationID"),
    "workgroup_id": ("vec3u", "gl_WorkGroupID"),
    "num_workgroups": ("vec3u", "gl_NumWorkGroups"),
    "subgroup_size": ("u32", "gl_SubgroupSize"),
    "subgroup_invocation_id": ("u32", "gl_SubgroupInvocationID"),
    "subgroup_id": ("u32", "gl_SubgroupID"),
    "num_subgroups": ("u32", "gl_NumSubgroups"),
}


def workgroup_size(entry: s.Function, scope: Expressions) -> tuple[str, str]:
    """The layout declaration, and an expression for the number of invocations."""
    sides = [scope.extent(side) for side in entry.attributes.get("workgroup_size", [])]
    if not 1 <= len(sides) <= 3:
        raise WgslError("the entry point needs one to three sizes", "add `@workgroup_size(64)`")
    fields, factors = [], []
    for axis, (size, override) in zip("xyz", sides, strict=False):
        fields.append(f"local_size_{axis} = {size}")
        if override:
            fields.append(f"local_size_{axis}_id = {scope.module.overrides[override][0]}")
            factors.append(f"uint({override})")
    fixed = math.prod(size for size, override in sides if not override)
    return f"layout({', '.join(fields)}) in;", _product(factors, fixed)


def _product(factors: list[str], fixed: int) -> str:
    return " * ".join(factors if factors and fixed == 1 else [*factors, f"{fixed}u"])


def builtin_input(field: s.Field, type_: Type, scope: Expressions) -> Value:
    struct = scope.module.declared.get(type_.name)
    if isinstance(struct, s.Struct) and "builtin" not in field.attributes:
        members = [_input(member, type_.members[member.name], scope) for member in struct.fields]
        return call(type_, type_.base, *members)
    return _input(field, type_, scope)


def _input(field: s.Field, type_: Type, scope: Expressions) -> Value:
    match field.attributes.get("builtin"):
        case [s.Name(text=name)] if name in _INPUTS:
            if "subgroup" in name:
                scope.support.extensions.add(SUBGROUP_EXTENSION + "basic")
            return convert(Value(t.PREDECLARED[_INPUTS[name][0]], _INPUTS[name][1]), type_)
    fix = "mark it `@builtin(...)` with one of " + ", ".join(_INPUTS)
    raise WgslError(f"`{field.name}` is not an input of a compute shader", fix, field.line)
