"""A variant and a call to its dispatches: workgroups, folded grids and packed params."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import copysign, inf, isnan, nan, prod
from typing import Any

from shaderloom.runtime.backends.protocol import Constant, DeviceInfo, Extent
from shaderloom.runtime.faults import FLAGS
from shaderloom.runtime.formats import (
    DTYPES,
    EMPTY_ARRAY,
    LAYOUTS,
    TEXTURES,
    Form,
    TextureType,
    check_shape,
    same_bytes,
)
from shaderloom.runtime.registry_v1 import Binding, Env, Library, Shape, Step, Variant

from .calls import RULE_ERRORS, Call

MAX_GRID = 65_535
MAX_REPEATS = 65_536
_F32_MAX = 3.4028235e38

#: For each step, a workgroup to use in place of its own, or None.
Workgroups = tuple[Extent | None, ...]


class Unfit(Exception):
    """Why a variant cannot serve a call."""


@dataclass(slots=True)
class Dispatch:
    step: Step
    item: int  # of the variadic input that the step loops over, or its turn if it is repeated
    workgroup: Extent
    constants: tuple[Constant, ...]
    grid: Extent  # as the device is given it
    params: bytes
    origin: "Choice | None" = None  # whose shader it runs, if that is another op's


@dataclass(slots=True)
class Choice:
    """How to run one call. It depends on forms and attrs alone, so it can be cached."""

    call: Call
    library: Library  # the one that has the variant's shaders
    variant: Variant
    outputs: tuple[Form, ...]
    scratch: Mapping[str, Form]
    prepack: Mapping[str, tuple[str, Mapping[str, Any]]]  # for an input, the op and its attrs
    dispatches: tuple[Dispatch, ...]
    cost: int = field(default=0, compare=False)  # of each dispatch, once `work` has weighed it
    reused: bool = field(default=False, compare=False)  # for the dispatcher's cache


def fold(grid: Extent) -> tuple[Extent, int]:
    """The grid to dispatch, and the width of its rows if it had to be folded, else 0."""
    x, y, z = grid
    if 0 < x <= MAX_GRID and 0 < y <= MAX_GRID and 0 < z <= MAX_GRID:
        return grid, 0
    if min(grid) < 0:
        raise Unfit(f"its grid {grid} is negative")
    if min(grid) == 0:
        return (0, 0, 0), 0
    rows = -(-prod(grid) // MAX_GRID)
    if rows > MAX_GRID:
        raise Unfit(f"its grid {grid} is past the limit of {MAX_GRID}² workgroups")
    width = -(-prod(grid) // rows)
    return (width, rows, 1), width


def unfolded(grid: Extent, device: DeviceInfo) -> Extent:
    """The grid of a raw shader, which reads its place straight from the device."""
    if any(not 0 <= side <= most for side, most in zip(grid, device.max_grid, strict=True)):
        raise Unfit(f"its grid {grid} is outside the device's limit of {device.max_grid}")
    return grid if min(grid) else (0, 0, 0)


def prepare(
    call: Call, library: Library, variant: Variant, device: DeviceInfo, workgroups: Workgroups = ()
) -> Choice:
    """Work out a variant's dispatches, or raise `Unfit` if they would pass a limit."""
    op, env, layouts = call.op, call.env, variant.layouts
    # A new shape runs this while its caller waits, hence the plain loops.
    updates = writes = False
    for index, given in enumerate(call.inputs):
        if given is not None:
            operand = op.inputs[index]
            layout = layouts[operand.name]
            for form in (given,) if isinstance(given, Form) else given:
                if operand.update:
                    updates = True
                    if not same_bytes(form.shape, held := form.layout, layout):
                        raise Unfit(f"it updates `{operand.name}` in place as {layout}, not {held}")
                _check_fit(operand.name, form.shape, form.dtype, layout, device)
    outputs: tuple[Form, ...] = ()
    for shape, dtype in call.outputs:
        name = op.outputs[len(outputs)][0]
        _check_fit(name, shape, dtype, layouts[name], device)
        outputs += (Form(shape, dtype, layouts[name]),)
        writes = writes or 0 not in shape
    if not updates and not writes:
        return Choice(call, library, variant, outputs, {}, {}, ())
    scratch, prepack, dispatches = {}, {}, []
    try:
        for name, dtype, rule in variant.scratch:
            if name == FLAGS and variant.faults:
                continue  # the device keeps these, for every call of the op
            check_shape(shape := rule(env))
            _check_fit(name, shape, dtype, "row_major", device)
            scratch[name] = Form(shape, dtype, "row_major")
        for how in variant.prepack:
            prepack[how.operand] = (how.op, how.attrs(env) if how.attrs else {})
        if workgroups and len(workgroups) != len(variant.steps):
            raise Unfit(f"it has {len(variant.steps)} steps, not {len(workgroups)}")
        for index, turn in _turns(variant, env):
            step, size = variant.steps[index], workgroups[index] if workgroups else None
            for item in (
                range(0, len(getattr(env, step.each)), step.together) if step.each else (turn,)
            ):
                dispatches.append(_dispatch(call, step, item, device, size))
    except RULE_ERRORS as error:
        raise Unfit(f"a rule of its spec failed: {error}") from None
    return Choice(call, library, variant, outputs, scratch, prepack, tuple(dispatches))


def _turns(variant: Variant, env: Env) -> list[tuple[int, int]]:
    """The places of the steps as they run, each with its turn if it is repeated."""
    order = [(index, 0) for index in range(len(variant.steps))]
    if variant.repeat:
        first, end, rule = variant.repeat
        if (times := rule(env)) > MAX_REPEATS:
            raise Unfit(f"it repeats {times} times, past the limit of {MAX_REPEATS}")
        order[first:end] = [(index, turn) for turn in range(times) for index in range(first, end)]
    return order


def _check_fit(name: str, shape: Shape, dtype: str, layout: str, device: DeviceInfo) -> None:
    if layout in TEXTURES:
        record = LAYOUTS[layout]
        if max(extent := record.extent(shape)) > (limit := getattr(device, record.limit)):
            raise Unfit(f"`{name}` takes {extent} texels, past {record.limit} = {limit}")
    elif (nbytes := prod(shape) * DTYPES[dtype].nbytes) > (limit := device.max_binding_bytes):
        raise Unfit(f"`{name}` takes {nbytes} bytes, past max_binding_bytes = {limit}")


def texture_type(variant: Variant, binding: Binding) -> TextureType | None:
    """What one of a variant's bindings takes, or None for a buffer."""
    if not binding.texture:
        return None
    return TextureType(binding.dtype, LAYOUTS[variant.layouts[binding.operand]].dimensions)


def workgroup_problem(workgroup: Extent, device: DeviceInfo) -> str | None:
    (x, y, z), (most_x, most_y, most_z) = workgroup, device.max_workgroup_size
    fits = 0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z
    if fits and x * y * z <= device.max_workgroup_threads:
        return None
    limits = f"{device.max_workgroup_threads} threads and {device.max_workgroup_size}"
    return f"its workgroup {workgroup} is outside the device's limits of {limits}"


def too_much_memory(nbytes: int, device: DeviceInfo) -> str:
    if nbytes >= EMPTY_ARRAY:
        return "its constants give an array a length of zero or less"
    return f"it needs {nbytes} bytes, past max_workgroup_memory = {device.max_workgroup_memory}"


def _dispatch(
    call: Call, step: Step, item: int, device: DeviceInfo, size: Extent | None
) -> Dispatch:
    workgroup = step.workgroup(call.env)
    if size is not None and size != workgroup:
        changed = {side for side, a, b in zip("xyz", size, workgroup, strict=True) if a != b}
        listed = step.sizes or not changed <= set(step.free_sides)
        if listed and not step.any_size and size not in step.sizes:
            known = ", ".join(map(str, dict.fromkeys((workgroup, *step.sizes))))
            raise Unfit(f"its workgroup cannot be {size}, only {known}")
        workgroup = size
    if problem := workgroup_problem(workgroup, device):
        raise Unfit(problem)
    launch = step.launch(call.env, item, workgroup)
    if launch.workgroup_bytes > device.max_workgroup_memory:
        raise Unfit(too_much_memory(launch.workgroup_bytes, device))
    head: tuple[int, ...]
    if step.raw:
        grid, head = unfolded(launch.grid, device), ()
    else:
        grid, width = fold(launch.grid)
        head = (*launch.grid, width)
    try:
        params = struct.pack(step.params, *head, *launch.params)
    except (struct.error, OverflowError):
        raise Unfit(
            f"one of its params {launch.params} does not fit its 32-bit type; "
            "a param that can be negative needs `type: i32`"
        ) from None
    constants = _whole_constants(step, workgroup, launch.constants)
    if constants is None:
        constants = _constants(step, workgroup, launch.constants)
    return Dispatch(step, item, workgroup, constants, grid, params)


@lru_cache(1024)
def _whole_constants(
    step: Step, workgroup: Extent, values: tuple[float, ...]
) -> tuple[Constant, ...] | None:
    """None if a float is among them, as this cache would take -0.0 for 0.0."""
    floats = any(kind == "f32" for _, kind in step.constants)
    return None if floats else _constants(step, workgroup, values)


class _Distinct(float):
    """A float that equals only itself."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


_MINUS_ZERO = _Distinct(-0.0)


def _constants(step: Step, workgroup: Extent, values: tuple[float, ...]) -> tuple[Constant, ...]:
    sides = enumerate(workgroup if step.flexible else ())
    constants = [Constant(number, "u32", side) for number, side in sides]
    kind: Any
    for (number, kind), value in zip(step.constants, values, strict=True):
        if kind == "f32":
            if _F32_MAX < abs(value) < inf:
                raise Unfit(f"its constant {value} does not fit in f32")
            # Constants are keys, so all NaNs must match, and the two zeros must not.
            if isnan(value):
                value = nan
            elif value == 0 and copysign(1, value) < 0:
                value = _MINUS_ZERO
        elif not (-(2**31) <= value < 2**31 if kind == "i32" else 0 <= value < 2**32):
            raise Unfit(f"its constant {value} does not fit in {kind}")
        constants.append(Constant(number, kind, value))
    return tuple(constants)
