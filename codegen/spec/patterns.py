"""An op's `replaces` to the patterns of calls that a graph looks for."""

import ast
import itertools
from collections.abc import Mapping
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.errors import BuildError, fail, suggest

from . import schema
from .documents import Document

MAX_CALLS = 16
MAX_CHOICES = 4  # attrs that choose between calls, each of which doubles the patterns
MAX_LENGTH = 400

_FORMS = "write OP(ARGUMENT, NAME=ARGUMENT), a name, or either `A if ATTR else B`"


def ops_called(op: schema.OpSpec, document: Document) -> set[str]:
    nodes = (node for tree in _parse(op, document).values() for node in ast.walk(tree))
    calls = (node.func for node in nodes if isinstance(node, ast.Call))
    return {function.id for function in calls if isinstance(function, ast.Name)}


def patterns(
    op: schema.OpSpec, document: Document, known: Mapping[str, schema.OpSpec]
) -> tuple[model.Pattern, ...]:
    """A pattern for each setting of the attrs that choose between calls."""
    trees = _parse(op, document)
    if len(op.outputs) != 1 or op.view or not op.outputs.keys() <= trees.keys():
        cause = "`replaces` must define the op's output, of which there is one"
        raise fail(document.place("replaces"), cause, "add a line `OUTPUT: OP(...)`")
    tests = (n.test for tree in trees.values() for n in ast.walk(tree) if isinstance(n, ast.IfExp))
    choices = sorted({test.id for test in tests if isinstance(test, ast.Name)})
    if len(choices) > MAX_CHOICES:
        raise fail(document.place("replaces"), f"over {MAX_CHOICES} attrs choose between calls")
    return tuple(
        _Reader(op, document, known, trees, dict(zip(choices, values, strict=True))).pattern()
        for values in itertools.product((True, False), repeat=len(choices))
    )


def _parse(op: schema.OpSpec, document: Document) -> dict[str, ast.expr]:
    if len(op.replaces) > MAX_CALLS:
        raise fail(document.place("replaces"), f"`replaces` is over the limit of {MAX_CALLS} lines")
    trees = {}
    for name, text in op.replaces.items():
        place = document.place("replaces", name)
        if name in op.inputs or name in op.attrs:
            raise fail(place, f"`{name}` is an input or an attr", "give the result another name")
        if len(text) > MAX_LENGTH:
            raise fail(place, f"this line is over the limit of {MAX_LENGTH} characters")
        try:
            trees[name] = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            raise fail(place, f"{text!r:.80} is not a call", _FORMS) from None
    return trees


class _Reader:
    """Follows the lines back from the output, for one setting of the attrs that choose."""

    def __init__(
        self,
        op: schema.OpSpec,
        document: Document,
        known: Mapping[str, schema.OpSpec],
        trees: Mapping[str, ast.expr],
        chosen: Mapping[str, bool],
    ) -> None:
        self._op, self._document, self._known = op, document, known
        self._trees, self._chosen = trees, chosen
        self._calls: dict[str, model.PatternCall] = {}
        self._path: list[str] = []  # the lines being read, each of which needs the next

    def pattern(self) -> model.Pattern:
        op = self._op
        self._result(next(iter(op.outputs)))
        calls = tuple(self._calls.values())
        passed = {name for call in calls for _, name in call.passed} | self._chosen.keys()
        required = [name for name, operand in op.inputs.items() if not operand.optional]
        required += [name for name, attr in op.attrs.items() if attr.default is None]
        if missing := [name for name in required if name not in passed]:
            raise self._fail(f"no call is given `{missing[0]}`, which the op requires", "pass it")
        if not calls:
            raise self._fail("`replaces` has no call", _FORMS)
        return model.Pattern(op.op, calls, tuple(self._chosen.items()))

    def _fail(self, cause: str, fix: str) -> BuildError:
        return fail(self._document.place("replaces", *self._path[-1:]), cause, fix)

    def _result(self, name: str) -> str:
        """The input, or the result of a call, that a name comes down to."""
        if name in self._op.inputs or name in self._calls:
            return name
        if name not in self._trees:
            known = [*self._op.inputs, *self._trees]
            raise self._fail(f"there is no input or result `{name}`", suggest(name, known))
        if name in self._path:
            raise self._fail(f"`{name}` depends on itself", "break the circle")
        self._path.append(name)
        tree = self._trees[name]
        while isinstance(tree, ast.IfExp):
            test = tree.test.id if isinstance(tree.test, ast.Name) else ""
            if test not in self._op.attrs or self._op.attrs[test].type != "bool":
                raise self._fail("the condition is not the name of a bool attr", _FORMS)
            tree = tree.body if self._chosen[test] else tree.orelse
        if isinstance(tree, ast.Name):
            name = self._result(tree.id)
        elif isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name):
            self._calls[name] = self._call(name, tree.func.id, tree)
        else:
            raise self._fail(f"{ast.unparse(tree)!r:.80} is not a call", _FORMS)
        self._path.pop()
        return name

    def _call(self, result: str, name: str, tree: ast.Call) -> model.PatternCall:
        if name not in self._known:
            raise self._fail(f"there is no op `{name}`", suggest(name, self._known))
        callee = self._known[name]
        if len(callee.outputs) != 1 or callee.view:
            raise self._fail(f"`{name}` cannot be replaced", "call ops that compute one output")
        if len(tree.args) > len(callee.inputs):
            raise self._fail(f"`{name}` has {len(callee.inputs)} inputs", "give attrs by name")
        arguments = dict(zip(callee.inputs, tree.args, strict=False))
        for keyword in tree.keywords:
            if keyword.arg in arguments:
                raise self._fail(f"`{keyword.arg}` is given twice", "remove one")
            arguments[keyword.arg or "**"] = keyword.value
        passed, fixed = [], []
        for parameter, given in arguments.items():
            own = given.id if isinstance(given, ast.Name) else None
            if parameter in callee.inputs and own:
                passed.append((parameter, self._result(own)))
            elif parameter in callee.inputs:
                raise self._fail(f"`{parameter}` must be a name", "give each call its own line")
            elif parameter not in callee.attrs:
                fix = suggest(parameter, [*callee.inputs, *callee.attrs])
                raise self._fail(f"`{name}` has no `{parameter}`", fix)
            elif own in self._op.attrs and own:
                passed.append((parameter, own))
            else:
                fixed.append((parameter, self._literal(given)))
        required = [each for each, operand in callee.inputs.items() if not operand.optional]
        required += [each for each, attr in callee.attrs.items() if attr.default is None]
        if missing := [each for each in required if each not in arguments]:
            raise self._fail(f"`{name}` requires `{missing[0]}`", "pass it")
        return model.PatternCall(result, name, tuple(passed), tuple(fixed))

    def _literal(self, tree: ast.expr) -> Any:
        try:
            value = ast.literal_eval(tree)
        except (ValueError, TypeError):
            value = None
        items = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(item, int | float | str) for item in items):
            text = ast.unparse(tree)
            cause = f"{text!r:.80} is neither an attr of this op nor a constant"
            raise self._fail(cause, suggest(text, self._op.attrs))
        return tuple(value) if isinstance(value, list) else value
