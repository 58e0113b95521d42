"""One call's inputs and right answers, and the judging of what a kernel makes of them."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from shaderloom.codegen.errors import Problem
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.formats import DTYPES, Array, kind_of

from .findings import Elements, Finding, first
from .inputs import draw
from .reference import BadReference as BadReference
from .reference import Data as Data
from .reference import Reference, widened
from .reference import Undefined as Undefined
from .subjects import Subject

TOLERANCES = {name: dtype.tolerance for name, dtype in DTYPES.items()}

_NUDGE = 2.0**-30


class Hardship(NamedTuple):
    """A way to make some inputs hard. hard.py has the kinds."""

    kind: str
    inputs: tuple[str, ...]


class Oracle:
    """One call's inputs and right answers.

    `inputs` has an array, a list of them or None for each input, and is drawn from the seed unless
    it is given. `forms` names what the call writes: its outputs, then the inputs that it updates.
    """

    hardship: Hardship | None = None

    def __init__(
        self,
        subject: Subject,
        call: Call,
        seed: int = 0,
        *,
        answer: bool = True,
        inputs: list[Data] | None = None,
    ) -> None:
        self.subject, self.call, self.seed = subject, call, seed
        self.reference = Reference(subject, call)
        self.forms = self.reference.forms
        self.judging(subject)
        self.inputs = inputs or draw(self.reference, np.random.default_rng(seed))
        self.expected = self.reference(self.inputs) if answer else []
        self._spread: list[Array] | None = None

    def judging(self, subject: Subject) -> "Oracle":
        """Take on the tolerances of another variant of the op, and keep the answers."""
        self._stated = {
            str(dtype): value
            for check, _ in subject.checks
            for dtype, value in check.tolerance.items()
        }
        self._tolerances = TOLERANCES | self._stated
        self._comparisons = subject.functions("compare")
        atomic = (subject.model.operands[name] for name in subject.model.model.atomic)
        self._unordered = any(operand.element.kind == "float" for operand in atomic)
        self._unordered |= "f32_atomics" in subject.variant.requires
        for check, _ in subject.checks:
            if check.deterministic is not None:
                self._unordered = not check.deterministic
        return self

    def following(self, reference: Reference, inputs: list[Data]) -> "Oracle":
        """One for the same call, with another reference and its inputs."""
        other = copy(self)
        other.reference, other.inputs, other._spread = reference, inputs, None
        other.expected = reference(inputs)
        return other

    def may_vary(self, name: str) -> bool:
        """Whether two right runs may write other bits, as when floats are summed in any order."""
        is_float = DTYPES[self.forms[name][1]].kind == "float"
        return name in self._comparisons or (self._unordered and is_float)

    def mismatch(self, results: Sequence[Array]) -> Finding | None:
        """The first tensor that the call wrote wrongly, or None if all are right."""
        for index, (name, got) in enumerate(zip(self.forms, results, strict=True)):
            if name in self._comparisons:
                finding = self._compared(index, results)
            else:
                finding = self._described(index, got, *self._judge(index, got))
            if finding:
                return finding
        return None

    def _judge(self, index: int, got: Array) -> tuple[Array, Array]:
        """A mask of the wrong elements, and the error that each is allowed."""
        expected, tolerance = self.expected[index], self._tolerance(index)
        wrong, allowed = apart(got, expected, tolerance)
        if wrong.any() and kind_of(got) == "float":
            return apart(got, expected, tolerance, tolerance * self._spreads()[index])
        return wrong, allowed

    def _tolerance(self, index: int) -> float:
        return self._tolerances[list(self.forms.values())[index][1]]

    def _described(self, index: int, got: Array, wrong: Array, allowed: Array) -> Finding | None:
        if not wrong.any():
            return None
        name, expected = list(self.forms)[index], wrapped(self.expected[index], got.dtype)
        at, element = first(name, wrong)
        text = f"{element} is {got[at]}, and should be {expected[at]}"
        if kind_of(got) == "float":
            text = f"{element} is {float(got[at]):.7g}, and should be {expected[at]:.7g}"
            text += f" within {allowed[at]:.2g}" if np.isfinite(expected[at]) else ""
        return Finding(f"{text} {_count(wrong)}", Elements(name, got, expected, wrong))

    def _compared(self, index: int, results: Sequence[Array]) -> Finding | None:
        """The verdict of the function that the spec names under `compare`."""
        name, got = list(self.forms)[index], results[index]
        if not got.size:
            return None
        expected = wrapped(self.expected[index], got.dtype)
        function, place = self._comparisons[name]
        who = f"`{getattr(function, '__name__', 'compare')}`"
        inputs = zip((operand.name for operand in self.call.op.inputs), self.inputs, strict=True)
        named = {"close": self._close} | dict(zip(self.forms, results, strict=True)) | dict(inputs)
        try:
            verdict = self.reference.ask(
                function, place, widened(got), widened(expected), named=named
            )
        except BadReference:
            raise
        except AssertionError as error:
            return Finding(f"{who} rejects `{name}`: {str(error).strip() or 'an assertion failed'}")
        except Exception as error:
            # Wrong indices, say, make NumPy raise: that is as likely the kernel's mistake.
            fix = f"if `{name}` is right, mend the function"
            return Finding(str(self.reference.blame(error, f"comparing `{name}` raised", fix)))
        right = np.asarray(verdict)
        if right.dtype != np.bool_:
            cause = f"{who} returned {verdict!r:.40}"
            fix = "return a mask of the right elements, or one bool"
            raise BadReference(str(Problem(place, cause, fix)))
        if right.all():
            return None
        if right.shape != got.shape:
            return Finding(f"{who} rejects `{name}`")
        wrong = np.asarray(~right)
        at, element = first(name, wrong)
        text = f"{element} is {got[at]}, which {who} rejects; the reference has {expected[at]}"
        return Finding(f"{text} {_count(wrong)}", Elements(name, got, expected, wrong))

    def _close(self, got: Any, expected: Any) -> Array:
        """For a comparison: where two arrays agree, at the call's coarsest dtype's tolerance."""
        given = (form.dtype for form in flat(self.call.inputs))
        dtypes = [*given, *(dtype for _, dtype in self.forms.values())]
        tolerance = max(self._tolerances[dtype] for dtype in dtypes)
        got, expected = np.broadcast_arrays(np.asarray(got, float), np.asarray(expected, float))
        return ~apart(got, expected, tolerance)[0]

    def _spreads(self) -> list[Array]:
        """What else an error scales with. It is costly, so only a near miss asks for it.

        A sum that cancels, or that a tanh then squashes, carries the rounding of its large terms.
        That shows as its response to a tiny random change of every input. An output of a few
        elements also says little of its typical magnitude, so other draws are asked.
        """
        if self._spread is None:
            random = np.random.default_rng([self.seed, 1])
            squares = [np.zeros(e.shape) for e in self.expected]
            for _ in range(4):
                nudged = self.reference([_nudged(data, random) for data in self.inputs])
                for total, base, moved in zip(squares, self.expected, nudged, strict=True):
                    with np.errstate(all="ignore"):
                        change = np.abs(moved.astype(np.float64) - base)
                        smooth = change < 2.0**-14 * (1 + np.abs(base))  # not a step, as in floor
                    total += np.where(smooth, change / _NUDGE, 0) ** 2
            self._spread = [np.sqrt(total / 4) for total in squares]
            if any(e.size < 32 for e in self.expected):
                answers = (self.reference(self._draw(random)) for _ in range(12))
                self._spread = [
                    spread + typical(np.stack(others).astype(np.float64))
                    if spread.size < 32
                    else spread
                    for spread, others in zip(self._spread, zip(*answers, strict=True), strict=True)
                ]
        return self._spread

    def _draw(self, random: np.random.Generator) -> list[Data]:
        """Other inputs of the same kind."""
        return draw(self.reference, random)


def apart(
    got: Array, expected: Array, tolerance: float, slack: Array | float = 0.0
) -> tuple[Array, Array]:
    """A mask of the elements that differ by more than is allowed, and what each is allowed."""
    expected = wrapped(expected, got.dtype)
    with np.errstate(all="ignore"):
        same = got == expected.astype(got.dtype)
        if kind_of(got) != "float" and not tolerance:
            return np.asarray(got != expected), np.zeros(got.shape)
        exact = expected.astype(np.float64)
        allowed = np.asarray(tolerance * (np.abs(exact) + typical(exact)) + slack)
        if kind_of(got) == "float":
            # A device may flush subnormals to zero, and round an overflow either way.
            limits = limits_of(got)
            got = got.astype(np.float64)
            allowed = np.asarray(allowed + float(limits.smallest_subnormal))
            same |= (got == 0) & (np.abs(exact) < float(limits.smallest_normal))
            same |= np.isnan(got) & np.isnan(exact)
            same |= np.isfinite(exact) & (
                got == np.clip(exact, float(limits.min), float(limits.max))
            )
        close = np.isfinite(exact) & (np.abs(got - exact) <= allowed)
    return np.asarray(~(same | close)), allowed


def limits_of(array: Array) -> Any:
    """`finfo`, for bf16 too."""
    return ml_dtypes.finfo(array.dtype)  # type: ignore[no-untyped-call]


def wrapped(expected: Array, dtype: np.dtype[Any]) -> Array:
    """A reference computes integers in 64 bits, and a narrower result wraps around."""
    wraps = kind_of(expected) == "integer" and dtype.kind in "iu"
    return expected.astype(dtype) if wraps else expected


def typical(values: Array) -> float:
    """A magnitude that most elements are under. Unlike a mean, a few huge ones do not move it."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    place = sizes.size * 4 // 5
    return float(np.partition(sizes, place)[place]) if sizes.size else 0.0


def _count(wrong: Array) -> str:
    return f"({wrong.sum()} of {wrong.size} elements are wrong)"


def _nudged(data: Any, random: np.random.Generator) -> Any:
    if isinstance(data, list):
        return [_nudged(item, random) for item in data]
    if data is None or kind_of(data) != "float":
        return data
    return np.asarray(data.astype(np.float64) * random.normal(1, _NUDGE, data.shape))
