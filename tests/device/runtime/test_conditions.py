"""`if` and the comparison operators, on tensors, symbols and a graph's values."""

import operator
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom import ops

OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def test_one_element_is_true_unless_it_is_zero(device):
    zero = device.tensor(0.0)
    assert not ops.greater(zero, 1.0)
    assert ops.less(zero, 1.0)
    assert device.tensor(3) == 3
    assert not device.tensor([[0]])
    assert device.tensor([np.nan])


@pytest.mark.parametrize("shape", [(2,), (0,), (1, 3)])
def test_any_other_count_is_neither_true_nor_false(device, shape):
    with pytest.raises(sl.Error, match="neither true nor false"):
        bool(device.tensor(np.ones(shape)))


@pytest.mark.parametrize("compare", OPERATORS)
def test_comparisons_give_what_numpy_gives(device, compare):
    ints, floats = np.array([[-3, 2, 3], [2**31 - 1, 0, -2]]), np.array([2.5, np.nan, -0.0])
    numbers = [3, 2.5, -2.5, 2.0, 2**31 - 1.5, 2**40, -np.inf, np.nan, np.int64(2), True]
    for array, others in [(ints, [*numbers, [2, 2, 2]]), (floats, [0, 2.5, floats[::-1]])]:
        tensor = device.tensor(array)
        for other in others:
            assert_array_equal(compare(tensor, other).numpy(), compare(array, other), strict=True)
        assert_array_equal(compare(2, tensor).numpy(), compare(2, array), strict=True)
        assert_array_equal(compare(tensor, tensor).numpy(), compare(array, array), strict=True)


def test_bools_compare_with_numbers(device):
    tensor = device.tensor([True, False])
    assert (tensor == 1).numpy().tolist() == [True, False]
    assert (tensor != 2).numpy().tolist() == [True, True]


def test_tensors_and_values_are_keys_by_identity(device):
    value = sl.Graph(device).input("x", ["N"])
    keys = [device.tensor([1, 2]), device.tensor([1, 2]), value]
    places = {key: index for index, key in enumerate(keys)}
    assert [places[key] for key in keys] == [0, 1, 2]
    assert [operator.eq(key, None) for key in [*keys, value.shape[0]]] == [False] * 4


def test_a_dynamic_size_cannot_be_compared(device):
    graph = sl.Graph(device)
    x, y = graph.input("x", ["N", 4]), graph.input("y", ["M", 4])
    size = x.shape[0]
    for a, b in [(size, 1), (1, size), (size, y.shape[0]), (x.shape, (1, 4)), (np.int64(1), size)]:
        for compare in OPERATORS:
            with pytest.raises(sl.Error, match="not known until the graph runs"):
                compare(a, b)
    assert ops.relu(x).shape == x.shape  # the same expression is equal at every run
    assert size * y.shape[0] // y.shape[0] == size


@pytest.mark.parametrize(
    "look_up",
    [
        lambda shape: shape[0] in {1, 2},
        lambda shape: shape[0] + 1 not in frozenset([2]),
        lambda shape: {1: "decode"}.get(shape[0], "prefill"),
        lambda shape: {1: "decode"}[shape[0]],
        lambda shape: shape in {(1, 4), (2, 4)},
        lambda shape: len(set(shape)) == 1,
        lambda shape: Counter(shape)[4],
    ],
)
def test_a_dynamic_size_cannot_be_looked_up(device, look_up):
    graph = sl.Graph(device)
    x = graph.input("x", ["N", 4])
    with pytest.raises(sl.Error, match="not known until the graph runs, so no set or dict"):
        look_up(x.shape)


def test_a_host_function_looks_a_dynamic_size_up(device):
    graph = sl.Graph(device)
    x = graph.input("x", ["N"])
    graph.output("y", ops.mul(x, graph.host(lambda n: 2.0 if n in {1, 2} else 3.0, x.shape[0])))
    assert [graph.run({"x": np.ones(n)})["y"][0] for n in (2, 3, 1)] == [2, 3, 2]


def test_a_value_is_no_condition(device):
    graph = sl.Graph(device)
    x = graph.input("x", [])
    with pytest.raises(sl.Error, match="neither true nor false"):
        bool(ops.greater(x, 1.0))
    with pytest.raises(sl.Error, match="neither true nor false"):
        bool(x == 0)


def test_reading_other_values_under_one_name(device):
    graph = sl.Graph(device)
    x = graph.input("x", [1])
    graph.output("y", y := ops.neg(x))
    reads = [graph.run({"x": [2.0]}, read={"z": value})["z"].item() for value in (x, y)]
    assert reads == [2, -2]
