from typing import Any

import numpy as np

from shaderloom.templates.epilogue import finish
from shaderloom.templates.matvec.reference import normed_matmul


def dequantize(
    weight: np.ndarray,
    scales: np.ndarray,
    zeros: np.ndarray | None = None,
    indices: np.ndarray | None = None,
    *,
    bits: int,
) -> np.ndarray:
    codes = (weight.astype(np.int64)[..., None] >> np.arange(0, 32, bits)) % 2**bits
    length = weight.shape[-1] * 32 // bits
    grouped = codes.reshape(*scales.shape, length // max(scales.shape[-1], 1))
    zero = 2 ** (bits - 1) if zeros is None else zeros[..., None]
    values: np.ndarray = (grouped - zero) * scales[..., None]
    values = values.reshape(*weight.shape[:-1], length)
    return values if indices is None else values[indices]


def quantized_matmul(
    a: np.ndarray,
    weight: np.ndarray,
    scales: np.ndarray,
    zeros: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    bits: int,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    product = a @ dequantize(weight, scales, zeros, bits=bits).T
    return finish(product, bias, residual, activation, **activation_attrs)


def normed_quantized_matmul(
    a: np.ndarray,
    norm_scale: np.ndarray,
    weight: np.ndarray,
    scales: np.ndarray,
    zeros: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    bits: int,
    **attrs: Any,
) -> np.ndarray:
    matrix = dequantize(weight, scales, zeros, bits=bits)
    return normed_matmul(a, norm_scale, matrix, bias, **attrs)


def _unpacked(data: np.ndarray, bits: int) -> np.ndarray:
    codes: np.ndarray = (data.astype(np.int64)[..., None] >> np.arange(0, 8, bits)) % 2**bits
    return codes.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def dequantize_nbits(
    weight: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray | None = None,
    zeros: np.ndarray | None = None,
    indices: np.ndarray | None = None,
    *,
    bits: int,
) -> np.ndarray:
    if zero_points is not None:
        zeros = _unpacked(zero_points, bits)[..., : scales.shape[-1]]
    zero = 2 ** (bits - 1) if zeros is None else zeros[..., None]
    values: np.ndarray = (_unpacked(weight, bits) - zero) * scales[..., None]
    values = values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])
    return values if indices is None else values[indices]


def matmul_nbits(
    a: np.ndarray,
    weight: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray | None = None,
    zeros: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    bits: int,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    matrix = dequantize_nbits(weight, scales, zero_points, zeros, bits=bits)[:, : a.shape[-1]]
    return finish(a @ matrix.T, bias, residual, activation, **activation_attrs)


def normed_matmul_nbits(
    a: np.ndarray,
    norm_scale: np.ndarray,
    weight: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray | None = None,
    zeros: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    *,
    bits: int,
    **attrs: Any,
) -> np.ndarray:
    matrix = dequantize_nbits(weight, scales, zero_points, zeros, bits=bits)[:, : a.shape[-1]]
    return normed_matmul(a, norm_scale, matrix, bias, **attrs)


def split_fields(blocks: np.ndarray, *, sizes: tuple[int, ...]) -> np.ndarray:
    fields = np.split(blocks.reshape(-1, sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    return np.concatenate([np.pad(field.ravel(), (0, -field.size % 16)) for field in fields])
