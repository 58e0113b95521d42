"""Finding rotary embeddings: x * cos + turned(x) * sin, in the forms that exporters write."""

from collections.abc import Iterator
from dataclasses import replace

from shaderloom.generated import ops
from shaderloom.runtime.graph.nodes import Value

from .heads import SWAP, each_element, rotate
from .matching import either, joined, piece, scaling
from .precision import assign
from .terms import Rotation, Term


def fuse_rotary(term: Term) -> Value | None:
    """The sum, where `turned` is a concat of halves or of interleaved pairs."""
    for straight, crossed in either(term, "Add"):
        for turned, sin in either(crossed, "Mul"):
            for x, interleaved in _unturned(turned):
                for same, cos in either(straight, "Mul"):
                    if same is x:
                        return _record(term, x, cos, sin, interleaved)
    return None


def fuse_rotary_halves(term: Term) -> Value | None:
    """concat(a * cos - b * sin, b * cos + a * sin), where a and b are the halves of x."""
    parts = joined(term, -1)
    if not parts or parts[0].op != "Sub":
        return None
    for a, cos in either(parts[0].inputs[0], "Mul"):
        for b, sin in either(parts[0].inputs[1], "Mul"):
            x, interleaved = _whole(a, b) or (None, True)
            for straight, crossed in either(parts[1], "Add"):
                same = (b, cos) in either(straight, "Mul") and (a, sin) in either(crossed, "Mul")
                if x and same and not interleaved:
                    return _record(term, x, cos, sin, False, paired=True)
    return None


def fuse_partial_rotary(term: Term) -> Value | None:
    """The start of each head rotated, and joined to the rest again."""
    parts = joined(term, -1)
    rest = parts and piece(parts[1])
    if not parts or not rest or parts[0].known_rank != 4 or parts[0].device is None:
        return None
    x, columns = rest
    context = term.context
    for order in (SWAP, (0, 1, 2, 3)):
        rotation = context.rotations.get(context.permute(parts[0].device, order))
        start = rotation and rotation.term and piece(rotation.term)
        if rotation and start == (x, range(columns.start)) and columns.stop == x.shape[-1]:
            assign(term, "Concat", parts)
            if columns.step == 1 and x.value.dtype == rotation.x.dtype:
                whole = replace(rotation, x=context.permute(x.value, order), term=x)
                return context.permute(rotate(context, whole), order)
    return None


def _unturned(term: Term) -> Iterator[tuple[Term, bool]]:
    """x and whether its pairs are interleaved, if the term makes (-b, a) of each pair (a, b)."""
    stacked = term.op == "Reshape"
    parts = joined(term.inputs[0] if stacked else term, -1)
    if parts and stacked:
        if any(part.op != "Unsqueeze" or part.shape[:-1] != part.inputs[0].shape for part in parts):
            return
        parts = [part.inputs[0] for part in parts]
    if not parts:
        return
    b, factor = (parts[0].inputs[0], -1) if parts[0].op == "Neg" else scaling(parts[0]) or (None, 0)
    found = _whole(parts[1], b) if b and factor == -1 else None
    if found and found[1] == stacked and (not stacked or term.shape == found[0].shape):
        yield found


def _whole(a: Term, b: Term) -> tuple[Term, bool] | None:
    """x, if a and b are its two halves, or (True) its even and its odd columns."""
    first, second = piece(a), piece(b)
    if not first or not second or first[0] is not second[0] or first[0].shape[-1] % 2:
        return None
    x, columns = first[0], range(first[0].shape[-1])
    half = len(columns) // 2
    if (first[1], second[1]) == (columns[:half], columns[half:]):
        return x, False
    return (x, True) if (first[1], second[1]) == (columns[::2], columns[1::2]) else None


def _record(
    term: Term, x: Term, cos: Term, sin: Term, interleaved: bool, paired: bool = False
) -> Value | None:
    if x.known_rank != 4 or cos.known_rank not in (1, 2, 3, 4) or cos.shape != sin.shape:
        return None
    batches, *middle, width = (1,) * (4 - cos.rank) + cos.shape
    if width != x.shape[-1] // (2 if paired else 1) or 1 not in middle:
        return None
    heads_first = middle[0] == 1 and (middle[1] != 1 or x.op != "Reshape")
    context, order = term.context, SWAP if heads_first else (0, 1, 2, 3)
    assign(term, "RotaryEmbedding", [x, cos, sin])
    shape = [batches, middle[1 if heads_first else 0], width]
    tables = [context.once(ops.reshape, table.value, shape) for table in (cos, sin)]
    if paired:
        tables = [each_element(context, table, False) for table in tables]
    rotation = Rotation(context.permute(x.value, order), tables[0], tables[1], interleaved, x)
    return context.permute(rotate(context, rotation), order)
