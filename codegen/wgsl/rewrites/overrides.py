"""Expressions of overrides, which the host works out so that no driver has to.

An override whose default reads another becomes a plain one, and so does an expression that sizes
an array or the workgroup. Each gets a rule in the language of specs, where `oN` is override N.
"""

import itertools
from dataclasses import dataclass

from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl import types as t
from shaderloom.codegen.wgsl.errors import WgslError, located
from shaderloom.codegen.wgsl.expressions import Expressions
from shaderloom.codegen.wgsl.values import Value, constant

from .parsed import Parsed, within

_MAX_RULE = 2000  # characters, with the rules that it reads written out
_UNARY = {"-": "(-{0})", "!": "(not {0})", "~": "(~{0})"}
_LOGICAL = {"&&": "and", "||": "or", "&": "and", "|": "or"}
_FUNCTIONS = {
    "abs": "abs({0})",
    "bool": "({0} != 0)",
    "ceil": "float(int({0}) + ({0} > int({0})))",
    "clamp": "min(max({0}, {1}), {2})",
    "f32": "float({0})",
    "floor": "float(int({0}) - ({0} < int({0})))",
    "i32": "int({0})",
    "inverseSqrt": "(1 / sqrt({0}))",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "select": "({1} if {2} else {0})",
    "sqrt": "sqrt({0})",
    "trunc": "float(int({0}))",
    "u32": "int({0})",
}


@dataclass(frozen=True)
class Rule:
    text: str  # "" where the host cannot work it out
    reads: frozenset[int]


def derive(shader: Parsed) -> tuple[str, dict[int, Rule]]:
    """The new source, and the rules by id. Each comes after those that it reads."""
    return _Deriver(shader).run()


class _Deriver:
    def __init__(self, shader: Parsed) -> None:
        self.shader = shader
        self.overrides = {n.name: n for n in shader.variables if n.keyword == "override"}
        self.ids = {name: shader.number(node, "id") or 0 for name, node in self.overrides.items()}
        self.rules: dict[int, Rule] = {}
        self.lengths: dict[int, int] = {}
        # One scope sees each override as a variable, and the other as its default.
        self.values: dict[int, Value] = {}
        self.typed, self.folded = Expressions(shader.module), Expressions(shader.module)
        self.typed.values = self.values

    def run(self) -> tuple[str, dict[int, Rule]]:
        editor, names = self.shader.editor, dict[str, str]()
        for node in self.overrides.values():
            with located(node.line):
                self.override(node, ())
        for size in self.sizes() if self.overrides else ():
            if isinstance(size, s.Name) or not self.reads(size):
                continue
            if (text := editor.copy(*size.span)) not in names:
                name = names[text] = self.shader.fresh(f"derived_{len(names)}")
                number = next(n for n in itertools.count() if n not in self.ids.values())
                self.ids[name], type_ = number, self.typed.value(size).type
                if not self.note(number, size).text:
                    cause = f"the host cannot work out the size `{text}` from its overrides"
                    raise WgslError(cause, f"use operators and {', '.join(_FUNCTIONS)}", size.line)
                default = max(self.default(size, type_).data, 1)
                editor.declare(f"@id({number}) override {name}: {type_.name} = {default};")
            editor.replace(*size.span, names[text])
        return editor.result(), self.rules

    def sizes(self) -> list[s.Node]:
        found = []
        for node in (node for top in self.shader.nodes for node in within(top)):
            if isinstance(node, s.Function):
                found += node.attributes.get("workgroup_size", [])
            elif isinstance(node, s.Name) and node.text == "array":
                found += node.template[1:]
        return found

    def reads(self, expression: s.Node) -> list[s.Variable]:
        found = map(self.shader.variable, within(expression))
        return [node for node in found if node and node.keyword == "override"]

    def override(self, node: s.Variable, path: tuple[str, ...]) -> None:
        if node.name in path:
            raise WgslError(f"`{node.name}` is defined in terms of itself", "break the cycle")
        if node.name in self.typed.locals:
            return
        others = self.reads(node.value) if node.value else []
        for other in others:
            self.override(other, (*path, node.name))
        value = self.typed.initial(node)
        type_ = value.type if value else self.typed.type(node.type or node)
        self.typed.locals[node.name] = Value(type_, node.name)
        if type_.kind != "scalar":
            raise WgslError(f"an override must be a scalar, not {type_}")
        default = self.folded.locals[node.name] = self.default(node.value, type_)
        if others and node.value:
            self.note(self.ids[node.name], node.value)
            literal = str(default.data).lower()
            self.shader.editor.replace(*node.value.span, f"{type_.name}({literal})")

    def default(self, expression: s.Node | None, type_: t.Type) -> Value:
        """Its value with every override at its default, or else 1."""
        try:
            data = self.folded.value(expression).data if expression else None
            return constant(type_, 1 if data is None else data)
        except WgslError:  # such as a division by a default of zero
            return constant(type_, 1)

    def note(self, number: int, expression: s.Node) -> Rule:
        reads = [self.ids[node.name] for node in self.reads(expression)]
        text = self.spell(expression)
        self.lengths[number] = len(text) + sum(self.lengths.get(other, 0) for other in reads)
        if self.lengths[number] > _MAX_RULE:
            text = ""
        self.rules[number] = Rule(text, frozenset(reads if text else ()))
        return self.rules[number]

    def spell(self, node: s.Node) -> str:
        """An expression in the language of specs, or "" if that lacks a part of it."""
        value = self.values[id(node)]
        if value.type.kind != "scalar":
            return ""
        if value.data is not None:
            return f"({value.data!r})"
        match node:
            case s.Name() if node.text in self.ids:
                return f"o{self.ids[node.text]}"
            case s.Unary(operator="~") if value.type is t.U32:
                return _filled("({0} ^ 0xffffffff)", self.spell(node.operand))
            case s.Unary():
                return _filled(_UNARY.get(node.operator, ""), self.spell(node.operand))
            case s.Call():
                return _filled(
                    _FUNCTIONS.get(node.callee.text, ""), *map(self.spell, node.arguments)
                )
            case s.Chain():
                text, scalar = self.spell(node.first), self.values[id(node.first)].type.scalar
                for operator, operand in node.rest:
                    right = self.values[id(operand)].type.scalar
                    if scalar == t.INT or (scalar == t.FLOAT and right != t.INT):
                        scalar = right
                    text = _filled(_binary(operator, scalar), text, self.spell(operand))
                    if operator in ("==", "!=", "<", "<=", ">", ">="):
                        scalar = "bool"
                return text
        return ""


def _filled(form: str, *parts: str) -> str:
    text = form.format(*parts) if all(parts) else ""
    return text if len(text) <= _MAX_RULE else ""


def _binary(operator: str, scalar: str) -> str:
    """WGSL's division rounds towards zero, and that of specs rounds down."""
    if operator == "/" and scalar in t.INTEGERS:
        return "({0} // {1})" if scalar == "u32" else "int({0} / {1})"
    if operator == "%" and scalar != "u32":
        return "({0} - int({0} / {1}) * {1})"
    if scalar == "bool":
        operator = _LOGICAL.get(operator, operator)
    return f"({{0}} {operator} {{1}})"
