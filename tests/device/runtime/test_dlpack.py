"""Other libraries' arrays go in and out through DLPack."""

import gc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom.runtime.formats import DTYPES

ARRAY = np.arange(12, dtype=np.float32).reshape(3, 4)


class Foreign:
    """An array that has DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnAnotherGpu:
    """It gives its elements only to a consumer that asks for a copy on the host."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device != (1, 0) or copy is False:
            raise BufferError("its memory is not the host's")
        return ARRAY.copy().__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_out_and_back(device, dtype):
    array = (ARRAY % 2 if dtype == "bool" else ARRAY).astype(DTYPES[dtype].numpy)
    back = device.tensor(Foreign(device.tensor(array, dtype=dtype)), dtype=dtype)
    assert_array_equal(back.numpy(), array, strict=True)


def test_an_export_is_a_copy_that_outlives_its_tensor(device):
    tensor = device.tensor(ARRAY, layout="texture_width")
    array = np.from_dlpack(tensor)
    tensor.write(-ARRAY)
    for options in ({"copy": False}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError, match="can be handed over only"):
            tensor.__dlpack__(**options)
    del tensor
    gc.collect()
    assert_array_equal(array, ARRAY, strict=True)


def through_everything(device, array, dtype="f32"):
    """What each way into the device makes of an array."""
    tensor, graph = device.zeros(1, dtype), sl.Graph(device)
    tensor.write(array)
    x = graph.input("x", [None, None], dtype)
    graph.output("fed", x)
    graph.output("weight", graph.weight(array))
    graph.output("host", graph.tensor(graph.host(np.copy, x), dtype, x.shape))
    found = [device.tensor(array), tensor, device.zeros((), dtype) + array]
    assert found[0].dtype == dtype
    return [*(each.numpy() for each in found), *graph.run({"x": array}).values()]


def test_strided_arrays_and_those_of_another_gpu_go_in(device):
    strided = ARRAY.T[::-1, ::2]
    for array, expected in [(Foreign(strided), strided), (OnAnotherGpu(), ARRAY)]:
        for found in through_everything(device, array):
            assert_array_equal(found, expected)


def test_what_cannot_be_read_is_an_error(device):
    with pytest.raises(sl.Error, match="complex64 cannot be a tensor"):
        device.tensor(Foreign(ARRAY.astype(np.complex64)))
    with pytest.raises(sl.Error, match="that the host can read"):
        device.tensor(Foreign(np.array(["text"])))


@pytest.mark.models
def test_pytorch(device):
    import torch

    x = torch.from_numpy(ARRAY.copy())
    cases = [
        (torch.nn.Parameter(x), "f32", ARRAY),
        ((torch.nn.Parameter(x) * 2).T[:, ::2], "f32", 2 * ARRAY.T[:, ::2]),
        (x[:1].double().expand(2, 4), "f32", ARRAY[[0, 0]]),
        (torch.complex(x, x).conj().imag, "f32", -ARRAY),
        (torch.nn.Parameter(x.bfloat16()).T, "bf16", ARRAY.T),
        (x.long(), "i32", ARRAY),
        (x > 3, "bool", ARRAY > 3),
        (x[:0], "f32", ARRAY[:0]),
    ]
    for array, dtype, expected in cases:
        for found in through_everything(device, array, dtype):
            assert_array_equal(found.astype(np.float32), expected)
    for dtype, wanted in [("f32", torch.float32), ("bf16", torch.bfloat16), ("u8", torch.uint8)]:
        back = torch.from_dlpack(device.tensor(x, dtype=dtype))
        assert back.dtype == wanted and torch.equal(back.float(), x)
    for array in (x.to_sparse(), x.to("meta"), x.to(torch.float8_e5m2)):
        with pytest.raises(sl.Error, match="that the host can read"):
            device.tensor(array)


@pytest.mark.models
def test_jax(device):
    import jax.numpy as jnp

    for dtype, wanted in [("f32", np.float32), ("bf16", ml_dtypes.bfloat16), ("i32", np.int32)]:
        array = jnp.asarray(ARRAY, wanted).T
        for found in through_everything(device, array, dtype):
            assert_array_equal(found, ARRAY.T.astype(wanted), strict=True)
        back = jnp.from_dlpack(device.tensor(array))
        assert back.dtype == wanted and (back == array).all()
