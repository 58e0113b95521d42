from math import prod

import numpy as np

from shaderloom.templates.epilogue import finish


def conv(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    stride: int | tuple[int, ...],
    padding: tuple[int, ...],
    dilation: int | tuple[int, ...],
    groups: int,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    """A convolution over any number of axes."""
    outputs, depth, *taps = weight.shape
    count = len(taps)
    strides, dilations = np.broadcast_to(stride, count), np.broadcast_to(dilation, count)
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding[:count], padding[count:], strict=True)])
    reach = tuple((np.array(taps) - 1) * dilations + 1)
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axis=tuple(range(2, x.ndim)))
    steps = [slice(None, None, step) for step in (1, 1, *strides, *dilations)]
    windows = windows[tuple(steps)]
    batch, _, *sides = windows.shape[: x.ndim]
    total = np.einsum(
        "ngcpt,goct->ngop",
        windows.reshape(batch, groups, depth, prod(sides), prod(taps)),
        weight.reshape(groups, outputs // groups, depth, prod(taps)),
        optimize=True,
    ).reshape(batch, outputs, *sides)
    per_channel = None if bias is None else np.expand_dims(bias, tuple(range(1, count + 1)))
    return finish(total, per_channel, residual, activation, **activation_attrs)


def scaled_conv2d(
    x: np.ndarray,
    scale: np.ndarray,
    weight: np.ndarray,
    shift: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    rectified: bool,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    x = x * scale if shift is None else x * scale + shift
    total = np.einsum("nchw,oc->nohw", np.maximum(x, 0) if rectified else x, weight[:, :, 0, 0])
    per_channel = None if bias is None else bias[:, None, None]
    return finish(total, per_channel, residual, activation, **activation_attrs)


def pack_filters(x: np.ndarray, *, multiple: int) -> np.ndarray:
    flat = x.reshape(*x.shape[:2], 1, prod(x.shape[2:]))
    return oihw_to_ohwi(flat, multiple=multiple)[:, 0]


def pack_transposed_filters(x: np.ndarray, *, multiple: int, groups: int) -> np.ndarray:
    packed = pack_filters(x.reshape(groups, len(x) // groups, *x.shape[1:]), multiple=multiple)
    return packed.reshape(groups, *x.shape[1:], packed.shape[-1])


def oihw_to_ohwi(x: np.ndarray, *, multiple: int) -> np.ndarray:
    return np.pad(x, ((0, 0), (0, -x.shape[1] % multiple), (0, 0), (0, 0))).transpose(0, 2, 3, 1)


def winograd_weights(x: np.ndarray, *, block: int, multiple: int) -> np.ndarray:
    def spread(taps: np.ndarray, axis: int) -> np.ndarray:
        a, b, c = np.moveaxis(taps, axis, 0)
        third = (a + c - b) / 2
        return np.stack([a, np.where(np.isfinite(third), (a + c + b) / 2, b), third, c], axis)

    x = np.pad(x, ((0, -len(x) % block), (0, -x.shape[1] % multiple), (0, 0), (0, 0)))
    terms = spread(spread(x, 3), 2).reshape(len(x) // block, block, x.shape[1], 16)
    return terms.transpose(0, 2, 3, 1)
