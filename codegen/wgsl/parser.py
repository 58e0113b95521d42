"""Tokens to a syntax tree, by recursive descent."""

import re
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from . import syntax as s
from .errors import WgslError, located
from .lexer import Tokens
from .names import RESERVED
from .values import PRECEDENCE

_T = TypeVar("_T")
_MAX_DEPTH = 128
_TEMPLATED = re.compile(r"array|bitcast|vec[234]|mat[234]x[234]")
_PREFIXES = frozenset("-!~*&")
_ASSIGNMENTS = frozenset(["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="])


def parse(tokens: Tokens) -> list[s.Node]:
    return _Parser(tokens).module()


class _Cursor:
    def __init__(self, tokens: Tokens) -> None:
        self.texts = tokens.texts
        self.lines = tokens.lines
        self.comments = deque(tokens.comments.items())
        self.at = 0
        self.depth = 0

    @property
    def line(self) -> int:
        return self.lines[self.at]

    def accept(self, text: str) -> bool:
        if self.texts[self.at] != text:
            return False
        self.at += 1
        return True

    def expect(self, text: str) -> None:
        if self.texts[self.at] != text:
            error = self.unexpected(f"`{text}`")
            if text == ";":  # it is missing from the line before, not from the next statement
                error.line = self.lines[self.at - 1]
            raise error
        self.at += 1

    def unexpected(self, wanted: str) -> WgslError:
        found = f"`{text[:40]}`" if (text := self.texts[self.at]) else "the end of the shader"
        fix = "WGSL has `select(no, yes, condition)` for this" if text == "?" else ""
        return WgslError(f"expected {wanted}, found {found}", fix, self.line)

    def name(self) -> str:
        text = self.texts[self.at]
        if text in RESERVED:
            raise WgslError(f"`{text}` is reserved in WGSL", "choose another name", self.line)
        if not text.isidentifier() or text == "_":
            raise self.unexpected("a name")
        self.at += 1
        return text

    def listed(self, item: Callable[[], _T], closer: str) -> list[_T]:
        items = []
        while not self.accept(closer):
            items.append(item())
            if not self.accept(","):
                self.expect(closer)
                break
        return items

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            message = f"this is nested more than {_MAX_DEPTH} deep"
            raise WgslError(message, "split it into steps", self.line)


class _ExpressionParser(_Cursor):
    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self.hidden: set[str] = set()  # after a variable named `array`, `<` is a comparison

    def expression(self, floor: int = 0, in_template: bool = False) -> s.Node:
        marks = [self.at]
        first = self.operand()
        rest = []
        while (precedence := PRECEDENCE.get(operator := self.texts[self.at], 0)) > floor:
            if in_template and operator[0] == ">":
                break
            marks.append(self.at)
            self.at += 1
            rest.append((operator, self.expression(precedence, in_template)))
        if not rest:
            return first
        return s.Chain(first.line, first, rest, [*marks, self.at], span=(marks[0], self.at))

    def operand(self) -> s.Node:
        depth, start = self.depth, self.at
        self.descend()
        text, line = self.texts[self.at], self.lines[self.at]
        node: s.Node
        if text.isidentifier() and text not in RESERVED:
            self.at += 1
            node = name = s.Name(line, text, [])
            following = self.texts[self.at]
            if following == "<" and _TEMPLATED.fullmatch(text) and text not in self.hidden:
                name.template = self.template()
            name.span = start, self.at
            if self.accept("("):
                node = s.Call(line, name, self.listed(self.expression, ")"))
        elif text[:1].isdigit() or text[1:2].isdigit() or text in ("true", "false"):
            self.at += 1
            node = s.Literal(line, text)
        elif self.accept("("):
            node = self.expression()
            self.expect(")")
        elif text in _PREFIXES:
            self.at += 1
            node = s.Unary(line, text, self.operand())
        else:
            raise self.unexpected("an expression")
        node.span = start, self.at
        while (text := self.texts[self.at]) == "[" or text == ".":
            self.descend()
            self.at += 1
            if text == ".":
                node = s.Member(line, node, self.name())
            else:
                node = s.Index(line, node, self.expression())
                self.expect("]")
            node.span = start, self.at
        self.depth = depth
        return node

    def type(self) -> s.Name:
        start = self.at
        node = s.Name(self.line, self.name(), self.template())
        node.span = start, self.at
        return node

    def template(self) -> list[s.Node]:
        arguments: list[s.Node] = []
        if not self.accept("<"):
            return arguments
        self.descend()
        while not self.texts[self.at].startswith(">"):
            if self.texts[self.at] and self.texts[self.at + 1] == "<":
                arguments.append(self.type())
            else:
                arguments.append(self.expression(in_template=True))
            if not self.accept(","):
                break
        self.depth -= 1
        if self.texts[self.at] in (">>", ">=", ">>="):  # the lexer took too much
            self.texts[self.at] = self.texts[self.at][1:]
        else:
            self.expect(">")
        return arguments


class _Parser(_ExpressionParser):
    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self.continues = False

    def module(self) -> list[s.Node]:
        nodes: list[s.Node] = []
        while self.texts[self.at]:
            nodes += self.comment(self.at)
            with located(self.line):
                start = self.at
                if node := self.declaration():
                    if isinstance(node, s.Declaration):
                        node.whole = start, self.at
                    nodes += [*self.comment(self.at - 1), node]
        return nodes

    def comment(self, token: int) -> list[s.Node]:
        """The comments up to this token. Those inside a statement or a struct move above it."""
        lines = []
        while self.comments and self.comments[0][0] <= token:
            lines += self.comments.popleft()[1]
        return [s.Comment(self.line, lines)] if lines else []

    def attributes(self) -> s.Attributes:
        attributes = {}
        while self.accept("@"):
            name = "diagnostic" if self.accept("diagnostic") else self.name()
            attributes[name] = self.listed(self.expression, ")") if self.accept("(") else []
        return attributes

    def declaration(self) -> s.Node | None:
        attributes = self.attributes()
        line = self.line
        node: s.Node | None = None
        if self.accept("fn"):
            return self.function(line, attributes)
        if self.accept("struct"):
            name = self.name()
            self.expect("{")
            return s.Struct(line, name, self.listed(self.field, "}"))
        if self.accept("enable"):
            return s.Enable(line, self.listed(self.name, ";"))
        if self.accept("requires") or self.accept("diagnostic"):
            while self.texts[self.at] not in (";", "{", ""):
                self.at += 1
        elif self.accept("alias"):
            name = self.name()
            self.expect("=")
            node = s.Alias(line, name, self.type())
        elif self.accept("const_assert"):
            node = s.Assert(line, self.expression())
        elif self.texts[self.at] in ("var", "const", "override"):
            node = self.variable(attributes)
        elif self.texts[self.at] != ";":
            raise self.unexpected("a declaration")
        self.expect(";")
        return node

    def function(self, line: int, attributes: s.Attributes) -> s.Function:
        outer, self.hidden = self.hidden, set(self.hidden)
        start, name = self.at, self.name()
        self.expect("(")
        parameters = self.listed(self.field, ")")
        self.hidden.update(filter(_TEMPLATED.fullmatch, (field.name for field in parameters)))
        result = None
        if self.accept("->"):
            self.attributes()
            result = self.type()
        body = self.block()
        self.hidden = outer
        return s.Function(line, name, parameters, result, body, attributes, span=(start, self.at))

    def field(self) -> s.Field:
        attributes = self.attributes()
        start, line, name = self.at, self.line, self.name()
        self.expect(":")
        return s.Field(line, name, self.type(), attributes, span=(start, self.at))

    def variable(self, attributes: s.Attributes) -> s.Variable:
        start, keyword, line = self.at, self.texts[self.at], self.line
        self.at += 1
        space = self.listed(self.name, ">") if keyword == "var" and self.accept("<") else []
        name = self.name()
        type_ = self.type() if self.accept(":") else None
        value = self.expression() if self.accept("=") else None
        if value is None and (type_ is None or keyword in ("let", "const")):
            raise self.unexpected("`=`")
        if _TEMPLATED.fullmatch(name):
            self.hidden.add(name)
        return s.Variable(
            line, name, keyword, space, type_, value, attributes, span=(start, self.at)
        )

    def block(self) -> list[s.Node]:
        body = self.opened_block()
        self.expect("}")
        return body

    def opened_block(self) -> list[s.Node]:
        self.attributes()
        self.expect("{")
        self.descend()
        body = self.comment(self.at)
        while self.texts[self.at] not in ("}", "continuing", ""):
            if not self.accept(";"):
                node = self.statement()
                body += [*self.comment(self.at - 1), node]
            body += self.comment(self.at)
        self.depth -= 1
        return body

    def statement(self) -> s.Node:
        self.attributes()
        text, line = self.texts[self.at], self.line
        if text == "{":
            return s.Block(line, self.block())
        if compound := _COMPOUND.get(text):
            self.at += 1
            return compound(self, line)
        node: s.Node
        if text == "break" or text == "continue":
            self.at += 1
            self.continues |= text == "continue"
            node = s.Jump(line, text)
            if text == "break" and self.accept("if"):
                node = s.If(line, [(self.expression(), [node])], None)
        elif text == "return":
            self.at += 1
            node = s.Return(line, None if self.texts[self.at] == ";" else self.expression())
        elif text == "const_assert":
            self.at += 1
            node = s.Assert(line, self.expression())
        else:
            node = self.simple()
        self.expect(";")
        return node

    def simple(self) -> s.Node:
        """A statement that may also stand in the header of a `for`."""
        text, line = self.texts[self.at], self.line
        if text in ("let", "var", "const"):
            return self.variable({})
        if self.accept("_"):
            self.expect("=")
            return s.Assign(line, None, "=", self.expression())
        start, target = self.at, self.operand()
        operator = self.texts[self.at]
        if operator in _ASSIGNMENTS:
            self.at += 1
            return s.Assign(line, target, operator, self.expression(), span=(start, self.at))
        if self.accept("++") or self.accept("--"):
            return s.Assign(line, target, operator, s.Literal(line, "1"), span=(start, self.at))
        if not isinstance(target, s.Call):
            raise self.unexpected("an assignment or a call")
        return target

    def if_(self, line: int) -> s.Node:
        arms = [(self.expression(), self.block())]
        while self.accept("else"):
            if not self.accept("if"):
                return s.If(line, arms, self.block())
            arms.append((self.expression(), self.block()))
        return s.If(line, arms, None)

    def switch(self, line: int) -> s.Node:
        node = s.Switch(line, self.expression(), [])
        self.attributes()
        self.expect("{")
        while not self.accept("}"):
            line, comment = self.line, self.comment(self.at)
            selectors: list[s.Node | None] = []
            if self.texts[self.at] != "default":
                self.expect("case")
            while not selectors or (self.accept(",") and self.texts[self.at] not in (":", "{")):
                selectors.append(None if self.accept("default") else self.expression())
            self.accept(":")
            node.cases.append(s.Case(line, selectors, comment + self.block()))
        return node

    def loop(self, line: int) -> s.Node:
        outer, self.continues = self.continues, False
        body = self.opened_block()
        node = s.Loop(line, body, self.block() if self.accept("continuing") else [], self.continues)
        self.expect("}")
        self.continues = outer
        return node

    def for_(self, line: int) -> s.Node:
        self.expect("(")
        start = None if self.texts[self.at] == ";" else self.simple()
        self.expect(";")
        condition = None if self.texts[self.at] == ";" else self.expression()
        self.expect(";")
        if self.texts[self.at] in ("let", "var", "const"):
            raise self.unexpected("an assignment or a call")
        update = None if self.texts[self.at] == ")" else self.simple()
        self.expect(")")
        return s.For(line, start, condition, update, self.loop_body())

    def while_(self, line: int) -> s.Node:
        return s.For(line, None, self.expression(), None, self.loop_body())

    def loop_body(self) -> list[s.Node]:
        outer = self.continues
        body = self.block()
        self.continues = outer
        return body


_COMPOUND: dict[str, Callable[[_Parser, int], s.Node]] = {
    "if": _Parser.if_,
    "switch": _Parser.switch,
    "loop": _Parser.loop,
    "for": _Parser.for_,
    "while": _Parser.while_,
}
