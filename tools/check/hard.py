"""Hard data: the inputs on which a naive kernel goes wrong and a careful one does not.

Nothing here knows any op. The reference is asked what it makes of such data, and a kernel is held
to an answer only where any sound way to compute it would agree. An input that has `ranges` is left
alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from shaderloom.runtime.dispatch.operands import flat, mapped
from shaderloom.runtime.formats import DTYPES, Array, kind_of

from . import words
from .findings import Finding
from .inputs import Change, draw
from .oracle import TOLERANCES, Hardship, Oracle, apart, limits_of, typical
from .reference import BadReference, Data, Undefined, widened

SCALE = 100.0  # past the 88.7 at which exp overflows f32
MEANS = {"high": 1000.0, "low": -1000.0}

_STORIES = {
    "large": f"scaled by {SCALE:.0f}",
    "high": "at a mean of 1,000",
    "low": "at a mean of -1,000",
    "bits": "using all 32 bits",
}
_HINTS = {
    "large": "a step overflows, as exp does past 88: subtract the maximum, or rearrange it",
    "high": "it cancels or overflows: subtract the mean or the maximum first, and sum in f32",
    "bits": "look at its shifts, masks and signs, and at integers that pass through floats",
}
_HINTS["low"] = _HINTS["high"]
KINDS = tuple(_STORIES)


def hard_oracles(ordinary: Oracle) -> Iterator[Oracle]:
    """The same call, on each kind of hard data that means something for it."""
    floats, integers = _free_inputs(ordinary, "float"), _free_inputs(ordinary, "integer")
    for name in floats:
        with suppress(Undefined):
            yield harden(ordinary, Hardship("large", (name,)))
        for kind in _telling_means(ordinary, name):
            with suppress(Undefined):
                yield _shifted(ordinary, Hardship(kind, (name,)))
    together = [tuple(integers)] if integers else []
    for names in together + [(name,) for name in integers if len(integers) > 1]:
        with suppress(Undefined):
            oracle = harden(ordinary, Hardship("bits", names))
            yield oracle
            if len(names) > 1:
                return


def harden(ordinary: Oracle, hardship: Hardship) -> Oracle:
    """Raises `Undefined` if no kernel could be held to an answer on such data."""
    given = dict(zip(_names(ordinary), ordinary.inputs, strict=True))
    if not all(any(array.size for array in flat([given[name]])) for name in hardship.inputs):
        raise Undefined("there is nothing to make hard")
    if hardship.kind == "bits":
        changes = words.widenings(ordinary, hardship.inputs)
        return _drawn(ordinary, hardship._replace(inputs=tuple(changes)), changes)
    if hardship.kind in MEANS:
        if hardship.kind not in _telling_means(ordinary, *hardship.inputs):
            raise Undefined("the answer does not survive a shift")
        return _shifted(ordinary, hardship)
    oracle = _drawn(ordinary, hardship, dict.fromkeys(hardship.inputs, _scaled))
    for expected, (_, dtype) in zip(oracle.expected, oracle.forms.values(), strict=True):
        if DTYPES[dtype].kind == "float":
            most = min(float(limits_of(np.empty(0, DTYPES[dtype].numpy)).max) / 32, 1e15)
            if (np.abs(expected[np.isfinite(expected)]) > most).any():
                raise Undefined("the answer itself grows out of bounds")
    return oracle


def with_inputs(ordinary: Oracle, hardship: Hardship, inputs: list[Data]) -> Oracle:
    """The oracle of hard inputs that were drawn already."""
    kind = _Wide if hardship.kind == "bits" else _Shifted if hardship.kind in MEANS else _Large
    oracle = kind(ordinary.subject, ordinary.call, ordinary.seed, inputs=inputs)
    oracle.hardship = hardship
    return oracle


def explained(finding: Finding, hardship: Hardship) -> Finding:
    """A finding, with the data that brought it out and the way to rule that data out."""
    names = " and ".join(f"`{name}`" for name in hardship.inputs)
    return finding.extended(
        f"\nThis was with {names} {_STORIES[hardship.kind]}.\nfix: {_HINTS[hardship.kind]}; "
        f"if the op never gets such values, bound {names} under `check: ranges`"
    )


def _names(oracle: Oracle) -> list[str]:
    return [operand.name for operand in oracle.call.op.inputs]


def _free_inputs(oracle: Oracle, kind: str) -> list[str]:
    """Those of a kind that have no range. Integers of one byte take every value already."""
    ranged = {name for check, _ in oracle.subject.checks for name in check.ranges}
    return [
        name
        for name, data in zip(_names(oracle), oracle.inputs, strict=True)
        if name not in ranged
        and any(a.size and kind_of(a) == kind and a.itemsize > 1 for a in flat([data]))
    ]


def _drawn(ordinary: Oracle, hardship: Hardship, changes: dict[str, Change]) -> Oracle:
    try:
        inputs = draw(ordinary.reference, np.random.default_rng(ordinary.seed), changes)
        return with_inputs(ordinary, hardship, inputs)
    except BadReference as error:
        raise Undefined(f"the reference refuses such data: {error}") from None


def _scaled(array: Array) -> Array:
    return np.asarray(array.astype(np.float64) * SCALE, array.dtype)


def _shifted(ordinary: Oracle, hardship: Hardship) -> Oracle:
    mean = MEANS[hardship.kind]

    def change(array: Array) -> Array:
        # The narrower the spread, the more a naive formula cancels. The dtype must still show it.
        spread = max(0.25, 512 * float(limits_of(array).eps))
        return np.asarray(array.astype(np.float64) * spread + mean, array.dtype)

    return _drawn(ordinary, hardship, dict.fromkeys(hardship.inputs, change))


def _telling_means(ordinary: Oracle, name: str) -> list[str]:
    """The shifts of an input that some output ignores, as softmax does, or only passes on."""
    responses = _responses(ordinary, name, MEANS["high"])
    if "ignores" in responses:
        return list(MEANS)
    # A sum of f16 at such a mean overflows in any kernel that keeps f16 between its steps.
    data = ordinary.inputs[_names(ordinary).index(name)]
    return ["low"] if "passes" in responses and flat([data])[0].dtype != np.float16 else []


def _responses(oracle: Oracle, name: str, shift: float) -> list[str | None]:
    """For each output, whether it "ignores" a shift of an input, "passes" it on, or neither."""
    inputs = [
        mapped(lambda array: np.asarray(array + shift), widened(data)) if own == name else data
        for own, data in zip(_names(oracle), oracle.inputs, strict=True)
    ]
    try:
        moved = oracle.reference(inputs)
    except (Undefined, BadReference):
        return [None] * len(oracle.forms)
    responses: list[str | None] = []
    for before, after in zip(oracle.expected, moved, strict=True):
        finite = np.isfinite(before)
        if kind_of(before) != "float" or not finite.any():
            responses.append(None)
            continue
        change = after[finite] - before[finite]
        ignored = np.abs(change) <= 1e-3 * (np.abs(before[finite]) + typical(before))
        passed = np.abs(change - shift) <= 1e-6 * abs(shift)
        steady = (ignored | passed).all()
        responses.append(None if not steady else "ignores" if ignored.any() else "passes")
    return responses


class _Wide(Oracle):
    """Integers with their high bits set. Where those are read as floats, some will be NaN."""

    def _judge(self, index: int, got: Array) -> tuple[Array, Array]:
        wrong, allowed = super()._judge(index, got)
        return np.asarray(wrong & np.isfinite(self.expected[index])), allowed

    def _draw(self, random: np.random.Generator) -> list[Data]:
        return [mapped(lambda array: _shuffled(array, random), data) for data in self.inputs]


class _Strained(Oracle):
    """Floats far from 1, where only gross errors count: NaN, infinity, or many wrong elements.

    Rounding is magnified here, and may carry an element over a step. So an element is allowed the
    whole of what small changes to the inputs do to it, and outputs that are not floats are let be.
    """

    fewest_wrong = 1

    def _compared(self, index: int, results: Sequence[Array]) -> Finding | None:
        got = results[index]
        return self._described(index, got, self._lost(index, got), np.zeros(got.shape))

    def _judge(self, index: int, got: Array) -> tuple[Array, Array]:
        expected, tolerance = self.expected[index], self._tolerance(index)
        wrong, allowed = apart(got, expected, tolerance)
        wrong &= np.isfinite(expected) & (kind_of(got) == "float")
        if not wrong.any():
            return wrong, allowed
        try:
            slack = self._slack(index)
        except (Undefined, BadReference):
            slack = None
        if slack is None:
            return np.zeros(got.shape, np.bool_), allowed
        beyond, allowed = apart(got, expected, tolerance, slack)
        wrong &= beyond & np.isfinite(slack)
        if wrong.sum() < max(self.fewest_wrong, wrong.size / 8):
            wrong &= self._lost(index, got)
        return wrong, allowed

    def _lost(self, index: int, got: Array) -> Array:
        return np.asarray(np.isfinite(self.expected[index]) & ~np.isfinite(widened(got)))

    def _slack(self, index: int) -> Array | None:
        """What each element is allowed beyond the tolerance, or None if it is not to be judged."""
        raise NotImplementedError

    def _swing(self, index: int, names: Sequence[str], nudge: float, pairs: int) -> Array:
        """The most that each element moves when some inputs change by this share, either way."""
        random, base = np.random.default_rng([self.seed, 2]), self.expected[index]
        most = np.zeros(base.shape)
        for _ in range(pairs):
            seeds = random.integers(1 << 32, size=len(self.inputs))
            for sign in (1, -1):
                inputs = [
                    _jittered(data, sign * nudge, seed) if name in names else data
                    for name, data, seed in zip(_names(self), self.inputs, seeds, strict=True)
                ]
                with np.errstate(all="ignore"):
                    most = np.maximum(most, np.abs(self.reference(inputs)[index] - base))
        return np.asarray(most)

    def _dtypes(self) -> set[str]:
        given = (form.dtype for form in flat(self.call.inputs))
        return {*given, *(dtype for _, dtype in self.forms.values())}


class _Large(_Strained):
    fewest_wrong = 8

    def _slack(self, index: int) -> Array | None:
        nudge = max(self._tolerances[d] for d in self._dtypes() if DTYPES[d].kind == "float")
        swing = self._swing(index, _names(self), nudge, 3)
        # An answer that saturates at zero is still rounded at the scale that it usually has.
        usual = self.reference(self._draw(np.random.default_rng(self.seed)))[index]
        return swing + typical(swing) + self._tolerance(index) * typical(usual)


class _Shifted(_Strained):
    """The inputs are exact in any dtype, so the arithmetic on them is held to that of f32."""

    def _slack(self, index: int) -> Array | None:
        assert self.hardship
        (name,), expected = self.hardship.inputs, self.expected[index]
        if not _responses(self, name, -MEANS[self.hardship.kind])[index]:
            return None
        stated = (self._stated.get(d, 0.0) for d in self._dtypes() if DTYPES[d].kind == "float")
        nudge = max(TOLERANCES["f32"], *stated)
        if typical(self._swing(index, [name], nudge, 1)) < 1e-9 * (1 + typical(expected)):
            return np.full(expected.shape, np.finfo(np.float32).max)  # as in a row of one
        swing = self._swing(index, _names(self), nudge, 3)
        return swing + typical(swing)


def _jittered(data: Data, nudge: float, seed: Any) -> Data:
    random = np.random.default_rng(seed)

    def change(array: Array) -> Array:
        if kind_of(array) != "float":
            return array
        shares = random.uniform(0.5, 1.5, array.shape) * random.choice((-1, 1), array.shape)
        return np.asarray(array.astype(np.float64) * (1 + nudge * shares))

    return mapped(change, data)


def _shuffled(array: Array, random: np.random.Generator) -> Array:
    return np.asarray(random.permutation(array.ravel()).reshape(array.shape))
