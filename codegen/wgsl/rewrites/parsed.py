"""A shader's tree beside an editor of its tokens, with each name traced to its declaration."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import fields
from functools import cache, cached_property
from typing import Any

from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.declarations import Declarations
from shaderloom.codegen.wgsl.editing import Editor
from shaderloom.codegen.wgsl.errors import located
from shaderloom.codegen.wgsl.expressions import Expressions
from shaderloom.codegen.wgsl.lexer import tokenize
from shaderloom.codegen.wgsl.parser import parse

#: The attributes whose arguments are expressions. Those of the rest are fixed words.
_COMPUTED = ("align", "binding", "group", "id", "location", "size", "workgroup_size")


class Parsed:
    def __init__(self, source: str) -> None:
        self.source, self.editor = source, Editor(source)
        self.nodes = parse(tokenize(source))
        self.module = Declarations(self.nodes, set(self.editor.words), subset=False)
        self.declared = self.module.declared
        self.functions = [node for node in self.nodes if isinstance(node, s.Function)]
        self.variables = [node for node in self.nodes if isinstance(node, s.Variable)]

    def number(self, node: s.Variable, attribute: str) -> int | None:
        with located(node.line):
            return Expressions(self.module).number(node.attributes, attribute)

    def fresh(self, stem: str) -> str:
        """A name that nothing has yet."""
        self.editor.words.add(name := self.editor.unused(stem))
        return name

    def target(self, node: s.Node) -> s.Declaration | None:
        """The declaration that a name stands for. Anything else stands for none."""
        if not isinstance(node, s.Name):
            return None
        return self._locals.get(id(node)) or self.declared.get(node.text)

    def variable(self, node: s.Node) -> s.Variable | None:
        """The module-scope variable, constant or override that a name stands for."""
        found = self.target(node)
        return found if isinstance(found, s.Variable) and id(node) not in self._locals else None

    def unaliased(self, node: s.Node | None) -> s.Node | None:
        for _ in self.declared:  # and no further, as aliases may form a circle
            if not node or not isinstance(alias := self.target(node), s.Alias):
                break
            node = alias.type
        return node

    def reached(self, *roots: s.Node) -> set[str]:
        """The names of the module-scope declarations that these nodes use, directly or not."""
        found, pending = set[str](), list(roots)
        while pending:
            for node in within(pending.pop()):
                if not isinstance(node, s.Name) or id(node) in self._locals:
                    continue
                if node.text in self.declared and node.text not in found:
                    found.add(node.text)
                    pending.append(self.declared[node.text])
        return found

    @cached_property
    def _locals(self) -> dict[int, s.Declaration]:
        """By the `id` of a name, the local or the parameter that it stands for."""
        found: dict[int, s.Declaration] = {}

        def visit(item: Any, scope: ChainMap[str, s.Declaration]) -> None:
            if isinstance(item, s.Name) and item.text in scope:
                found[id(item)] = scope[item.text]
            if isinstance(item, list | s.For):
                scope = scope.new_child()
            for part in [item.body + item.continuing] if isinstance(item, s.Loop) else _parts(item):
                visit(part, scope)
            if isinstance(item, s.Variable):
                scope[item.name] = item

        for function in self.functions:
            with located(function.line):
                visit(function.body, ChainMap({field.name: field for field in function.parameters}))
        return found


def within(root: s.Node) -> Iterator[s.Node]:
    """A node and all that it holds, in the order of the source, each after its own parts."""
    stack: list[tuple[Any, bool]] = [(root, False)]
    while stack:
        item, opened = stack.pop()
        if opened:
            yield item
            continue
        if isinstance(item, s.Node):
            stack.append((item, True))
        stack += [(part, False) for part in reversed(_parts(item))]


def _parts(item: Any) -> list[Any]:
    if isinstance(item, s.Node):
        kind: Any = type(item)
        item = [getattr(item, name) for name in _field_names(kind)]
    elif isinstance(item, dict):
        item = [item[name] for name in _COMPUTED if name in item]
    return [part for part in item if part and isinstance(part, s.Node | list | tuple | dict)]


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if not field.kw_only)
