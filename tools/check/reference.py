"""Calling the author's Python for one call: its reference, and the functions that `check` names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shaderloom.codegen.errors import Place, Problem, suggest
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array, Form, kind_of

from .subjects import Subject, blame

Data = Array | list[Array] | None


class Undefined(Error):
    """The op has no answer for this call, as for the maximum of nothing."""


class BadReference(Error):
    """The reference raised, or gave something else than the spec describes."""


class Reference:
    """`forms` names what the call writes: its outputs, then the inputs that it updates."""

    def __init__(self, subject: Subject, call: Call) -> None:
        self.subject, self.call = subject, call
        self.attrs = {a.name: _as_sent(getattr(call.env, a.name)) for a in call.op.attrs}
        self.forms = {
            name: output for (name, _), output in zip(call.op.outputs, call.outputs, strict=True)
        }
        for operand, given in zip(call.op.inputs, call.inputs, strict=True):
            if operand.update and isinstance(given, Form):
                self.forms[operand.name] = (given.shape, given.dtype)

    def __call__(self, inputs: Sequence[Data]) -> list[Array]:
        """The right answers, which are worked out in 64 bits."""
        return self.as_given([widened(data) for data in inputs])

    def as_given(self, inputs: Sequence[Data]) -> list[Array]:
        """The answers for arrays that are passed on in the dtypes that they have."""
        call, function = self.call, self.subject.reference
        if function is None:
            raise BadReference(f"`{call.op.name}` has no reference")
        if all(0 in shape for shape, _ in self.forms.values()):
            return [np.empty(shape) for shape, _ in self.forms.values()]
        try:
            with np.errstate(all="ignore"):
                answer = function(*inputs, **self.attrs)
        except Exception as error:
            if any(array.size == 0 for array in flat(inputs)):
                raise Undefined(f"the reference refuses an empty input: {error}") from None
            fix = "if the op cannot take this call, rule it out with `assert` or `check: ranges`"
            if isinstance(error, TypeError) and "argument" in str(error):
                names = [operand.name for operand in call.op.inputs]
                names += ["*", *self.attrs] if self.attrs else []
                fix = f"give it the parameters ({', '.join(names)})"
            raise self.blame(error, "the reference raised", fix) from None
        return self._conformed(answer)

    def ask(
        self, function: Callable[..., Any], place: Place, *arguments: Any, named: Mapping[str, Any]
    ) -> Any:
        """Call a function of the author's. After `arguments`, it names what else it wants."""
        sizes = {name: value for name, value in vars(self.call.env).items() if name[0] != "_"}
        known = sizes | self.attrs | dict(named)
        wanted: dict[str, Any] = {}
        for parameter in list(inspect.signature(function).parameters.values())[len(arguments) :]:
            name = parameter.name
            if parameter.kind == parameter.VAR_KEYWORD:
                wanted |= self.attrs | dict(named)
            elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                continue
            elif name in known:
                wanted[name] = known[name]
            elif parameter.default is parameter.empty:
                cause = f"the function asks for `{name}`, which the call does not have"
                raise BadReference(str(Problem(place, cause, suggest(name, known))))
        with np.errstate(all="ignore"):
            return function(*arguments, **{name: widened(item) for name, item in wanted.items()})

    def blame(self, error: Exception, what: str, fix: str) -> BadReference:
        spec = self.subject.model.signature.spec
        path: Path = spec.op_document.path.parent / str(spec.op.reference).rpartition(":")[0]
        return BadReference(blame(error, path, what, fix))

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
        return [widened(a) if kind_of(a) == "float" else a for a in arrays]


def widened(data: Any) -> Any:
    """A copy of each array as float64, int64 or bool. Anything else stays as it is."""
    if isinstance(data, list):
        return [widened(item) for item in data]
    if not isinstance(data, np.ndarray):
        return data
    return data.astype({"float": np.float64, "integer": np.int64}.get(str(kind_of(data)), np.bool_))


def _as_sent(value: Any) -> Any:
    """An attr as the shader gets it, which for a float is in 32 bits."""
    if isinstance(value, tuple):
        return tuple(map(_as_sent, value))
    return float(np.float32(value)) if isinstance(value, float) else value
