"""Where a tensor's wrong elements fall: in words, as a map for the terminal, and as an SVG."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import combinations, groupby

import numpy as np

from shaderloom.runtime.formats import Array

from .findings import Elements

_ROW = 64  # a vector is drawn in rows of this many
_MOST_RUNS = 3
_LONGEST_PERIOD = 256
_RIGHT, _WRONG, _INK = "#e3e7ec", "#d62828", "#30363d"


def in_words(elements: Elements) -> Iterator[str]:
    """For each axis, the indices at which anything is wrong."""
    wrong = elements.wrong
    for axis, size in enumerate(wrong.shape):
        if size > 1:
            counts = wrong.sum(_others(wrong, axis))
            if not counts.all():
                hit = np.flatnonzero(counts)
                where = _pattern(counts > 0) or f"{hit.size} of them, from {hit[0]} to {hit[-1]}"
            elif (heavy := counts > 2 * np.median(counts)).any() and (most := _pattern(heavy)):
                where = f"all, but most at {most.removeprefix('those at ')}"
            else:
                where = "all"
            yield f"axis {axis}, of {size}: {where}"


def _others(wrong: Array, *axes: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(wrong.ndim) if axis not in axes)


def _pattern(hit: Array) -> str:
    """Some indices in a few words, or nothing if they are scattered."""
    runs = _runs(hit)
    if len(runs) == 1 and runs[0][1] == hit.size:
        start = runs[0][0]
        tile = start & -start
        if tile >= 4 and hit.size - start < tile:
            return f"{_spelled(runs)}, which is all that follows the last multiple of {tile}"
    if len(runs) > 2:
        for period in range(2, min(hit.size // 2, _LONGEST_PERIOD) + 1):
            repeats = (hit[period:] == hit[:-period]).all()
            if repeats and len(first := _runs(hit[:period])) <= _MOST_RUNS:
                return f"those at {_spelled(first)} in every {period}"
    return _spelled(runs) if len(runs) <= _MOST_RUNS else ""


def _runs(hit: Array) -> list[tuple[int, int]]:
    """Where each stretch of true values starts, and where it has ended."""
    edges = np.flatnonzero(np.diff(hit, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _spelled(runs: list[tuple[int, int]]) -> str:
    return ", ".join(
        f"{start}" if end == start + 1 else f"{start} to {end - 1}" for start, end in runs
    )


@dataclass(frozen=True)
class _Map:
    """The tensor seen along two axes, in cells whose sides are powers of two, as tiles' are."""

    shares: Array  # of each cell's elements that are wrong, or NaN where it has none
    cell: tuple[int, int]
    size: tuple[int, int]  # in elements
    down: str
    across: str
    row_step: int  # what a row of elements adds to the index that labels it

    @property
    def legend(self) -> str:
        cells = f", {self.cell[0]} x {self.cell[1]} to a cell" if self.cell != (1, 1) else ""
        return f"{self.down} down, {self.across} across{cells}"


def _map(wrong: Array, most_rows: int, most_columns: int) -> _Map:
    axes = [axis for axis, size in enumerate(wrong.shape) if size > 1]
    if len(axes) < 2:
        width = min(_ROW, wrong.size)
        plane: Array = np.full(wrong.size + -wrong.size % width, np.nan)
        plane[: wrong.size] = wrong.ravel()
        plane, names, step = plane.reshape(-1, width), (f"rows of {width}", "the rest"), width
    else:
        # A large plane that varies much keeps the most of the pattern.
        planes = {pair: wrong.mean(_others(wrong, *pair)) for pair in combinations(axes, 2)}
        pair = max(planes, key=lambda p: (planes[p].var() + 1e-12) * planes[p].size ** 0.5)
        plane, names, step = planes[pair], (f"axis {pair[0]}", f"axis {pair[1]}"), 1
    height, width = plane.shape
    tall, wide = _side(height, most_rows), _side(width, most_columns)
    padded = np.pad(plane, [(0, -height % tall), (0, -width % wide)], constant_values=np.nan)
    cells = padded.reshape(-1, tall, padded.shape[1] // wide, wide)
    with np.errstate(invalid="ignore"):
        shares = np.nansum(cells, (1, 3)) / np.isfinite(cells).sum((1, 3))
    return _Map(shares, (tall, wide), (height, width), *names, step)


def _side(size: int, most_cells: int) -> int:
    """The least power of two that cuts a size into at most so many cells."""
    return 1 << (-(-size // most_cells) - 1).bit_length()


def as_text(elements: Elements) -> Iterator[str]:
    """`#` is a cell that is all wrong, `+` one that is partly wrong, and `.` one that is right."""
    found = _map(elements.wrong, 24, 72)
    (tall, wide), (rows, columns) = found.cell, found.shares.shape
    labels = [str(row * tall * found.row_step) for row in range(rows)]
    margin = len(labels[-1])
    yield f"{found.legend}; # is wrong, + is partly wrong"
    ruler = "".join(str(column * wide).ljust(8) for column in range(0, columns, 8))
    yield f"{'':{margin}} {ruler}".rstrip()
    for label, shares in zip(labels, found.shares, strict=True):
        marks = np.select([shares == 0, shares == 1, shares > 0], [".", "#", "+"], " ")
        yield f"{label:>{margin}} {''.join(marks)}".rstrip()


def as_svg(elements: Elements, title: str) -> str:
    """The lines of its grid lie at powers of two."""
    found = _map(elements.wrong, 320, 320)
    (rows, columns), (tall, wide) = found.shares.shape, found.cell
    across, down = (max(2, min(16, 640 // count)) for count in (columns, rows))
    count = f"{elements.wrong.sum()} of {elements.wrong.size} elements of {elements.name} are wrong"
    lines = [title, count, *in_words(elements), found.legend]
    left, top = 64, 18 * len(lines) + 40
    width, height = columns * across, rows * down
    full = max(left + width + 40, 16 + 8 * max(map(len, lines)))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{full}" height="{top + height + 16}" '
        f'font-family="monospace" font-size="13" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(f'<text x="8" y="{18 * n}">{escape(line)}</text>' for n, line in enumerate(lines, 1)),
        f'<g transform="translate({left} {top})" shape-rendering="crispEdges">',
        f'<rect width="{width}" height="{height}" fill="{_RIGHT}"/>',
    ]
    # A cell with one wrong element in thousands must still show.
    shades = np.select([found.shares > 0, found.shares == 0], [0.4 + 0.6 * found.shares, 0], -1)
    for row, values in enumerate(shades.round(1).tolist()):
        column = 0
        for shade, run in groupby(values):
            length = len(list(run))
            paint = f'fill="{_WRONG}" opacity="{shade}"' if shade > 0 else 'fill="white"'
            box = (
                f'x="{column * across}" y="{row * down}" width="{length * across}" height="{down}"'
            )
            parts += [f"<rect {box} {paint}/>"] if shade else []
            column += length
    stroke = f'stroke="{_INK}" opacity="0.3"'
    for column in range(0, columns, _side(columns * 48, width)):
        parts.append(f'<path d="M{column * across} -4v{height + 4}" {stroke}/>')
        parts.append(f'<text x="{column * across}" y="-8">{column * wide}</text>')
    for row in range(0, rows, _side(rows * 32, height)):
        label = row * tall * found.row_step
        parts.append(f'<path d="M-4 {row * down}h{width + 4}" {stroke}/>')
        parts.append(f'<text x="-8" y="{row * down + 10}" text-anchor="end">{label}</text>')
    return "\n".join([*parts, "</g>", "</svg>", ""])
