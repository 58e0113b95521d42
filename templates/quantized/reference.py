import numpy as np

from shaderloom.templates.epilogue import finish


def dequantize(
    weight: np.ndarray, scales: np.ndarray, zeros: np.ndarray | None = None, *, bits: int
) -> np.ndarray:
    codes = (weight.astype(np.int64)[..., None] >> np.arange(0, 32, bits)) % 2**bits
    length = weight.shape[-1] * 32 // bits
    grouped = codes.reshape(*scales.shape, length // max(scales.shape[-1], 1))
    zero = 2 ** (bits - 1) if zeros is None else zeros[..., None]
    values: np.ndarray = (grouped - zero) * scales[..., None]
    return values.reshape(*weight.shape[:-1], length)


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
