"""The statements and expressions of one function. Every local is declared at its top."""

import ast
import builtins as python_builtins
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, NoReturn, Protocol

from shaderloom.codegen.emit.spelling import indent

from . import builtins
from .dialects import MOST_WHOLE, Dialect

_ARITHMETIC: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_div",
    ast.Mod: "mod",
}
#: A comparison's function, whether its sides are swapped, and whether its answer is negated.
_COMPARISONS: dict[type, tuple[str, bool, bool]] = {
    ast.Eq: ("equal", False, False),
    ast.NotEq: ("equal", False, True),
    ast.Is: ("equal", False, False),
    ast.IsNot: ("equal", False, True),
    ast.Lt: ("less", False, False),
    ast.Gt: ("less", True, False),
    ast.LtE: ("at_most", False, False),
    ast.GtE: ("at_most", True, False),
}
_KINDS: dict[Any, str] = {
    int: "is_whole",
    float: "is_real",
    str: "is_text",
    tuple | list: "is_list",
}
_UNKNOWN = object()


class Untranslatable(Exception):
    """A function is not written in the Python that can be translated."""


class Callee(NamedTuple):
    name: str
    signature: inspect.Signature | None  # None for one of the host's own


class Module(Protocol):
    dialect: Dialect

    def callee(self, function: Callable[..., Any]) -> Callee: ...

    def number(self, function: Callable[..., Any]) -> int: ...


def _is_record(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def _apart(targets: Sequence[ast.expr], values: Sequence[ast.expr]) -> bool:
    """Whether names can take their values one after another, as none of those reads one."""
    names = {target.id for target in targets if isinstance(target, ast.Name)}
    read = {node.id for value in values for node in ast.walk(value) if isinstance(node, ast.Name)}
    starred = any(isinstance(value, ast.Starred) for value in values)
    return len(names) == len(targets) == len(values) and not (names & read or starred)


class Body:
    def __init__(self, module: Module, function: Any, outer: Mapping[str, Any]) -> None:
        self._module, self._dialect, self._v = module, module.dialect, module.dialect.prefix
        self._function, self._outer = function, outer
        self._locals: dict[str, str] = {}
        self._loops = 0
        self.names: list[str] = []  # to declare

    def parameter(self, name: str) -> str:
        return self._locals.setdefault(name, f"{name.strip('_') or 'unused'}_")

    def function(self, statements: Sequence[ast.stmt]) -> str:
        nodes = [node for statement in statements for node in ast.walk(statement)]
        loops = (node.target for node in nodes if isinstance(node, ast.comprehension))
        inner = {name for target in loops for name in ast.walk(target)}
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in inner:
                self._local(node.id)
        lines = self._statements(statements)
        ends = isinstance(statements[-1], ast.Return)
        return lines if ends else lines + indent([f"return {self._literal(None)};"])

    def spread(self, callee: Callee, given: str) -> str:
        """A call whose arguments are the items of a list."""
        if callee.signature is None:
            return f"{callee.name}({self._at(given, 0)})"
        arguments = []
        for index, each in enumerate(callee.signature.parameters.values()):
            if each.kind is each.VAR_POSITIONAL:
                bounds = ", ".join(map(self._literal, (index, None)))
                arguments.append(f"{self._v}slice({given}, {bounds})")
            elif each.kind is each.KEYWORD_ONLY:
                arguments.append(self._literal(each.default))
            elif each.default is each.empty:
                arguments.append(self._at(given, index))
            else:
                has = f"{self._v}less({self._literal(index)}, {self._v}length({given}))"
                arguments.append(
                    f"{has} ? {self._at(given, index)} : {self._literal(each.default)}"
                )
        return f"{callee.name}({', '.join(arguments)})"

    def _refuse(self, node: ast.AST) -> NoReturn:
        text = ast.unparse(node).partition("\n")[0]
        raise Untranslatable(f"`{text:.60}` in {self._function.__qualname__}")

    def _fresh(self, stem: str = "t") -> str:
        self.names.append(name := f"{stem.strip('_') or 't'}_{len(self.names)}_")
        return name

    def _at(self, items: str, index: int) -> str:
        return self._dialect.at(items, index)

    def _apply(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self._module.callee(function).name}({', '.join(arguments)})"

    def _statements(self, statements: Sequence[ast.stmt]) -> str:
        return indent(line for statement in statements for line in self._statement(statement))

    def _statement(self, node: ast.stmt) -> list[str]:
        value, test = self._value, self._test
        match node:
            case ast.Expr(ast.Constant()) | ast.Assert() | ast.AnnAssign(value=None):
                return []
            case ast.Expr(call):
                return [f"{value(call)};"]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if _apart(targets, values):
                pairs = zip(targets, values, strict=True)
                return [line for each, part in pairs for line in self._assign(each, value(part))]
            case ast.Assign([target], given) | ast.AnnAssign(target, _, ast.expr() as given):
                return self._assign(target, value(given))
            case ast.Assign(targets, given):
                lines = [f"{(held := self._fresh())} = {value(given)};"]
                return lines + [line for each in targets for line in self._assign(each, held)]
            case ast.AugAssign(target, operator, given):
                return self._assign(target, value(ast.BinOp(target, operator, given)))
            case ast.Return(given):
                return [f"return {value(given or ast.Constant(None))};"]
            case ast.Raise(ast.Call(_, [message])):
                return [f"return {self._v}fail({value(message)});"]
            case ast.Break() | ast.Continue():
                return [f"{ast.unparse(node)};"]
            case ast.If(condition, body, other):
                text = f"if ({test(condition)}) {{\n{self._statements(body)}}}"
                return [text + (f" else {{\n{self._statements(other)}}}" if other else "")]
            case ast.While(condition, body, []):
                return [f"{self._dialect.repeat(test(condition))} {{\n{self._statements(body)}}}"]
            case ast.For(target, items, body, []):
                head = self._dialect.each(item := self._item(), value(items))
                return [
                    f"{head} {{\n{indent(self._assign(target, item))}{self._statements(body)}}}"
                ]
            case ast.Try([ast.Return(ast.expr() as given)], [handler], [], []):
                error = self._local(handler.name or "_")
                rest = (line for each in handler.body for line in self._statement(each))
                return [self._dialect.attempt(value(given), error), *rest]
        self._refuse(node)

    def _local(self, name: str) -> str:
        if name not in self._locals:
            self._locals[name] = self._fresh(name)
        return self._locals[name]

    def _assign(self, target: ast.expr, given: str) -> list[str]:
        match target:
            case ast.Name("_") | ast.Starred(ast.Name("_")):
                return []
            case ast.Name(name) | ast.Starred(ast.Name(name)):
                return [f"{self._local(name)} = {given};"]
            case ast.Subscript(items, index) if not isinstance(index, ast.Slice):
                return [f"{self._v}set_item({self._value(items)}, {self._value(index)}, {given});"]
            case ast.Tuple(parts) | ast.List(parts):
                star = next((i for i, p in enumerate(parts) if isinstance(p, ast.Starred)), None)
                held, whole = self._fresh(), f"{self._v}sized({given}, {len(parts)})"
                if star is not None:
                    whole = self._apply(
                        builtins.starred, given, *map(self._literal, (len(parts), star))
                    )
                lines = [f"{held} = {whole};"]
                for place, part in enumerate(parts):
                    lines += self._assign(part, self._at(held, place))
                return lines
        self._refuse(target)

    def _item(self) -> str:
        self._loops += 1
        return f"item{self._loops}_of_"

    def _comprehension(self, element: ast.expr, loops: Sequence[ast.comprehension]) -> str:
        (loop, *inner), around = loops, dict(self._locals)
        items, item, lines = self._value(loop.iter), self._item(), []
        for name in ast.walk(loop.target):  # which hides any other of its name
            if isinstance(name, ast.Name):
                self._locals.pop(name.id, None)
        if isinstance(loop.target, ast.Name):
            self._locals[loop.target.id] = item
        else:
            lines = self._assign(loop.target, item)
        lines += [f"if (!{self._test(test)}) return {self._dialect.skipped};" for test in loop.ifs]
        made = self._comprehension(element, inner) if inner else self._value(element)
        self._locals = around
        mapped = self._dialect.mapped(item, items, indent([*lines, f"return {made};"]))
        return f"{self._v}joined({mapped})" if inner else mapped

    def _test(self, node: ast.expr) -> str:
        """A condition, as one of the language's own booleans."""
        match node:
            case ast.BoolOp(operator, parts):
                sign = " || " if isinstance(operator, ast.Or) else " && "
                return f"({sign.join(map(self._test, parts))})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"!{self._test(operand)}"
            case ast.Compare(left, operators, rights):
                tests, before = [], self._value(left)
                for operator_, right in zip(operators, rights, strict=True):
                    after = held = self._value(right)
                    if right is not rights[-1]:
                        after = f"({(held := self._fresh())} = {after})"
                    tests.append(self._compare(operator_, before, after, right))
                    before = held
                return tests[0] if len(tests) == 1 else f"({' && '.join(tests)})"
            case ast.Call(ast.Name("isinstance"), [given, kind]):
                if name := _KINDS.get(self._known(kind)):
                    return f"{self._v}{name}({self._value(given)})"
                self._refuse(node)
        return f"{self._v}truth({self._value(node)})"

    def _compare(self, operator: ast.cmpop, left: str, right: str, node: ast.expr) -> str:
        if isinstance(operator, ast.In | ast.NotIn):
            found = f"{self._v}truth({self._apply(builtins.contains, right, left)})"
            return f"!{found}" if isinstance(operator, ast.NotIn) else found
        if isinstance(operator, ast.Is | ast.IsNot) and self._known(node) is not None:
            self._refuse(node)
        name, swapped, negated = _COMPARISONS[type(operator)]
        sides = f"{right}, {left}" if swapped else f"{left}, {right}"
        return f"{'!' if negated else ''}{self._v}{name}({sides})"

    def _known(self, node: ast.expr) -> Any:
        """What an expression is whenever the function runs, or `_UNKNOWN`."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self._locals:
                return self._outer.get(name, getattr(python_builtins, name, _UNKNOWN))
            case ast.Attribute(owner, name) if isinstance(found := self._known(owner), ModuleType):
                return getattr(found, name)
            case ast.UnaryOp(ast.USub(), operand) if type(a := self._known(operand)) in (
                int,
                float,
            ):
                return -a
            case ast.BinOp(left, operator, right):
                a, b = self._known(left), self._known(right)
                if isinstance(operator, ast.BitOr) and {type(a), type(b)} == {type}:
                    return a | b
                if isinstance(operator, ast.Pow) and {type(a), type(b)} <= {int, float}:
                    return a**b
        return _UNKNOWN

    def _literal(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            return self._dialect.listed([self._literal(item) for item in value])
        if callable(value):
            return self._dialect.scalar(self._module.number(value))
        plain = value is None or type(value) in (bool, float, str)
        if plain or (type(value) is int and abs(value) <= MOST_WHOLE):
            return self._dialect.scalar(value)
        raise Untranslatable(f"the value {value!r:.40} in {self._function.__qualname__}")

    def _value(self, node: ast.expr) -> str:
        if (known := self._known(node)) is not _UNKNOWN:
            return self._literal(known)
        v, value = self._v, self._value
        match node:
            case ast.Name(name) if name in self._locals:
                return self._locals[name]
            case ast.Tuple(items) | ast.List(items):
                return self._list(items)
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                return self._comprehension(element, loops)
            case ast.NamedExpr(target, given):
                text = value(given)
                return f"({self._local(target.id)} = {text})"
            case ast.IfExp(condition, first, second):
                return f"({self._test(condition)} ? {value(first)} : {value(second)})"
            case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("isinstance")):
                return self._dialect.boxed(self._test(node))
            case ast.BoolOp(operator, [first, *rest]):
                held, sign = self._fresh(), "" if isinstance(operator, ast.Or) else "!"
                decides = f"{sign}{v}truth({held} = {value(first)})"
                other = value(ast.BoolOp(operator, rest) if len(rest) > 1 else rest[0])
                return f"({decides} ? {held} : {other})"
            case ast.UnaryOp(ast.USub(), operand):
                return f"{v}multiply({value(operand)}, {self._literal(-1)})"
            case ast.BinOp(left, ast.Pow(), right):
                return self._apply(builtins.power, value(left), value(right))
            case ast.BinOp(left, operator_, right) if type(operator_) in _ARITHMETIC:
                return f"{v}{_ARITHMETIC[type(operator_)]}({value(left)}, {value(right)})"
            case ast.Subscript(items_, ast.Slice(start, stop, step)):
                parts_ = [value(each or ast.Constant(None)) for each in (items_, start, stop)]
                if step is None:
                    return f"{v}slice({', '.join(parts_)})"
                return self._apply(builtins.part, *parts_, value(step))
            case ast.Subscript(items_, index):
                return f"{v}item({value(items_)}, {value(index)})"
            case ast.Attribute(owner, name):
                return self._field(value(owner), name, node)
            case ast.JoinedStr(parts):
                return f"{v}joined_text({self._list(parts)})"
            case ast.FormattedValue(given, _, None):
                return value(given)
            case ast.Call():
                return self._call(node)
        self._refuse(node)

    def _list(self, items: Sequence[ast.expr]) -> str:
        if not any(isinstance(item, ast.Starred) for item in items):
            return self._dialect.listed([self._value(item) for item in items])
        lists = [
            self._value(item.value) if isinstance(item, ast.Starred) else self._list([item])
            for item in items
        ]
        return f"{self._v}joined({self._dialect.listed(lists)})"

    def _field(self, owner: str, name: str, node: ast.AST) -> str:
        """A field or a property, of the named tuples that the function's module can name."""
        records = [each for each in self._outer.values() if _is_record(each)]
        places = {each._fields.index(name) for each in records if name in each._fields}
        getters = {
            getter.fget
            for each in records
            if isinstance(getter := getattr(each, name, None), property) and getter.fget
        }
        if len(places) + len(getters) != 1:
            self._refuse(node)
        return self._at(owner, places.pop()) if places else self._apply(getters.pop(), owner)

    def _call(self, node: ast.Call) -> str:
        function = self._known(node.func)
        match node.func, node.args:
            case ast.Attribute(owner, "append"), [item] if function is _UNKNOWN:
                return f"{self._v}append({self._value(owner)}, {self._value(item)})"
            case ast.Attribute(owner, "index"), [item] if function is _UNKNOWN:
                return self._apply(builtins.index_of, self._value(owner), self._value(item))
            case ast.Attribute(owner, "copy"), [] if function is _UNKNOWN:
                return self._apply(builtins.copy, self._value(owner))
            case _ if function is _UNKNOWN and not node.keywords:
                return f"invoke({self._value(node.func)}, {self._list(node.args)})"
        if _is_record(function):
            return self._dialect.listed(self._arguments(inspect.signature(function), node))
        if not callable(function):
            self._refuse(node)
        name, signature = self._module.callee(function)
        if signature is None and node.keywords:
            self._refuse(node)
        given = self._arguments(signature, node) if signature else map(self._value, node.args)
        return f"{name}({', '.join(given)})"

    def _arguments(self, signature: inspect.Signature, node: ast.Call) -> list[str]:
        try:
            bound = signature.bind(*node.args, **{k.arg or "": k.value for k in node.keywords})
        except TypeError:
            self._refuse(node)
        texts = []
        for name, each in signature.parameters.items():
            if each.kind is each.VAR_POSITIONAL:
                texts.append(self._list(bound.arguments.get(name, ())))
            elif name in bound.arguments:
                texts.append(self._value(bound.arguments[name]))
            else:
                texts.append(self._literal(each.default))
        return texts
