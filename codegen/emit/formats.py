"""The dtype and layout records, as the tables that the exports' support code reads."""

import json
from typing import Any

from shaderloom.runtime.formats import DTYPES, LAYOUTS, TEXTURE_LIMITS

from .spelling import BANNER, indent


def dtype_table() -> dict[str, dict[str, Any]]:
    return {
        name: {
            "bytes": dtype.nbytes,
            "texel_bytes": dtype.texel.nbytes,
            "vulkan_format": dtype.texel.vulkan,
            "webgpu_format": dtype.texel.webgpu,
            "sample_type": dtype.texel.sample_type,
        }
        for name, dtype in DTYPES.items()
    }


def layout_table() -> dict[str, dict[str, Any]]:
    """An axis is given as its place in (n, c, h, w)."""
    return {
        name: {
            "dimensions": layout.dimensions,
            "order": layout.order,
            "side_of": layout.side_of,
            "vector_axis": layout.vector_place,
            "min_rank": layout.min_rank,
        }
        for name, layout in LAYOUTS.items()
    }


def cpp_dtype(name: str) -> str:
    """A dtype's enumerator."""
    return "boolean" if name == "bool" else name


def _cpp_rows(table: dict[str, dict[str, Any]]) -> str:
    rows = (json.dumps([name, *fields.values()]) for name, fields in table.items())
    return indent(row.replace("[", "{").replace("]", "}") + "," for row in rows)


def cpp_header() -> str:
    return f"""{BANNER}// The dtypes and layouts of tensors.
#ifndef SHADERLOOM_V1_FORMATS_HPP
#define SHADERLOOM_V1_FORMATS_HPP

#include <cstddef>
#include <cstdint>

namespace shaderloom {{
inline namespace v1 {{

enum class Dtype {{ {", ".join(map(cpp_dtype, DTYPES))} }};
enum class Layout {{ {", ".join(LAYOUTS)} }};

struct DtypeInfo {{
  const char* name;
  std::int64_t bytes;        // of an element in a buffer
  std::int64_t texel_bytes;  // of four in a texture
  const char* vulkan_format;
  const char* webgpu_format;
  const char* sample_type;
}};

// An axis is given as its place in (n, c, h, w).
struct LayoutInfo {{
  const char* name;
  std::size_t dimensions;   // 1 for a buffer, and 2 or 3 for a texture
  std::size_t order[4];     // the axes as they are stored, outermost first
  std::size_t side_of[4];   // for each axis, the side of the texture that it is laid along
  std::size_t vector_axis;  // the one that a texel's four elements run along
  std::size_t min_rank;
}};

inline constexpr DtypeInfo kDtypes[] = {{
{_cpp_rows(dtype_table())}}};
inline constexpr LayoutInfo kLayouts[] = {{
{_cpp_rows(layout_table())}}};

constexpr const DtypeInfo& info(Dtype dtype) {{ return kDtypes[static_cast<int>(dtype)]; }}
constexpr const LayoutInfo& info(Layout layout) {{ return kLayouts[static_cast<int>(layout)]; }}

}}  // namespace v1
}}  // namespace shaderloom

#endif
"""


def js_module() -> str:
    tables: dict[str, dict[Any, Any]] = {
        "DTYPES": dtype_table(),
        "LAYOUTS": layout_table(),
        "TEXTURE_LIMITS": TEXTURE_LIMITS,
    }
    parts = []
    for title, table in tables.items():
        rows = indent(f"{name}: {json.dumps(fields)}," for name, fields in table.items())
        parts.append(f"export const {title} = {{\n{rows}}};\n")
    return BANNER + "\n".join(parts)


def js_types() -> str:
    dtypes, layouts = (" | ".join(map(json.dumps, names)) for names in (DTYPES, LAYOUTS))
    return f"{BANNER}export type Dtype = {dtypes};\nexport type Layout = {layouts};\n"
