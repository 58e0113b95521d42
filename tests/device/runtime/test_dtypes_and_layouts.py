"""Every dtype in every layout: as tensors, through conversions and resizes, and in graphs."""

import numpy as np
import pytest
from random_elements import any_bits, assert_same_bits

import shaderloom as sl
from shaderloom.runtime.formats import DTYPES, LAYOUTS

NEWER = ["bf16", "i8", "u8", "u32"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_reads_back_in_every_layout(device, rng, dtype):
    for layout in LAYOUTS:
        for shape in ((2, 5, 3, 7), (1, 1, 1), (2, 0, 3)):
            array = any_bits(rng, dtype, *shape)
            tensor = device.tensor(array, dtype=dtype, layout=layout)
            assert (tensor.dtype, tensor.layout) == (dtype, layout)
            assert_same_bits(tensor, array)


@pytest.mark.parametrize("dtype", NEWER)
def test_conversions_keep_every_bit(device, rng, dtype):
    array = any_bits(rng, dtype, 2, 5, 3, 7)
    tensor = device.tensor(array, dtype=dtype)
    for layout in (*reversed(LAYOUTS), "texture_2d"):
        tensor = sl.ops.to_layout(tensor, layout)
        assert tensor.layout == layout
        assert_same_bits(tensor, array)


def test_a_2d_texture_goes_by_the_2d_limit(device):
    most = device.info.max_texture_extent_2d
    fits, tall = np.ones((most, 3), np.float32), np.ones((2, most // 2 + 1, 3), np.float32)
    assert device.tensor(fits, layout="texture_2d").layout == "texture_2d"
    assert device.tensor(tall, layout="texture_2d").layout == "row_major"
    assert sl.ops.to_layout(device.tensor(tall), "texture_2d").layout == "row_major"
    column = device.tensor(fits[:, :1], layout="texture_2d")
    assert_same_bits(sl.ops.neg(column), -fits[:, :1])


def test_2d_and_3d_textures_of_one_extent_are_not_pooled_together(device):
    array = np.arange(8, dtype=np.float32).reshape(2, 4)
    for layout in ("texture_width", "texture_2d", "texture_width"):
        assert_same_bits(sl.ops.neg(device.tensor(array, layout=layout)), -array)


@pytest.mark.parametrize("layout", ["row_major", "texture_2d"])
@pytest.mark.parametrize("dtype", NEWER)
def test_resizing_keeps_the_elements(device, rng, dtype, layout):
    array = any_bits(rng, dtype, 3, 5)
    tensor = device.tensor(array, dtype=dtype, layout=layout)
    tensor.resize((9, 3), keep=True)
    assert_same_bits(tensor, np.concatenate([array[:, :3], np.zeros((6, 3), array.dtype)]))


@pytest.mark.parametrize("dtype", ["u8", "bf16"])
def test_a_flat_resize_may_end_within_a_word(device, rng, dtype):
    array = any_bits(rng, dtype, 11)
    for length in (11, 70):  # in the same storage, and in new storage
        tensor = device.tensor(array, dtype=dtype)
        tensor.resize((5,))
        tensor.resize((length,))
        assert_same_bits(tensor, np.append(array[:5], np.zeros(length - 5, array.dtype)))


@pytest.mark.parametrize("dtype", NEWER)
def test_a_graph_takes_inputs_and_weights_through_resizes(device, rng, dtype):
    weight = any_bits(rng, dtype, 1, 5)
    with sl.Graph(device) as graph:
        x = graph.input("x", ("N", 5), dtype, layout="texture_2d")
        joined = sl.ops.concat([graph.weight(weight, dtype=dtype), x])
        graph.output("y", sl.ops.to_layout(sl.ops.reshape(joined, [-1]), "texture_2d"))
        for rows in (2, 37, 1):
            array = any_bits(rng, dtype, rows, 5)
            assert_same_bits(graph.run({"x": array})["y"], np.append(weight, array))


def test_a_feed_is_narrowed_only_if_it_fits(device):
    with sl.Graph(device) as graph:
        graph.output("y", sl.ops.add(graph.input("x", (2,), "u8"), 1))
        assert_same_bits(graph.run({"x": [1, 255]})["y"], np.array([2, 0], np.uint8))
        with pytest.raises(sl.Error, match="256 does not fit in u8"):
            graph.run({"x": [1, 256]})
        with pytest.raises(sl.Error, match="must be u8"):
            graph.run({"x": [1.0, 2.0]})
