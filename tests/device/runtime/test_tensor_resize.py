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
