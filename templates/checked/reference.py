"""Inputs arrive as int64, so these are exact wherever the result fits in i32."""

import numpy as np

add, sub, mul, mod, fmod = np.add, np.subtract, np.multiply, np.mod, np.fmod
neg, absolute = np.negative, np.abs


def div(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray((a - np.fmod(a, b)) // b)


def power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((b >= 0) | (np.abs(a) == 1), a ** np.abs(b), 0)


def cast(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.nan_to_num(x, posinf=2**31 - 1, neginf=-(2**31))).astype(np.int64)


def require(x: np.ndarray, condition: np.ndarray) -> np.ndarray:
    return x
