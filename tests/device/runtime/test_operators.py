"""Python's operators and basic indexing give what NumPy's do, on tensors and on values."""

import operator

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom import ops

FLOATS = np.array([[-7.5, 2.0, 0.25], [1.0, -3.0, 9.0]], np.float32)
ROW = np.array([0.1, -2.0, 3.0], np.float32)
INTS = np.array([[-7, 2, 0], [2**24 - 1, -3, 9]], np.int32)
MASK = np.array([True, False, True])


def eagerly(device, function, *arrays):
    return function(*map(device.tensor, arrays)).numpy()


def in_a_graph(device, function, *arrays):
    graph, feeds = sl.Graph(device), {f"x{n}": array for n, array in enumerate(arrays)}
    values = [
        graph.input(name, [None] * array.ndim, device.tensor(array).dtype)
        for name, array in feeds.items()
    ]
    graph.output("y", function(*values))
    return graph.run(feeds)["y"]


def narrowed(array):
    return array.astype({"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind])


@pytest.mark.parametrize("run", [eagerly, in_a_graph])
@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("(a + b) * a - b / a", (FLOATS, ROW)),
        ("(2 - a) * (3 / a) + (1 + a) * (2 * a) + 2**a + a**2", (FLOATS,)),
        ("np.float32(2) * a + (np.int64(1) - a) + (ROW - a) * [1, 2, 3]", (FLOATS,)),
        ("a // b + 10 // a", (FLOATS, ROW)),
        ("a % b + 10 % a", (FLOATS, ROW)),
        ("-a + abs(a) * +a", (FLOATS,)),
        ("a // -2 + a % -4 + 7 // (a | 1)", (INTS,)),
        ("(a & 6) + (5 | a) + (a ^ ~a)", (INTS,)),
        ("a / 2 + a * 0.5", (INTS,)),
        ("a * b + c * a", (FLOATS, INTS, MASK)),
        ("a + 1", (MASK,)),
        ("~((a > 0) & (a != 2) | (0.25 == a)) ^ b", (FLOATS, MASK)),
        ("(a < 2.5) & (a != 0.5) & (a >= b) | (a > 2**40)", (INTS, FLOATS)),
        ("a @ b", (FLOATS, FLOATS.T.copy())),
        ("a @ b + b @ FLOATS.T + b @ b + FLOATS @ b", (FLOATS, ROW)),
        ("a[-1, ::-1] * a[..., None, 1:2][:, 0]", (FLOATS,)),
    ],
)
def test_expressions_give_what_numpy_gives(device, run, text, arrays):
    def function(*operands):
        return eval(text, globals(), dict(zip("abc", operands, strict=False)))

    expected = narrowed(function(*arrays))
    assert_allclose(run(device, function, *arrays), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [("bf16", "bool", "bf16"), ("bf16", "i32", "f32"), ("i8", "u8", "i32"), ("u8", "u32", "u32")],
)
def test_mixed_dtypes_are_promoted(device, a, b, result):
    total = device.tensor([3], dtype=a) + device.tensor([1], dtype=b)
    assert (total.dtype, int(total)) == (result, 4)


def test_numbers_take_the_tensors_dtype(device):
    x = device.tensor([3], dtype="bf16")
    for number in (2, 2.0, np.float64(2), ml_dtypes.bfloat16(2), np.array(2)):
        assert ((x * number).dtype, float(x * number)) == ("bf16", 6)
    assert (device.tensor([200], dtype="u8") + np.array([100], np.uint8)).numpy() == [44]


def test_what_is_not_supported_is_named(device):
    names = {"x": device.tensor(FLOATS), "mask": device.tensor(MASK), "device": device}
    for text, message in {
        "x & x": "takes integers and bools, not f32",
        "-mask": "takes floats and integers, not bool",
        "x @ 2": "scale with",
        "device.zeros(1, 'u32') + device.tensor([1])": "no dtype holds",
        "x[2]": "index 2 is out of range for axis 0",
        "x[0, 0, 0]": "has 2 dimensions",
        "x[..., ...]": "only one",
        "x[::0]": "step cannot be 0",
        "x[0.5]": "cannot be an index",
        "x[True]": "cannot be an index",
        "x[[0, 1]]": "ops.gather",
        "x[mask]": "ops.where",
        "operator.setitem(x, 0, 1)": "cannot be assigned",
        "len(x[0, 0])": "no first dimension",
        "float(x)": "not a number",
    }.items():
        with pytest.raises(sl.Error, match=message):
            eval(text, globals(), names)
    with pytest.raises(TypeError):
        names["x"] + "text"


def test_numpy_functions_still_read_a_tensor(device):
    assert_array_equal(np.negative(device.tensor(ROW)), -ROW)
    assert [row.numpy().tolist() for row in device.tensor(INTS)] == INTS.tolist()


def test_an_operator_in_place_reaches_views_and_state(device):
    x = device.tensor(FLOATS)
    flat, graph = ops.flatten(x), sl.Graph(device)
    graph.output("y", +(state := graph.state(x)))
    x += device.tensor(ROW)
    x[:] *= 2
    with pytest.raises(sl.Error, match="cannot be assigned"):
        x[0] += 1
    assert_allclose(flat.numpy(), 2 * (FLOATS + ROW).ravel())
    assert_allclose(graph.run()["y"], 2 * (FLOATS + ROW))
    for target, other in [(device.tensor(INTS), 0.5), (device.tensor(ROW), x), (state, 1)]:
        with pytest.raises(sl.Error, match=r"`\+=`"):
            operator.iadd(target, other)


def test_basic_indices(_shared_device):
    array = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
    tensor = _shared_device.tensor(array)

    @settings(max_examples=40)
    @given(basic_indices(array.shape, max_dims=5, allow_newaxis=True))
    def check(index):
        assert_array_equal(tensor[index].numpy(), array[index], strict=True)

    check()
    assert_array_equal(tensor[-(2**70) : 2**70 : 2**40].numpy(), array[:1])


def test_indices_on_dynamic_sizes(device):
    graph = sl.Graph(device)
    x, k = graph.input("x", ["B", "T", 6], "i32"), graph.scalar("k")

    def results(x, k):
        half = x.shape[1] // 2
        return [x[:, -1], x[k, half:, ::-2], x[None, ::-1, k : k + 2, 3], x[..., k] * half, k < x]

    for index, value in enumerate(results(x, k)):
        graph.output(str(index), value)
    assert x[:, -1].shape == (x.shape[0], 6)
    for shape, number in [((2, 5, 6), 1), ((3, 1, 6), -3), ((4, 8, 6), 0)]:
        array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        found = graph.run({"x": array, "k": number}).values()
        for got, expected in zip(found, results(array, number), strict=True):
            assert_array_equal(got, expected, strict=True)
    with pytest.raises(sl.Error, match="index 4 is out of range for axis 0"):
        graph.run({"x": array, "k": 4})
    with pytest.raises(sl.Error, match="no first dimension of a fixed size"):
        list(x)
