"""Rules, already spelt as Python, to function bodies that give the same values sooner.

A new shape runs its rules while the caller waits. They are pure, so equal terms are computed
once, short loops are unrolled, and the smallest functions become arithmetic.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_MOST_UNROLLED = 8
_MOST_NESTED = 16

Node = ast.expr
Guards = tuple[Node, ...]


class Rule(NamedTuple):
    """Named values, each after those that it reads, and then a result."""

    values: tuple[tuple[str, str], ...]
    result: str


class Standing(NamedTuple):
    """What decides whether a variant is chosen."""

    label: str
    conditions: Sequence[Rule]
    score: Rule


def body(rule: Rule) -> tuple[list[str], Node]:
    """A rule's statements and its result. They fail on just the calls that the rule fails on."""
    terms = _Terms()
    result = terms.rule(rule)[-1]
    terms.count([*terms.hints, result])
    writer = _Writer(terms)
    for value in terms.hints:
        writer.assign(value)
    spelt = writer.spell(result)
    return writer.lines, spelt


def scores(variants: Sequence[Standing]) -> list[str] | None:
    """The body of a function that lists the scores of variants, given their conditions too.

    One whose condition is false gets minus infinity. The function fails wherever a rule would,
    and may fail elsewhere, as a term that variants share is computed ahead of their conditions.
    """
    if any(len(variant.conditions) > _MOST_NESTED for variant in variants):
        return None
    terms, root = _Terms(), _Block(())
    places: dict[Node, Guards] = {}  # the conditions that all of a term's readers are under
    roots: list[Node] = []

    def read(rule: Rule, guards: Guards) -> Node:
        *values, result = terms.rule(rule)
        for value in (*values, result):
            place(value, guards)
        return result

    def place(node: Node, guards: Guards) -> None:
        if node in places:
            guards = _common(places[node], guards)
            if len(guards) == len(places[node]):
                return
        places[node] = guards
        for part, certain in _parts(node):
            if certain or _is_lookup(part):
                place(part, guards)

    for index, (label, conditions, score) in enumerate(variants):
        block = root
        for condition in conditions:
            guard = read(condition, block.guards)
            if guard not in block.inner:
                roots.append(guard)
            block = block.under(guard)
        roots.append(read(score, block.guards))
        block.scores.append((index, label, roots[-1]))
    terms.count([*terms.hints, *roots], comparing=True)
    for node in terms.nodes.values():  # parts come before their wholes
        if node in places and (node in terms.hints or terms.shared(node)):
            block = root
            for guard in places[node]:
                block = block.under(guard)
            block.values.append(node)
    writer = _Writer(terms)
    writer.block(root)
    return [f"scores = [-r.inf] * {len(variants)}", *writer.lines, "return scores"]


@dataclass
class _Block:
    guards: Guards
    values: list[Node] = field(default_factory=list)
    scores: list[tuple[int, str, Node]] = field(default_factory=list)
    inner: dict[Node, "_Block"] = field(default_factory=dict)

    def under(self, guard: Node) -> "_Block":
        if guard in self.guards:
            return self
        return self.inner.setdefault(guard, _Block((*self.guards, guard)))


def _common(first: Guards, second: Guards) -> Guards:
    shared = 0
    while shared < min(len(first), len(second)) and first[shared] is second[shared]:
        shared += 1
    return first[:shared]


class _Terms:
    """Trees in which equal terms are one node."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Node] = {}
        self.hints: dict[Node, str] = {}  # the spec's name for each of its values
        self.loops: dict[Node, frozenset[str]] = {}  # the loops' names that a term reads
        self.uses: Counter[Node] = Counter()
        self._rules: dict[Rule, list[Node]] = {}

    def rule(self, rule: Rule) -> list[Node]:
        """Its values, and last its result."""
        if rule not in self._rules:
            names: dict[str, Node] = {}
            for name, text in rule.values:
                node = names[name] = self._read(ast.parse(text, mode="eval").body, names)
                if not _is_atom(node) and not _is_lookup(node):
                    self.hints.setdefault(node, name)
            result = self._read(ast.parse(rule.result, mode="eval").body, names)
            self._rules[rule] = [*names.values(), result]
        return self._rules[rule]

    def count(self, roots: Sequence[Node], *, comparing: bool = False) -> None:
        """With `comparing`, the arguments of `min` and `max` get names, to be compared in line."""
        pending = list(roots)
        while pending:
            node = pending.pop()
            self.uses[node] += 1
            if self.uses[node] == 1:
                parts = [part for part, _ in _parts(node)]
                pending += parts * (2 if comparing and _extreme(node) else 1)
                if self.loops[node]:  # what stays the same from one turn to the next
                    pending += [part for part in parts if not self.loops[part]]

    def shared(self, node: Node) -> bool:
        whole = not isinstance(node, ast.Slice | ast.Starred)
        return self.uses[node] > 1 and whole and not _is_atom(node) and not self.loops[node]

    def _read(self, node: Node, names: Mapping[str, Node]) -> Node:
        match node:
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Call(ast.Name(name), [ast.Call(ast.Name("tuple"), [ast.ListComp() as loop])]):
                return self._reduced(name, self._loop(loop, names))
            case ast.Call(ast.Name("tuple"), [ast.ListComp() as loop]):
                return self._reduced("tuple", self._loop(loop, names))
        return self._simplest(_rebuilt(node, lambda part: self._read(part, names)))

    def _loop(self, node: ast.ListComp, names: Mapping[str, Node]) -> Node:
        (loop,) = node.generators
        name, items = ast.unparse(loop.target), self._read(loop.iter, names)
        nested = sum(isinstance(part, ast.ListComp) for part in ast.walk(node)) > 1
        simple = _is_atom(items) and not nested and not loop.ifs
        if simple and isinstance(items, ast.Tuple) and len(items.elts) <= _MOST_UNROLLED:
            turns = [self._read(node.elt, {**names, name: item}) for item in items.elts]
            return self._one(ast.Tuple(turns))
        variable = self._one(ast.Name(name), frozenset([name]))
        names = {**names, name: variable}
        tests = [self._read(test, names) for test in loop.ifs]
        loop = ast.comprehension(variable, items, tests, 0)
        return self._one(ast.ListComp(self._read(node.elt, names), [loop]))

    def _reduced(self, function: str, items: Node) -> Node:
        if function == "tuple" and isinstance(items, ast.Tuple):
            return items
        return self._one(ast.Call(ast.Name(function), [items], []))

    def _simplest(self, node: Node) -> Node:
        match node:
            case ast.Compare(ast.Constant(int(a)), [ast.Eq()], [ast.Constant(int(b))]):
                return self._number(a == b)
            case ast.IfExp(ast.Constant(test), chosen, other):
                return chosen if test else other
            case ast.BinOp(a, ast.Mult() | ast.FloorDiv(), ast.Constant(int(1))):
                return a
            case ast.Call(ast.Attribute(_, "span"), [ast.Constant(int(end))]) if end <= 64:
                return self._one(ast.Tuple([self._number(item) for item in range(end)]))
            case ast.Call(ast.Attribute(_, "ceil_div"), [a, b]):
                return self._ceil_div(a, b)
            case ast.Call(ast.Attribute(_, "round_up"), [a, ast.Constant() as b]):
                return self._simplest(ast.BinOp(self._ceil_div(a, b), ast.Mult(), b))
            case ast.Call(ast.Name("min" | "max") as function, [a, b, c]):
                first = self._one(ast.Call(function, [a, b], []))
                return self._one(ast.Call(function, [first, c], []))
        return self._one(node)

    def _ceil_div(self, a: Node, b: Node) -> Node:
        match b:
            case ast.Constant(1):
                return a
            case ast.Constant(int(step)) if step > 1:
                a = self._one(ast.BinOp(a, ast.Add(), self._number(step - 1)))
                return self._one(ast.BinOp(a, ast.FloorDiv(), b))
        floor = ast.BinOp(self._one(ast.UnaryOp(ast.USub(), a)), ast.FloorDiv(), b)
        return self._one(ast.UnaryOp(ast.USub(), self._one(floor)))

    def _number(self, value: int) -> Node:
        return self._one(ast.Constant(value))

    def _one(self, node: Node, loops: frozenset[str] = frozenset()) -> Node:
        """The node that stands for every term like this, whose parts must be such nodes."""
        key = (_key(node), loops)
        if key not in self.nodes:
            loops = loops.union(*(self.loops[part] for part, _ in _parts(node)))
            if isinstance(node, ast.ListComp):
                loops -= {ast.unparse(node.generators[0].target)}
            self.nodes[key], self.loops[node] = node, loops
        return self.nodes[key]


class _Writer:
    def __init__(self, terms: _Terms) -> None:
        self.lines: list[str] = []
        self._terms, self._indent = terms, ""
        self._names: dict[Node, str] = {}
        self._taken = {"e", "r", "scores", "index", "workgroup", "abs", "all", "any", "float"}
        self._taken |= {"int", "len", "max", "min", "sum", "tuple", "l", "I", "O"}
        self._taken |= {node.id for node in terms.loops if isinstance(node, ast.Name)}
        self._counts: Counter[str] = Counter()

    def block(self, block: _Block) -> None:
        for value in block.values:
            self.assign(value)
        for index, label, score in block.scores:
            self._line(f"scores[{index}]", self.spell(score))
            self.lines[-1] += f"  # {label}"
        names, indent = self._names, self._indent
        for guard, inner in block.inner.items():
            test = ast.unparse(self.spell(guard))
            self.lines.append(f"{indent}if {test}:")
            self._names, self._indent = dict(names), f"{indent}    "
            self.block(inner)
            self._names, self._indent = names, indent

    def assign(self, node: Node) -> None:
        if node not in self._names:
            self._share(node)
            spelt = self._spelt(node)
            stem = self._terms.hints.get(node) or getattr(node, "attr", "")
            name = stem or "e"
            while name in self._taken:
                self._counts[stem] += 1
                name = f"{stem}_{self._counts[stem]}" if stem else f"t{self._counts[stem]}"
            self._taken.add(name)
            self._names[node] = name
            self._line(name, spelt)

    def spell(self, node: Node) -> Node:
        if node not in self._names:
            self._share(node)
        return self._spelt(node)

    def _line(self, target: str, value: Node) -> None:
        self.lines.append(f"{self._indent}{target} = {ast.unparse(value)}")

    def _share(self, node: Node) -> None:
        """Name the parts that are read again, of those that a term is certain to compute."""
        for part, certain in _parts(node):
            if certain and self._terms.shared(part):
                self.assign(part)
            elif certain and part not in self._names:
                self._share(part)

    def _spelt(self, node: Node) -> Node:
        if node in self._names:
            return ast.Name(self._names[node])
        spelt: Node = _rebuilt(node, self._spelt)
        if order := _extreme(spelt):
            first, second = (part for part, _ in _parts(spelt))
            if _is_atom(first) and _is_atom(second):
                return ast.IfExp(ast.Compare(second, [order], [first]), second, first)
        return spelt


def _parts(node: Node) -> Iterator[tuple[Node, bool]]:
    """The terms that a term is made of, and whether it is certain to compute each."""
    match node:
        case ast.IfExp(first, chosen, other):
            yield from ((first, True), (chosen, False), (other, False))
        case ast.BoolOp(_, values):
            yield from ((value, not index) for index, value in enumerate(values))
        case ast.ListComp(item, [loop]):
            turns = isinstance(loop.iter, ast.Tuple) and bool(loop.iter.elts)
            yield loop.iter, True
            yield from ((part, turns and not i) for i, part in enumerate([*loop.ifs, item]))
        case ast.Call(_, arguments):
            yield from ((argument, True) for argument in arguments)
        case _:
            parts = ast.iter_child_nodes(node)
            yield from ((part, True) for part in parts if isinstance(part, ast.expr))


def _rebuilt(node: Any, change: Callable[[Node], Node]) -> Any:
    """A copy of a node, with each of its parts changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        if isinstance(value, ast.comprehension):
            return _rebuilt(value, change)
        return change(value) if isinstance(value, ast.expr) else value

    if isinstance(node, ast.Call):
        return ast.Call(node.func, changed(node.args), [])
    return type(node)(**{name: changed(value) for name, value in ast.iter_fields(node)})


def _key(node: ast.AST) -> tuple[Any, ...]:
    """What tells a term from others, given that its parts are the one node of their kind."""
    if isinstance(node, ast.Constant):
        return (repr(node.value),)  # which tells 1 from 1.0 and True
    if isinstance(node, ast.Call):
        return (ast.Call, ast.unparse(node.func), *node.args)
    key: list[Any] = [type(node)]
    for name, value in ast.iter_fields(node):
        for item in value if isinstance(value, list) else [value] * (name != "ctx"):
            own = isinstance(item, ast.AST) and not isinstance(item, ast.expr)
            key.append(_key(item) if own else item)
    return tuple(key)


def _is_atom(node: Node) -> bool:
    """Whether it takes no work: a name, or what Python makes a constant."""
    match node:
        case ast.UnaryOp(ast.USub(), ast.Constant()):
            return True
        case ast.Tuple(items):
            return all(_is_atom(item) and not isinstance(item, ast.Name) for item in items)
    return isinstance(node, ast.Name | ast.Constant)


def _is_lookup(node: Node) -> bool:
    return isinstance(node, ast.Attribute)


def _extreme(node: Node) -> ast.cmpop | None:
    """For `min` or `max` of two numbers, the comparison that the second must win."""
    match node:
        case ast.Call(ast.Name("min" | "max" as name), [_, _]):
            return ast.Lt() if name == "min" else ast.Gt()
    return None
