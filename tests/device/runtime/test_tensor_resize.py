"""Virtual and physical resizes of tensors, in every layout."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shaderloom as sl
from shaderloom.runtime.formats import LAYOUTS

SHAPES = st.lists(st.tuples(*[st.integers(0, 7)] * 4), min_size=2, max_size=5)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=8)
@given(shapes=SHAPES, dtype=st.sampled_from([np.float32, np.int32, np.bool_]))
def test_elements_keep_their_indices(device, layout, shapes, dtype):
    expected = np.random.default_rng(0).integers(0, 9, (2, 5, 3, 6)).astype(dtype)
    tensor = device.tensor(expected, layout=layout)
    for shape in shapes:
        tensor.resize(shape, keep=True)
        expected = np.pad(expected, [(0, 7)] * 4)[tuple(map(slice, shape))]
        np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)
        assert tensor.layout == layout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_virtual_resize_allocates_nothing(device, rng, layout):
    tensor = device.tensor(np.zeros((2, 8, 6, 8)), layout=layout)
    before = device.stats.allocations
    for shape in [(1, 3, 5, 7), (2, 8, 6, 8), (2, 1, 1, 2)]:
        tensor.resize(shape)
        assert tensor.shape == shape
        tensor.write(array := rng.standard_normal(shape, np.float32))
        np.testing.assert_array_equal(tensor.numpy(), array)
    assert device.stats.allocations == before
    np.testing.assert_array_equal(sl.ops.relu(tensor).numpy(), np.maximum(array, 0))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_storage_grows_geometrically(device, layout):
    tensor = device.tensor(np.ones((1, 4, 1, 4)), layout=layout)
    before = device.stats.allocations
    for rows in range(2, 257):
        tensor.resize((1, 4, rows, 4))
    assert device.stats.allocations - before == 8


def test_a_row_major_tensor_keeps_its_flat_contents(device):
    tensor = device.tensor(np.arange(6).reshape(2, 3))
    tensor.resize((500, 3))
    np.testing.assert_array_equal(tensor.numpy()[:2].ravel(), np.arange(6))


def test_a_bound_reserves_and_limits(device):
    tensor = device.tensor(np.ones((1, 4)), max_shape=(300, 4))
    before = device.stats.allocations
    tensor.write(np.ones((300, 4)))
    assert device.stats.allocations == before
    with pytest.raises(sl.Error, match=r"\(301, 4\) is not within the tensor's max_shape"):
        tensor.resize((301, 4))
    assert tensor.numpy().sum() == 1200


def test_a_texture_that_outgrows_the_limit_becomes_a_buffer(device):
    tensor = device.tensor([1.0, 2.0], layout="texture_width")
    tensor.resize((4 * device.info.max_texture_extent + 1,), keep=True)
    assert tensor.layout == "row_major"
    assert tensor.numpy()[:3].tolist() == [1, 2, 0]
    assert sl.ops.to_layout(tensor, "texture_width").layout == "row_major"


@pytest.mark.parametrize("shape", [(-1,), (2**31,), (1,) * 7, 3, (1.5,)])
def test_a_bad_shape_changes_nothing(device, shape):
    tensor = device.tensor([1, 2])
    with pytest.raises(sl.Error, match="shape"):
        tensor.resize(shape)
    assert tensor.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_new_elements_are_zero(device, layout, dtype):
    if dtype == "f16" and "f16" not in device.info.features:
        pytest.skip("the device has no f16")
    tensor = device.tensor(np.full((3, 1, 1, 3), 7.0), dtype=dtype, layout=layout)
    for shape in [(1, 1, 1, 3), (3, 1, 1, 3), (40, 1, 1, 3)]:  # smaller, as before, and larger
        tensor.resize(shape)
    found = tensor.numpy().ravel()
    assert found[:3].tolist() == [0 if layout.startswith("texture") else 7] * 3
    assert not found[3:].any()


CHANGES = {
    "keep": lambda tensor: tensor.resize((2, 2), keep=True),
    "shrink, then grow": lambda tensor: (tensor.resize((2,)), tensor.resize((6,))),
    "shrink, then write": lambda tensor: (tensor.resize((2,)), tensor.write([9, 9])),
    "write another shape": lambda tensor: tensor.write([9, 9]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("changed", ["view", "base"])
def test_a_change_of_shape_leaves_the_other_tensor_alone(device, change, changed):
    base, alone = (device.tensor(np.arange(6).reshape(2, 3)) for _ in range(2))
    view = sl.ops.reshape(base, [2, 3])
    one, other = (view, base) if changed == "view" else (base, view)
    for tensor in (one, alone):
        CHANGES[change](tensor)
    np.testing.assert_array_equal(one.numpy(), alone.numpy())
    assert other.numpy().ravel().tolist() == [0, 1, 2, 3, 4, 5]


def test_a_write_of_the_same_shape_is_seen_through_views(device):
    base = device.tensor(np.arange(4))
    sl.ops.reshape(base, [2, 2]).write([[4, 5], [6, 7]])
    assert base.numpy().tolist() == [4, 5, 6, 7]
    before = device.stats.allocations
    base.resize((3,))  # the view is gone, so nothing needs a copy
    assert device.stats.allocations == before
