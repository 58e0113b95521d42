"""The body of a function."""

from collections.abc import Callable
from typing import Any

from . import syntax as s
from . import types as t
from .constructors import zero
from .errors import WgslError
from .expressions import Expressions, Globals, named_constant
from .names import glsl_name
from .operators import binary, native_operand, operands
from .types import Type
from .values import Value, convert, unify


class Body(Expressions):
    def __init__(self, module: Globals, result: Type) -> None:
        super().__init__(module)
        self.result = result
        self.at_run_time = True
        self.lines: list[str] = []
        self.indent = "  "
        self.scope: dict[str, Value | None] = {}  # the innermost block's names, and what they hide
        self.renamed: dict[str, int] = {}
        self.taken: set[str] = set()
        self.enclosing: tuple[str, ...] = ()  # "loop" or "switch", from the outside in
        self.hoisted: list[str] | None = None  # where this block's declarations go, if not in place

    def emit(self, line: str) -> None:
        self.lines.append(self.indent + line)

    def local_name(self, name: str) -> str:
        """No GLSL name hides another, so the two languages' scope rules need not agree."""
        if name in self.scope:
            raise WgslError(f"`{name}` is already declared in this block", "rename one of them")
        glsl = glsl_name(name)
        stem = glsl.rstrip("_")
        hides = name in self.locals or glsl in self.module.spellings
        if glsl == name and not hides:
            return name
        while hides or glsl in self.module.words or glsl in self.taken:
            self.renamed[stem] = self.renamed.get(stem, 0) + 1
            glsl = glsl_name(f"{stem}_{self.renamed[stem]}")
            hides = glsl in self.module.spellings
        self.taken.add(glsl)
        return glsl

    def bind(self, node: s.Declaration, value: Value) -> None:
        self.scope[node.name] = self.locals.get(node.name)
        self.locals[node.name] = value
        if self.values is not None:
            self.values[id(node)] = value

    def define(self, name: str, value: Value) -> None:
        if self.hoisted is None:
            self.emit(f"{value.type.declare(name)} = {value.text};")
        else:
            self.hoisted.append(f"{value.type.declare(name)};")
            self.emit(f"{name} = {value.text};")

    def statements(self, nodes: list[s.Node]) -> None:
        for node in nodes:
            try:
                _TRANSLATE[type(node)](self, node)
            except WgslError as error:
                error.line = error.line or node.line
                raise

    def enter(self, indent: str = "  ", construct: str = "") -> Callable[[], None]:
        """Open a scope. Calling the result closes it."""
        outer = self.scope, self.indent, self.enclosing, self.hoisted
        self.scope, self.hoisted = {}, None
        self.indent += indent
        self.enclosing += (construct,) if construct else ()

        def leave() -> None:
            for name, hidden in self.scope.items():
                if hidden:
                    self.locals[name] = hidden
                else:
                    del self.locals[name]
            self.scope, self.indent, self.enclosing, self.hoisted = outer

        return leave

    def nested(self, nodes: list[s.Node], construct: str = "") -> None:
        leave = self.enter(construct=construct)
        self.statements(nodes)
        leave()

    def captured(self, nodes: list[s.Node]) -> list[str]:
        outer, self.lines = self.lines, []
        self.statements(nodes)
        lines, self.lines = self.lines, outer
        return lines

    def comment(self, node: s.Comment) -> None:
        for line in node.lines:
            self.emit(line)

    def variable(self, node: s.Variable) -> None:
        if node.space not in ([], ["function"]):
            raise WgslError(f"`var<{node.space[0]}>` cannot be in a function", "move it outside")
        self.at_run_time = node.keyword != "const"
        value = self.initial(node)
        self.at_run_time = True
        if value is None:
            assert node.type
            value = zero(self.support, self.type(node.type))
            self.support.respellings.unset_local(node.type)
        name = self.local_name(node.name)
        if value.type.kind == "pointer" and node.keyword == "let" and node.value:
            value = self.pinned(node.value)  # a pointer is another name for its place
        elif not value.type.size or value.type.overridden:
            raise WgslError(f"`{node.name}` cannot hold {value.type}")
        elif node.keyword == "const" and value.data is not None:
            value, declaration = named_constant(name, value)
            if declaration and self.hoisted is not None:
                self.hoisted.append(declaration)
            elif declaration:
                self.emit(declaration)
        else:
            self.define(name, value)
            value = Value(value.type, name, space="function" if node.keyword == "var" else "")
        self.bind(node, value)

    def pinned(self, node: s.Node) -> Value:
        """A place with its indices worked out now, so that its text can be used again."""
        if isinstance(node, s.Unary):
            return self.prefix(node.operator, self.pinned(node.operand))
        if isinstance(node, s.Member):
            return self.part(self.pinned(node.base), node.name)
        if not isinstance(node, s.Index):
            return self.value(node)
        base, index = self.pinned(node.base), self.value(node.index)
        if index.data is None:
            name = self.support.fresh("index")
            self.define(name, index)
            index = Value(index.type, name)
        return self.element(base, index)

    def assign(self, node: s.Assign) -> None:
        if node.target is None:
            self.evaluate(node.value)
            return
        target, value = self.value(node.target), self.value(node.value)
        if target.space in ("", "read") or not target.type.size:
            fix = "assign to a `var` or a `read_write` buffer, one component or all at a time"
            raise WgslError("this cannot be assigned to", fix)
        self.effects |= target.space != "function"
        if node.operator == "=":
            self.emit(f"{target.text} = {convert(value, target.type).text};")
            return
        operator = node.operator[:-1]
        _, value, result = operands(target, operator, value)
        convert(Value(result, ""), target.type)
        if operator == "%":
            start, end = node.span
            self.support.respellings.remainder(target, value, start, node.target.span[1], end)
        if node.operator in ("++", "--"):
            self.emit(f"{target.text}{node.operator};")
        elif not value.effects and (safe := native_operand(target, operator, value)):
            self.emit(f"{target.text} {node.operator} {safe.text};")
        else:
            if target.effects or value.effects:
                target = self.pinned(node.target)
            self.emit(f"{target.text} = {binary(self.support, target, operator, value).text};")

    def evaluate(self, node: s.Node) -> None:
        value = self.value(node)
        if value.effects or value.type is t.VOID:
            self.emit(f"{value.text};")

    def condition(self, node: s.Node) -> str:
        value = self.value(node)
        if value.type is not t.BOOL:
            fix = "compare it with something, or use `all` or `any`"
            raise WgslError(f"a condition must be `bool`, not {value.type}", fix, node.line)
        return value.text

    def block(self, node: s.Block) -> None:
        self.emit("{")
        self.nested(node.body)
        self.emit("}")

    def if_(self, node: s.If) -> None:
        opening = "if"
        for condition, body in node.arms:
            self.emit(f"{opening} ({self.condition(condition)}) {{")
            self.nested(body)
            opening = "} else if"
        if node.otherwise is not None:
            self.emit("} else {")
            self.nested(node.otherwise)
        self.emit("}")

    def switch(self, node: s.Switch) -> None:
        cases = [selector for case in node.cases for selector in case.selectors if selector]
        selector, *values = unify([self.value(x) for x in [node.selector, *cases]], abstract=False)
        if selector.type is not t.I32 and selector.type is not t.U32:
            raise WgslError(f"`switch` takes an integer, not {selector.type}")
        if sum(len(case.selectors) for case in node.cases) != len(cases) + 1:
            raise WgslError("a `switch` needs exactly one `default`")
        seen = {None}
        for case_node, value in zip(cases, values, strict=True):
            if value.data in seen or value.type is not selector.type:
                raise WgslError("each case must be a different constant", line=case_node.line)
            seen.add(value.data)
        labels = (f"case {value.text}:" for value in values)
        self.emit(f"switch ({selector.text}) {{")
        leave = self.enter(construct="switch")
        for case in node.cases:
            self.emit(" ".join(next(labels) if x else "default:" for x in case.selectors) + " {")
            ends = case.body and isinstance(case.body[-1], s.Jump | s.Return)
            self.nested(case.body if ends else [*case.body, s.Jump(case.line, "break")])
            self.emit("}")
        leave()
        self.emit("}")

    def loop(self, node: s.Loop) -> None:
        if node.continues and node.continuing:
            self.rotated_loop(node)
            return
        self.emit("while (true) {")
        tail: list[s.Node] = [s.Block(node.line, node.continuing)] if node.continuing else []
        self.nested(node.body + tail, "loop")
        self.emit("}")

    def rotated_loop(self, node: s.Loop) -> None:
        """`continue` must reach the continuing block, so that opens each turn but the first.

        It can see the body's variables, which are therefore declared ahead of the loop.
        """
        again, outer = self.support.fresh("again"), self.indent
        self.emit("{")
        leave = self.enter("    ", "loop")
        hoisted = self.hoisted = []
        body = self.captured(node.body)
        self.lines += [f"{outer}  {declaration}" for declaration in hoisted]
        self.lines.append(f"{outer}  for (bool {again} = false; ; {again} = true) {{")
        self.emit(f"if ({again}) {{")
        self.nested(node.continuing)
        self.emit("}")
        leave()
        self.lines += [*body, f"{outer}  }}", f"{outer}}}"]

    def for_(self, node: s.For) -> None:
        leave = self.enter("")
        start = self.captured([node.start] if node.start else [])
        condition = self.condition(node.condition) if node.condition else ""
        update = self.captured([node.update] if node.update else [])
        if len(start) > 1 or len(update) > 1:  # too much for a header
            leave()
            self.block(_as_loop(node))
            return
        first, last = "".join(start).strip() or ";", "".join(update).strip().removesuffix(";")
        if condition and not start and not update:
            self.emit(f"while ({condition}) {{")
        else:
            self.emit(f"for ({first} {condition}; {last}) {{")
        self.nested(node.body, "loop")
        self.emit("}")
        leave()

    def jump(self, node: s.Jump) -> None:
        if not (self.enclosing if node.keyword == "break" else "loop" in self.enclosing):
            raise WgslError(f"`{node.keyword}` is outside a loop")
        self.emit(f"{node.keyword};")

    def return_(self, node: s.Return) -> None:
        if (node.value is None) != (self.result is t.VOID):
            raise WgslError(f"this function returns {self.result}")
        if node.value is None:
            self.emit("return;")
        else:
            self.emit(f"return {convert(self.value(node.value), self.result).text};")


def _as_loop(node: s.For) -> s.Block:
    line = node.line
    body: list[s.Node] = [s.Block(line, node.body)]
    if node.condition:
        body.insert(
            0, s.If(line, [(s.Unary(line, "!", node.condition), [s.Jump(line, "break")])], None)
        )
    loop = s.Loop(line, body, [node.update] if node.update else [], continues=True)
    return s.Block(line, [node.start, loop] if node.start else [loop])


_TRANSLATE: dict[type, Callable[[Body, Any], None]] = {
    s.Comment: Body.comment,
    s.Variable: Body.variable,
    s.Assign: Body.assign,
    s.Call: Body.evaluate,
    s.Assert: Body.check,
    s.Block: Body.block,
    s.If: Body.if_,
    s.Switch: Body.switch,
    s.Loop: Body.loop,
    s.For: Body.for_,
    s.Jump: Body.jump,
    s.Return: Body.return_,
}
