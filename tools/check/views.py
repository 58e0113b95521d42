"""Views for a kernel's `strided` operands: as scattered as its spec lets a graph make them."""

from collections.abc import Iterator
from math import lcm, prod
from random import Random

import numpy as np

from shaderloom.codegen.sanitizer import Tensor
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import RULE_ERRORS
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.views import View, describe, view_of
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Array, Form, nchw
from shaderloom.runtime.registry_v1 import Shape, Strided

#: By an operand's name, and its place in a variadic input or 0.
Views = dict[tuple[str, int], View]


def draw(choice: Choice, device: DeviceInfo, seed: int) -> Views:
    """One for each operand that can take any."""
    op = choice.call.op
    names = [*(operand.name for operand in op.inputs), *(name for name, _ in op.outputs)]
    forms = dict(zip(names, [*choice.call.inputs, *choice.outputs], strict=True))
    views = {}
    for taken in choice.variant.strided:
        name, layout = taken.operand, choice.variant.layouts[taken.operand]
        for item, form in enumerate(flat([forms.get(name)])):
            if form.nbytes and not LAYOUTS[layout].texture:
                random = Random(f"{seed} {name} {item}")
                options = _options(_stored(form.shape, layout), _alignment(choice, taken), random)
                if view := next((v for v in options if describe(choice, name, v, device)), None):
                    views[name, item] = view
    return views


def in_words(view: View) -> str:
    return f"{list(view.extents)} elements with strides {list(view.moves)}, from {view.offset}"


def scattered(dense: Tensor, view: View, poison: int) -> Tensor:
    """A larger buffer that has a tensor's elements where the view says, and poison between."""
    form = Form((view.end,), dense.form.dtype, "row_major")
    buffer, places = Tensor.of(dense.name, form, None, poison), _places(view)
    _elements(buffer)[places] = _elements(dense)[: view.size]
    buffer.gaps = np.ones(len(_elements(buffer)), np.bool_)
    buffer.gaps[places] = False
    return buffer


def gather(buffer: Tensor, view: View, dense: Tensor) -> None:
    _elements(dense)[: view.size] = _elements(buffer)[_places(view)]


def _elements(tensor: Tensor) -> Array:
    return tensor.data.view(f"u{DTYPES[tensor.form.dtype].nbytes}")


def _places(view: View) -> Array:
    places = np.array(view.offset)
    for extent, move in zip(view.extents, view.moves, strict=True):
        places = np.add.outer(places, np.arange(extent) * move)
    return places.ravel()


def _stored(shape: Shape, layout: str) -> Shape:
    """The axes in the order that a layout stores them, but for those of one element."""
    if (record := LAYOUTS[layout]).permuted:
        shape = tuple(nchw(shape)[axis] for axis in record.order)
    return tuple(size for size in shape if size > 1)


def _alignment(choice: Choice, taken: Strided) -> int:
    try:
        return lcm(taken.width, max(taken.needs(choice.call.env)[1], 1))
    except RULE_ERRORS:
        return taken.width


def _options(shape: Shape, align: int, random: Random) -> Iterator[View]:
    """From every axis permuted and one reversed, to no more than an offset."""
    for split in reversed(range(len(shape) + 1)):
        outer, whole = shape[:split], prod(shape[split:])
        for permuted, flipped in ((True, True), (True, False), (False, False)):
            order = random.sample(range(split), split) if permuted else range(split)[::-1]
            moves, reach = [0] * split, whole
            for axis in order:
                moves[axis] = reach + -reach % align + align * random.choice((1, 1, 3))
                reach = moves[axis] * outer[axis]
            offset = align * random.choice((1, 3, 5))
            if flipped and split:
                axis = random.randrange(split)
                offset, moves[axis] = offset + (outer[axis] - 1) * moves[axis], -moves[axis]
            yield view_of(offset, [*zip(outer, moves, strict=True), (whole, 1)])
