"""Checked expressions to the model's trees, in which every conversion is spelt out.

Python mixes bools, ints and floats freely and overloads `+` and `==`. In a tree, an operator's
arguments have one type, so an emitter needs to know no types at all.
"""

import ast
from collections.abc import Iterable, Sequence

from shaderloom.codegen import expressions as x
from shaderloom.codegen.expressions import BOOL, FLOAT, INT, INTS, STR, Expr, item_type
from shaderloom.codegen.model import Lets, Rule, Tree
from shaderloom.codegen.spec.scopes import Scope, Symbol

Typed = tuple[Tree, str]

_EXACT = 2**53  # many JSON readers round whole numbers past it
_MOST_UNROLLED = 8
_EMPTY = ("list", INT)
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "divide",
    ast.FloorDiv: "floor_div",
    ast.Mod: "mod",
    ast.RShift: "shift_right",
    ast.BitAnd: "bit_and",
    ast.BitOr: "bit_or",
    ast.BitXor: "bit_xor",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def literal(value: bool | int | float | str) -> Typed:
    if isinstance(value, bool):
        return value, BOOL
    if isinstance(value, int):
        return (value if abs(value) < _EXACT else ("wide", str(value))), INT
    # As text, since JSON has no infinity, and since 0.0 and -0.0 would compare equal.
    return (("real", repr(value)), FLOAT) if isinstance(value, float) else (("word", value), STR)


def cast(typed: Typed, wanted: str) -> Tree:
    tree, kind = typed
    if kind == wanted:
        return tree
    if wanted.startswith("list["):
        if tree == _EMPTY:
            return ("list", item_type(wanted))
        item = cast((("local", "cast_"), item_type(kind)), item_type(wanted))
        return ("for", "cast_", tree, True, item)
    if isinstance(tree, int):
        return literal(float(tree) if wanted == FLOAT else int(tree))[0]
    if (kind, wanted) == (BOOL, FLOAT):
        tree = ("int", tree)
    return (wanted, tree)


def _common(*items: Typed) -> str:
    kinds = [kind for tree, kind in items if tree != _EMPTY] or [INTS]
    if all(kind in x.NUMBERS for kind in kinds):
        return max(kinds, key=x.NUMBERS.index)
    if kinds[0].startswith("list["):
        return f"list[{_common(*((None, item_type(kind)) for kind in kinds))}]"
    return kinds[0]


def _unify(*items: Typed, least: str | None = None) -> tuple[list[Tree], str]:
    kind = _common(*items, *([(None, least)] if least else []))
    return [cast(item, kind) for item in items], kind


def _few_constants(items: Tree) -> Sequence[Tree]:
    """The items of a list that is worth unrolling a loop over. Any other list gives none."""
    match items:
        case ("range", int(count)) if count <= _MOST_UNROLLED:
            return range(count)
        case ("list", _, *values) if len(values) <= _MOST_UNROLLED:
            if all(isinstance(value, int) for value in values):
                return values
    return ()


class Lowering:
    """Translates the expressions of one scope. A kernel's has its op's as `outer`."""

    def __init__(self, scope: Scope, outer: "Lowering | None" = None) -> None:
        self.scope, self._outer = scope, outer
        self._loop: dict[str, Typed] = {}  # what each loop variable stands for
        self._defined: dict[str, Typed] = {}

    def tree(self, expr: Expr, wanted: str) -> Tree:
        return cast(self.typed(expr.node), wanted)

    def rule(self, expr: Expr, wanted: str) -> Rule:
        return Rule(self.lets([expr]), self.tree(expr, wanted))

    def lets(self, reads: Iterable[Expr]) -> Lets:
        """The kernel's own names that `reads` need."""
        needed = self.scope.needs(reads)
        return tuple((s.name, self.define(s)[0]) for s in needed if s.local and s.definition)

    def define(self, symbol: Symbol) -> Typed:
        """A name's definition, which is None where the call binds it, and its type."""
        if symbol.definition is None:
            return None, symbol.use.type.replace(x.OPERAND, INTS)
        if self._outer and not symbol.local:
            return self._outer.define(symbol)
        if symbol.name not in self._defined:
            self._defined[symbol.name] = self.typed(symbol.definition.node)
        return self._defined[symbol.name]

    def typed(self, node: ast.expr) -> Typed:
        result: Typed = getattr(self, f"_{type(node).__name__.lower()}")(node)
        return result

    def _as(self, node: ast.expr, wanted: str) -> Tree:
        return cast(self.typed(node), wanted)

    def _constant(self, node: ast.Constant) -> Typed:
        assert isinstance(node.value, bool | int | float | str)
        return literal(node.value)

    def _name(self, node: ast.Name) -> Typed:
        name = node.id
        if name in self._loop:
            return self._loop[name]
        if name == "_lead":
            return "...", INTS
        if name == "workgroup":
            return ("workgroup",), INTS
        symbol = self.scope.symbol(name)
        if symbol.local and symbol.definition is None:
            return ("index",), INT
        return (("local", name) if symbol.local else name), self.define(symbol)[1]

    def _attribute(self, node: ast.Attribute) -> Typed:
        return ("device", node.attr), x.DEVICE[node.attr]

    def _tuple(self, node: ast.Tuple) -> Typed:
        if not node.elts:
            return _EMPTY, INTS
        items, kind = _unify(*map(self.typed, node.elts))
        return ("list", kind, *items), f"list[{kind}]"

    def _listcomp(self, node: ast.ListComp) -> Typed:
        (loop,) = node.generators
        name = ast.unparse(loop.target)
        source, kind = self.typed(loop.iter)
        outer, kind = self._loop, item_type(kind)
        nested = sum(isinstance(part, ast.ListComp) for part in ast.walk(node)) > 1
        if (values := _few_constants(source)) and not loop.ifs and not nested:
            turns = []
            for value in values:
                self._loop = outer | {name: (value, kind)}
                turns.append(self.typed(node.elt))
            self._loop = outer
            items, kind = _unify(*turns)
            return ("list", kind, *items), f"list[{kind}]"
        self._loop = outer | {name: (("local", name), kind)}
        tests = [self.typed(test)[0] for test in loop.ifs]
        item, kind = self.typed(node.elt)
        self._loop = outer
        test = ("and", *tests) if len(tests) > 1 else next(iter(tests), True)
        return ("for", name, source, test, item), f"list[{kind}]"

    def _subscript(self, node: ast.Subscript) -> Typed:
        items, kind = self.typed(node.value)
        if not isinstance(node.slice, ast.Slice):
            return ("at", items, self._as(node.slice, INT)), item_type(kind)
        lower = self._as(node.slice.lower, INT) if node.slice.lower else 0
        upper = [self._as(node.slice.upper, INT)] if node.slice.upper else []
        return ("slice", items, lower, *upper), kind

    def _unaryop(self, node: ast.UnaryOp) -> Typed:
        if isinstance(node.op, ast.Not):
            return ("not", self.typed(node.operand)[0]), BOOL
        if isinstance(node.op, ast.Invert):
            return ("bit_not", self._as(node.operand, INT)), INT
        if isinstance(node.operand, ast.Constant) and isinstance(node.operand.value, int | float):
            return literal(-node.operand.value)
        (number,), kind = _unify(self.typed(node.operand), least=INT)
        return ("negate", number), kind

    def _binop(self, node: ast.BinOp) -> Typed:
        left, right = self.typed(node.left), self.typed(node.right)
        if left[1].startswith("list["):
            sides, kind = _unify(left, right)
            return ("concat", *sides), kind
        sides, kind = _unify(left, right, least=FLOAT if isinstance(node.op, ast.Div) else INT)
        return (_OPERATORS[type(node.op)], *sides), kind

    def _boolop(self, node: ast.BoolOp) -> Typed:
        parts = (self.typed(value)[0] for value in node.values)
        return ("or" if isinstance(node.op, ast.Or) else "and", *parts), BOOL

    def _compare(self, node: ast.Compare) -> Typed:
        (how,), left, right = node.ops, self.typed(node.left), self.typed(node.comparators[0])
        if isinstance(how, ast.In | ast.NotIn):
            kind = item_type(_common((None, f"list[{left[1]}]"), right))
            test = ("contains", cast(right, f"list[{kind}]"), cast(left, kind))
        else:
            sides, kind = _unify(left, right)
            if not kind.startswith("list["):
                return (_OPERATORS[type(how)], *sides), BOOL
            test = ("same", sides[0], sides[1])
        return (("not", test) if isinstance(how, ast.NotIn | ast.NotEq) else test), BOOL

    def _ifexp(self, node: ast.IfExp) -> Typed:
        branches, kind = _unify(self.typed(node.body), self.typed(node.orelse))
        return ("if", self.typed(node.test)[0], *branches), kind

    def _call(self, node: ast.Call) -> Typed:
        args = [self.typed(arg) for arg in node.args]
        if isinstance(node.func, ast.Attribute):  # an enum's number
            return ("position", self.typed(node.func.value)[0], args[0][0]), INT
        name = ast.unparse(node.func)
        if name in (INT, FLOAT):
            return cast(args[0], name), name
        if name in x.CHECKED_OPERATORS.values():
            return (name, *(cast(arg, INT) for arg in args)), INT
        if name == "len":
            return (name, args[0][0]), INT
        if name in ("min", "max") and len(args) > 1:
            items, kind = _unify(*args, least=INT)
            return (name, ("list", kind, *items)), kind
        forms = [form for form in x.FUNCTIONS[name] if len(form) == len(args) + 1]
        fitting = (form for form in forms if all(map(x.fits, (kind for _, kind in args), form)))
        *wanted, kind = next(fitting, forms[0])
        return (name, *map(cast, args, wanted)), kind
