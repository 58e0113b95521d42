import numpy as np


def matmul_integer(
    a: np.ndarray, b: np.ndarray, a_zero: np.ndarray | None = None, b_zero: np.ndarray | None = None
) -> np.ndarray:
    left = a if a_zero is None else a - a_zero.reshape(-1, 1)
    right = b if b_zero is None else b - b_zero
    return np.asarray(left @ right)


def pack_columns(b: np.ndarray, *, flip: bool) -> np.ndarray:
    columns = np.swapaxes(b ^ 0x80 if flip else b, -1, -2)
    *lead, depth, width = b.shape
    padded = np.pad(columns, [(0, 0)] * len(lead) + [(0, -width % 16), (0, -depth % 32)])
    strips, steps = padded.shape[-2] // 16, padded.shape[-1] // 32
    blocks = padded.reshape(*lead, strips, 16, steps, 32).swapaxes(-2, -3)
    return blocks.reshape(*lead, strips, steps * 512)
