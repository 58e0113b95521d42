from itertools import product
from typing import Any

import numpy as np

Sizes = tuple[int, ...]
Taps = list[tuple[np.ndarray, np.ndarray]]


def coarse(places: np.ndarray) -> np.ndarray:
    """Places that f32 scales exactly, so that `nearest` picks the same pixel."""
    return np.asarray(np.round(64 * places) / 64)


def off_the_grid(boxes: np.ndarray) -> np.ndarray:
    """No side then lies where a rounding error would change the number of samples."""
    return np.asarray(boxes + np.array([0.0137, 0.0291, 0.0713, 0.0559]))


def _filter_taps(place: np.ndarray, mode: str) -> Taps:
    """The pixel and the weight of each tap."""
    if mode == "nearest":
        return [(np.rint(place).astype(int), np.ones_like(place))]
    taps = []
    for step in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        pixel = np.floor(place) + step
        gap = abs(pixel - place)
        near, far = np.polyval([1.25, -2.25, 0, 1], gap), -0.75 * np.polyval([1, -5, 8, -4], gap)
        weight = 1 - gap if mode == "linear" else np.where(gap < 1, near, far)
        taps.append((pixel.astype(int), weight))
    return taps


def _padded(taps: Taps, size: int, padding: str, align_corners: bool = False) -> Taps:
    if padding == "reflection":
        forth = np.arange(size)
        cycle = np.concatenate([forth, forth[-2:0:-1] if align_corners else forth[::-1]])
        return [(cycle[pixel % len(cycle)], weight) for pixel, weight in taps]
    kept = [(padding == "border") | ((pixel >= 0) & (pixel < size)) for pixel, _ in taps]
    return [(p.clip(0, size - 1), w * keep) for (p, w), keep in zip(taps, kept, strict=True)]


def _terms(image: np.ndarray, axes: list[Taps]) -> np.ndarray:
    """Each tap's weighted pixels, in every plane of an image."""
    terms = []
    for taps in product(*axes):
        at: Any = slice(None), *(pixel for pixel, _ in taps)
        term = image[at]
        for _, weight in taps:
            term = term * weight
        terms.append(term)
    return np.array(terms)


def grid_sample(
    x: np.ndarray, places: np.ndarray, *, mode: str, padding: str, align_corners: bool
) -> np.ndarray:
    y = np.zeros(x.shape[:2] + places.shape[1:-1])
    for n in range(len(x) if y.size else 0):
        axes = []
        for size, unit in zip(x.shape[2:], np.moveaxis(places[n], -1, 0)[::-1], strict=True):
            place = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
            axes.append(_padded(_filter_taps(place, mode), size, padding, align_corners))
        y[n] = _terms(x[n], axes).sum(0)
    return y


def roi_align(
    x: np.ndarray,
    boxes: np.ndarray,
    images: np.ndarray,
    *,
    size: Sizes,
    scale: float,
    samples: int,
    mode: str,
    aligned: bool,
) -> np.ndarray:
    y = np.zeros((len(boxes), x.shape[1], *size))
    for region, box in enumerate(boxes[:, [1, 0, 3, 2]] * scale - 0.5 * aligned):
        sides = box[2:] - box[:2] if aligned else np.maximum(box[2:] - box[:2], 1)
        counts = [samples or int(np.ceil(sides[i] / size[i])) for i in (0, 1)]
        if min(counts) <= 0 or not y.size:
            continue
        axes = []
        for i, shape in enumerate([(-1, 1), (1, -1)]):
            total, extent = size[i] * counts[i], x.shape[2 + i]
            place = (box[i] + (np.arange(total) + 0.5) * sides[i] / total).reshape(shape)
            taps = _padded(_filter_taps(place.clip(0, extent - 1), "linear"), extent, "border")
            axes.append([(p, w * ((place >= -1) & (place <= extent))) for p, w in taps])
        terms = _terms(x[images[region]], axes)
        terms = terms.reshape(4, -1, size[0], counts[0], size[1], counts[1])
        y[region] = terms.sum(0).mean((2, 4)) if mode == "avg" else terms.max((0, 3, 5))
    return y


def roi_max_pool(
    x: np.ndarray, boxes: np.ndarray, images: np.ndarray, *, size: Sizes, scale: float
) -> np.ndarray:
    y = np.zeros((len(boxes), x.shape[1], *size))
    for region, exact in enumerate(boxes[:, [1, 0, 3, 2]] * scale):
        box, spans = np.trunc(exact + np.copysign(0.5, exact)), []
        for i in (0, 1):
            # The edges are rounded to f32, as ONNX Runtime's are.
            side = np.float32(max(box[2 + i] - box[i] + 1, 1)) / np.float32(size[i])
            edges = np.arange(size[i] + 1, dtype=np.float32) * side
            ends = np.maximum(box[i] + np.array([np.floor(edges[:-1]), np.ceil(edges[1:])]), 0)
            spans.append([slice(*pair) for pair in ends.T.astype(int)])
        for i, j in np.ndindex(size):
            if (part := x[images[region], :, spans[0][i], spans[1][j]]).size:
                y[region, :, i, j] = part.max((1, 2))
    return y


def deform_patches(
    x: np.ndarray,
    offsets: np.ndarray,
    mask: np.ndarray | None,
    *,
    window: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
) -> np.ndarray:
    batch, groups, taps, _, *sides = offsets.shape
    shape = batch, x.shape[1] * taps, sides[0] * sides[1]
    if not all(shape):
        return np.zeros(shape)
    planes = np.moveaxis(x.reshape(batch, groups, -1, *x.shape[2:]), 2, 0)
    image, group, tap, *corners = np.indices((batch, groups, taps, *sides), sparse=True)
    axes = [[(image, np.ones(1))], [(group, np.ones(1) if mask is None else mask)]]
    for i, reach in enumerate(np.divmod(tap, window[1])):
        place = corners[i] * stride[i] + reach * dilation[i] - padding[i] + offsets[:, :, :, i]
        axes.append(_padded(_filter_taps(place, "linear"), x.shape[2 + i], "zeros"))
    return np.asarray(np.moveaxis(_terms(planes, axes).sum(0), 0, 2).reshape(shape))
