import numpy as np


def attention(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None = None,
    keep: np.ndarray | None = None,
    position: np.ndarray | None = None,
    *,
    heads_first: bool,
    causal: bool,
    offset: int,
    window: tuple[int, int],
    scale: float,
    softcap: float,
    fill: float = -np.inf,
    nan_rows: str = "zero_if_empty",
) -> np.ndarray:
    if not heads_first:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    _, heads, tokens, size = q.shape
    k, v = (np.repeat(x, heads // max(x.shape[1], 1), axis=1) for x in (k, v))
    keys = np.arange(k.shape[2])
    start = offset + (np.zeros(1) if position is None else position).reshape(-1, 1, 1, 1)
    live = (keys < start + tokens) | (position is None)
    k, v = (np.where(live.swapaxes(2, 3), x, 0) for x in (k, v))

    scores = q @ k.swapaxes(2, 3) * (scale or max(size, 1) ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if keep is not None and fill != -np.inf:
        scores = np.where(_widened(keep, len(keys), True), scores, fill)
        keep = np.ones_like(keep)
    if mask is not None:
        scores = scores + _widened(mask, len(keys), -np.inf)
    lead = keys - (start + np.arange(tokens)[:, None])
    behind, ahead = window[0], 0 if causal else window[1]
    seen = live & ((behind < 0) | (-lead <= behind)) & ((ahead < 0) | (lead <= ahead))
    if keep is not None:
        seen = seen & _widened(keep, len(keys), False)
    scores = np.where(seen, scores, -np.inf)

    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min))
    if nan_rows == "zero":
        weights = np.where(np.isnan(weights).any(-1, keepdims=True), 0, weights)
    total = weights.sum(-1, keepdims=True)
    y: np.ndarray = weights @ v / np.where(total == 0, 1, total)
    if nan_rows == "nan" and len(keys):
        y = np.where(total == 0, np.nan, y)
    return y if heads_first else y.swapaxes(1, 2)


def _widened(mask: np.ndarray, keys: int, hidden: float) -> np.ndarray:
    if mask.shape[-1:] in ((), (1,)):
        return mask
    widths = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
    return np.pad(mask, widths, constant_values=hidden)


def rotary_embedding(
    x: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    position_ids: np.ndarray | None = None,
    position: np.ndarray | None = None,
    *,
    heads_first: bool,
    interleaved: bool,
) -> np.ndarray:
    x = x if heads_first else x.swapaxes(1, 2)
    rows, pairs = cos.shape[-2:]
    if position_ids is None:
        position_ids = np.arange(x.shape[2]) + (0 if position is None else position[:, None])
    index = (np.arange(len(x))[:, None], np.clip(position_ids, 0, rows - 1))
    cos, sin = (np.broadcast_to(t, (len(x), rows, pairs))[index][:, None] for t in (cos, sin))
    first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    y = x.copy()
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y if heads_first else y.swapaxes(1, 2)


def append_kv(
    k: np.ndarray,
    v: np.ndarray,
    k_cache: np.ndarray,
    v_cache: np.ndarray,
    position: np.ndarray,
    *,
    heads_first: bool,
) -> tuple[np.ndarray, np.ndarray]:
    caches = k_cache.copy(), v_cache.copy()
    for new, cache in zip((k, v), caches, strict=True):
        if heads_first:
            new, cache = new.swapaxes(1, 2), cache.swapaxes(1, 2)
        for b, start in enumerate(np.broadcast_to(position, len(new))):
            places = int(start) + np.arange(new.shape[1])
            inside = (places >= 0) & (places < cache.shape[1])
            cache[b, places[inside]] = new[b, inside]
    return caches


def rotary_qkv(
    qkv: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    k_cache: np.ndarray,
    v_cache: np.ndarray,
    position: np.ndarray,
    *,
    interleaved: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    heads, shared = qkv.shape[2], k_cache.shape[2]
    q, k, v = np.split(qkv, [heads - 2 * shared, heads - shared], axis=2)
    q, k = (
        rotary_embedding(x, cos, sin, None, position, heads_first=False, interleaved=interleaved)
        for x in (q, k)
    )
    return q, *append_kv(k, v, k_cache, v_cache, position, heads_first=False)


def rotary_attention(
    qkv: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    k_cache: np.ndarray,
    v_cache: np.ndarray,
    position: np.ndarray,
    *,
    interleaved: bool,
    scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    q, k, v = rotary_qkv(qkv, cos, sin, k_cache, v_cache, position, interleaved=interleaved)
    y = attention(
        q,
        k,
        v,
        position=position,
        heads_first=False,
        causal=True,
        offset=0,
        window=(-1, -1),
        scale=scale,
        softcap=0,
    )
    return y, k, v
