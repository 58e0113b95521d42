"""NumPy arrays to and from the bytes that a device holds."""

from math import prod
from typing import Any

import numpy as np
import numpy.typing as npt

from shaderloom.runtime.errors import Error

from . import dlpack
from .dtypes import DTYPES
from .forms import Form, check_choice, check_shape
from .layouts import LAYOUTS, Layout, nchw

Array = npt.NDArray[Any]
Bytes = npt.NDArray[np.uint8]

#: The float dtypes, by the name of their NumPy scalar type.
_FLOATS = {d.host.partition(":")[2]: d.name for d in DTYPES.values() if d.kind == "float"}
_KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "bool"}
_DEFAULTS = {"float": "f32", "integer": "i32", "bool": "bool"}


def kind_of(array: Array) -> str | None:
    """Whether an array holds a "float", an "integer" or a "bool". None is for anything else."""
    return "float" if array.dtype.type.__name__ in _FLOATS else _KINDS.get(array.dtype.kind)


def natural_dtype(array: Array) -> str:
    """The dtype that an array of numbers becomes, unless another is asked for."""
    return _FLOATS.get(array.dtype.type.__name__) or _DEFAULTS[_KINDS[array.dtype.kind]]


def host_array(data: Any, what: str = "this") -> Array:
    """Any library's array, or a number or nested lists, as NumPy's. It may share memory."""
    try:
        if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
            try:
                return dlpack.to_array(data)
            except dlpack.REFUSALS:
                if not hasattr(data, "__array__"):  # which serves one spread over several devices
                    raise
        return np.asarray(data)
    except dlpack.REFUSALS as error:
        raise Error(f"{what} is not an array of numbers that the host can read: {error}") from None


def as_array(data: npt.ArrayLike, dtype: str | None) -> tuple[Array, str]:
    """`data` in one of our dtypes. Narrowing rounds floats, and refuses what it would wreck."""
    array = data if type(data) is np.ndarray else host_array(data)
    if type(data) is not np.ndarray and isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise Error("a tensor cannot hold masked elements: give array.filled(value)")
    kind = array.dtype.kind
    if kind not in _KINDS and not kind_of(array):
        raise Error(f"an array of {array.dtype} cannot be a tensor: give floats, ints or bools")
    check_shape(array.shape)
    if dtype is None:
        dtype = natural_dtype(array)
    check_choice("dtype", dtype, DTYPES)
    record = DTYPES[dtype]
    if array.dtype == record.numpy:
        return array, dtype
    if kind == "i" == record.numpy.kind:  # a short cut for token ids, fed at every run
        narrow = array.astype(record.numpy)
        if narrow.astype(array.dtype).tobytes() == array.tobytes():
            return narrow, dtype
    with np.errstate(all="ignore"):
        if kind not in _KINDS:  # a float that NumPy itself cannot compare with other numbers
            array = array.astype(np.float32)
        narrow = array.astype(record.numpy)
        if np.can_cast(array.dtype, narrow.dtype):
            return narrow, dtype
        if kind == "f" == narrow.dtype.kind:  # far quicker than looking for infinities in f16
            most = np.finfo(narrow.dtype).max
            if -most <= array.min(initial=0) and array.max(initial=0) <= most:
                return narrow, dtype
        lost = np.isinf(narrow) & ~np.isinf(array) if record.kind == "float" else narrow != array
    if lost.any():
        raise Error(f"the value {array[lost].flat[0]} does not fit in {dtype}")
    return narrow, dtype


def _texel_view(data: Array, layout: Layout, shape: tuple[int, ...]) -> Array:
    """A texture's flat elements as (n, c, h, w), with the vector axis split into (texel, lane)."""
    vector = layout.vector_place
    sizes = list(nchw(shape))
    sizes[vector] = -(-sizes[vector] // 4)
    axes = [layout.order.index(axis) for axis in range(4)]
    axes.insert(vector + 1, 4)
    return data.reshape(*(sizes[axis] for axis in layout.order), 4).transpose(axes)


def stored_type(form: Form) -> np.dtype[Any]:
    """The NumPy type that has a tensor's bytes on the device."""
    dtype = DTYPES[form.dtype]
    if LAYOUTS[form.layout].texture:
        return dtype.channel_numpy
    # NumPy assumes that a bool's byte is 0 or 1, and that of an empty tensor may be anything.
    return np.dtype(np.uint8) if dtype.kind == "bool" else dtype.numpy


def pack(array: Array, form: Form, fill: int = 0) -> Bytes:
    """The bytes of `array` in its layout, padded with `fill` to whole texels or words."""
    layout = LAYOUTS[form.layout]
    array = array.astype(stored_type(form), copy=False)
    if layout.texture:
        data = np.empty(form.nbytes, np.uint8)
        texels = _texel_view(data.view(array.dtype), layout, form.shape)
        sizes, vector = list(nchw(form.shape)), layout.vector_place
        array = array.reshape(sizes)
        if missing := -sizes[vector] % 4:
            sizes[vector] = missing
            padding = np.full(prod(sizes) * array.itemsize, fill, np.uint8).view(array.dtype)
            array = np.concatenate([array, padding.reshape(sizes)], vector)
        texels[...] = array.reshape(texels.shape)
        return data
    if layout.permuted:
        array = array.reshape(nchw(form.shape)).transpose(layout.order)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return np.append(data, np.full(-data.size % 4, fill, np.uint8)) if data.size % 4 else data


def unpack(data: Bytes, form: Form) -> Array:
    """The reverse of `pack`, as a row-major array."""
    dtype, layout = DTYPES[form.dtype], LAYOUTS[form.layout]
    if dtype.kind != "bool" and not (layout.texture or layout.permuted):
        return np.ndarray(form.shape, dtype.numpy, data)
    array, sizes = data[: form.nbytes].view(stored_type(form)), nchw(form.shape)
    if layout.texture:
        padded, vector = list(sizes), layout.vector_place
        padded[vector] += -sizes[vector] % 4
        array = _texel_view(array, layout, form.shape).reshape(padded)[tuple(map(slice, sizes))]
    elif layout.permuted:
        array = array.reshape([sizes[axis] for axis in layout.order])
        array = array.transpose([layout.order.index(axis) for axis in range(4)])
    return np.ascontiguousarray(array, dtype.numpy).reshape(form.shape)
