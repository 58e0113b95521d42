"""A variant and a call to its dispatches: workgroups, folded grids and packed params."""

import struct
from collections.abc import Mapping
from itertools import repeat
from math import prod
from typing import Any, Literal, NamedTuple, cast

from .backends.protocol import Constant, DeviceInfo, Extent
from .calls import Call
from .errors import Error
from .layouts import TEXTURES, Form, check_shape, same_bytes
from .registry_v1 import Library, Step, Variant

MAX_GRID = 65_535

#: For each step, a workgroup to use in place of its own, or None.
Workgroups = tuple[Extent | None, ...]


class Unfit(Exception):
    """Why a variant cannot serve a call."""


class Dispatch(NamedTuple):
    step: Step
    item: int  # of the variadic input that the step loops over
    workgroup: Extent
    constants: tuple[Constant, ...]
    grid: Extent  # as the device is given it
    params: bytes


class Choice(NamedTuple):
    """How to run one call. It depends on forms and attrs alone, so it can be cached."""

    call: Call
    library: Library  # the one that has the variant's shaders
    variant: Variant
    outputs: tuple[Form, ...]
    scratch: Mapping[str, Form]
    prepack: Mapping[str, tuple[str, Mapping[str, Any]]]  # for an input, the op and its attrs
    dispatches: tuple[Dispatch, ...]


def fold(grid: Extent) -> tuple[Extent, int]:
    """The grid to dispatch, and the width of its rows if it had to be folded, else 0."""
    if min(grid) < 0:
        raise Unfit(f"its grid {grid} is negative")
    if min(grid) == 0:
        return (0, 0, 0), 0
    if max(grid) <= MAX_GRID:
        return grid, 0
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
    outputs = tuple(
        Form(shape, dtype, layouts[name])
        for (name, _), (shape, dtype) in zip(op.outputs, call.outputs, strict=True)
    )
    updates = False
    for operand, given in zip(op.inputs, call.inputs, strict=True):
        for form in () if given is None else given if isinstance(given, list) else (given,):
            layout = layouts[operand.name]
            updates |= operand.update
            if operand.update and not same_bytes(form.shape, form.layout, layout):
                raise Unfit(f"it updates `{operand.name}` in place as {layout}, not {form.layout}")
            _check_fit(operand.name, Form(form.shape, form.dtype, layout), device)
    for (name, _), form in zip(op.outputs, outputs, strict=True):
        _check_fit(name, form, device)
    if not updates and not any(prod(form.shape) for form in outputs):
        return Choice(call, library, variant, outputs, {}, {}, ())
    try:
        scratch = {
            name: Form(rule(env), dtype, "row_major") for name, dtype, rule in variant.scratch
        }
        for name, form in scratch.items():
            check_shape(form.shape)
            _check_fit(name, form, device)
        prepack = {p.operand: (p.op, p.attrs(env) if p.attrs else {}) for p in variant.prepack}
        dispatches = tuple(
            _dispatch(call, step, item, device, size)
            for step, size in zip(
                variant.steps, workgroups or repeat(None), strict=bool(workgroups)
            )
            for item in range(len(getattr(env, step.each)) if step.each else 1)
        )
    except (ArithmeticError, IndexError, ValueError, Error) as error:
        raise Unfit(f"a rule of its spec failed: {error}") from None
    return Choice(call, library, variant, outputs, scratch, prepack, dispatches)


def _check_fit(name: str, form: Form, device: DeviceInfo) -> None:
    if form.layout in TEXTURES:
        if max(extent := form.extent or (0,)) > (limit := device.max_texture_extent):
            raise Unfit(f"`{name}` takes {extent} texels, past max_texture_extent = {limit}")
    elif form.nbytes > (limit := device.max_binding_bytes):
        raise Unfit(f"`{name}` takes {form.nbytes} bytes, past max_binding_bytes = {limit}")


def workgroup_problem(workgroup: Extent, device: DeviceInfo) -> str | None:
    (x, y, z), (most_x, most_y, most_z) = workgroup, device.max_workgroup_size
    fits = 0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z
    if fits and x * y * z <= device.max_workgroup_threads:
        return None
    limits = f"{device.max_workgroup_threads} threads and {device.max_workgroup_size}"
    return f"its workgroup {workgroup} is outside the device's limits of {limits}"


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
    constants = [Constant(i, "u32", size) for i, size in enumerate(workgroup)] * step.flexible
    for (number, kind), value in zip(step.constants, launch.constants, strict=True):
        if kind != "f32" and not 0 <= value + (kind == "i32") * 2**31 < 2**32:
            raise Unfit(f"its constant {value} does not fit in {kind}")
        constants.append(Constant(number, cast(Literal["u32", "i32", "f32", "bool"], kind), value))
    return Dispatch(step, item, workgroup, tuple(constants), grid, params)
