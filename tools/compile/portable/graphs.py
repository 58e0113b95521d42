"""What stands for the host functions of graphs, where those cannot be translated as they are."""

from typing import Any

from shaderloom.runtime.dispatch.views import View, compose, view_of
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import nchw
from shaderloom.runtime.registry_v1 import strides

from .arrays import elementwise, is_array, plain
from .primitives import Host, axis_order, bind


def of_layout(shape: Any, layout: str) -> View:
    sizes, order = nchw(shape), axis_order(layout)
    moves = [0] * len(order)
    for axis, move in zip(order, strides(tuple(sizes[axis] for axis in order)), strict=True):
        moves[axis] = move
    return view_of(0, zip(sizes, moves, strict=True))


def output_shapes(host: Host, op: int, forms: Any, attrs: Any) -> Any:
    return bind(host, op, forms, attrs)[0]


def gives(host: Host, op: int, forms: Any, attrs: Any, shape: Any) -> bool:
    return bool(output_shapes(host, op, forms, attrs) == (shape,))


def picks(host: Host, op: int, forms: Any, attrs: Any) -> View:
    (shape,), (offset, *moves) = bind(host, op, forms, attrs)
    view = view_of(offset, zip(shape, moves, strict=True))
    if compose(of_layout(forms[0][0][0], "row_major"), view) is None:
        raise Error(f"the `moves` of a spec do not pick a tensor of shape {shape}")
    return view


def joined_axis(host: Host, op: int, forms: Any, attrs: Any) -> Any:
    (shape,), (axis,) = bind(host, op, forms, attrs)
    return axis % len(shape)


def listed_attr(name: str, length: int, value: Any) -> Any:
    items = plain(value) if isinstance(value, tuple | list) else (value,)
    if not items or length % len(items):
        raise Error(f"`{name}` takes {length} values, or one for all, not {len(items)}")
    return items * (length // len(items))


def position(index: int, size: int, axis: int) -> int:
    if not -size <= index < size:
        raise Error(f"the index {index} is out of range for axis {axis}, whose size is {size}")
    return index % size


def whole_index(item: Any) -> Any:
    if not isinstance(item, int):
        raise Error(f"{plain(item)} cannot be an index: use whole numbers")
    return item


def arithmetic(function: Any, a: Any, b: Any) -> Any:
    return elementwise(function, None, a, b) if is_array(a) or is_array(b) else function(a, b)


def same(value: Any) -> Any:
    return value


def add(a: Any, b: Any) -> Any:
    return a + b


def subtract(a: Any, b: Any) -> Any:
    return a - b


def multiply(a: Any, b: Any) -> Any:
    return a * b


def divide(a: Any, b: Any) -> Any:
    return a / b


def floor_divide(a: Any, b: Any) -> Any:
    return a // b


def remainder(a: Any, b: Any) -> Any:
    return a % b


def power(a: Any, b: Any) -> Any:
    return a**b


def equal(a: Any, b: Any) -> Any:
    return a == b
