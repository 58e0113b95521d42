"""A whole model as C++17: a header, its rules and planner, and the SPIR-V."""

import json
import struct
from typing import Any

from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.compiled import Compiled, Port
from shaderloom.codegen.emit.spelling import BANNER, indent, support

from . import op_list, op_tables, spirv_source
from .names import string

_CHUNK = 2000  # some compilers limit the length of a string
_LOAD = """\
// `weights` is the path of {0}.safetensors, or a pointer to its bytes and their number.
inline shaderloom::Result<shaderloom::Model> load(const shaderloom::Gpu& gpu,
                                                  const shaderloom::Weights& weights) {{
  return shaderloom::Model::load(gpu, compiled(), weights);
}}"""


def files(compiled: Compiled, name: str) -> dict[str, str]:
    """`name` is the namespace, and the stem of the files that a build compiles."""
    return {
        **support("cpp"),
        **support("cpp", "models"),
        "shaderloom_formats.hpp": formats.cpp_header(),
        f"{name}.hpp": _header(compiled, name),
        f"{name}.cpp": _source(compiled, name),
        f"{name}_spirv.cpp": spirv_source(compiled.library, name),
    }


def _header(compiled: Compiled, name: str) -> str:
    guard = f"SHADERLOOM_EXPORT_{name}_HPP"
    lines = []
    for method in compiled.methods:
        lines.append(f"// The method {string(method.name)}")
        groups = ("input", "scalar", "state", "output")
        for group, ports in zip(groups, method[1:], strict=True):
            lines += [f"//   {group} {_port(port)}" for port in ports]
    parts = [
        f"{BANNER}#ifndef {guard}\n#define {guard}",
        '#include "shaderloom_model.hpp"',
        "\n".join(lines),
        f"namespace {name} {{",
        "const shaderloom::Compiled& compiled();",
        _LOAD.format(name),
        f"}}  // namespace {name}",
        "#endif",
    ]
    return "\n\n".join(parts) + "\n"


def _port(port: Port) -> str:
    """Names are written as string literals, so none can end the comment or carry it on."""
    sizes = (string(d) if isinstance(d, str) else "?" if d is None else d for d in port.shape or ())
    shape = "" if port.shape is None else f"[{', '.join(map(str, sizes))}]"
    return f"{string(port.name)}: {port.dtype}{shape}"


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
        f'{BANNER}#include "shaderloom_methods.hpp"',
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
