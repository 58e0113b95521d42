"""A call's operands and attrs, checked against its op and bound to the spec's names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral, Real
from sys import intern
from typing import Any

import numpy as np

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Form, check_shape
from shaderloom.runtime.registry_v1 import Attr, Env, Input, Op, Shape

#: What stands for one input: a tensor's form, those of a variadic one, or None if it is left out.
Given = Form | list[Form] | None
_Present = list[tuple[int, Input]]  # the inputs that a call gives, with their places

_RANGES = {"u32": (0, 2**32 - 1), "i32": (-(2**31), 2**31 - 1)}
_F32_MAX = float(np.finfo(np.float32).max)
_ABSENT = (0,)

#: What a spec's rule may raise.
RULE_ERRORS = (ArithmeticError, IndexError, ValueError, Error)


@dataclass(slots=True)
class Call:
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


class Binder:
    """Binds the calls that differ from one call in their sizes alone."""

    __slots__ = ("_dtypes", "_names", "_op", "_outputs", "_present")

    def __init__(
        self, op: Op, inputs: Sequence[Given], attrs: Sequence[Any], device: DeviceInfo
    ) -> None:
        names: dict[str, Any] = {"device": device}
        try:
            for attr, value in zip(op.attrs, attrs, strict=True):
                names[attr.name] = check_attr(attr, value)
            dtypes = bind_dtypes(op, inputs, names)
        except RULE_ERRORS as error:
            raise _refusal(op, inputs, error) from None
        self._present = _bind_presence(op, inputs, names)
        self._op, self._names, self._dtypes = op, names, dtypes
        self._outputs = [(name, dtypes.get(dtype, dtype)) for name, dtype in op.outputs]

    def bind(self, inputs: Sequence[Given]) -> Call:
        op, env = self._op, Env()
        names = env.__dict__ = self._names.copy()
        outputs: tuple[tuple[Shape, str], ...] = ()
        # A new shape runs this while its caller waits, hence the plain loops.
        try:
            _bind_sizes(self._present, inputs, names)
            op.derive(env)
            for name, dtype in self._outputs:
                check_shape(shape := names[name])
                if op.view and prod(shape) > prod(names[op.view]):
                    raise Error(f"the view {list(shape)} is larger than `{op.view}`")
                outputs += ((shape, dtype),)
        except RULE_ERRORS as error:
            raise _refusal(op, inputs, error) from None
        return Call(op, inputs, env, self._dtypes, outputs)


def bind(op: Op, inputs: Sequence[Given], attrs: Sequence[Any], device: DeviceInfo) -> Call:
    return Binder(op, inputs, attrs, device).bind(inputs)


def _refusal(op: Op, inputs: Sequence[Given], error: Exception) -> Error:
    cause = error if isinstance(error, Error) else f"a rule of the spec failed: {error}"
    return Error(f"{describe(op, inputs)}: {cause}")


def bind_dtypes(op: Op, inputs: Sequence[Given], attrs: Mapping[str, Any]) -> dict[str, str]:
    """What each of the op's dtype names stands for."""
    dtypes = {}
    for attr in op.attrs:
        if attr.values and attrs[attr.name] in DTYPES:
            dtypes[attr.name] = attrs[attr.name]
    for index, operand in enumerate(op.inputs):
        if (given := inputs[index]) is None:
            if not operand.optional:
                raise Error(f"`{operand.name}` is required")
            continue
        stated = operand.dtype
        for form in given if isinstance(given, list) else (given,):
            wanted = stated if stated in DTYPES else dtypes.setdefault(stated, form.dtype)
            if form.dtype != wanted:
                fix = "convert it with ops.cast"
                raise Error(f"`{operand.name}` is {form.dtype} and must be {wanted}: {fix}")
    return dtypes


def bind_shapes(op: Op, inputs: Sequence[Given], names: dict[str, Any]) -> None:
    """Add the inputs' shapes and dimensions to `names`. Graphs pass symbolic sizes too."""
    _bind_sizes(_bind_presence(op, inputs, names), inputs, names)


def _bind_presence(op: Op, inputs: Sequence[Given], names: dict[str, Any]) -> _Present:
    """Add the names that follow from which inputs are left out."""
    present, unbound, bound = [], set[Any](), set[Any]()
    for index, operand in enumerate(op.inputs):
        given = inputs[index]
        if operand.optional:
            names[intern(f"has_{operand.name}")] = given is not None
        if given is None:
            names[operand.name] = _ABSENT
            unbound.update(operand.dims)
        else:
            present.append((index, operand))
            bound.update(() if isinstance(given, list) else operand.dims)
    for dim in unbound - bound:
        if isinstance(dim, str):
            names.setdefault(dim, 0)
    return present


def _bind_sizes(present: _Present, inputs: Sequence[Any], names: dict[str, Any]) -> None:
    leads: list[tuple[Input, Shape]] = []
    for index, operand in present:
        name, dims, given = operand.name, operand.dims, inputs[index]
        if type(given) is list:
            names[name] = tuple([form.shape for form in given])
            continue
        names[name] = shape = given.shape
        axis = len(shape) - len(dims)
        if axis < 0 or (axis and not operand.lead):
            least = " or more" if operand.lead else ""
            raise Error(f"`{name}` must have rank {len(dims)}{least}, as [{operand.text}]")
        if operand.lead and not operand.independent:
            leads.append((operand, shape[:axis]))
        for dim in dims:
            size = shape[axis]
            axis += 1
            if type(dim) is not str:
                if dim is not None and dim != size:
                    raise Error(f"`{name}` must have the shape [{operand.text}]")
            elif dim not in names:
                names[dim] = size
            elif names[dim] != size:
                first = next(other.name for _, other in present if dim in other.dims)
                raise Error(f"{dim} is {names[dim]} in `{first}` and {size} in `{name}`")
    names["_lead"] = _broadcast(leads) if leads else ()


def _broadcast(leads: list[tuple[Input, Shape]]) -> Shape:
    """What `...` stands for."""
    full, same = leads[0][1], True
    for _, lead in leads[1:]:
        if lead == full:
            continue
        same = False
        longer, shorter = (lead, full) if len(lead) > len(full) else (full, lead)
        sizes = list(longer)
        for axis, size in enumerate(shorter, len(longer) - len(shorter)):
            if sizes[axis] == 1:
                sizes[axis] = size
            elif size != 1 and size != sizes[axis]:
                raise Error(f"the dimensions {_listed(leads)} do not broadcast")
        full = tuple(sizes)
    for operand, lead in () if same else leads:
        if not operand.broadcast and lead != full:
            raise Error(f"the leading dimensions {_listed(leads)} must be the same")
    return full


def _listed(leads: list[tuple[Input, Shape]]) -> str:
    return " and ".join(f"{list(lead)} of `{operand.name}`" for operand, lead in leads)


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
