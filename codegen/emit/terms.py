"""The model's trees as a graph, in which equal subexpressions are one node."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import add, mul, sub, truediv

from shaderloom.codegen.model import Lets, Tree

_LITERALS = ("real", "wide", "word")
_LEAVES = (*_LITERALS, "device", "local", "index", "workgroup", "cost", "view")
_LABELLED = ("list", "for")  # their first argument is a type or a name, and not a tree
_DIVISIONS = ("divide", "floor_div", "mod", "ceil_div", "round_up")
_ARITHMETIC = {"+": add, "-": sub, "*": mul, "divide": truediv}
_CHECKED = ("at", "int", "log2", "power", "range", "shift_left", "shift_right", "sqrt")


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """Terms compare by identity, so `Terms` makes each one once."""

    operator: str  # "name" for one of the op's names, and "literal" for an int or a bool
    head: Tree  # the tree less its parts
    parts: tuple["Term", ...]
    constant: bool  # a literal, or a list of them
    loops: frozenset[str]  # the loop variables that it reads
    may_fail: bool  # on some values, it or one of its parts does

    @property
    def is_lookup(self) -> bool:
        return self.operator in ("name", "device")

    @property
    def is_free(self) -> bool:
        """Whether a name for it would save nothing."""
        return self.constant or not (self.parts or self.is_lookup)

    @property
    def compares_two(self) -> bool:
        """Whether it is the `min` or `max` of two numbers."""
        if self.operator not in ("min", "max"):
            return False
        return self.parts[0].operator == "list" and len(self.parts[0].parts) == 2

    def evaluated(self) -> Iterator[tuple["Term", bool]]:
        """Its parts in the order of evaluation, and whether each is always evaluated."""
        lazy = self.operator in ("if", "and", "or", "for")
        for index, part in enumerate(self.parts[0].parts if self.compares_two else self.parts):
            yield part, index == 0 or not lazy

    def fails_itself(self) -> bool:
        return _fails_itself(self.operator, self.parts)


def _fails_itself(operator: str, parts: tuple[Term, ...]) -> bool:
    if operator in _DIVISIONS:
        return not parts[1].constant or parts[1].head in (0, ("real", "0.0"), ("real", "-0.0"))
    if operator in ("min", "max"):
        return parts[0].operator != "list" or not parts[0].parts
    return operator in _CHECKED


class Terms:
    def __init__(self) -> None:
        self._terms: dict[tuple[object, ...], Term] = {}
        #: The spec's name for each of its values that takes any work.
        self.hints: dict[Term, str] = {}

    def __iter__(self) -> Iterator[Term]:
        """Every term, each after its parts."""
        return iter(self._terms.values())

    def read_lets(self, let: Lets) -> dict[str, Term]:
        names: dict[str, Term] = {}
        for name, tree in let:
            term = names[name] = self.read(tree, names)
            if not term.is_free and not term.is_lookup:
                self.hints.setdefault(term, name)
        return names

    def read(self, tree: Tree, names: Mapping[str, Term]) -> Term:
        """A tree's term. Each of the local `names` stands for its definition."""
        if not isinstance(tree, tuple):
            return self._term(tree)
        if tree[0] == "local":
            return names[tree[1]]
        if tree[0] in _LEAVES:
            return self._term(tree)
        if tree[0] == "for":
            _, name, items, *body = tree
            inner = {**names, name: self._term(("local", name))}
            parts = (self.read(items, names), *(self.read(part, inner) for part in body))
            return self._term(tree[:2], *parts)
        split = 2 if tree[0] in _LABELLED else 1
        return self._simplest(tree[:split], *(self.read(part, names) for part in tree[split:]))

    def _simplest(self, head: Tree, *parts: Term) -> Term:
        """Remove what a variant's constants leave behind, such as `x * 1`."""
        operator = head[0]
        literals = [part.head for part in parts if part.operator == "literal"]
        if operator == "if" and parts[0].operator == "literal":
            return parts[1] if parts[0].head else parts[2]
        if operator == "==" and len(literals) == 2:
            return self._term(literals[0] == literals[1])
        if operator == "int" and literals:
            return self._term(int(literals[0]))
        if operator == "float" and literals:
            return self._term(("real", repr(float(literals[0]))))
        if operator in ("at", "slice") and parts[0].constant and len(literals) == len(parts) - 1:
            listed, items = parts[0].head, parts[0].parts
            if operator == "slice":
                return self._term(listed, *items[slice(*(*literals, None)[:2])])
            if 0 <= literals[0] < len(items):
                return items[int(literals[0])]
        reals = [float(part.head[1]) for part in parts if part.operator == "real"]
        if operator in _ARITHMETIC and len(reals) == 2 and not _fails_itself(operator, parts):
            number = _ARITHMETIC[operator](*reals)
            if math.isfinite(number):
                return self._term(("real", repr(number)))
        if operator in ("*", "floor_div", "ceil_div") and parts[1].head in (1, ("real", "1.0")):
            return parts[0]
        if operator == "round_up" and parts[1].constant:
            return self._simplest(("*",), self._simplest(("ceil_div",), *parts), parts[1])
        if operator in ("min", "max") and parts[0].operator == "list" and len(parts[0].parts) == 3:
            listed, (a, b, c) = parts[0].head, parts[0].parts
            first = self._term(head, self._term(listed, a, b))
            return self._term(head, self._term(listed, first, c))
        return self._term(head, *parts)

    def _term(self, head: Tree, *parts: Term) -> Term:
        key = (type(head), head, *parts)  # the type tells 1 from True
        if key not in self._terms:
            if isinstance(head, tuple):
                operator = head[0]
            else:
                operator = "name" if isinstance(head, str) else "literal"
            loops = frozenset[str]().union(*(part.loops for part in parts))
            if operator == "local":
                loops = frozenset([head[1]])
            elif operator == "for":
                loops -= {head[1]}
            constants = operator == "list" and all(part.constant for part in parts)
            self._terms[key] = Term(
                operator=operator,
                head=head,
                parts=parts,
                constant=constants or operator in ("literal", *_LITERALS),
                loops=loops,
                may_fail=_fails_itself(operator, parts) or any(part.may_fail for part in parts),
            )
        return self._terms[key]
