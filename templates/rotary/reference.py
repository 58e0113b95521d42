import numpy as np


def rotate_heads(
    x: np.ndarray, cos: np.ndarray, sin: np.ndarray, *, interleaved: bool
) -> np.ndarray:
    width = cos.shape[-1]
    first, second = slice(0, width // 2), slice(width // 2, width)
    if interleaved:
        first, second = slice(0, width, 2), slice(1, width, 2)
    turned, y = x[..., :width].copy(), x.copy()
    turned[..., first], turned[..., second] = -x[..., second], x[..., first]
    y[..., :width] = x[..., :width] * cos[:, :, None] + turned * sin[:, :, None]
    return y


def extend_kv(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    past_k: np.ndarray | None = None,
    past_v: np.ndarray | None = None,
    cos: np.ndarray | None = None,
    sin: np.ndarray | None = None,
    position: np.ndarray | None = None,
    *,
    length: int,
    interleaved: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if cos is not None and sin is not None:
        q, k = (rotate_heads(x, cos, sin, interleaved=interleaved) for x in (q, k))

    def joined(past: np.ndarray | None, new: np.ndarray) -> np.ndarray:
        past = new[:, :, :0] if past is None else past
        if position is None:
            return np.concatenate([past, new], axis=2)
        y = np.zeros((*new.shape[:2], length, new.shape[3]), new.dtype)
        for b, start in enumerate(position):
            y[b, :, :start] = past[b, :, :start]
            y[b, :, start : start + new.shape[2]] = new[b]
        return y

    return q.swapaxes(1, 2), joined(past_k, k.swapaxes(1, 2)), joined(past_v, v.swapaxes(1, 2))
