import math

import numpy as np

from shaderloom.runtime.formats import DTYPES

Array = np.ndarray

absolute, neg, exp, log, sqrt = np.abs, np.negative, np.exp, np.log, np.sqrt
reciprocal, tanh, sin, cos = np.reciprocal, np.tanh, np.sin, np.cos
floor, ceil, rint = np.floor, np.ceil, np.rint
add, sub, mul, mod, fmod = np.add, np.subtract, np.multiply, np.mod, np.fmod
minimum, maximum, where = np.minimum, np.maximum, np.where
equal, not_equal, less, less_equal = np.equal, np.not_equal, np.less, np.less_equal
greater, greater_equal = np.greater, np.greater_equal
logical_not, logical_and, logical_or = np.logical_not, np.logical_and, np.logical_or
bitwise_and, bitwise_or, bitwise_xor = np.bitwise_and, np.bitwise_or, np.bitwise_xor
bitwise_not, floor_div = np.invert, np.floor_divide
erf = np.vectorize(math.erf, otypes=[float])


def past_knees(x: Array) -> Array:
    """Test data for an activation. A range would do as well, but would rule hard data out."""
    return np.asarray(x * 2.5)


def far_out(x: Array) -> Array:
    return np.asarray(x * 8)


def rsqrt(x: Array) -> Array:
    return np.asarray(1 / np.sqrt(x))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


def leaky_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x < 0, alpha * x, x)


def gelu(x: Array, *, approximate: str) -> Array:
    if approximate == "tanh":
        return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
    return np.asarray(x * (1 + erf(x / math.sqrt(2))) / 2)


def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(np.clip(alpha * x + beta, 0, 1))


def hard_swish(x: Array) -> Array:
    return np.asarray(x * np.clip(x / 6 + 0.5, 0, 1))


def clip(x: Array, *, low: float, high: float) -> Array:
    low, high = (b if abs(b) < 3.4e38 else math.copysign(math.inf, b) for b in (low, high))
    return np.asarray(np.clip(x, low, high)).astype(x.dtype)


def cast(x: Array, *, to: str) -> Array:
    dtype = DTYPES[to]
    if dtype.kind == "integer" and x.dtype.kind == "f":
        x = np.clip(np.nan_to_num(x), *dtype.bounds)
    return np.asarray(x).astype(dtype.numpy)


def div(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def power(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.asarray(a**b)
    return np.where((b < 0) & (abs(a) != 1), 0, a ** abs(b)).astype(np.int32)
