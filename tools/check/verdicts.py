"""What is wrong with the bytes that a case left in poisoned, guarded memory."""

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.backends.protocol import Bytes
from shaderloom.runtime.formats import DTYPES, Array, Form

from .oracle import Oracle, first

GUARD_BYTES = 1024
# NaN spreads through sums, but `max` drops it; the second pattern is a huge number in every dtype.
POISONS = (0xFF, 0x7B, 0xFB)

_WHY_UNSTEADY = "it races, or reads padding, scratch or an absent input"


def judge(runs: list[list[Array]], oracle: Oracle) -> str | None:
    """What is wrong with the results of some runs, each under the next of `POISONS`."""
    for name, *arrays in zip(oracle.forms, *runs, strict=True):
        if fault := _unwritten(name, arrays):
            return fault
    if mismatch := oracle.mismatch(_values(runs[0], oracle)):
        if any(_unsteady("", list(arrays)) for arrays in zip(*runs, strict=True)):
            return f"{mismatch}; it differs between runs, so {_WHY_UNSTEADY}"
        return mismatch
    for (name, (_, dtype)), *arrays in zip(oracle.forms.items(), *runs, strict=True):
        if DTYPES[dtype].kind == "bool" and (odd := arrays[0].view(np.uint32) > 1).any():
            return f"{first(name, odd)[1]} is stored as neither 0 nor 1"
        may_differ = oracle.unordered and DTYPES[dtype].kind == "float"
        if not may_differ and (fault := _unsteady(name, arrays)):
            return fault
    for run in runs[1:] if oracle.unordered else ():
        if mismatch := oracle.mismatch(_values(run, oracle)):
            return f"{mismatch}, in a later run: {_WHY_UNSTEADY}"
    return None


def overrun(label: str, data: Bytes, form: Form, fill: int) -> str | None:
    if form.extent or not (touched := data[padded(form) :] != fill).any():
        return None
    width = DTYPES[form.dtype].nbytes
    at = (padded(form) + int(touched.argmax())) // width
    return f"it wrote past the end of {label}: at element {at} of {form.nbytes // width}"


def padded(form: Form) -> int:
    """A buffer is padded to 16 bytes, and a kernel may write its padding."""
    return form.nbytes + -form.nbytes % 16


def unpacked(data: Bytes, form: Form) -> Array:
    """A tensor's elements, with a bool left as the word that holds it."""
    form = form._replace(dtype="i32") if DTYPES[form.dtype].kind == "bool" else form
    if not form.nbytes:
        return np.empty(form.shape, DTYPES[form.dtype].numpy)
    return formats.unpack(data, form)


def _values(results: list[Array], oracle: Oracle) -> list[Array]:
    pairs = zip(results, oracle.forms.values(), strict=True)
    return [array.astype(DTYPES[dtype].numpy, copy=False) for array, (_, dtype) in pairs]


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _unwritten(name: str, runs: list[Array]) -> str | None:
    """An element that holds each run's own poison."""
    untouched = np.ones(runs[0].shape, np.bool_)
    for array, fill in zip(runs[:2], POISONS, strict=False):
        untouched &= bits(array) == int.from_bytes(bytes([fill]) * array.itemsize)
    if not untouched.any():
        return None
    count = f"{untouched.sum()} of {untouched.size} elements"
    return f"{first(name, untouched)[1]} was never written, or was copied from padding ({count})"


def _unsteady(name: str, runs: list[Array]) -> str | None:
    for other in runs[1:]:
        if (differs := np.asarray(bits(runs[0]) != bits(other))).any():
            at, element = first(name, differs)
            values = f"{runs[0][at]} in one run and {other[at]} in the next"
            return f"{element} is {values}: {_WHY_UNSTEADY}"
    return None
