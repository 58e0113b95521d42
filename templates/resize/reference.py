import math
from collections.abc import Sequence

import numpy as np


def _places(old: int, new: int, exact: float, how: str, start: float, end: float) -> np.ndarray:
    """Where in the input each output lies. `exact` is `new` before it was rounded down."""
    i, ratio = np.arange(new), exact / old
    along = i / (new - 1) if new > 1 else None
    half_pixel = (i + 0.5) / ratio - 0.5
    places = {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": half_pixel + old / 2 * (1 - new / exact),
        "pytorch_half_pixel": half_pixel if new > 1 else np.zeros_like(half_pixel),
        "align_corners": (old - 1) * (0.0 * i if along is None else along),
        "asymmetric": i / ratio,
        "tf_half_pixel_for_nn": half_pixel + 0.5,
        "tf_crop_and_resize": (old - 1)
        * (start + (end - start) * (0.5 + 0 * i if along is None else along)),
    }
    return np.asarray(places[how])


def _filter(gap: np.ndarray, mode: str, a: float) -> np.ndarray:
    if mode == "linear":
        return np.asarray(np.maximum(1 - gap, 0))
    near, far = np.polyval([a + 2, -a - 3, 0, 1], gap), a * np.polyval([1, -5, 8, -4], gap)
    return np.select([gap < 1, gap < 2], [near, far])


def resize(
    x: np.ndarray,
    *,
    size: Sequence[int],
    scale: Sequence[float],
    mode: str,
    coordinates: str,
    rounding: str,
    cubic_a: float,
    exclude_outside: bool,
    antialias: bool,
    roi: Sequence[float],
    fill: float,
) -> np.ndarray:
    olds = x.shape[-2:]
    news = [size[i] or int(olds[i] * scale[i]) for i in (0, 1)]
    if not x.size or not all(news):
        return np.zeros((*x.shape[:-2], *news))
    outside = []
    # Each round resizes the axis before last, and then swaps the two.
    for i, (old, new) in enumerate(zip(olds, news, strict=True)):
        exact = scale[i] * old or new
        places = _places(old, new, exact, coordinates, roi[i], roi[2 + i])
        # As an f32, a scale may just miss the pixel or the midpoint that it was meant to reach.
        rounded = coordinates == "tf_crop_and_resize" or (scale[i] > 0 and mode == "nearest")
        ties, slack = np.round(2 * places) / 2, min(1.2e-7 * (2 + old * rounded), 0.1)
        places = np.where(abs(places - ties) <= slack, ties, places)
        outside.append((places < 0) | (places > old - 1))
        if mode == "nearest":
            picked = {
                "round_prefer_floor": np.ceil(places - 0.5),
                "round_prefer_ceil": np.floor(places + 0.5),
                "floor": np.floor(places),
                "ceil": np.ceil(places),
            }[rounding]
            x = x.take(picked.astype(int), -2, mode="clip")
        else:
            shrink = min(exact / old, 1) if antialias else 1
            reach = math.ceil(2 / shrink)
            taps = np.floor(places).astype(int)[:, None] + np.arange(-reach, reach + 1)
            weights = _filter(abs(taps - places[:, None]) * shrink, mode, cubic_a)
            if exclude_outside:
                weights *= (taps >= 0) & (taps < old)
            weights /= weights.sum(1, keepdims=True)
            x = (x.take(taps, -2, mode="clip") * weights[..., None]).sum(-2)
        x = x.swapaxes(-1, -2)
    if coordinates == "tf_crop_and_resize":
        return np.where(outside[0][:, None] | outside[1], fill, x)
    return x
