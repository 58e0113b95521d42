"""How the threads of an `element` template fill a tensor, in the order that it is stored.

Each walk is lines of WGSL that start from the thread's `position`. `$` is the tensor's name.
"""

from shaderloom.codegen.spec.operands import Operand
from shaderloom.runtime.formats import AXES, Layout

from .accessors import MEMBER


def by_vector(target: Operand) -> bool:
    """Whether a thread fills four elements, since one is less than a texel or a word.

    A packed tensor that is updated in place may be a view, so nothing past its end is touched.
    """
    return target.texture or (target.element.packed and target.role != "update")


def walk(target: Operand, *, by_index: bool) -> list[str]:
    """`by_index` tells that `element` takes a row-major index, and not coordinates."""
    if target.texture:
        return _walk_texels(target, "$_index(at)" if by_index else "at")
    if by_vector(target):
        return _walk_words(target, by_index)
    setup, argument = _locate(target.arrangement, "position", by_index)
    store = "store_$_at(at" if setup else "store_$(position"
    steps = [*setup, f"{store}, element({argument}));"]
    return ["if position < params.$_size {", *(f"  {step}" for step in steps), "}"]


def _locate(layout: Layout, offset: str, by_index: bool) -> tuple[list[str], str]:
    """Lines that find the element at an offset in a buffer, and the argument for `element`."""
    if not layout.permuted:
        return [], offset if by_index else f"$_coords({offset})"
    first, second, third, last = list(layout.sides[0])
    at = {
        first: f"row / dims.{MEMBER[second]}",
        second: f"row % dims.{MEMBER[second]}",
        third: f"pixel % dims.{MEMBER[third]}",
        last: f"{offset} % dims.{MEMBER[last]}",
    }
    lines = [
        "let dims = params.$_dims;",
        f"let pixel = {offset} / dims.{MEMBER[last]};",
        f"let row = pixel / dims.{MEMBER[third]};",
        f"let at = vec4u({', '.join(at[axis] for axis in AXES)});",
    ]
    return lines, "$_index(at)" if by_index else "at"


def _walk_words(target: Operand, by_index: bool) -> list[str]:
    setup, argument = _locate(target.arrangement, "offset", by_index)
    return [
        "if position < params.$_vectors {",
        f"  var value = vec4<{target.element.computed}>();",
        "  let end = min(4u * position + 4u, params.$_size);",
        "  for (var offset = 4u * position; offset < end; offset++) {",
        *(f"    {line}" for line in setup),
        f"    value[offset % 4u] = element({argument});",
        "  }",
        "  store4_$(position, value);",
        "}",
    ]


def _walk_texels(target: Operand, argument: str) -> list[str]:
    layout = target.arrangement
    axis = MEMBER[layout.vector_axis]
    first, slices = {}, []
    for member, side in zip("xyz", layout.sides, strict=False):
        rest = f"texel.{member}"
        for inner in reversed(side[1:]):
            size = f"dims.{MEMBER[inner]}"
            if inner == layout.vector_axis:
                size, slices = "slices", [f"  let slices = ({size} + 3u) / 4u;"]
            first[inner], rest = f"{rest} % {size}", f"{rest} / {size}"
        first[side[0]] = rest
    first[layout.vector_axis] += " * 4u"
    return [
        "if position < params.$_vectors {",
        "  let dims = params.$_dims;",
        "  let texel = $_texel_of(position);",
        *slices,
        f"  let first = vec4u({', '.join(first[name] for name in AXES)});",
        f"  var value = vec4<{target.element.computed}>();",
        f"  for (var at = first; at.{axis} < min(first.{axis} + 4u, dims.{axis}); at.{axis}++) {{",
        f"    value[at.{axis} % 4u] = element({argument});",
        "  }",
        "  store4_$_at(first, value);",
        "}",
    ]
