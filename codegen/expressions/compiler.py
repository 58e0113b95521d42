"""A syntax tree to a checked expression, with its constant parts folded."""

import ast
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from shaderloom.codegen.errors import BuildError, Place, fail, suggest

from .functions import BIT_OPERATORS, CHECKED_OPERATORS, FOLDS, FUNCTIONS
from .parsing import MAX_LENGTH, parse
from .types import BOOL, FLOAT, INT, INTS, NUMBERS, OPERAND, STR, fits, item_type
from .values import Expr, call, constant, named

_MOST_NODES = 4 * MAX_LENGTH  # `a < b < c` visits `b` twice
_USE_MEMBERS = "use an operand's .shape, .size or .rank"


def compile_text(
    text: str, place: Place, lookup: Callable[[str, Place], Expr], wanted: str | None = None
) -> Expr:
    """Parse, check and fold `text`. `lookup` gives the meaning of a name, or raises."""
    result = _Compiler(text, place, lookup).visit(parse(text, place))
    if wanted and not fits(result.type, wanted):
        fix = "divide with `//` or `ceil_div`" if (result.type, wanted) == (FLOAT, INT) else ""
        fix = "compare it, as in `... == 0`" if wanted == BOOL else fix
        raise fail(place, f"`{text}` is of type {result.type}, and {wanted} is needed", fix)
    return result


class _Compiler:
    def __init__(self, text: str, place: Place, lookup: Callable[[str, Place], Expr]) -> None:
        self.text, self.place, self.lookup = text, place, lookup
        self.loop: dict[str, Expr] = {}
        self.visits = 0

    def error(self, cause: str, fix: str = "") -> BuildError:
        return fail(self.place, f"in `{self.text}`: {cause}", fix)

    def visit(self, node: ast.expr) -> Expr:
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            raise self.error(f"`{ast.unparse(node)}` is outside the expression language")
        self.visits += 1
        if self.visits > _MOST_NODES:
            raise self.error(f"it expands past the limit of {_MOST_NODES} terms")
        result: Expr = method(node)
        return result

    def expect(self, node: ast.expr, wanted: str) -> Expr:
        result = self.visit(node)
        if not fits(result.type, wanted):
            wanted = "a number" if wanted == FLOAT else wanted
            fix = "use its .shape, .size or .rank" if result.type == OPERAND else ""
            cause = f"`{ast.unparse(node)}` is of type {result.type}, and {wanted} is needed"
            raise self.error(cause, fix)
        return result

    def fold(self, how: Any, result: Expr, *args: Expr) -> Expr:
        if how not in FOLDS or not all(arg.static for arg in args):
            return result
        try:
            return replace(self.literal(FOLDS[how](*(a.value for a in args))), type=result.type)
        except (ArithmeticError, ValueError) as error:
            raise self.error(str(error)) from None

    def literal(self, value: Any) -> Expr:
        if not isinstance(value, int | float | str | tuple):
            raise self.error(f"{value!r} is outside the expression language")
        limit = math.inf if isinstance(value, float) else 2**63
        if isinstance(value, int | float) and not abs(value) < limit:
            raise self.error("a number is over the limit of 64 bits")
        if isinstance(value, tuple) and len(value) > 64:
            raise self.error("a list is over the limit of 64 items")
        return constant(value)

    def common(self, *items: Expr) -> str:
        for item in items:
            listed = fits(item.type, "list")
            if all(fits(o.type, item.type) or (listed and o.value == ()) for o in items):
                return item.type
        kinds = sorted({item.type for item in items})
        fix = _USE_MEMBERS if OPERAND in kinds else ""
        raise self.error(f"it mixes the types {' and '.join(kinds)}", fix)

    def _constant(self, node: ast.Constant) -> Expr:
        return self.lookup("...", self.place) if node.value is ... else self.literal(node.value)

    def _name(self, node: ast.Name) -> Expr:
        if node.id in ("true", "false"):
            return constant(node.id == "true")
        return self.loop.get(node.id) or self.lookup(node.id, self.place)

    def _attribute(self, node: ast.Attribute) -> Expr:
        owner = self.visit(node.value)
        members = dict(owner.members)
        if owner.type == OPERAND:
            shape = Expr(owner.node, INTS)
            members |= {"shape": shape, "size": call("prod", INT, shape)}
            members |= {"rank": call("len", INT, shape)}
        if node.attr not in members:
            cause = f"`{ast.unparse(node.value)}` has no `{node.attr}`"
            raise self.error(cause, suggest(node.attr, members))
        return members[node.attr]

    def _list(self, node: ast.List | ast.Tuple) -> Expr:
        items = [self.visit(item) for item in node.elts]
        kind = self.common(*items) if items else INT
        if kind not in (*NUMBERS, STR):
            raise self.error("a list holds numbers, bools or text")
        if all(item.static for item in items):
            return replace(self.literal(tuple(i.value for i in items)), type=f"list[{kind}]")
        return Expr(ast.Tuple([item.node for item in items]), f"list[{kind}]")

    _tuple = _list

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Expr:
        loop = node.generators[0]
        if len(node.generators) > 1 or not isinstance(loop.target, ast.Name) or loop.is_async:
            raise self.error("a comprehension has one `for`, over one name")
        if len(self.loop) >= 3 or loop.target.id in self.loop:
            raise self.error("comprehensions nest up to 3 deep, each with a name of its own")
        source = self.expect(loop.iter, "list")
        # The underscore keeps the loop's name apart from every name of the spec.
        variable = self.loop[loop.target.id] = named(f"{loop.target.id}_", item_type(source.type))
        item = self.visit(node.elt)
        tests = [self.expect(test, BOOL).node for test in loop.ifs]
        del self.loop[loop.target.id]
        if item.type not in NUMBERS:
            raise self.error("a comprehension gives numbers or bools")
        loop = ast.comprehension(variable.node, source.node, tests, 0)
        return Expr(ast.ListComp(item.node, [loop]), f"list[{item.type}]")

    _generatorexp = _listcomp

    def _subscript(self, node: ast.Subscript) -> Expr:
        items = self.expect(node.value, "list")
        if isinstance(node.slice, ast.Slice):
            if node.slice.step:
                raise self.error("a slice takes no step")
            ends = (node.slice.lower, node.slice.upper)
            lower, upper = (self.expect(end, INT).node if end else None for end in ends)
            return Expr(ast.Subscript(items.node, ast.Slice(lower, upper)), items.type)
        index = self.expect(node.slice, INT)
        if items.static and index.static:
            if not -len(items.value) <= index.value < len(items.value):
                raise self.error(f"index {index.value} is past the end of the list")
            return constant(items.value[index.value])
        return Expr(ast.Subscript(items.node, index.node), item_type(items.type))

    def _unaryop(self, node: ast.UnaryOp) -> Expr:
        if isinstance(node.op, ast.Not):
            test = self.expect(node.operand, BOOL)
            if test.static:
                return constant(not test.value)
            return Expr(ast.UnaryOp(node.op, test.node), BOOL)
        if isinstance(node.op, ast.Invert):
            bits = self.expect(node.operand, INT)
            if bits.type == BOOL:
                raise self.error("`~` takes a whole number", "use `not` for a condition")
            return self.fold(ast.Invert, Expr(ast.UnaryOp(node.op, bits.node), INT), bits)
        if not isinstance(node.op, ast.USub):
            raise self.error(f"`{ast.unparse(node)}` is outside the expression language")
        number = self.expect(node.operand, FLOAT)
        kind = self.common(number, constant(0))
        return self.fold(ast.USub, Expr(ast.UnaryOp(node.op, number.node), kind), number)

    def _binop(self, node: ast.BinOp) -> Expr:
        how = type(node.op)
        if how not in FOLDS:
            raise self.error("the operators are + - * / // % ** << >> & | ^ ~")
        left, right = self.visit(node.left), self.visit(node.right)
        if how is ast.Add and fits(left.type, "list"):
            kind = self.common(left, right)
        elif left.type in NUMBERS and right.type in NUMBERS:
            kind = FLOAT if how is ast.Div else self.common(left, right, constant(0))
        else:
            fix = _USE_MEMBERS if OPERAND in (left.type, right.type) else ""
            raise self.error(f"no arithmetic on {left.type} and {right.type}", fix)
        if how in (ast.Div, ast.FloorDiv, ast.Mod) and right.value == 0:
            raise self.error("division by zero", "check the axis values, or `exclude` this one")
        if how in (ast.FloorDiv, ast.Mod) and kind == FLOAT:
            raise self.error("`//` and `%` take whole numbers")
        if how in BIT_OPERATORS:
            self._check_bits(how, left, right)
        if how is ast.Pow:
            self._check_power(left, right)
        if how in CHECKED_OPERATORS:
            result = call(CHECKED_OPERATORS[how], kind, left, right)
        else:
            result = Expr(ast.BinOp(left.node, node.op, right.node), kind)
        return self.fold(how, result, left, right)

    def _check_bits(self, how: type, left: Expr, right: Expr) -> None:
        if FLOAT in (left.type, right.type):
            raise self.error("shifts and bit operations take whole numbers", "round with int()")
        if how in (ast.LShift, ast.RShift):
            if right.static and right.value < 0:
                raise self.error("the count of a shift is negative")
        elif left.type == right.type == BOOL:
            raise self.error("bit operations take whole numbers", "use `and`, `or` or `!=`")

    def _check_power(self, base: Expr, exponent: Expr) -> None:
        if exponent.static and exponent.value not in range(65):
            raise self.error("an exponent is a whole number from 0 to the limit of 64")
        # The hosts' math libraries round the powers of floats differently.
        if FLOAT in (base.type, exponent.type) and not (base.static and exponent.static):
            fix = "write `x * x` for a float's square, and `1 / 2 ** n` for `0.5 ** n`"
            raise self.error("`**` takes whole numbers, unless both sides are constants", fix)

    def _boolop(self, node: ast.BoolOp) -> Expr:
        decides = isinstance(node.op, ast.Or)
        parts = []
        for value in node.values:
            part = self.expect(value, BOOL)
            if part.static and part.value == decides:
                return part
            if not part.static:
                parts.append(part.node)
        if not parts:
            return constant(not decides)
        return Expr(ast.BoolOp(node.op, parts) if len(parts) > 1 else parts[0], BOOL)

    def _compare(self, node: ast.Compare) -> Expr:
        sides = [node.left, *node.comparators]
        if len(node.ops) > 1:
            pairs = zip(sides, node.ops, sides[1:], strict=False)
            return self._boolop(
                ast.BoolOp(ast.And(), [ast.Compare(a, [o], [b]) for a, o, b in pairs])
            )
        how = type(node.ops[0])
        if how not in FOLDS:
            raise self.error("compare with == or !=")
        left, right = map(self.visit, sides)
        if how in (ast.In, ast.NotIn):
            if not fits(right.type, "list"):
                raise self.error("`in` takes a list")
            kind = self.common(left, Expr(right.node, item_type(right.type)))
        else:
            kind = self.common(left, right)
        ordering = how in (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
        if kind == "mapping" or (ordering and kind not in NUMBERS):
            raise self.error(f"values of type {kind} cannot be compared so")
        for enum, other in ((left, right), (right, left)):
            words = other.value if isinstance(other.value, tuple) else (other.value,)
            for word in words if enum.choices and other.static else ():
                if word not in enum.choices:
                    raise self.error(f"{word!r} is never its value", suggest(word, enum.choices))
        result = Expr(ast.Compare(left.node, node.ops, [right.node]), BOOL)
        return self.fold(how, result, left, right)

    def _ifexp(self, node: ast.IfExp) -> Expr:
        test = self.expect(node.test, BOOL)
        if test.static:
            return self.visit(node.body if test.value else node.orelse)
        body, orelse = self.visit(node.body), self.visit(node.orelse)
        return Expr(ast.IfExp(test.node, body.node, orelse.node), self.common(body, orelse))

    def _call(self, node: ast.Call) -> Expr:
        name = ast.unparse(node.func)
        if name not in FUNCTIONS:
            raise self.error(f"there is no function `{name}`", suggest(name, FUNCTIONS))
        args = [self.visit(arg) for arg in node.args]
        kinds = [arg.type for arg in args]
        signatures = FUNCTIONS[name]
        if name in ("min", "max") and len(args) > 1:
            signatures = [(kind,) * (len(args) + 1) for kind in (INT, FLOAT)]
        for *wanted, kind in signatures:
            if len(wanted) == len(args) and all(map(fits, kinds, wanted)) and not node.keywords:
                if name in ("ceil_div", "round_up") and args[1].value == 0:
                    raise self.error("division by zero", "check the axis values")
                return self.fold(name, call(name, kind, *args), *args)
        forms = " or ".join(f"{name}({', '.join(form[:-1])})" for form in signatures)
        raise self.error(f"{name}({', '.join(kinds)}) does not fit", f"call it as {forms}")
