"""A call's operands, from the user's arguments to commands. Eager calls and graphs share this."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from shaderloom.runtime.backends.protocol import Command, Resource
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import NUMPY
from shaderloom.runtime.registry_v1 import Input, Op
from shaderloom.runtime.tensors.memory import Memory, Storage

from .launches import Choice, Dispatch

if TYPE_CHECKING:
    from shaderloom.runtime.device import Device

T = TypeVar("T")
U = TypeVar("U")

NUMBERS = (int, float, np.number, np.bool_)


class Stored(Protocol):
    @property
    def _storage(self) -> Storage: ...


def gather(
    op: Op, inputs: Sequence[Any], adopt: Callable[[Input, Any], T]
) -> list[T | list[T] | None]:
    """Pass each argument, and each item of a variadic one, through `adopt`."""
    found: list[T | list[T] | None] = []
    for operand, given in zip(op.inputs, inputs, strict=True):
        if given is None:
            found.append(None)
        elif not operand.variadic:
            found.append(adopt(operand, given))
        elif isinstance(given, list | tuple) and given:
            found.append([adopt(operand, item) for item in given])
        else:
            raise Error(f"{op.name}: `{operand.name}` takes a list of one or more tensors")
    return found


def mapped(function: Callable[[T], U], given: T | list[T] | None) -> U | list[U] | None:
    if isinstance(given, list):
        return [function(item) for item in given]
    return None if given is None else function(given)


def flat(operands: Iterable[T | list[T] | None]) -> list[T]:
    found: list[T] = []
    for given in operands:
        if isinstance(given, list):
            found += given
        elif given is not None:
            found.append(given)
    return found


def scalar_dtype(op: Op, operand: Input, inputs: Sequence[Any]) -> str | None:
    """The dtype that a Python number takes as an operand: that of the tensors beside it."""
    if operand.dtype in NUMPY:
        return operand.dtype
    for other, given in zip(op.inputs, inputs, strict=True):
        for item in given if isinstance(given, list | tuple) else (given,):
            if other.dtype == operand.dtype and hasattr(item, "_apply"):
                return str(item.dtype)
    return None


def command(
    device: "Device",
    choice: Choice,
    dispatch: Dispatch,
    bound: Mapping[str, Any],
    *,
    barrier: bool = True,
) -> Command:
    """One dispatch of a choice. `bound` has a `Stored`, a list of them or None for each name."""
    resources = _resources(device._memory, choice, dispatch, bound)
    pipeline = device._pipelines.get(choice, dispatch)
    return Command(pipeline, resources, dispatch.params, dispatch.grid, barrier)


def bound_to(dispatch: Dispatch, given: T | list[T] | None) -> T | None:
    return given[dispatch.item] if isinstance(given, list) else given


def _resources(
    memory: Memory, choice: Choice, dispatch: Dispatch, bound: Mapping[str, Any]
) -> tuple[Resource, ...]:
    resources = []
    for binding in dispatch.step.bindings:
        stored: Stored | None = bound_to(dispatch, bound[binding.operand])
        if stored is None:
            resources.append(memory.placeholder(binding.dtype if binding.texture else None))
            continue
        resources.append(stored._storage.resource)
        if binding.writable:
            stored._storage.derived.clear()
    for binding, resource in zip(dispatch.step.bindings, resources, strict=True):
        if binding.writable and sum(other is resource for other in resources) > 1:
            raise Error(
                f"{choice.call}: `{binding.operand}` is updated in place, "
                "so its tensor cannot be another operand too"
            )
    return tuple(resources)
