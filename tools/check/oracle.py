"""Random inputs for a call, what the reference makes of them, and the judging of results."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from shaderloom.codegen import expressions as x
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array, Dtype, Form, kind_of

from .rules import RULE_ERRORS, rule
from .subjects import Subject, blame

TOLERANCES = {name: dtype.tolerance for name, dtype in DTYPES.items()}

_ROUND_NUMBERS = np.array([-2, -1, -0.5, 0.5, 1, 2])
_NUDGE = 2.0**-30

Data = Array | list[Array] | None


class Undefined(Error):
    """The op has no answer for this call, as for the maximum of nothing."""


class BadReference(Error):
    """The reference raised, or gave something else than the spec describes."""


class Oracle:
    """One call's inputs and right answers.

    `inputs` has an array, a list of them or None for each input. `forms` names what the call
    writes: its outputs, then the inputs that it updates.
    """

    def __init__(self, subject: Subject, call: Call, seed: int = 0, *, answer: bool = True) -> None:
        self.subject, self.call = subject, call
        self._random = np.random.default_rng(seed)
        self.forms = {
            name: output for (name, _), output in zip(call.op.outputs, call.outputs, strict=True)
        }
        for operand, given in zip(call.op.inputs, call.inputs, strict=True):
            if operand.update and isinstance(given, Form):
                self.forms[operand.name] = (given.shape, given.dtype)
        self.judging(subject)
        self.inputs = self._draw()
        self.expected = self._answer(self.inputs) if answer else []
        self._spread: list[Array] | None = None

    def judging(self, subject: Subject) -> "Oracle":
        """Take on the tolerances of another variant of the op, and keep the answers."""
        self._tolerances = _tolerances(subject)
        atomic = (subject.model.operands[name] for name in subject.model.model.atomic)
        #: Whether floats are accumulated in any order, so that runs may round differently.
        self.unordered = any(operand.element.kind == "float" for operand in atomic)
        return self

    def mismatch(self, results: Sequence[Array]) -> str | None:
        """The first wrong element of what the call wrote, in words, or None if all are right."""
        for index, (name, got) in enumerate(zip(self.forms, results, strict=True)):
            wrong, allowed = self._judge(index, got, 0.0)
            if wrong.any() and kind_of(got) == "float":
                wrong, allowed = self._judge(index, got, self._spreads()[index])
            if wrong.any():
                at, element = first(name, wrong)
                wanted = _wrapped(self.expected[index], got)[at]
                text = f"{element} is {got[at]}, and should be {wanted}"
                if kind_of(got) == "float":
                    text = f"{element} is {float(got[at]):.7g}, and should be {wanted:.7g}"
                    text += f" within {allowed[at]:.2g}" if np.isfinite(wanted) else ""
                return f"{text} ({wrong.sum()} of {wrong.size} elements are wrong)"
        return None

    def _judge(self, index: int, got: Array, spread: Array | float) -> tuple[Array, Array]:
        expected = _wrapped(self.expected[index], got)
        tolerance = self._tolerances[list(self.forms.values())[index][1]]
        with np.errstate(all="ignore"):
            same = got == expected.astype(got.dtype)
            if kind_of(got) != "float" and not tolerance:
                return np.asarray(got != expected), np.zeros(got.shape)
            exact = expected.astype(np.float64)
            allowed = np.asarray(tolerance * (np.abs(exact) + _typical(exact) + spread))
            if kind_of(got) == "float":
                # A device may flush subnormals to zero, and round an overflow either way.
                limits = ml_dtypes.finfo(got.dtype)  # type: ignore[no-untyped-call]
                got = got.astype(np.float64)
                allowed = np.asarray(allowed + float(limits.smallest_subnormal))
                same |= (got == 0) & (np.abs(exact) < float(limits.smallest_normal))
                same |= np.isnan(got) & np.isnan(exact)
                same |= np.isfinite(exact) & (
                    got == np.clip(exact, float(limits.min), float(limits.max))
                )
            close = np.isfinite(exact) & (np.abs(got - exact) <= allowed)
        return np.asarray(~(same | close)), allowed

    def _spreads(self) -> list[Array]:
        """What else an error scales with. It is costly, so only a near miss asks for it.

        A sum that cancels, or that a tanh then squashes, carries the rounding of its large terms.
        That shows as its response to a tiny random change of every input. An output of a few
        elements also says little of its typical magnitude, so other draws are asked.
        """
        if self._spread is None:
            squares = [np.zeros(e.shape) for e in self.expected]
            for _ in range(4):
                nudged = self._answer([self._nudged(data) for data in self.inputs])
                for total, base, moved in zip(squares, self.expected, nudged, strict=True):
                    with np.errstate(all="ignore"):
                        change = np.abs(moved.astype(np.float64) - base)
                        smooth = change < 2.0**-14 * (1 + np.abs(base))  # not a step, as in floor
                    total += np.where(smooth, change / _NUDGE, 0) ** 2
            self._spread = [np.sqrt(total / 4) for total in squares]
            if any(e.size < 32 for e in self.expected):
                draws = zip(*(self._answer(self._draw()) for _ in range(12)), strict=True)
                self._spread = [
                    spread + _typical(np.stack(others).astype(np.float64))
                    if spread.size < 32
                    else spread
                    for spread, others in zip(self._spread, draws, strict=True)
                ]
        return self._spread

    def _nudged(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self._nudged(item) for item in data]
        if data is None or kind_of(data) != "float":
            return data
        return np.asarray(data.astype(np.float64) * self._random.normal(1, _NUDGE, data.shape))

    def _draw(self) -> list[Data]:
        inputs: list[Data] = []
        for operand, given in zip(self.call.op.inputs, self.call.inputs, strict=True):
            if isinstance(given, list):
                inputs.append([self._array(operand.name, form) for form in given])
            else:
                inputs.append(None if given is None else self._array(operand.name, given))
        return inputs

    def _array(self, name: str, form: Form) -> Array:
        array = self._random_array(name, form)
        prepare = self.subject.preparer(name)
        if prepare is None or not array.size:
            return array
        try:
            return np.asarray(prepare(array), array.dtype).reshape(form.shape)
        except Exception as error:
            fix = "it takes the input's random array, and returns a valid one of the same shape"
            path = Path(inspect.getfile(prepare))
            raise BadReference(blame(error, path, f"preparing `{name}` raised", fix)) from None

    def _random_array(self, name: str, form: Form) -> Array:
        random, shape, record = self._random, form.shape, DTYPES[form.dtype]
        dtype = record.numpy
        if 0 in shape:
            return np.empty(shape, dtype)
        ends = self._range(name)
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

    def _range(self, name: str) -> tuple[float, float] | None:
        scope = self.subject.model.signature.scope
        for check, at in reversed(self.subject.checks):
            if name in check.ranges:
                ends = [
                    scope.compile(end, at("ranges", name), x.FLOAT) for end in check.ranges[name]
                ]
                try:
                    low, high = (rule(end.node)(self.call.env) for end in ends)
                except RULE_ERRORS as error:
                    raise Undefined(f"the range of `{name}` failed: {error}") from None
                if low > high:
                    raise Undefined(f"the range of `{name}` is empty: {low} to {high}")
                return low, high
        return None

    def _answer(self, inputs: Sequence[Data]) -> list[Array]:
        call, reference = self.call, self.subject.reference
        if reference is None:
            raise BadReference(f"`{call.op.name}` has no reference")
        if all(0 in shape for shape, _ in self.forms.values()):
            return [np.empty(shape) for shape, _ in self.forms.values()]
        spec = self.subject.model.signature.spec
        path = spec.op_document.path.parent / str(spec.op.reference).rpartition(":")[0]
        attrs = {a.name: _as_sent(getattr(call.env, a.name)) for a in call.op.attrs}
        try:
            with np.errstate(all="ignore"):
                answer = reference(*map(_widened, inputs), **attrs)
        except Exception as error:
            if any(array.size == 0 for array in flat(inputs)):
                raise Undefined(f"the reference refuses an empty input: {error}") from None
            fix = "if the op cannot take this call, rule it out with `assert` or `check: ranges`"
            if isinstance(error, TypeError) and "argument" in str(error):
                names = [*(i.name for i in call.op.inputs), *["*"][: len(attrs)], *attrs]
                fix = f"give it the parameters ({', '.join(names)})"
            raise BadReference(blame(error, path, "the reference raised", fix)) from None
        return self._conformed(answer)

    def _conformed(self, answer: Any) -> list[Array]:
        several = isinstance(answer, tuple) or (isinstance(answer, list) and len(self.forms) > 1)
        arrays = [np.asarray(item) for item in (answer if several else [answer])]
        place = self.subject.model.signature.spec.op_document.place("reference")
        if len(arrays) != len(self.forms) or not all(map(kind_of, arrays)):
            raise BadReference(f"{place}: the reference must return {', '.join(self.forms)}")
        for (name, (shape, _)), array in zip(self.forms.items(), arrays, strict=True):
            if array.shape != shape:
                raise BadReference(
                    f"{place}: the reference gives `{name}` the shape {list(array.shape)}, "
                    f"and the spec gives it {list(shape)}"
                )
        return [_widened(a) if kind_of(a) == "float" else a for a in arrays]


def first(name: str, mask: Array) -> tuple[tuple[int, ...], str]:
    """The index of a mask's first true element, and how to write that element of `name`."""
    at = tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))
    return at, f"{name}{list(at)}" if at else name


def _tolerances(subject: Subject) -> dict[str, float]:
    found = dict(TOLERANCES)
    for check, _ in subject.checks:
        found |= {str(dtype): value for dtype, value in check.tolerance.items()}
    return found


def _whole_range(dtype: Dtype) -> tuple[int, int]:
    """The integers to draw: any that a byte holds, and else small ones, whose products fit."""
    return dtype.bounds if dtype.nbytes == 1 else (-20, 20)


def _wrapped(expected: Array, got: Array) -> Array:
    """A reference computes integers in 64 bits, and a narrower result wraps around."""
    return (
        expected.astype(got.dtype) if kind_of(expected) == kind_of(got) == "integer" else expected
    )


def _typical(values: Array) -> float:
    """A magnitude that most elements are under. Unlike a mean, a few huge ones do not move it."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    place = sizes.size * 4 // 5
    return float(np.partition(sizes, place)[place]) if sizes.size else 0.0


def _widened(data: Any) -> Any:
    if isinstance(data, list):
        return [_widened(item) for item in data]
    if data is None:
        return None
    return data.astype({"float": np.float64, "integer": np.int64}.get(str(kind_of(data)), np.bool_))


def _as_sent(value: Any) -> Any:
    """An attr as the shader gets it, which for a float is in 32 bits."""
    if isinstance(value, tuple):
        return tuple(map(_as_sent, value))
    return float(np.float32(value)) if isinstance(value, float) else value
