"""The model as C++17: a header, the rules, and the SPIR-V. The files' names never vary."""

import struct
import textwrap

from shaderloom.codegen import model
from shaderloom.codegen.emit import formats
from shaderloom.codegen.emit.spelling import BANNER, indent, plain, support

from .names import identifier, spell, string
from .tables import namespace_of, spirv_of, tables

_TYPES = {"f32": "double", "i32": "std::int64_t", "u32": "std::int64_t", "bool": "bool"}
_WORDS_IN_A_ROW = 12

_BY_NAME = """\
shaderloom::Plan select(
    std::string_view op, const std::vector<std::vector<shaderloom::Shape>>& shapes,
    const std::vector<shaderloom::Dtype>& dtypes, const std::vector<shaderloom::Attr>& attrs,
    const shaderloom::Device& device, const shaderloom::Options& options{})"""
_TYPED = """\
shaderloom::Plan {}select(
    const Shapes& shapes, const std::vector<shaderloom::Dtype>& dtypes, {}const Attrs& attrs,
    const shaderloom::Device& device, const shaderloom::Options& options{})"""


def files(library: model.Library, name: str) -> dict[str, str]:
    """`name` is the namespace, and the stem of the files that a build compiles."""
    return support("cpp") | {
        "shaderloom_formats.hpp": formats.cpp_header(),
        f"{name}.hpp": _header(library, name),
        f"{name}.cpp": _source(library, name),
        f"{name}_spirv.cpp": spirv_source(library, name),
    }


def _comment(doc: str) -> str:
    return "".join(f"// {line}\n" for line in textwrap.wrap(plain(doc), 96))


def _header(library: model.Library, name: str) -> str:
    guard = f"SHADERLOOM_EXPORT_{name}_HPP"
    by_name = _comment(
        "For an op that is known only at run time. `shapes` has a list for each input, in order: "
        "empty if it is left out, or with the items of a variadic one. Here and below, `dtypes` "
        "has one for all, or one for each tensor given."
    )
    parts = [
        f"{BANNER}#ifndef {guard}\n#define {guard}",
        '#include <limits>\n\n#include "shaderloom.hpp"',
        f"namespace {name} {{",
        f"{by_name}{_BY_NAME.format(' = {}')};",
        *map(_declarations, library.ops),
        f"}}  // namespace {name}",
        "#endif",
    ]
    return "\n\n".join(parts) + "\n"


def _enum(op: model.OpInfo, attr: model.AttrInfo) -> str:
    """The name of an enum attr's type, clear of the attrs themselves and of each other's."""
    titles = ["".join(map(str.capitalize, other.name.split("_"))) for other in op.attrs]
    title = titles[op.attrs.index(attr)]
    clash = titles.count(title) > 1 or any(title == other.name for other in op.attrs)
    return f"{attr.name}_t_" if clash else identifier(title)


def _declarations(op: model.OpInfo) -> str:
    enums = [
        f"enum class {_enum(op, attr)} {{ {', '.join(map(identifier, attr.values))} }};\n"
        for attr in op.attrs
        if attr.values
    ]
    shapes = []
    for operand in op.inputs:
        holder = "vector" if operand.variadic else "optional" if operand.optional else ""
        kind = f"std::{holder}<shaderloom::Shape>" if holder else "shaderloom::Shape"
        doc = plain(operand.summary)
        shapes.append(f"{kind} {identifier(operand.name)} = {{}};  // {doc}")
    attrs = (_member(op, attr) for attr in op.attrs)
    namespace = identifier(op.name)
    return (
        f"{_comment(op.doc)}namespace {namespace} {{\n{''.join(enums)}"
        f"struct Shapes {{\n{indent(shapes)}}};\nstruct Attrs {{\n{indent(attrs)}}};\n"
        f"{_TYPED.format('', '', ' = {}')};\n}}  // namespace {namespace}"
    )


def _member(op: model.OpInfo, attr: model.AttrInfo) -> str:
    kind = _enum(op, attr) if attr.values else _TYPES[attr.type]

    def value(item: object) -> str:
        if isinstance(item, tuple):
            return f"{{{', '.join(map(value, item))}}}"
        if isinstance(item, str):
            return f"{kind}::{identifier(item)}"
        if isinstance(item, float):
            limits = "std::numeric_limits<double>::"
            text = spell.real(item).replace("kInfinity", f"{limits}infinity()")
            return text.replace("kNan", f"{limits}quiet_NaN()")
        return str(item).lower()

    whole = f"std::vector<{kind}>" if attr.length or attr.max_length else kind
    if attr.default is None:
        line, doc = (
            f"std::optional<{whole}> {identifier(attr.name)} = {{}};",
            f"Required. {attr.doc}",
        )
    else:
        line, doc = f"{whole} {identifier(attr.name)} = {value(attr.default)};", attr.doc
    return f"{line}  // {plain(doc)}" if plain(doc) else line


def _array(library: model.Library, step: model.StepInfo) -> str:
    return f"extern const std::uint32_t {spirv_of(step)}[{len(library.code[step.name].spirv) // 4}]"


def op_list(library: model.Library) -> str:
    ops = [f"&tables::{namespace_of(op.name)}::op," for op in library.ops]
    return f"static constexpr const r_::Op* ops[] = {{\n{indent(ops)}}};"


def op_tables(library: model.Library) -> str:
    parts = [
        "namespace tables {",
        "using namespace shaderloom;\nusing namespace shaderloom::detail;\n"
        "namespace r = shaderloom::detail;",
        "\n".join(f"{_array(library, step)};" for step in library.steps()),
        "\n".join(
            f"namespace {namespace_of(op.name)} {{ extern const Op op; }}" for op in library.ops
        ),
        *(tables(op, library) for op in library.ops),
        "}  // namespace tables",
    ]
    return "\n\n".join(parts)


def _source(library: model.Library, name: str) -> str:
    by_name = [
        op_list(library),
        "for (const r_::Op* known : ops) {",
        "  if (op != known->name) continue;",
        "  return r_::make_plan(*known, shapes, dtypes, attrs, device, options);",
        "}",
        'return r_::refused("there is no op " + r_::backticked(op) + " in this export");',
    ]
    parts = [
        f'{BANNER}#include "{name}.hpp"\n\n#include "shaderloom_plans.hpp"',
        f"namespace {name} {{\nnamespace r_ = shaderloom::detail;",
        op_tables(library),
        f"{_BY_NAME.format('')} {{\n{indent(by_name)}}}",
        *map(_typed, library.ops),
        f"}}  // namespace {name}",
    ]
    return "\n\n".join(parts) + "\n"


def _typed(op: model.OpInfo) -> str:
    lines = [f"const r_::Op& op = tables::{namespace_of(op.name)}::op;"]
    lines.append("std::vector<shaderloom::Attr> named;")
    for index, attr in enumerate(op.attrs):
        member = f"attrs.{identifier(attr.name)}"
        value = f"*{member}" if attr.default is None else member
        value = f"r_::word_of(op.attrs[{index}], {value})" if attr.values else value
        test = f"if ({member}) " if attr.default is None else ""
        lines.append(f"{test}named.push_back(r_::attr_of({string(attr.name)}, {value}));")
    lines.append("std::vector<std::vector<shaderloom::Shape>> inputs;")
    lines += [f"inputs.push_back(r_::given(shapes.{identifier(i.name)}));" for i in op.inputs]
    lines.append("return r_::make_plan(op, inputs, dtypes, named, device, options);")
    head = _TYPED.format(f"{identifier(op.name)}::", "" if op.attrs else "[[maybe_unused]] ", "")
    return f"{head} {{\n{indent(lines)}}}"


def spirv_source(library: model.Library, name: str) -> str:
    arrays = []
    for step in library.steps():
        code = library.code[step.name].spirv
        words = list(map(str, struct.unpack(f"<{len(code) // 4}I", code)))
        starts = range(0, len(words), _WORDS_IN_A_ROW)
        rows = ",\n".join(",".join(words[i : i + _WORDS_IN_A_ROW]) for i in starts)
        arrays.append(f"{_array(library, step)} = {{\n{rows}}};")
    parts = [f"{BANNER}#include <cstdint>", f"namespace {name}::tables {{", *arrays]
    return "\n\n".join([*parts, f"}}  // namespace {name}::tables"]) + "\n"
