"""Packing a weight for `ops.quantized_matmul` and `ops.dequantize`."""

import numpy as np
import numpy.typing as npt

from shaderloom.runtime.errors import Error

_BLOCK = 1 << 20  # elements worked on at once, to bound the temporaries


def quantize(
    weight: npt.ArrayLike, *, bits: int = 4, group_size: int = 32, symmetric: bool = False
) -> tuple[np.ndarray, ...]:
    """Round a weight to the nearest of 2**bits levels in each group, and pack the codes.

    Args:
        weight: [N, K], as a linear layer keeps it. The scales and zeros are f16 if it is, else f32.
        bits: 4 or 8.
        group_size: How many neighbours along K share a scale: a multiple of 8 that divides K.
            The fastest kernels need a multiple of 128 / bits.
        symmetric: Fix the zero at the middle code, which saves storing it.

    Returns:
        The i32 words [N, K * bits / 32], the scales [N, K / group_size] and, unless symmetric, the
        zeros. Pass them to the ops in that order.
    """
    array = np.asarray(weight)
    if bits not in (4, 8):
        raise Error(f"quantize: `bits` must be 4 or 8, not {bits!r}")
    if array.ndim != 2 or not np.can_cast(array.dtype, np.float64):
        given = f"{array.dtype}{list(array.shape)}"
        raise Error(f"quantize: the weight must be a real matrix [N, K], not {given}")
    rows, length = array.shape
    whole = isinstance(group_size, int | np.integer)
    if not whole or group_size <= 0 or group_size % 8 or length % group_size:
        raise Error(
            f"quantize: `group_size` must be a multiple of 8 that divides K = {length}, "
            f"not {group_size!r}. Choose another, or pad the weight."
        )
    step = max(_BLOCK // max(length, 1), 1)
    blocks = [
        _quantize_rows(array[first : first + step], int(bits), group_size, symmetric)
        for first in range(0, max(rows, 1), step)
    ]
    parts = tuple(np.concatenate(part) for part in zip(*blocks, strict=True))
    return parts[:2] if symmetric else parts


def _quantize_rows(
    rows: np.ndarray, bits: int, group_size: int, symmetric: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    stored = np.float16 if rows.dtype == np.float16 else np.float32
    count, length = rows.shape
    groups = rows.astype(np.float64).reshape(count, length // group_size, group_size)
    if not (np.abs(groups) <= np.finfo(np.float32).max).all():
        raise Error("quantize: the weight holds NaN, or values past the range of f32")
    # The range takes in 0, which keeps each zero among the codes, where f16 holds it well.
    low, high = groups.min(axis=2, initial=0), groups.max(axis=2, initial=0)
    top, middle = 2**bits - 1, 2 ** (bits - 1)
    # There is one more code below the middle than above, so the largest value gets that side.
    exact = np.where(-low > high, low, high) / -middle if symmetric else (high - low) / top
    # Codes are chosen against the scale and zero as they are stored. A scale that was rounded
    # toward 0 would cut off the ends of the range.
    scales = exact.astype(stored)
    short = np.abs(scales) < np.abs(exact)
    scales[short] = np.nextafter(scales, np.copysign(np.inf, exact).astype(stored))[short]
    steps = np.where(scales == 0, 1, scales).astype(np.float64)
    zeros = (np.full_like(low, middle) if symmetric else -low / steps).astype(stored)
    codes = np.clip(np.rint(groups / steps[..., None] + zeros[..., None]), 0, top).astype(np.uint8)
    codes = codes.reshape(count, length)
    if bits == 4:
        codes = codes[:, 0::2] | codes[:, 1::2] << 4
    return np.ascontiguousarray(codes).view("<i4"), scales, zeros
