"""The uniform block: which values a shader reads as `params.NAME`, and how they are laid out."""

import ast
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.spec import schema
from shaderloom.codegen.spec.scopes import Scope, Symbol
from shaderloom.codegen.spec.variants import Step
from shaderloom.codegen.wgsl import RESERVED

USE = re.compile(r"(?<![\w.])params\s*\.\s*(\w+)")
GRID_FORMAT = "<4I"
FIRST_CONSTANT = 3  # the ids before it are the workgroup's sides

_TYPES = {x.INT: "u32", x.FLOAT: "f32", x.BOOL: "u32", x.STR: "u32"}
_CODES = {"u32": "I", "i32": "i", "f32": "f"}
#: What a shader may read of each operand, as `params.OPERAND_NAME`: its rule and any fixed length.
_OF_OPERAND = {
    "size": ("$.size", None),
    "rank": ("$.rank", None),
    "vectors": ("$.vectors", None),
    "shape": ("$.shape", None),
    "dims": ("nchw($.shape)", 4),
    "extent": ("texels($.shape, $.layout)", 3),
    **{f"run{n}": (f"broadcast_runs($.lead, ...)[{3 * n}:{3 * n + 3}]", 3) for n in range(3)},
}


@dataclass(frozen=True)
class Param:
    name: str
    type: str
    value: Expr
    length: int | None = None  # of a list; a shorter one is padded with zeros
    exact: bool = False  # the list always has that length

    @property
    def vector(self) -> bool:
        return self.exact and self.length in (2, 3, 4)

    @property
    def field(self) -> str:
        return f"{self.name}_" if self.name in RESERVED else self.name


def resolve(name: str, step: Step, locate: Callable[[], Place]) -> Param:
    """The param that a shader means by `params.NAME`."""
    scope = step.scope
    operand, _, member = name.rpartition("_")
    if name not in scope and operand in step.operands and member in _OF_OPERAND:
        text, length = _OF_OPERAND[member]
        value = scope.compile(text.replace("$", operand), scope.symbol(operand).place or locate())
        if value.type != x.INTS:
            return Param(name, "u32", value)
        return Param(name, "u32", value, length or schema.MAX_RANK, exact=bool(length))
    if name not in scope:
        known = [
            k for k in scope.known() if k not in (*step.operands, "device", "workgroup", "...")
        ]
        known += [f"{operand}_size" for operand in step.operands]
        raise fail(locate(), f"`params.{name}` is not defined", suggest(name, known))
    symbol = scope.symbol(name)
    use, listed = symbol.use, symbol.use.type.startswith("list[")
    kind = use.type[5:-1] if listed else use.type
    if kind not in _TYPES or (kind == x.STR and (listed or not use.choices)):
        fix = f"read params.{name}_size or params.{name}_shape" * (kind == x.OPERAND)
        raise fail(locate(), f"`{name}` is of type {use.type}, which a shader cannot read", fix)
    stated = symbol.param_type or _inherited(symbol, scope)
    if stated in ("u32", "i32") and kind == x.FLOAT:
        raise fail(symbol.place, f"`{name}` is a float, not {stated}", "round it with int()")
    use = numbered(use)
    kind = _TYPES[kind] if stated in (None, "bool") else str(stated)
    if not listed:
        return Param(name, kind, use)
    length = symbol.length or symbol.max_length or schema.MAX_RANK
    return Param(name, kind, use, length, exact=bool(symbol.length))


def numbered(value: Expr) -> Expr:
    """An enum as the place of its word. Anything else is left as it is."""
    if not value.choices:
        return value
    index = ast.Attribute(x.constant(value.choices).node, "index")
    return Expr(ast.Call(index, [value.node], []), x.INT)


def _inherited(symbol: Symbol, scope: Scope) -> str | None:
    """A whole number is signed if it is a negative constant or stands for a signed attr."""
    value = symbol.definition or symbol.use
    if value.static:
        return "i32" if value.type == x.INT and value.value < 0 else None
    if isinstance(value.node, ast.Name) and value.node.id in scope:
        return scope.symbol(value.node.id).param_type
    return None


def layout(params: Iterable[Param]) -> tuple[str, str]:
    """The WGSL struct, and the `struct` format that packs it."""
    fields, packing, offset = ["grid: vec4u"], GRID_FORMAT, 16
    for param in params:
        code, count = _CODES[param.type], param.length or 1
        if param.vector:
            kind, codes, size = f"vec{count}<{param.type}>", f"{count}{code}", 4 * count
            align = 8 if count == 2 else 16
        elif param.length:
            # A uniform array's items are 16 bytes apart, so each is the `x` of a vector.
            kind, codes, size = (
                f"array<vec4<{param.type}>, {count}>",
                f"{code}12x" * count,
                16 * count,
            )
            align = 16
        else:
            kind, codes, size, align = param.type, code, 4, 4
        gap = -offset % align
        fields.append(f"{param.field}: {kind}")
        packing += f"{gap}x" * bool(gap) + codes
        offset += gap + size
    packing += f"{-offset % 16}x" * bool(offset % 16)
    return "struct Params {\n" + "".join(f"  {field},\n" for field in fields) + "}\n", packing


def rewrite(
    source: str, params: dict[str, Param], fixed: Iterable[str], rename: Callable[[str], str] = str
) -> str:
    """Spell each `params.NAME` as the block has it. Every line keeps its number."""
    edits: list[tuple[int, int, str]] = []
    for use in USE.finditer(source):
        if (param := params.get(use[1])) is None:
            continue
        if param.name in fixed:
            edits.append((*use.span(), f"fixed_{param.name}" + "\n" * use[0].count("\n")))
            continue
        edits.append((*use.span(1), rename(param.field)))
        if param.length and not param.vector and (end := _subscript_end(source, use.end())):
            edits.append((end, end, ".x"))
    pieces, done = [], 0
    for start, end, text in sorted(edits):
        pieces += [source[done:start], text]
        done = end
    return "".join(pieces) + source[done:]


def _subscript_end(source: str, start: int) -> int | None:
    depth = 0
    for index in range(start, len(source)):
        depth += (source[index] == "[") - (source[index] == "]")
        if not depth and not source[index].isspace():
            return index + 1 if source[index] == "]" else None
    return None
