import numpy as np

tan, asin, acos, atan = np.tan, np.arcsin, np.arccos, np.arctan
sinh, cosh, asinh, acosh, atanh = np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh
log1p, expm1 = np.log1p, np.expm1


def softplus(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp(x, 0))


def shift(a: np.ndarray, b: np.ndarray, *, left: bool) -> np.ndarray:
    count = np.where((b < 0) | (b > 32), 32, b)
    return np.asarray(a << count if left else a >> count)


def ordinary(x: np.ndarray) -> np.ndarray:
    """Small integers are the bits of subnormals and NaN, which would compare as equal."""
    return x if x.dtype.kind == "f" else np.asarray(x / 7, np.float32).view(np.int32)


def bitcast(x: np.ndarray, *, to: str) -> np.ndarray:
    old, new = (np.int32, np.float32) if to == "f32" else (np.float32, np.int32)
    return np.asarray(x, old).view(new)
