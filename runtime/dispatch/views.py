"""Views: where a tensor's elements lie in a buffer that it does not fill in order.

A view maps an index to a place. It knows nothing of the tensor's shape, so a reshape leaves it as
it is. Functions that make one give None where no view can say what they mean, and pass None on.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from math import lcm, prod
from typing import NamedTuple

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, LAYOUTS, MAX_RANK, nchw
from shaderloom.runtime.registry_v1 import Env, Shape, strides

from .calls import RULE_ERRORS
from .launches import Choice, Unfit, prepare
from .operands import flat

#: How many runs a shader may be built to follow. Few counts keep pipelines few as shapes vary.
_FOLLOWED = (2, 4, 5)
MOST_RUNS = _FOLLOWED[-1]
_NEVER = 2**32 - 1  # a span that no index reaches


class View(NamedTuple):
    """An index splits into a position along each run, and a step along a run is one move."""

    offset: int
    extents: Shape  # of the runs, outermost first; there is at least one
    moves: Shape

    @property
    def size(self) -> int:
        return prod(self.extents)

    @property
    def stretch(self) -> int:
        """How many elements in a row are neighbours in the buffer."""
        return self.extents[-1] if self.moves[-1] == 1 else 1

    @property
    def end(self) -> int:
        """The place after its farthest element."""
        runs = zip(self.extents, self.moves, strict=True)
        return self.offset + 1 + sum((extent - 1) * max(move, 0) for extent, move in runs)


def view_of(offset: int, runs: Iterable[tuple[int, int]]) -> View:
    """The view of some axes, each with its extent and its move. Equal maps give equal views."""
    extents: list[int] = []
    moves: list[int] = []
    for extent, move in runs:
        if extent == 0:
            return View(0, (0,), (1,))
        if extent > 1 and moves and moves[-1] == extent * move:
            extents[-1], moves[-1] = extents[-1] * extent, move
        elif extent > 1:
            extents.append(extent)
            moves.append(move)
    return View(offset, tuple(extents) or (1,), tuple(moves) or (1,))


def is_dense(view: View | None) -> bool:
    """Whether it is the start of its buffer, in order."""
    return view is not None and view.offset == 0 and view.moves == (1,)


@lru_cache(4096)
def of_layout(shape: Shape, layout: str) -> View:
    """From the row-major indices of a tensor to their places in a buffer of this layout."""
    sizes, order = nchw(shape), LAYOUTS[layout].order
    moves = dict(zip(order, strides(tuple(sizes[axis] for axis in order)), strict=True))
    return view_of(0, ((size, moves[axis]) for axis, size in enumerate(sizes)))


@lru_cache(4096)
def stored(view: View | None, shape: Shape, layout: str) -> View | None:
    """A view of row-major indices, as a kernel that walks the tensor in this layout meets it."""
    return compose(view, inverse(of_layout(shape, layout)))


def inverse(view: View | None) -> View | None:
    """From places back to indices, if the view only reorders the start of its buffer."""
    if view is None or view.size == 0:
        return view
    runs = sorted(zip(view.moves, view.extents, strides(view.extents), strict=True), reverse=True)
    extents = tuple(extent for _, extent, _ in runs)
    if view.offset or tuple(move for move, _, _ in runs) != strides(extents):
        return None
    return view_of(0, ((extent, span) for _, extent, span in runs))


@lru_cache(4096)
def compose(base: View | None, picks: View | None) -> View | None:
    """The view of the elements of `base` whose indices `picks` gives.

    Each run of `picks` is cut into pieces that stay within one run of `base`. The result is exact
    if no index then carries from one run of `base` into the next.
    """
    if base is None or picks is None:
        return None
    if picks.size == 0 or base.size == 0:
        return None if picks.size else picks
    spans = strides(base.extents)
    first = [
        picks.offset // span % extent for span, extent in zip(spans, base.extents, strict=True)
    ]
    low, high, pieces = first.copy(), first.copy(), []
    for count, move in zip(picks.extents[::-1], picks.moves[::-1], strict=True):
        while count > 1 and move:
            run = next(index for index, span in enumerate(spans) if span <= abs(move))
            step, extent = move // spans[run], base.extents[run]
            whole = run == 0 or (count - 1) * abs(step) < extent
            piece = count if whole else extent // abs(step)
            if move % spans[run] or (not whole and (extent % step or count % piece)):
                return None
            (high if step > 0 else low)[run] += (piece - 1) * step
            pieces.append((piece, step * base.moves[run]))
            count, move = count // piece, move * piece
        pieces.append((count, 0))
    inside = all(top < extent for top, extent in zip(high, base.extents, strict=True))
    if not inside or min(low) < 0 or not 0 <= picks.offset < base.size:
        return None
    start = sum(position * move for position, move in zip(first, base.moves, strict=True))
    view = view_of(base.offset + start, reversed(pieces))
    return view if len(view.extents) <= MAX_RANK else None


def through_views(
    choice: Choice, views: Mapping[tuple[str, int], View | None], device: DeviceInfo
) -> Choice:
    """The same variant and workgroups, with some operands as views. An `Error` if it cannot."""
    call, variant = choice.call, choice.variant
    if not choice.dispatches:
        return choice
    described = {key: describe(choice, key[0], view, device) for key, view in views.items()}
    if None in described.values():
        raise Error(f"{call}: {variant.name} cannot follow its views")
    env = Env()
    env.__dict__ = vars(call.env) | {"_views": described}
    call = replace(call, env=env)
    sizes = {dispatch.step: dispatch.workgroup for dispatch in choice.dispatches}
    try:
        return prepare(call, choice.library, variant, device, tuple(map(sizes.get, variant.steps)))
    except Unfit as unfit:
        raise Error(f"{call}: {variant.name} cannot follow its views: {unfit}") from None


def describe(choice: Choice, name: str, view: View | None, device: DeviceInfo) -> Shape | None:
    """A view as `registry_v1.DENSE` explains it, or None if the variant cannot take it."""
    taken = next((each for each in choice.variant.strided if each.operand == name), None)
    if taken is None or view is None:
        return None
    try:
        needs = taken.needs(choice.call.env)
    except RULE_ERRORS:
        return None
    most = device.max_binding_bytes // _element_bytes(choice, name)
    return described(view, taken.width, needs, most)


def described(view: View, width: int, needs: Shape, most: int) -> Shape | None:
    """As `describe`, for an operand's `Strided`. A shader can bind `most` elements."""
    if len(view.extents) > MOST_RUNS:
        return None
    run, align, span, lines = needs
    *outer, step = view.moves
    align = lcm(width, max(align, 1))
    if view.stretch % lcm(max(run, 1), align) or any(n % align for n in (view.offset, *outer)):
        return None
    pitch = _pitch(view, span, lines)
    if pitch is None or view.end > most:
        return None
    runs, unused = next(n for n in _FOLLOWED if n > len(outer)), MOST_RUNS - len(view.moves)
    spans = (*strides(view.extents)[:-1], *[_NEVER] * unused)
    moves = (*(move % 2**32 for move in outer), *[0] * unused)
    return (runs, view.offset, step % 2**32, view.end, pitch, *spans, *moves)


def _pitch(view: View, span: int, lines: int) -> int | None:
    """The move from each of some lines, `span` indices apart, to the next, if it is always one."""
    if lines < 2 or span < 1:
        return span
    for extent, move, own in zip(view.extents, view.moves, strides(view.extents), strict=True):
        if span % own == 0 and own * extent % (span * lines) == 0 and move >= 0:
            return move * (span // own)
    return None


def _element_bytes(choice: Choice, name: str) -> int:
    op = choice.call.op
    names = [*(operand.name for operand in op.inputs), *(output for output, _ in op.outputs)]
    form, *_ = flat([[*choice.call.inputs, *choice.outputs][names.index(name)]])
    return DTYPES[form.dtype].nbytes
