"""The syntax tree. Types are expressions too, as in WGSL's own grammar."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Node:
    line: int
    # The tokens of an expression with its brackets, an assignment, a variable from its keyword on,
    # or a function or a field from its name on.
    span: tuple[int, int] = field(default=(0, 0), kw_only=True)


@dataclass(slots=True)
class Literal(Node):
    text: str


@dataclass(slots=True)
class Name(Node):
    text: str
    template: list[Node]


@dataclass(slots=True)
class Call(Node):
    callee: Name
    arguments: list[Node]


@dataclass(slots=True)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(slots=True)
class Chain(Node):
    """Binary operators applied from left to right. Flat, as an unrolled sum may be very long."""

    first: Node
    rest: list[tuple[str, Node]]
    marks: list[int]  # in tokens: its start, each operator, and its end


@dataclass(slots=True)
class Index(Node):
    base: Node
    index: Node


@dataclass(slots=True)
class Member(Node):
    base: Node
    name: str


Attributes = dict[str, list[Node]]


@dataclass(slots=True)
class Declaration(Node):
    name: str
    whole: tuple[int, int] = field(default=(0, 0), kw_only=True)  # its tokens, at module scope


@dataclass(slots=True)
class Variable(Declaration):
    keyword: str  # var, let, const or override
    space: list[str]  # the address space and access mode, as far as they are given
    type: Node | None
    value: Node | None
    attributes: Attributes


@dataclass(slots=True)
class Field(Declaration):
    """A member of a struct, or a parameter."""

    type: Node
    attributes: Attributes


@dataclass(slots=True)
class Struct(Declaration):
    fields: list[Field]


@dataclass(slots=True)
class Alias(Declaration):
    type: Node


@dataclass(slots=True)
class Function(Declaration):
    parameters: list[Field]
    result: Node | None
    body: list[Node]
    attributes: Attributes


@dataclass(slots=True)
class Enable(Node):
    names: list[str]


@dataclass(slots=True)
class Comment(Node):
    lines: list[str]


@dataclass(slots=True)
class Assert(Node):
    condition: Node


@dataclass(slots=True)
class Assign(Node):
    target: Node | None  # None for `_`
    operator: str  # `=`, `+=` and so on, `++` or `--`
    value: Node


@dataclass(slots=True)
class Block(Node):
    body: list[Node]


@dataclass(slots=True)
class If(Node):
    arms: list[tuple[Node, list[Node]]]
    otherwise: list[Node] | None


@dataclass(slots=True)
class Case(Node):
    selectors: list[Node | None]  # None for `default`
    body: list[Node]


@dataclass(slots=True)
class Switch(Node):
    selector: Node
    cases: list[Case]


@dataclass(slots=True)
class Loop(Node):
    body: list[Node]
    continuing: list[Node]
    continues: bool  # a `continue` in the body belongs to this loop


@dataclass(slots=True)
class For(Node):
    """Also `while`."""

    start: Node | None
    condition: Node | None
    update: Node | None
    body: list[Node]


@dataclass(slots=True)
class Jump(Node):
    keyword: str  # break or continue


@dataclass(slots=True)
class Return(Node):
    value: Node | None
