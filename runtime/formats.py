"""Dtypes and layouts: how a tensor's elements lie in a buffer or a texture."""

import operator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from .backends.protocol import TEXEL_BYTES, Bytes, DeviceInfo, Extent
from .errors import Error
from .registry_v1 import Shape, nchw, texels

Array = npt.NDArray[Any]

MAX_RANK = 6
MAX_ELEMENTS = 2**31 - 1
BUFFERS = ("row_major", "channels_last")
TEXTURES = ("texture_width", "texture_channels")
LAYOUTS = BUFFERS + TEXTURES
NUMPY: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "i32": np.dtype(np.int32),
    "bool": np.dtype(np.bool_),
}
# A bool takes a whole word, so that neighbours never race.
_STORED = NUMPY | {"bool": np.dtype(np.uint32)}
STORED_BYTES = {name: dtype.itemsize for name, dtype in _STORED.items()}


class Form(NamedTuple):
    """All that the dispatcher knows of a tensor."""

    shape: Shape
    dtype: str
    layout: str

    @property
    def extent(self) -> Extent | None:
        """The texels that it covers, or None for a buffer."""
        return texels(self.shape, self.layout) if self.layout in TEXTURES else None

    @property
    def nbytes(self) -> int:
        if self.layout in TEXTURES:
            return prod(texels(self.shape, self.layout)) * TEXEL_BYTES[self.dtype]
        return prod(self.shape) * STORED_BYTES[self.dtype]


def check_shape(shape: Shape) -> None:
    if len(shape) > MAX_RANK:
        raise Error(f"the shape {shape} is past the limit of {MAX_RANK} dimensions")
    for size in shape:
        if size < 0:
            raise Error(f"the shape {shape} has a negative dimension")
    if (prod(shape) or max(shape)) > MAX_ELEMENTS:
        raise Error(f"the shape {shape} is past the limit of {MAX_ELEMENTS} elements: split it")


def check_choice(what: str, given: object, known: tuple[str, ...]) -> None:
    if not isinstance(given, str) or given not in known:
        raise Error(f"{given!r} is not a {what}: use one of {', '.join(known)}")


def settle(shape: Shape, dtype: str, layout: str, device: DeviceInfo) -> Form:
    """The form of a tensor that asks for `layout`, which its rank or size may rule out."""
    if len(shape) < (1 if layout == "texture_width" else 3):
        layout = "row_major"
    if layout in TEXTURES and max(texels(shape, layout)) > device.max_texture_extent:
        layout = "row_major" if layout == "texture_width" else "channels_last"
    return Form(shape, dtype, layout)


def plain(form: Form) -> Form:
    """Below rank 3, channels_last is row_major."""
    if form.layout == "channels_last" and len(form.shape) < 3:
        return form._replace(layout="row_major")
    return form


def as_shape(given: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise Error(f"{given!r} is not a shape: give a tuple of whole numbers") from None
    check_shape(shape)
    return shape


def same_bytes(shape: Shape, a: str, b: str) -> bool:
    """Whether two layouts put this shape's elements in the same places."""
    if a == b:
        return True
    if a in TEXTURES or b in TEXTURES:
        return False
    _, channels, height, width = nchw(shape)
    return channels == 1 or height * width == 1


def natural_dtype(array: Array) -> str:
    """The dtype that an array of numbers narrows to, unless another is asked for."""
    floats = "f16" if array.dtype.itemsize == 2 else "f32"
    return {"b": "bool", "f": floats}.get(array.dtype.kind, "i32")


def as_array(data: npt.ArrayLike, dtype: str | None) -> tuple[Array, str]:
    """`data` in one of our dtypes. Narrowing rounds floats, and refuses what it would wreck."""
    try:
        array = np.asarray(data)
    except (ValueError, TypeError) as error:
        raise Error(f"this is not an array of numbers: {error}") from None
    if type(data) is not np.ndarray and isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise Error("a tensor cannot hold masked elements: give array.filled(value)")
    if array.dtype.kind not in "biuf":
        raise Error(f"an array of {array.dtype} cannot be a tensor: give floats, ints or bools")
    check_shape(array.shape)
    if dtype is None:
        dtype = natural_dtype(array)
    check_choice("dtype", dtype, tuple(NUMPY))
    if array.dtype == NUMPY[dtype]:
        return array, dtype
    if array.dtype.kind == "i" and dtype == "i32":  # a short cut for token ids, fed at every run
        narrow = array.astype(np.int32)
        if narrow.astype(array.dtype).tobytes() == array.tobytes():
            return narrow, dtype
    with np.errstate(all="ignore"):
        narrow = array.astype(NUMPY[dtype])
    if not np.can_cast(array.dtype, narrow.dtype):
        lost = np.isinf(narrow) & ~np.isinf(array) if dtype[0] == "f" else narrow != array
        if lost.any():
            raise Error(f"the value {array[lost].flat[0]} does not fit in {dtype}")
    return narrow, dtype


def pack(array: Array, form: Form, fill: int = 0) -> Bytes:
    """The bytes of `array` in its layout, padded with `fill` to whole texels or words."""
    array = array.astype(_STORED[form.dtype], copy=False)
    if form.layout == "channels_last":
        array = array.reshape(nchw(form.shape)).transpose(0, 2, 3, 1)
    elif form.layout in TEXTURES:
        n, c, h, w = nchw(form.shape)
        by_width = form.layout == "texture_width"
        whole = (n, c, h, w + -w % 4) if by_width else (n, c + -c % 4, h, w)
        padded = np.full(prod(whole) * array.itemsize, fill, np.uint8).view(array.dtype)
        padded.reshape(whole)[:, :c, :, :w] = array.reshape(n, c, h, w)
        array = padded if by_width else padded.reshape(-1, 4, h * w).transpose(0, 2, 1)
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return np.append(data, np.full(2, fill, np.uint8)) if data.size % 4 else data


def unpack(data: Bytes, form: Form) -> Array:
    if form.layout == "row_major" and form.dtype != "bool":
        return np.ndarray(form.shape, NUMPY[form.dtype], data)
    array = data[: form.nbytes].view(_STORED[form.dtype])
    n, c, h, w = nchw(form.shape)
    if form.layout == "channels_last":
        array = array.reshape(n, h, w, c).transpose(0, 3, 1, 2)
    elif form.layout == "texture_width":
        array = array.reshape(n, c, h, -1)[..., :w]
    elif form.layout == "texture_channels":
        array = array.reshape(n, -1, h * w, 4).transpose(0, 1, 3, 2).reshape(n, -1, h, w)[:, :c]
    return np.ascontiguousarray(array, NUMPY[form.dtype]).reshape(form.shape)
