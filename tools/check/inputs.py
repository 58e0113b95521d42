"""Random inputs for a call, within the spec's `ranges` and made valid by its `prepare`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from shaderloom.codegen import expressions as x
from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.formats import DTYPES, Array, Dtype, Form

from .reference import BadReference, Data, Reference, Undefined
from .rules import RULE_ERRORS, rule

_ROUND_NUMBERS = np.array([-2, -1, -0.5, 0.5, 1, 2])

#: Turns an input's ordinary random array into another of the same shape and dtype.
Change = Callable[[Array], Array]


def draw(
    reference: Reference, random: np.random.Generator, changes: Mapping[str, Change] = {}
) -> list[Data]:
    """For each input an array, a list of them or None. Changes come before `prepare`."""
    call = reference.call
    inputs: dict[str, Any] = {}
    for operand, given in zip(call.op.inputs, call.inputs, strict=True):
        inputs[operand.name] = mapped(partial(_array, reference, random, operand.name), given)
    for name, change in changes.items():
        inputs[name] = mapped(change, inputs[name])
    for name in reference.subject.functions("prepare"):
        prepared = partial(_prepared, reference, name, {"random": random} | inputs)
        inputs[name] = mapped(prepared, inputs[name])
    return list(inputs.values())


def _prepared(reference: Reference, name: str, named: Mapping[str, Any], array: Array) -> Array:
    if not array.size:
        return array
    function, place = reference.subject.functions("prepare")[name]
    try:
        valid = np.asarray(reference.ask(function, place, array, named=named))
        return valid.astype(array.dtype).reshape(array.shape)
    except BadReference:
        raise
    except Exception as error:
        if any(item.size == 0 for item in flat([named[i.name] for i in reference.call.op.inputs])):
            raise Undefined(f"`{name}` cannot be prepared beside an empty input: {error}") from None
        fix = "it takes the input's random array, and returns a valid one of the same shape"
        raise reference.blame(error, f"preparing `{name}` raised", fix) from None


def _array(reference: Reference, random: np.random.Generator, name: str, form: Form) -> Array:
    shape, record = form.shape, DTYPES[form.dtype]
    dtype = record.numpy
    if 0 in shape:
        return np.empty(shape, dtype)
    ends = _range(reference, name)
    if record.kind != "float":
        low, high = np.clip(ends or _whole_range(record), *record.bounds)
        return np.asarray(random.integers(int(low), int(high), shape, endpoint=True), dtype)
    if ends:
        return np.asarray(random.uniform(*ends, shape), dtype)
    # A few round numbers give the ties that comparisons and arg-maxima must get right.
    values = np.array(random.standard_normal(shape, np.float32), dtype)
    tied = random.random(shape, np.float32) < 0.125
    values[tied] = random.choice(_ROUND_NUMBERS, np.count_nonzero(tied))
    return values


def _range(reference: Reference, name: str) -> tuple[float, float] | None:
    subject = reference.subject
    scope = subject.model.signature.scope
    for check, at in reversed(subject.checks):
        if name in check.ranges:
            ends = [scope.compile(end, at("ranges", name), x.FLOAT) for end in check.ranges[name]]
            try:
                low, high = (rule(end.node)(reference.call.env) for end in ends)
            except RULE_ERRORS as error:
                raise Undefined(f"the range of `{name}` failed: {error}") from None
            if low > high:
                raise Undefined(f"the range of `{name}` is empty: {low} to {high}")
            return low, high
    return None


def _whole_range(dtype: Dtype) -> tuple[int, int]:
    """The integers to draw: any that a byte holds, and else small ones, whose products fit."""
    return dtype.bounds if dtype.nbytes == 1 else (-20, 20)
