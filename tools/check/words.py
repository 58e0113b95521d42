"""Which 32-bit integer inputs can be given high bits, found by asking the reference.

An integer may be a word of packed fields, a number, or an index or a count. Any bits suit the
first. The second may be large in a few places, so that its sums fit. The last must stay small.
"""

import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from shaderloom.runtime.dispatch.operands import mapped
from shaderloom.runtime.formats import DTYPES, Array, kind_of

from .inputs import Change
from .oracle import Oracle, wrapped
from .reference import BadReference, Data, Undefined, widened

#: No bit of a word is changed by adding this, and no array that long can be allocated.
_TURNS = 0x5A5A_5A5B << 32
#: The bit lengths of a number's few large elements. Their magnitudes add up to less than 2**31.
_LENGTHS = np.array([30, 29, *[25] * 12])


def widenings(ordinary: Oracle, names: Sequence[str]) -> dict[str, Change]:
    """How to widen each of these inputs that can be. Raises `Undefined` if none can."""
    probe = _Probe(ordinary)
    styles = {name: probe.style(name) for name in names}
    changes = {name: change for name, change in styles.items() if change}
    # A shift count or a length saturates: which large value it has makes no difference.
    changes = {name: changes[name] for name in changes if probe.matters(name, changes)}
    if not changes or not probe.fits(changes):
        raise Undefined("the reference has no use for high bits")
    return changes


class _Probe:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._cause: BaseException | None = None  # what the reference last raised
        names = (operand.name for operand in oracle.call.op.inputs)
        self._inputs = dict(zip(names, oracle.inputs, strict=True))
        with _line_limit(sys.maxsize) as lines:
            oracle.reference(oracle.inputs)
        self._most_lines = 32 * lines[0] + 20_000

    def style(self, name: str) -> Change | None:
        before = self._answers({})
        turned = self._answers({name: lambda array: np.asarray(widened(array) + _TURNS)})
        if turned is None:  # it is packed into four bytes, or else is an index or a count
            return self._dense if isinstance(self._cause, OverflowError | struct.error) else None
        if _distance(before, turned) == 0:
            return self._dense  # only the word's 32 bits are read
        nudged = self._answers({name: lambda a: np.asarray(a + np.copysign(2.0**-10, a))})
        has_floats = any(DTYPES[d].kind == "float" for _, d in self._oracle.forms.values())
        if has_floats and nudged is not None and _distance(before, nudged) > 0:
            return None  # it is taken as a real number, of which f32 would drop the low bits
        dense = self._answers({name: self._dense})
        low = self._answers({name: lambda array: self._flipped(self._dense(array), 0xFFF)})
        every = self._answers({name: lambda array: self._flipped(self._dense(array), 2**31 - 1)})
        in_fields = _distance(dense, low) > _distance(dense, every) / 1024
        return self._dense if in_fields else self._sparse

    def matters(self, name: str, changes: Mapping[str, Change]) -> bool:
        """Whether the answer changes with the high bits of the elements that have some."""

        def other(array: Array) -> Array:
            wide = changes[name](array)
            mask = 0x7FFF_FF00 if changes[name] == self._dense else 0x00FF_FF00
            return np.where(wide == array, wide, self._flipped(wide, mask))

        return _distance(self._answers(changes), self._answers({**changes, name: other})) > 0

    def fits(self, changes: Mapping[str, Change]) -> bool:
        """Whether the reference answers the same in 32 bits, in which a kernel must work."""
        if (exact := self._answers(changes)) is None:
            return False
        if _distance(self._answers({}), self._answers({}, narrow=True)) > 0:
            return True  # it counts on 64 signed bits for small values too, so this says nothing
        return _distance(exact, self._answers(changes, narrow=True)) == 0

    def _answers(self, changes: Mapping[str, Change], narrow: bool = False) -> list[Array] | None:
        """As the outputs would hold them, or None if the reference raises or runs away."""
        inputs: list[Data] = []
        for name, data in self._inputs.items():
            data = mapped(changes[name], data) if name in changes else data
            inputs.append(mapped(_in_32_bits, data) if narrow else widened(data))
        try:
            with _line_limit(self._most_lines):
                answers = self._oracle.reference.as_given(inputs)
        except (Undefined, BadReference) as error:
            self._cause = error.__context__
            return None
        dtypes = (DTYPES[dtype].numpy for _, dtype in self._oracle.forms.values())
        return [wrapped(answer, dtype) for answer, dtype in zip(answers, dtypes, strict=True)]

    def _random(self, array: Array) -> np.random.Generator:
        """One that gives the same for the same array, and something else for another."""
        return np.random.default_rng([self._oracle.seed, *array.ravel()[:64].astype(np.uint32)])

    def _dense(self, array: Array) -> Array:
        words = self._random(array).integers(1 << 32, size=array.shape)
        return np.asarray(words).astype(array.dtype)

    def _sparse(self, array: Array) -> Array:
        """Inputs of one size are large in the same places, so that their large elements meet."""
        count = min(len(_LENGTHS), array.size)
        places = np.random.default_rng(self._oracle.seed).choice(array.size, count, replace=False)
        signed, random = array.dtype.kind == "i", self._random(array)
        tops = 1 << (_LENGTHS[:count] - 1)
        values = tops + random.integers(tops)
        values[0] += 0 if signed else 1 << 31
        wide = array.copy()
        wide.flat[places] = values * random.choice((-1, 1), count) if signed else values
        return wide

    def _flipped(self, array: Array, mask: int) -> Array:
        return np.asarray(array ^ (self._dense(array) & array.dtype.type(mask)))


def _in_32_bits(array: Array) -> Array:
    if kind_of(array) != "integer":
        return np.asarray(widened(array))
    return array.copy() if array.itemsize == 4 else array.astype(np.int32)


def _distance(first: list[Array] | None, second: list[Array] | None) -> float:
    """The sum of the differences of two answers where both are finite, or 0 if one is missing."""
    if first is None or second is None:
        return 0.0
    with np.errstate(all="ignore"):
        gaps = [np.abs(a.astype(np.float64) - b) for a, b in zip(first, second, strict=True)]
        return sum(float(np.sum(gap, where=np.isfinite(gap))) for gap in gaps)


@contextmanager
def _line_limit(most: int) -> Iterator[list[int]]:
    """Count the lines of Python that run, and raise past the limit.

    A reference that loops as many times as an input says would otherwise never return.
    """
    count = [0]

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        count[0] += 1
        if count[0] > most:
            raise RuntimeError("the reference runs on and on")
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(previous)
