"""The model's trees and values as Python. The op's names are attributes of `e`."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

from shaderloom.codegen.model import Tree

# Python's precedence, lowest first.
_IF, _OR, _AND, _NOT, _COMPARE, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT = range(9)
_SUM, _PRODUCT, _UNARY, _ATOM = range(9, 13)

_BINARY = {
    "bit_or": ("|", _BIT_OR),
    "bit_xor": ("^", _BIT_XOR),
    "bit_and": ("&", _BIT_AND),
    "shift_right": (">>", _SHIFT),
    "+": ("+", _SUM),
    "concat": ("+", _SUM),
    "-": ("-", _SUM),
    "*": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "floor_div": ("//", _PRODUCT),
    "mod": ("%", _PRODUCT),
}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_CONDITIONS = (*_COMPARISONS, "same", "contains", "not", "and", "or", "any", "all")
_BUILTINS = ("abs", "all", "any", "float", "int", "len", "max", "min", "sum")
_RENAMED = {"range": "span", "sorted": "ordered"}  # in the registry
# What a rule's function uses itself, and the letters that linters refuse as names.
_RESERVED = (*_BUILTINS, "bool", "tuple", "e", "r", "index", "scores", "workgroup", "l", "I", "O")


def literal(value: Any) -> str:
    """`repr` will not do for an infinity or a NaN."""
    if isinstance(value, tuple):
        return tuple_of(map(literal, value))
    return ast.unparse(ast.Constant(value)) if isinstance(value, float) else repr(value)


def tuple_of(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def local(name: str) -> str:
    """No name of a spec starts with an underscore, so adding one makes no clash."""
    return f"_{name}" if name in _RESERVED else name


class Speller:
    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types  # of the op's names

    def __call__(self, tree: Tree) -> str:
        return self._ranked(tree)[0]

    def above(self, tree: Tree, rank: int = _UNARY) -> str:
        """In brackets, unless it binds more tightly than `rank`."""
        text, own = self._ranked(tree)
        return text if own > rank else f"({text})"

    def _ranked(self, tree: Tree) -> tuple[str, int]:
        match tree:
            case str():
                return "e._lead" if tree == "..." else f"e.{tree}", _ATOM
            case int():
                return repr(tree), _UNARY if tree < 0 else _ATOM
            case (operator, left, right) if operator in _BINARY:
                symbol, rank = _BINARY[operator]
                left, right = _without_conversions(operator, left, right)
                return f"{self.above(left, rank - 1)} {symbol} {self.above(right, rank)}", rank
            case (operator, left, right) if operator in _COMPARISONS:
                left, right = _without_conversions(operator, left, right)
                return self._compared(left, operator, right)
            case ("wide" | "real" as operator, digits):
                text = digits if operator == "wide" else literal(float(digits))
                return text, _UNARY if text[0] == "-" else _ATOM
            case ("same", left, right):
                return self._compared(left, "==", right)
            case ("contains", items, item):
                return self._compared(item, "in", items)
            case ("not", ("contains", items, item)):
                return self._compared(item, "not in", items)
            case ("not", test):
                return f"not {self.above(test, _AND)}", _NOT
            case ("and" | "or" as operator, *tests):
                text = f" {operator} ".join(self.above(test, _AND) for test in tests)
                return text, _AND if operator == "and" else _OR
            case ("if", test, chosen, other):
                return (
                    f"{self.above(chosen, _IF)} if {self.above(test, _IF)} else {self(other)}",
                    _IF,
                )
            case ("negate" | "bit_not" as operator, number):
                return ("-" if operator == "negate" else "~") + self.above(number), _UNARY
            case ("ceil_div", number, int(step)) if step > 0:
                return self._ranked(("floor_div", ("+", number, step - 1), step))
            case ("ceil_div", number, step):
                return self._ranked(("negate", ("floor_div", ("negate", number), step)))
            case ("int", test) if self._is_condition(test):
                return self._ranked(test)  # a bool is an int already
        return self._atom(tree), _ATOM

    def _compared(self, left: Tree, symbol: str, right: Tree) -> tuple[str, int]:
        return f"{self.above(left, _COMPARE)} {symbol} {self.above(right, _COMPARE)}", _COMPARE

    def _is_condition(self, tree: Tree) -> bool:
        if isinstance(tree, tuple):
            return tree[0] in _CONDITIONS
        return self._types.get(tree) == "bool"

    def _atom(self, tree: Tree) -> str:
        match tree:
            case ("local", name):
                return local(name)
            case ("device", field):
                return f"e.device.{field}"
            case ("cost", place):
                return f"_costs[{place}]"
            case ("view", operand, item):
                place = "0" if item is None else f"index + {item}"
                return f"e._views.get(({operand!r}, {place}), r.DENSE)"
            case ("word", word):
                return repr(word)
            case ("index" | "workgroup" as name,):
                return str(name)
            case ("list", _, *items):
                return tuple_of(map(self, items))
            case ("for", *_):
                return f"tuple({self._comprehension(tree)})"
            case ("at", items, index):
                return f"{self.above(items)}[{self(index)}]"
            case ("slice", items, lower, *upper):
                return f"{self.above(items)}[{self(lower)}:{self(*upper) if upper else ''}]"
            case ("position", items, item):
                return f"{self.above(items)}.index({self(item)})"
            case ("min" | "max" as name, ("list", _, *items)) if len(items) > 1:
                return f"{name}({', '.join(map(self, items))})"
            case (name, ("for", *_) as loop) if name in _BUILTINS:
                return f"{name}({self._comprehension(loop)})"
        name, *arguments = tree
        function = name if name in _BUILTINS else f"r.{_RENAMED.get(name, name)}"
        return f"{function}({', '.join(map(self, arguments))})"

    def _comprehension(self, tree: Tree) -> str:
        _, name, items, test, item = tree
        condition = "" if test is True else f" if {self.above(test, _IF)}"
        return f"[{self(item)} for {name} in {self.above(items, _IF)}{condition}]"


def _without_conversions(operator: str, left: Tree, right: Tree) -> tuple[Tree, Tree]:
    """Python converts an int that meets a float by itself, and sooner than `float()` does."""
    match left, right:
        case ("float", a), ("float", b):
            return (left, b) if operator in ("+", "-", "*") else (a, b)
        case ("float", a), _:
            return a, right
        case _, ("float", b):
            return left, b
    return left, right
