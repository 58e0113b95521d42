"""Random graphs of elementwise calls, with the NumPy reference of each call."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from shaderloom import ops
from shaderloom.generated import LIBRARY
from shaderloom.runtime.formats import DTYPES
from shaderloom.templates.elementwise import reference

SPECIAL = [np.nan, np.inf, -np.inf, 0.0]
RENAMED = {"abs": "absolute", "pow": "power", "round": "rint"}
ELEMENTWISE = [name for name in LIBRARY.ops if LIBRARY.op(name).elementwise]
#: Those whose references are beside the others.
DRAWN = [name for name in ELEMENTWISE if hasattr(reference, RENAMED.get(name, name))]
EXACT = ["f32", "i32", "u32", "i8", "u8", "bool"]  # computing these in 32 bits changes nothing


def on(backend):
    """For a test of the planner, which one backend serves as well as two."""
    case = pytest.param(backend, marks=pytest.mark.xdist_group(backend))
    return pytest.mark.parametrize("_shared_device", [case], indirect=True)


class Call(NamedTuple):
    op: str
    inputs: list[Any]  # values and numbers
    attrs: dict[str, Any]
    result: Any


def data(rng, shape, dtype):
    """Floats have NaN and infinities among them, and integers use all of their bits."""
    record = DTYPES[dtype]
    if record.kind == "float":
        array = np.asarray(rng.standard_normal(shape) * 3)
        odd = rng.random(shape) < (0.1 if array.size > 8 else 0)
        return np.where(odd, rng.choice(SPECIAL, shape), array).astype(record.numpy)
    low, high = record.bounds
    wide, small = rng.integers(low, high + 1, shape), rng.integers(max(low, -9), 10, shape)
    return np.where(rng.random(shape) < 0.5, wide, np.minimum(small, high)).astype(record.numpy)


def serves(op, dtype):
    return any(variant.serves("dtype", dtype) for variant in LIBRARY.variants(op))


def attrs_for(rng, op):
    attrs = {}
    for attr in LIBRARY.op(op).attrs:
        if attr.values:
            attrs[attr.name] = str(rng.choice(EXACT if attr.name == "to" else attr.values))
        else:
            attrs[attr.name] = float(np.float32(rng.uniform(0.1, 3))) * (-1) ** (attr.name == "low")
    return attrs


def grow(rng, sources, length, names=DRAWN):
    """Calls of which each reads the one before, and perhaps earlier values, sources or numbers."""
    pool, last, calls = list(sources), sources[0], []
    while len(calls) < length:
        op = str(rng.choice(names))
        if not serves(op, last.dtype):
            continue
        inputs = []
        for operand in LIBRARY.op(op).inputs:
            dtype = "bool" if operand.dtype == "bool" else last.dtype
            others = [value for value in pool if value.dtype == dtype]
            if operand.dtype != "bool" and not any(each is last for each in inputs):
                inputs.append(last)
            elif others and (dtype == "bool" or rng.random() < 0.7):
                inputs.append(others[rng.integers(len(others))])
            else:
                inputs.append(True if dtype == "bool" else int(rng.integers(1, 5)))
        if len(inputs) == 2 and rng.random() < 0.5:
            inputs.reverse()
        attrs = attrs_for(rng, op)
        last = getattr(ops, op)(*inputs, **attrs)
        pool.append(last)
        calls.append(Call(op, inputs, attrs, last))
    return calls


def expected(call, arrays):
    """What NumPy makes of a call, given an array for each value by its `id`."""
    dtype = next(DTYPES[each.dtype].numpy for each in reversed(call.inputs) if id(each) in arrays)
    inputs = [arrays.get(id(each), np.asarray(each).astype(dtype) if np.isscalar(each) else None)
              for each in call.inputs]  # fmt: skip
    wide = [a.astype(np.float64 if a.dtype.kind == "f" else a.dtype) for a in inputs]
    with np.errstate(all="ignore"):
        result = getattr(reference, RENAMED.get(call.op, call.op))(*wide, **call.attrs)
        return np.asarray(result).astype(DTYPES[call.result.dtype].numpy)


def assert_same(got, wanted, note="", tolerance=1e-5):
    assert got.shape == wanted.shape and got.dtype == wanted.dtype, note
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, wanted, err_msg=note)
    else:
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance / 5, err_msg=note)
