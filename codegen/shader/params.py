"""The uniform block: which values a shader reads as `params.NAME`, and how they are laid out."""

import ast
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.codegen.spec import schema
from shaderloom.codegen.spec.scopes import Scope, Symbol
from shaderloom.codegen.spec.variants import VariantStep
from shaderloom.codegen.wgsl import RESERVED, Editor

GRID_FORMAT = "<4I"
FIRST_CONSTANT = 3  # the ids before it are the workgroup's sides

_TYPES = {x.INT: "u32", x.FLOAT: "f32", x.BOOL: "u32", x.STR: "u32"}
CODES = {"u32": "I", "i32": "i", "f32": "f"}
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


def resolve(name: str, step: VariantStep, locate: Callable[[], Place]) -> Param:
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
        fix = f"read params.{name}_size or params.{name}_shape" if kind == x.OPERAND else ""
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


def padding(count: int) -> str:
    """Some unused bytes, in a `struct` format."""
    return f"{count}x" if count else ""


def layout(params: Iterable[Param]) -> tuple[str, str]:
    """The WGSL struct, and the `struct` format that packs it."""
    fields, packing, offset = ["grid: vec4u"], GRID_FORMAT, 16
    for param in params:
        code, count = CODES[param.type], param.length or 1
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
        packing += padding(gap) + codes
        offset += gap + size
    packing += padding(-offset % 16)
    return "struct Params {\n" + "".join(f"  {field},\n" for field in fields) + "}\n", packing


def uses(editor: Editor) -> dict[int, str]:
    """The NAME of each `params.NAME`, by the place of its first token."""
    return {
        at: editor.at(at + 2)
        for at in editor.find("params", ".")
        if editor.original[at - 1] != "." and editor.at(at + 2).isidentifier()
    }


def is_plain(param: Param, fixed: Container[str]) -> bool:
    """Whether WGSL reads a param just as a template writes it."""
    return (
        param.name not in fixed and param.field == param.name and (param.vector or not param.length)
    )


def fixed_or_read(param: Param) -> str:
    """The function that gives a param under `specialize_later`, in either of its pipelines."""
    fixed = f"fixed_{param.name}"
    value = f"select(params.{param.field}, {fixed}, {fixed} != 0)"
    return f"fn later_{param.name}() -> {param.type} {{ return {value}; }}"


def rewrite(
    editor: Editor,
    params: dict[str, Param],
    fixed: Mapping[str, str],
    rename: Callable[[str], str] = str,
) -> str:
    """Spell each `params.NAME` as the block has it, or as `fixed` does."""
    for at, name in uses(editor).items():
        if name in fixed:
            editor.replace(at, at + 3, fixed[name])
        elif param := params.get(name):
            editor.tokens[at + 2] = rename(param.field)
            if param.length and not param.vector and editor.at(at + 3) == "[":
                editor.tokens[editor.closer(at + 3)] += ".x"
    return editor.result()
