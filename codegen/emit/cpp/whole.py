"""A whole model as C++17: a header, its rules and planner, and the SPIR-V."""

import json
import struct
from typing import Any

from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.compiled import Compiled
from shaderloom.codegen.emit.spelling import BANNER, indent, support

from . import op_list, op_tables, spirv_source
from .names import string

_CHUNK = 2000  # some compilers limit the length of a string


def files(compiled: Compiled, name: str) -> dict[str, str]:
    """`name` is the namespace, and the stem of the files that a build compiles."""
    return {
        **support("cpp"),
        **support("cpp", "models"),
        "shaderloom_formats.hpp": formats.cpp_header(),
        f"{name}.hpp": _header(name),
        f"{name}.cpp": _source(compiled, name),
        f"{name}_spirv.cpp": spirv_source(compiled.library, name),
    }


def _header(name: str) -> str:
    guard = f"SHADERLOOM_EXPORT_{name}_HPP"
    parts = [
        f"{BANNER}#ifndef {guard}\n#define {guard}",
        '#include "shaderloom_methods.hpp"',
        f"namespace {name} {{",
        "const shaderloom::Compiled& compiled();",
        f"}}  // namespace {name}",
        "#endif",
    ]
    return "\n\n".join(parts) + "\n"


def json_scalar(value: Any) -> str:
    """As JSON, but a real is `~` and its bits, which need no parser that heeds the locale."""
    if isinstance(value, float):
        return f"~{int.from_bytes(struct.pack('<d', value), 'little')}"
    return json.dumps(value)


def _source(compiled: Compiled, name: str) -> str:
    described = compiled.described(json_scalar)
    chunks = (f"{string(described[i : i + _CHUNK])}," for i in range(0, len(described), _CHUNK))
    entry = compiled.translation.callee(compiled.planner).name
    body = [
        f"static constexpr const char* description[] = {{\n{indent(chunks)}}};",
        op_list(compiled.library),
        f"static const shaderloom::Compiled model = {{description, ops, planner::{entry}}};",
        "return model;",
    ]
    parts = [
        f'{BANNER}#include "{name}.hpp"',
        f"namespace {name} {{\nnamespace r_ = shaderloom::detail;",
        op_tables(compiled.library),
        "namespace {\nnamespace planner {\nnamespace v = shaderloom::values;\n"
        "using r_::kInfinity, r_::kNan, v::Value;",
        compiled.translation.text(),
        "}  // namespace planner\n}  // namespace",
        f"const shaderloom::Compiled& compiled() {{\n{indent(body)}}}",
        f"}}  // namespace {name}",
    ]
    return "\n\n".join(parts) + "\n"
