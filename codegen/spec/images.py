"""Checking that an op's `on_images` names one that can take its calls."""

from collections.abc import Iterator, Mapping

from shaderloom.codegen.errors import Problem, suggest

from .documents import Document
from .schema import OpSpec


def problems(ops: Mapping[str, tuple[OpSpec, Document]]) -> Iterator[Problem]:
    for op, document in ops.values():
        if (name := op.on_images) is None:
            continue
        place = document.place("on_images")
        if name not in ops:
            yield Problem(place, f"this library has no op `{name}`", suggest(name, ops))
        elif cause := _difference(op, ops[name][0]):
            yield Problem(place, f"`{name}` cannot stand for `{op.op}`: {cause}")


def _difference(signal: OpSpec, image: OpSpec) -> str | None:
    if len(signal.outputs) != 1 or _operands(signal) != _operands(image):
        return "they need the same inputs and one output, with the same names and dtypes"
    for name in signal.attrs | image.attrs:
        own, other = signal.attrs.get(name), image.attrs.get(name)
        if not own or not other or (own.type, own.max_length) != (other.type, other.max_length):
            return f"both need an attr `{name}`, of one type"
        doubled = other.length == 2 * (own.length or 1) and other.default is not None
        if other.length != own.length and not doubled:
            return f"its `{name}` needs as many values, or twice as many and a default"
    return None


def _operands(op: OpSpec) -> list[tuple[object, ...]]:
    inputs = [(n, i.dtype, i.optional, i.variadic, i.update) for n, i in op.inputs.items()]
    return [*inputs, *((name, output.dtype) for name, output in op.outputs.items())]
