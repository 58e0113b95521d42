"""Jinja's sandbox keeps a template from running code. This adds a bound on its time and memory.

Rendering has a budget. Each value that an operator, filter, test or call is given costs its size,
and each run of a loop's or macro's body costs that body's. The few operations whose result can
dwarf their arguments pay for it before they run.
"""

import functools
import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from shaderloom.codegen.errors import fail

MAX_ROUNDS = 200_000  # of loops, and calls of macros
MAX_WORK = 30_000_000  # in characters

_ITEM = 16  # what a list's item, or a node of the template, costs
_CONTAINERS = (list, tuple, ItemsView, KeysView, ValuesView, set)
# Those left out are for HTML and prose, or do not give the same result twice.
_FILTERS = """
    abs attr batch capitalize center count d default dictsort first float format groupby indent int
    items join last length list lower map max min reject rejectattr replace reverse round select
    selectattr slice sort string sum title trim unique upper
"""
_METHODS = """
    bit_length capitalize center count denominator endswith find format get index is_integer
    isalpha isdigit items join keys ljust lower lstrip numerator partition removeprefix
    removesuffix replace rjust rpartition rsplit rstrip split splitlines startswith strip title
    upper values zfill
"""
FILTERS, _ALLOWED_METHODS = tuple(_FILTERS.split()), frozenset(_METHODS.split())
_TAKES_A_WIDTH = {"batch", "center", "indent", "ljust", "rjust", "round", "slice", "zfill"}
_WIDE_FIELD = re.compile(r"%(\(.*?\))?[-+ #\d.]{0,9}(\*|\d{4})|\{[^{}]*:[^{}]*(\{|\d{4})")


class _Namespace(Namespace):
    def __repr__(self) -> str:
        raise TypeError("a namespace cannot be printed; name one of its members")


def _size(value: Any) -> int:
    """About how long a value is when printed. Counting stops once it is past the budget."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, range):
        return len(value[:MAX_WORK]) * _ITEM
    if isinstance(value, int) and value.bit_length() > 64:
        raise fail(None, "a number is over the limit of 64 bits")
    if isinstance(value, int | float) or not isinstance(value, (dict, *_CONTAINERS)):
        return 1
    total = 0
    for item in value.items() if isinstance(value, dict) else value:
        if (total := total + _ITEM + _size(item)) > MAX_WORK:
            break
    return total


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """The most that a filter or method can add to the size of what it is given."""
    if name in _TAKES_A_WIDTH:
        widest = max((abs(a) if isinstance(a, int) else _size(a) for a in arguments), default=1)
        if name == "round":
            return widest**2
        return widest * (str(subject).count("\n") + 2 if name == "indent" else _ITEM)
    if name == "format":
        text = str(subject)
        if _WIDE_FIELD.search(text):
            raise fail(None, "a format's width is over the limit of 999, or is not a number")
        return (text.count("%") + text.count("{")) * (1000 + _size(arguments))
    if name == "replace" and arguments:
        places = max(str(subject).count(str(argument)) for argument in arguments)
        return places * _size(arguments)
    if name == "join":
        sides = sorted((_size(subject), _size(arguments)))
        return sides[0] * sides[1] // (1 if isinstance(subject, str) else _ITEM)
    # A search, or a sum of lists, takes quadratic time at worst.
    return _size(subject) * _size(subject if name == "sum" else arguments) // 10_000


class Sandbox(ImmutableSandboxedEnvironment):
    """Call `refill` before each render."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self, **options: Any) -> None:
        super().__init__(optimized=False, finalize=self._printed, **options)
        self.filters = {name: self._metered(name, self.filters[name]) for name in FILTERS}
        self.tests = {name: self._metered(name, test) for name, test in self.tests.items()}
        # No template can spell these names. Taking the context keeps them from being folded.
        self.filters["<value>"] = jinja2.pass_context(lambda _, value: self._paid(value))
        self.filters["<round>"] = jinja2.pass_context(lambda _, cost: self._round(cost))
        self.globals = {
            "range": range,
            "namespace": _Namespace,
            "min": min,
            "max": max,
            "ceil_div": lambda a, b: -(-a // b),
        }
        self.refill()

    def refill(self) -> None:
        self._rounds = self._work = 0

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            cause = f"the template's work is over the limit of {MAX_WORK} characters"
            raise fail(None, cause, "unroll less, and loop in the shader")

    def _paid(self, value: Any) -> Any:
        self._spend(_size(value))
        return value

    def _round(self, cost: int) -> bool:
        self._rounds += 1
        if self._rounds > MAX_ROUNDS:
            cause = f"the template loops past the limit of {MAX_ROUNDS} rounds"
            raise fail(None, cause, "unroll less, and loop in the shader")
        self._spend(cost)
        return True

    def _printed(self, value: Any) -> Any:
        if isinstance(value, bool):
            return str(value).lower()
        if callable(value) and not isinstance(value, jinja2.Undefined):
            raise TypeError("a function or macro cannot be printed; call it, with ( )")
        return self._paid(value)

    def _admit(self, name: str, subject: Any, arguments: list[Any]) -> None:
        self._spend(_size(subject) + _size(arguments))
        self._spend(_growth(name, subject, arguments))

    def _metered(self, name: str, function: Any) -> Callable[..., Any]:
        start = int(hasattr(function, "jinja_pass_arg"))

        @functools.wraps(function)
        def metered(*args: Any, **kwargs: Any) -> Any:
            self._admit(name, args[start], [*args[start + 1 :], *kwargs.values()])
            result = function(*args, **kwargs)
            return self._paid(list(result) if isinstance(result, Iterator) else result)

        return metered

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, (str, int, float, dict, range, *_CONTAINERS)):
            return attr in _ALLOWED_METHODS
        return super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        arguments = [*args, *(value for key, value in kwargs.items() if key[:1] != "_")]
        # The sandbox hands out `str.format` in a wrapper.
        method = getattr(obj, "__wrapped__", obj)
        if isinstance(owner := getattr(method, "__self__", None), str | list | tuple):
            self._admit(method.__name__, owner, arguments)
        else:
            self._spend(_size(arguments))
        result = super().call(context, obj, *args, **kwargs)
        if isinstance(result, range) and len(result[: MAX_ROUNDS + 1]) > MAX_ROUNDS:
            raise fail(None, f"the template loops past the limit of {MAX_ROUNDS} rounds")
        return self._paid(result)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int | float) and isinstance(right, int | float):
            if operator == "**" and abs(right) > 64:
                raise fail(None, "a number is over the limit of 64 bits")
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            count, items = (left, right) if isinstance(left, int) else (right, left)
            self._spend(max(count, 0) * _size(items))
        else:
            self._admit("format" if operator == "%" else operator, left, [right])
        return self._paid(super().call_binop(context, operator, left, right))

    def _generate(self, source: nodes.Template, *args: Any, **kwargs: Any) -> str:
        metered = _Meters().visit(source).set_environment(self)
        return super()._generate(metered, *args, **kwargs)


class _Meters(NodeTransformer):
    """Makes a template pay for what the sandbox has no hook for."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        super().generic_visit(node)
        if isinstance(node, nodes.Concat):
            node.nodes = [_through("<value>", part, node) for part in node.nodes]
        elif isinstance(node, nodes.Compare | nodes.Operand):
            node.expr = _through("<value>", node.expr, node.expr)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            node.node = _through("<value>", node.node, node)
        elif isinstance(node, nodes.Getitem):
            node.arg = _through("<value>", node.arg, node)
        elif isinstance(node, nodes.List | nodes.Tuple) and getattr(node, "ctx", "load") == "load":
            node.items = [_through("<value>", item, node) for item in node.items]
        elif isinstance(node, nodes.Pair):
            node.key, node.value = (_through("<value>", n, node) for n in (node.key, node.value))
        elif isinstance(
            node, nodes.For | nodes.Macro | nodes.CallBlock | nodes.Block | nodes.Template
        ):
            cost = nodes.Const(sum(map(_cost, node.body)))
            charge = nodes.ExprStmt(_through("<round>", cost, node), lineno=node.lineno)
            node.body = [charge, *node.body]
            if isinstance(node, nodes.For) and node.test:
                cost = nodes.Const(_cost(node.test))
                node.test = nodes.And(_through("<round>", cost, node), node.test)
        return node


def _through(name: str, value: nodes.Expr, place: nodes.Node) -> nodes.Expr:
    return nodes.Filter(value, name, [], [], None, None, lineno=place.lineno)


def _cost(node: nodes.Node) -> int:
    """Of running a node once. A loop or macro inside it pays for its own body."""
    if isinstance(node, nodes.TemplateData):
        return len(node.data)
    own = ("body",) if isinstance(node, nodes.For | nodes.Macro | nodes.CallBlock) else None
    return 2 + sum(map(_cost, node.iter_child_nodes(exclude=own)))
