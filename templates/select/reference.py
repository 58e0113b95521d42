import numpy as np


def sparse(x: np.ndarray) -> np.ndarray:
    return np.asarray(x * (x > 0))


def nonzero(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found = np.flatnonzero(x)
    return np.pad(found, (0, x.size - found.size), constant_values=-1), np.asarray(found.size)


def whole_boxes(boxes: np.ndarray) -> np.ndarray:
    """Their areas are exact in f32."""
    return np.asarray(np.round(8 * boxes))


def falling(scores: np.ndarray) -> np.ndarray:
    return np.asarray(-np.sort(-scores, -1))


def suppress_boxes(
    boxes: np.ndarray,
    scores: np.ndarray,
    order: np.ndarray,
    *,
    limit: int,
    overlap: float,
    threshold: float,
    centred: bool,
) -> np.ndarray:
    first, second = boxes[..., :2], boxes[..., 2:]
    if centred:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas = (highs - lows).prod(-1)
    kept = np.full((*scores.shape[:2], min(limit, scores.shape[2])), -1)
    for image, kind in np.ndindex(scores.shape[:2]):
        low, high, area = lows[image], highs[image], areas[image]
        left = order[image, kind][scores[image, kind] > np.float32(threshold)]
        for place in range(kept.shape[2]):
            if not left.size:
                break
            best, left = left[0], left[1:]
            kept[image, kind, place] = best
            sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
            both = np.maximum(sides, 0).prod(-1)
            share = both / np.where(both > 0, area[left] + area[best] - both, 1)
            left = left[share.astype(np.float32) <= np.float32(overlap)]
    return kept
