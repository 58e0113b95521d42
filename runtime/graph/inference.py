"""Output shapes while sizes are still symbols, by running the spec's own rules on them.

A rule that compares a symbol is run again for each answer. Runs that end in a refusal are dropped,
since the real call is checked at every resize. What the others agree on is known; the rest is read
from the real call.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from math import sqrt
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from shaderloom.runtime import registry_v1
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import (
    Given,
    bind,
    bind_dtypes,
    bind_shapes,
    check_attr,
    describe,
)
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.runtime.registry_v1 import Attr, Env, Op, Shape

from .symbols import Scope, Symbol, combine, freeze, natural, symbols_in

_MOST_RUNS = 128


class Inferred(NamedTuple):
    check: Symbol | None  # the real call's output shapes, unless nothing in it is dynamic
    dtypes: dict[str, str]
    outputs: tuple[tuple[Any, str], ...]  # a tuple of sizes, or one symbol for all; and the dtype


class _Undecidable(Exception):
    """The rule needs a symbol's very value."""


class Inference:
    def __init__(self, scope: Scope, device: DeviceInfo) -> None:
        self._scope, self._device = scope, device
        self._known: dict[Hashable, Inferred] = {}

    def __call__(self, op: Op, inputs: Sequence[Given], attrs: tuple[Any, ...]) -> Inferred:
        inputs = [mapped(lambda form: form._replace(layout="row_major"), g) for g in inputs]
        key = (id(op), freeze(inputs), freeze(attrs))
        if key not in self._known:
            self._known[key] = self._infer(op, inputs, attrs)
        return self._known[key]

    def _infer(self, op: Op, inputs: Sequence[Given], attrs: tuple[Any, ...]) -> Inferred:
        if not symbols_in((inputs, attrs)):
            call = bind(op, inputs, attrs, self._device)
            return Inferred(None, call.dtypes, call.outputs)
        check = self._scope.apply(_output_shapes, op, inputs, attrs, self._device)
        try:
            names = {a.name: _check_attr(a, v) for a, v in zip(op.attrs, attrs, strict=True)}
            dtypes = bind_dtypes(op, inputs, names)
            runs, complete = self._explore(op, inputs, names)
        except Error as error:
            raise Error(f"{describe(op, inputs)}: {error}") from None
        outputs = []
        for index, (name, dtype) in enumerate(op.outputs):
            if (dtype := dtypes.get(dtype, dtype)) in names:
                raise Error(f"{op.name}: `{dtype}` sets the dtype of `{name}`, so it must be fixed")
            shapes = [(shapes[index], facts) for shapes, facts in runs]
            outputs.append((self._agreed(check, index, shapes, complete), dtype))
        return Inferred(check, dtypes, tuple(outputs))

    def _explore(
        self, op: Op, inputs: Sequence[Given], attrs: dict[str, Any]
    ) -> tuple[list[tuple[list[Shape], dict[Symbol, Any]]], bool]:
        """The output shapes and assumptions of each run that ends well; and if that is all runs."""
        unranked = any(isinstance(form.shape, Symbol) for form in flat(inputs))
        if unranked or any(a.max_length and isinstance(attrs[a.name], Symbol) for a in op.attrs):
            return [], False
        derive, runs, refusals = _traceable(op.derive), [], []
        pending: list[list[bool]] = [[]]
        for _ in range(_MOST_RUNS):
            run, env = _Run(self._scope, pending.pop(), pending), Env()
            names = vars(env)
            names.update({name: run.wrap(value) for name, value in attrs.items()})
            names["device"] = self._device
            try:
                bind_shapes(op, run.wrap(list(inputs)), names)
                derive(env)
                runs.append(([_unwrap(names[name]) for name, _ in op.outputs], run.facts))
            except (Error, ArithmeticError, IndexError, ValueError) as error:
                refusals.append(str(error))
            except (_Undecidable, TypeError):
                return [], False
            if not pending:
                break
        if not runs and not pending:
            raise Error(refusals[0])
        return runs, not pending

    def _agreed(
        self, check: Symbol, index: int, runs: list[tuple[Shape, dict[Symbol, Any]]], complete: bool
    ) -> Any:
        if len({len(shape) for shape, _ in runs}) != 1:
            return self._scope.apply(operator.getitem, check, index, text="[...]")
        sizes: list[Any] = []
        for axis in range(len(runs[0][0])):
            found = [(_under(shape[axis], facts), facts) for shape, facts in runs]
            candidates = [found[0][0], *(shape[axis] for shape, _ in runs)] if complete else []
            for size in dict.fromkeys(candidates):
                if all(freeze(_under(size, facts)) == freeze(value) for value, facts in found):
                    break
            else:
                size = self._scope.apply(_size, check, index, axis, len(runs[0][0]), kind=int)
            if isinstance(size, Symbol) and size._function:  # a scalar may be fed anything
                size._natural = True
            sizes.append(size)
        return tuple(sizes)


def _output_shapes(
    op: Op, inputs: Sequence[Given], attrs: tuple[Any, ...], device: DeviceInfo
) -> tuple[Shape, ...]:
    return tuple(shape for shape, _ in bind(op, inputs, attrs, device).outputs)


def _size(shapes: tuple[Shape, ...], index: int, axis: int, rank: int) -> int:
    if len(shapes[index]) != rank:
        raise Error(f"a value of rank {rank} would have the shape {shapes[index]}")
    return shapes[index][axis]


def _check_attr(attr: Attr, value: Any) -> Any:
    """As `check_attr`, letting symbols by. A list of unknown length stays one symbol."""
    if not symbols_in(value):
        return check_attr(attr, value)
    if not (attr.length or attr.max_length):
        if not isinstance(value, Symbol):
            raise Error(f"`{attr.name}` takes one value, not {value}")
        return value
    if isinstance(value, Symbol) and value._kind is None:
        if not attr.length:
            return value
        whole = value._scope.apply(check_attr, attr, value)
        return tuple(whole[index] for index in range(attr.length))
    items = value if isinstance(value, tuple) else (value,)
    valid = attr.min if attr.min is not None else attr.max if attr.max is not None else 0
    checked = check_attr(attr, [int(valid) if isinstance(i, Symbol) else i for i in items])
    pairs = zip(items * (len(checked) // len(items)), checked, strict=True)
    return tuple(item if isinstance(item, Symbol) else number for item, number in pairs)


def _under(size: Any, facts: dict[Symbol, Any]) -> Any:
    while isinstance(size, Symbol) and size in facts:
        size = facts[size]
    return size


class _Run:
    """One run of a rule. It gives the answers in `script`, then True, and queues the other case."""

    def __init__(self, scope: Scope, script: list[bool], pending: list[list[bool]]) -> None:
        self.scope, self._script, self._pending = scope, script, pending
        self._answers: dict[Hashable, bool] = {}
        self.facts: dict[Symbol, Any] = {}  # what this run takes a symbol to equal

    def wrap(self, tree: Any) -> Any:
        if isinstance(tree, Form):
            return tree._replace(shape=self.wrap(tree.shape))
        if isinstance(tree, tuple | list):
            return type(tree)(map(self.wrap, tree))
        return _Traced(self, tree) if isinstance(tree, Symbol) else tree

    def equal(self, a: Any, b: Any) -> bool:
        a, b = _under(a, self.facts), _under(b, self.facts)
        if not isinstance(a, Symbol) or (isinstance(b, Symbol) and b._serial > a._serial):
            a, b = b, a
        if a is b or not isinstance(a, Symbol):
            return bool(a == b)
        if a._natural and isinstance(b, int | float) and b < 0:
            return False
        if answer := self._ask(("==", a, b)):
            self.facts[a] = b
        return answer

    def less(self, a: Any, b: Any) -> bool:
        a, b = _under(a, self.facts), _under(b, self.facts)
        if not isinstance(a, Symbol) and not isinstance(b, Symbol):
            return bool(a < b)
        if a is b or (natural(a) and not isinstance(b, Symbol) and b <= 0):
            return False
        return (natural(b) and not isinstance(a, Symbol) and a < 0) or self._ask(("<", a, b))

    def _ask(self, question: Hashable) -> bool:
        if question not in self._answers:
            if len(self._answers) == len(self._script):
                self._pending.append([*self._script, False])
                self._script.append(True)
            self._answers[question] = self._script[len(self._answers)]
        return self._answers[question]


def _arithmetic(function: Any) -> tuple[Any, Any]:
    return (
        lambda self, other: self.run.wrap(combine(function, self.symbol, _unwrap(other))),
        lambda self, other: self.run.wrap(combine(function, _unwrap(other), self.symbol)),
    )


class _Traced:
    """A symbol as a rule sees it."""

    def __init__(self, run: _Run, symbol: Symbol) -> None:
        self.run, self.symbol = run, symbol

    __add__, _ = _arithmetic(operator.add)
    __mul__, _ = _arithmetic(operator.mul)
    __radd__, __rmul__ = __add__, __mul__
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __mod__, __rmod__ = _arithmetic(operator.mod)

    def __neg__(self) -> Any:
        return self.run.wrap(-self.symbol)

    def __eq__(self, other: object) -> bool:
        return self.run.equal(self.symbol, _unwrap(other))

    def __lt__(self, other: Any) -> bool:
        return self.run.less(self.symbol, _unwrap(other))

    def __gt__(self, other: Any) -> bool:
        return self.run.less(_unwrap(other), self.symbol)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return not self.run.equal(self.symbol, 0)

    def __index__(self) -> int:
        raise _Undecidable

    def __repr__(self) -> str:
        return repr(self.symbol)


def _unwrap(tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        return tuple(map(_unwrap, tree))
    return tree.symbol if isinstance(tree, _Traced) else tree


def _lifted(function: Callable[..., Any], kind: type | None = None) -> Callable[..., Any]:
    """A function that gives a new symbol, and asks nothing, when a symbol is passed to it."""

    def lifted(*args: Any) -> Any:
        items = args[0] if isinstance(args[0], tuple) else args
        traced = [item for item in items if isinstance(item, _Traced)]
        if not traced:
            return function(*args)
        run, plain = traced[0].run, _unwrap(items)
        rest = [item for item in plain if type(item) is not int or item != 0]
        if function is max and len(rest) == 1 and natural(rest[0]):
            return run.wrap(rest[0])  # so that a slice keeps the sizes of the axes it does not cut
        whole = all((i._kind if isinstance(i, Symbol) else type(i)) is int for i in plain)
        symbol = run.scope.apply(function, *_unwrap(args), kind=kind or (int if whole else None))
        symbol._natural |= (any if function is max else all)(map(natural, plain))
        return run.wrap(symbol)

    return lifted


_LIFTED = {
    "abs": _lifted(abs),
    "float": _lifted(float, float),
    "int": _lifted(int, int),
    "max": _lifted(max),
    "min": _lifted(min),
    "r": SimpleNamespace(**vars(registry_v1) | {"sqrt": _lifted(sqrt, float)}),
}


def _traceable(rule: Any) -> Callable[[Env], None]:
    """A registry's rule, with built-ins that take symbols."""
    return FunctionType(rule.__code__, rule.__globals__ | _LIFTED)
