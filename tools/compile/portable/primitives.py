"""What each host supplies by hand, as Python has it. `NATIVE` gives their names there."""

import struct
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from shaderloom.runtime.formats import DTYPES, LAYOUTS, Form, same_bytes

from .records import Choice, Request


class Host(Protocol):
    """A device, and the ops of a model."""

    @property
    def binding_limit(self) -> int: ...

    def bind(self, op: int, forms: Any, attrs: Any) -> Any: ...

    def choose(self, request: Request, forms: Any, views: Any) -> Choice: ...


def bind(host: Host, op: int, forms: Any, attrs: Any) -> Any:
    """Check a call. Gives its output shapes, and the numbers of its op's `moves` or `joins`."""
    return host.bind(op, forms, attrs)


def choose(host: Host, request: Request, forms: Any, views: Any) -> Choice:
    """`views` is empty, or has for each operand the described views of all its items or of none."""
    return host.choose(request, forms, views)


def binding_limit(host: Host) -> int:
    return host.binding_limit


def element_bytes(dtype: str) -> int:
    return DTYPES[dtype].nbytes


def axis_order(layout: str) -> Any:
    return LAYOUTS[layout].order


def dimensions_of(layout: str) -> int:
    return LAYOUTS[layout].dimensions


def texels(shape: Any, layout: str) -> Any:
    return Form(shape, "f32", layout).extent


def like(original: Any, items: list[Any]) -> Any:
    """The items as the same sort of tuple. To a host, all are lists."""
    return original._make(items) if hasattr(original, "_make") else tuple(items)


def to_f32(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def f32_bits(number: float) -> int:
    return int.from_bytes(struct.pack("<f", to_f32(number)), "little")


_ALL = (axis_order, bind, binding_limit, choose, dimensions_of, element_bytes, f32_bits, like)
NATIVE: dict[Callable[..., Any], str] = {
    function: function.__name__ for function in (*_ALL, same_bytes, texels, to_f32)
}
