"""Symbolic sizes: simplifying never changes a value, and equal expressions are one object."""

import operator

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shaderloom.runtime.graph.feeds import Sizes
from shaderloom.runtime.graph.symbols import Scope, Symbol, SymbolTable, freeze

OPERATORS = st.sampled_from(
    [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
)
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", -3, 0, 1, 2, 6]),
    lambda inner: st.tuples(OPERATORS, inner, inner),
    max_leaves=8,
)


def compute(expression, names):
    if isinstance(expression, tuple):
        function, left, right = expression
        return function(compute(left, names), compute(right, names))
    return names.get(expression, expression)


@given(EXPRESSIONS, st.integers(0, 12), st.integers(-12, 12))
def test_an_expression_has_pythons_value(expression, a, b):
    try:
        expected = compute(expression, {"a": a, "b": b})
    except ZeroDivisionError:
        return
    scope = Scope()
    names = {"a": scope.leaf("a", int, natural=True), "b": scope.leaf("b", int)}
    result = compute(expression, names)
    sizes = Sizes()
    sizes.bind("x", (names["a"], names["b"]), (a, b))
    values = SymbolTable([(result, "")], ()).evaluate(sizes.values, None)
    assert values.resolve(result) == expected
    if isinstance(result, Symbol):
        assert compute(expression, names) is result
        assert expected >= 0 or not result._natural


def test_sizes_cancel():
    scope = Scope()
    a, b = scope.leaf("a", int), scope.leaf("b", int)
    assert a * 576 * b // (b * a * np.int64(64)) == 9
    assert (a + 2 - 3) // 1 + 1 is a
    assert a + b is b + a and (a + 3 + b) - (b + 3) is a and a + a is 2 * a
    assert repr(1 - b + a) == "a - b + 1"
    assert repr((a - 1) // 2 + b) == "b + ((a - 1) // 2)"


def test_keys_tell_apart_what_compares_equal():
    trees = [1, 1.0, True, 0.0, -0.0, (1,), [1], np.ones(1), np.ones((1, 1)), np.ones(1, int)]
    assert len(set(map(freeze, trees))) == len(trees)
