"""What is wrong with the bytes that a case left in poisoned, guarded memory."""

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import Bytes
from shaderloom.runtime.formats import DTYPES, Array, Form

from .findings import Elements, Finding, first
from .oracle import Oracle

GUARD_BYTES = 1024
# NaN spreads through sums, but `max` drops it; the second pattern is a huge number in every dtype.
POISONS = (0xFF, 0x7B, 0xFB)

_WHY_UNSTEADY = "it races, or reads padding, scratch or an absent input"


def judge(runs: list[list[Array]], oracle: Oracle) -> Finding | None:
    """What is wrong with the results of some runs, each under the next of `POISONS`."""
    for name, expected, *arrays in zip(oracle.forms, oracle.expected, *runs, strict=True):
        if finding := _unwritten(name, expected, arrays):
            return finding
    if mismatch := oracle.mismatch(_values(runs[0], oracle)):
        if _unsteady(runs, oracle):
            return mismatch.extended(f"; it differs between runs, so {_WHY_UNSTEADY}")
        return mismatch
    for (name, (_, dtype)), array in zip(oracle.forms.items(), runs[0], strict=True):
        if DTYPES[dtype].kind == "bool" and (odd := bits(array) > 1).any():
            return Finding(f"{first(name, odd)[1]} is stored as neither 0 nor 1")
    if finding := _unsteady(runs, oracle):
        return finding
    for run in runs[1:] if any(map(oracle.may_vary, oracle.forms)) else ():
        if mismatch := oracle.mismatch(_values(run, oracle)):
            return mismatch.extended(f", in a later run: {_WHY_UNSTEADY}")
    return None


def overrun(label: str, data: Bytes, form: Form, fill: int) -> Finding | None:
    if form.extent or not (touched := data[padded(form) :] != fill).any():
        return None
    width = DTYPES[form.dtype].nbytes
    at = (padded(form) + int(touched.argmax())) // width
    return Finding(f"it wrote past the end of {label}: at element {at} of {form.nbytes // width}")


def padded(form: Form) -> int:
    """A buffer is padded to 16 bytes, and a kernel may write its padding."""
    return form.nbytes + -form.nbytes % 16


def unpacked(data: Bytes, form: Form) -> Array:
    """A tensor's elements, with a bool left as the number that holds it."""
    if DTYPES[form.dtype].kind == "bool":
        form = form._replace(dtype="u32" if form.extent else "u8")
    if not form.nbytes:
        return np.empty(form.shape, DTYPES[form.dtype].numpy)
    return formats.unpack(data, form)


def _values(results: list[Array], oracle: Oracle) -> list[Array]:
    pairs = zip(results, oracle.forms.values(), strict=True)
    return [array.astype(DTYPES[dtype].numpy, copy=False) for array, (_, dtype) in pairs]


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _unwritten(name: str, expected: Array, runs: list[Array]) -> Finding | None:
    """An element that holds each run's own poison. In a single run, that may be its value."""
    untouched = np.full(runs[0].shape, len(runs) > 1)
    for array, fill in zip(runs[:2], POISONS, strict=False):
        untouched &= bits(array) == int.from_bytes(bytes([fill]) * array.itemsize)
    if not untouched.any():
        return None
    count = f"{untouched.sum()} of {untouched.size} elements"
    text = f"{first(name, untouched)[1]} was never written, or was copied from padding ({count})"
    return Finding(text, Elements(name, runs[0], expected, untouched))


def _unsteady(runs: list[list[Array]], oracle: Oracle) -> Finding | None:
    """An element that differs between runs, and may not."""
    for name, expected, own, *others in zip(oracle.forms, oracle.expected, *runs, strict=True):
        for other in () if oracle.may_vary(name) else others:
            if (differs := np.asarray(bits(own) != bits(other))).any():
                at, element = first(name, differs)
                text = f"{element} is {own[at]} in one run and {other[at]} in the next"
                return Finding(f"{text}: {_WHY_UNSTEADY}", Elements(name, own, expected, differs))
    return None
