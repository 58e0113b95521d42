"""A call's operands and attrs, checked against its op and bound to the spec's names."""

from collections.abc import Mapping, Sequence
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .backends.protocol import DeviceInfo
from .errors import Error
from .layouts import NUMPY, Form, check_shape
from .registry_v1 import Attr, Env, Input, Op, Shape

#: What stands for one input: a tensor's form, those of a variadic one, or None if it is left out.
Given = Form | list[Form] | None

_RANGES = {"u32": (0, 2**32 - 1), "i32": (-(2**31), 2**31 - 1)}
_F32_MAX = float(np.finfo(np.float32).max)
_ABSENT = (0,)


class Call(NamedTuple):
    op: Op
    inputs: Sequence[Given]
    env: Env
    dtypes: dict[str, str]  # what each of the op's dtype names stands for
    outputs: tuple[tuple[Shape, str], ...]  # shape and dtype

    def __str__(self) -> str:
        return describe(self.op, self.inputs)


def describe(op: Op, inputs: Sequence[Given]) -> str:
    def text(given: Form | list[Form]) -> str:
        if isinstance(given, list):
            return f"[{', '.join(map(text, given))}]"
        return f"{given.dtype}{list(given.shape)}"

    pairs = zip(op.inputs, inputs, strict=True)
    return f"{op.name}({', '.join(f'{i.name}={text(g)}' for i, g in pairs if g is not None)})"


def bind(op: Op, inputs: Sequence[Given], attrs: Sequence[Any], device: DeviceInfo) -> Call:
    env = Env()
    names = vars(env)
    names["device"] = device
    try:
        for attr, value in zip(op.attrs, attrs, strict=True):
            names[attr.name] = check_attr(attr, value)
        dtypes = bind_dtypes(op, inputs, names)
        bind_shapes(op, inputs, names)
        op.derive(env)
        for name, _ in op.outputs:
            check_shape(names[name])
            if op.view and prod(names[name]) > prod(names[op.view]):
                raise Error(f"the view {list(names[name])} is larger than `{op.view}`")
    except Error as error:
        raise Error(f"{describe(op, inputs)}: {error}") from None
    except (ArithmeticError, IndexError, ValueError) as error:
        raise Error(f"{describe(op, inputs)}: a rule of the spec failed: {error}") from None
    outputs = tuple((names[name], dtypes.get(dtype, dtype)) for name, dtype in op.outputs)
    return Call(op, inputs, env, dtypes, outputs)


def bind_dtypes(op: Op, inputs: Sequence[Given], attrs: Mapping[str, Any]) -> dict[str, str]:
    """What each of the op's dtype names stands for."""
    dtypes = {a.name: attrs[a.name] for a in op.attrs if a.values and attrs[a.name] in NUMPY}
    for operand, given in zip(op.inputs, inputs, strict=True):
        name, literal = operand.name, operand.dtype in NUMPY
        if given is None and not operand.optional:
            raise Error(f"`{name}` is required")
        for form in () if given is None else given if isinstance(given, list) else (given,):
            wanted = operand.dtype if literal else dtypes.setdefault(operand.dtype, form.dtype)
            if form.dtype != wanted:
                fix = "convert it with ops.cast"
                raise Error(f"`{name}` is {form.dtype} and must be {wanted}: {fix}")
    return dtypes


def bind_shapes(op: Op, inputs: Sequence[Given], names: dict[str, Any]) -> None:
    """Add the inputs' shapes and dimensions to `names`. Graphs pass symbolic sizes too."""
    for operand, given in zip(op.inputs, inputs, strict=True):
        _bind_input(op, operand, given, names)
    _bind_lead(op, inputs, names)


def _bind_input(op: Op, operand: Input, given: Given, names: dict[str, Any]) -> None:
    name = operand.name
    if operand.optional:
        names[f"has_{name}"] = given is not None
    if given is None:
        names[name] = _ABSENT
        for dim in operand.dims:
            if isinstance(dim, str) and not _bound_later(op, dim, operand):
                names.setdefault(dim, 0)
        return
    if isinstance(given, list):
        names[name] = tuple(form.shape for form in given)
        return
    names[name] = shape = given.shape
    rank = len(operand.dims)
    if len(shape) < rank or (len(shape) > rank and not operand.lead):
        least = " or more" * operand.lead
        raise Error(f"`{name}` must have rank {rank}{least}, as [{operand.text}]")
    for dim, size in zip(operand.dims, shape[len(shape) - rank :], strict=True):
        if isinstance(dim, str):
            if names.setdefault(dim, size) != size:
                first = next(other.name for other in op.inputs if dim in other.dims)
                raise Error(f"{dim} is {names[dim]} in `{first}` and {size} in `{name}`")
        elif dim is not None and dim != size:
            raise Error(f"`{name}` must have the shape [{operand.text}]")


def _bound_later(op: Op, dim: str, operand: Input) -> bool:
    return any(dim in other.dims for other in op.inputs[op.inputs.index(operand) + 1 :])


def _bind_lead(op: Op, inputs: Sequence[Given], names: dict[str, Any]) -> None:
    leads = [
        (operand, given.shape[: len(given.shape) - len(operand.dims)])
        for operand, given in zip(op.inputs, inputs, strict=True)
        if operand.lead and not operand.independent and isinstance(given, Form)
    ]
    full: Shape = leads[0][1] if leads else ()
    if any(lead != full for _, lead in leads):
        rank = max(len(lead) for _, lead in leads)
        columns = list(zip(*((1,) * (rank - len(lead)) + lead for _, lead in leads), strict=True))
        full = tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)
        listed = " and ".join(f"{list(lead)} of `{operand.name}`" for operand, lead in leads)
        if any(size not in (1, full[axis]) for axis, sizes in enumerate(columns) for size in sizes):
            raise Error(f"the dimensions {listed} do not broadcast")
        if any(lead != full and not operand.broadcast for operand, lead in leads):
            raise Error(f"the leading dimensions {listed} must be the same")
    names["_lead"] = full


def check_attr(attr: Attr, value: Any) -> Any:
    """An attr's value as the rules read it."""
    if value is None:
        if attr.default is None:
            raise Error(f"`{attr.name}` is required")
        return attr.default
    if value is attr.default:
        return value
    if not (attr.length or attr.max_length):
        return _scalar(attr, value)
    listed = isinstance(value, tuple | list | range) or np.ndim(value) == 1
    items = tuple(_scalar(attr, item) for item in (value if listed else (value,)))
    if attr.max_length and len(items) > attr.max_length:
        raise Error(f"`{attr.name}` takes up to {attr.max_length} values, not {len(items)}")
    if not attr.length:
        return items
    if not items or attr.length % len(items):
        raise Error(f"`{attr.name}` takes {attr.length} values, or one for all, not {len(items)}")
    return items * (attr.length // len(items))


def _scalar(attr: Attr, value: Any) -> Any:
    name = attr.name
    if attr.type == "enum":
        if not isinstance(value, str) or value not in attr.values:
            raise Error(f"`{name}` cannot be {value!r}: use one of {', '.join(attr.values)}")
        return value
    if attr.type == "bool":
        if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
            raise Error(f"`{name}` must be True or False, not {value!r}")
        return bool(value)
    number: float
    if attr.type == "f32" and isinstance(value, Real):
        if _F32_MAX < abs(value) < np.inf:  # type: ignore[operator]
            raise Error(f"`{name}` is {value}, which does not fit in f32")
        number = float(value)
    elif attr.type != "f32" and isinstance(value, Integral):
        number = int(value)
        if not _RANGES[attr.type][0] <= number <= _RANGES[attr.type][1]:
            raise Error(f"`{name}` is {value}, which does not fit in {attr.type}")
    else:
        kind = "a number" if attr.type == "f32" else "a whole number"
        raise Error(f"`{name}` must be {kind}, not {value!r}")
    if attr.min is not None and not number >= attr.min:
        raise Error(f"`{name}` must be at least {attr.min:g}, not {value}")
    if attr.max is not None and not number <= attr.max:
        raise Error(f"`{name}` must be at most {attr.max:g}, not {value}")
    return number
