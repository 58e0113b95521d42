"""Running a shader that has no spec."""

import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from numbers import Integral
from os import PathLike
from typing import Any, cast

import numpy as np

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Problem, suggest
from shaderloom.codegen.shader.raw import interface, sampling
from shaderloom.codegen.shader.raw.derived import derive
from shaderloom.runtime.backends.protocol import (
    Command,
    Constant,
    DeviceInfo,
    Extent,
    PipelineSource,
    Resource,
    Slot,
)
from shaderloom.runtime.device import Tensor
from shaderloom.runtime.dispatch.launches import Unfit, too_much_memory, unfolded, workgroup_problem
from shaderloom.runtime.dispatch.work import raw_cost
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form

from .debug import Debugger
from .raw_program import RawProgram, as_bound, read_shader, settings_of

_CODES = {"u32": "<I", "i32": "<i", "f32": "<f", "bool": "<?"}


class Shader:
    """A compute shader with its own `main`. WGSL runs on both backends, and GLSL on Vulkan.

    Args:
        source: Its text, or the `Path` of its file. It is read and keyed here, once.
        entry: Which entry point of WGSL to run, if there are several and it is not `main`.
        defines: A value for each macro of GLSL.
        samplers: For each sampler, "nearest" or "linear", or a dict of `filter` and `address`.
        subgroup_size: The lanes that its subgroups must have.
    """

    def __init__(
        self,
        source: str | PathLike[str],
        *,
        entry: str | None = None,
        defines: Mapping[str, object] | None = None,
        samplers: Mapping[str, str | Mapping[str, str]] | None = None,
        subgroup_size: int | None = None,
    ) -> None:
        self._written = read_shader(source)
        self._settings = settings_of(self._written, entry, defines or {}, samplers or {})
        self._required = [] if subgroup_size is None else [f"subgroup_size_{subgroup_size}"]
        self._sizes = None if subgroup_size is None else [subgroup_size]
        plain = RawProgram(self._written, self._settings)
        self._text, self._interface = plain.text, plain.interface
        # A texture of floats that is given 8-bit integers is normalized, which takes other code.
        self._programs: dict[tuple[tuple[str, str], ...], RawProgram] = {(): plain}
        self._key = self._key_of(plain)
        self._packing = interface.packing(self._interface.members)
        self._workgroup_bytes = lru_cache(64)(partial(_workgroup_bytes, plain))

    @property
    def key(self) -> int:
        """64 bits of a digest of the source, with its includes."""
        return self._key

    def __call__(
        self,
        *tensors: Tensor,
        grid: int | Sequence[int],
        params: Mapping[str, Any] | None = None,
        constants: Mapping[str | int, float] | None = None,
    ) -> None:
        """Queue one dispatch, which writes its tensors in place.

        Args:
            tensors: One for each buffer or texture, in the order of their sets and bindings.
            grid: One to three counts of workgroups.
            params: A value for each member of the uniform and push-constant blocks. A member goes
                by its name, or as `BLOCK.member` where several blocks have one of that name.
            constants: Values for specialization constants or overrides, by name or id.
        """
        program = self._program(tensors)
        slots, found = self._slots(tensors, program.interface.resources), self._interface
        device = tensors[0].device
        fixed = self._constants(constants or {})
        workgroup = self._workgroup(fixed)
        forms = [as_bound(tensor.data.form) for tensor in tensors]
        packed = self._params(params or {}) + b"".join(map(_bounds, forms))
        groups = self._groups(grid, device.info)
        self._check_device(tensors, workgroup, fixed)
        source = PipelineSource(
            label=self._text.path.name,
            key=self._key_of(program),
            code=program.spirv if device.info.backend == "vulkan" else program.wgsl,
            slots=slots,
            params_binding=program.block_binding,
            params_bytes=len(packed),
            constants=fixed,
            workgroup=workgroup,
            requires=found.requires.union(self._required),
        )
        with device.context.session():
            if isinstance(debugger := device.context.debugger, Debugger):
                debugger.know(source.key, program.as_written)
            pipeline = device.context.pipelines.get_raw(source)
            for slot, tensor in zip(slots, tensors, strict=True):
                if slot.writable:
                    tensor.data.storage.derived.clear()
            if groups[0]:
                cost = raw_cost(forms, (*groups, *workgroup), device.info)
                with _bound(tensors, slots) as resources:
                    command = Command(pipeline, resources, packed, groups)
                    device.context.encoder.dispatch(command, cost)

    def check(
        self,
        *tensors: Tensor,
        grid: int | Sequence[int],
        params: Mapping[str, Any] | None = None,
        constants: Mapping[str | int, float] | None = None,
        subgroup_sizes: Sequence[int] | None = None,
    ) -> None:
        """Run one dispatch on the host, and raise `Error` if it would be wrong on some GPU.

        That is if it races, if an access is out of bounds, or if its results depend on the size of
        a subgroup. It takes the arguments of a call, and leaves the tensors as they are.

        Args:
            subgroup_sizes: The sizes at which its results must agree. By default 4 to 128, or the
                one that the shader was given.
        """
        from .check import raw  # slow to import, and seldom needed

        __tracebackhide__ = True
        program = self._program(tensors)
        resources, info = program.interface.resources, tensors[0].device.info
        slots, fixed = self._slots(tensors, resources), self._constants(constants or {})
        sizes = raw.subgroup_sizes(self._sizes if subgroup_sizes is None else subgroup_sizes)
        if problem := workgroup_problem(workgroup := self._workgroup(fixed), info):
            raise self._error(0, problem)
        program.validate()
        launch = raw.Launch(
            groups=self._groups(grid, info),
            workgroup=workgroup,
            lanes=sizes[0],
            tensors={
                resource.binding: raw.copied(resource.names[0], tensor)
                for resource, tensor in zip(resources, tensors, strict=True)
            },
            written=[slot.binding for slot in slots if slot.writable],
            params=self._params(params or {}),
            constants={constant.id: constant.value for constant in fixed},
        )
        raw.sanitize(program.text, launch, sizes)

    def _workgroup(self, fixed: Sequence[Constant]) -> Extent:
        values: dict[int | None, float] = {constant.id: constant.value for constant in fixed}
        sides = zip(self._interface.workgroup_ids, self._interface.workgroup, strict=True)
        return cast(Extent, tuple(int(values.get(number, size)) for number, size in sides))

    def _groups(self, grid: int | Sequence[int], info: DeviceInfo) -> Extent:
        try:
            return unfolded(_extent(grid), info)
        except Unfit as unfit:
            raise Error(f"{self._text.path.name}: {unfit}") from None

    def _key_of(self, program: RawProgram) -> int:
        digest = program.digest + "".join(self._required).encode()
        return int.from_bytes(hashlib.blake2b(digest, digest_size=8).digest())

    def _program(self, tensors: Sequence[Tensor]) -> RawProgram:
        resources = self._interface.resources
        if len(tensors) != len(resources) or not tensors:
            names = ", ".join(resource.names[0] for resource in resources) or "nothing"
            raise self._error(0, f"the shader binds {names}, and got {len(tensors)} tensors")
        dtypes = {}
        for resource, tensor in zip(resources, tensors, strict=True):
            if not isinstance(tensor, Tensor):
                cause = f"`{resource.names[0]}` is of type {type(tensor).__name__}"
                raise self._error(0, cause, "wrap it with device.tensor(...)")
            if resource.texture and resource.scalar == "f32" and tensor.dtype in sampling.DECODE:
                dtypes[resource.names[0]] = tensor.dtype
        if (key := tuple(dtypes.items())) not in self._programs:
            settings = replace(self._settings, dtype_of=lambda name, _: dtypes.get(name))
            self._programs[key] = RawProgram(self._written, settings)
        return self._programs[key]

    def _error(self, line: int, cause: str, fix: str = "") -> Error:
        return Error(str(Problem(self._text.locate(line), cause, fix)))

    def _slots(
        self, tensors: Sequence[Tensor], resources: Sequence[interface.Resource]
    ) -> tuple[Slot, ...]:
        slots = []
        for resource, tensor in zip(resources, tensors, strict=True):
            problem = interface.mismatch(resource, tensor.dtype, tensor.layout)
            if tensor.device is not tensors[0].device:
                problem = "is on another device"
            if (
                resource.writable
                and sum(t.data.storage is tensor.data.storage for t in tensors) > 1
            ):
                problem = "is written, so its tensor cannot be bound again"
            if problem:
                raise self._error(0, f"`{resource.names[0]}` {problem}")
            slot = Slot(resource.binding, resource.texture, resource.writable, tensor.dtype)
            slots.append(slot._replace(dimensions=resource.dimensions))
        return tuple(slots)

    def _check_device(
        self, tensors: Sequence[Tensor], workgroup: Extent, fixed: tuple[Constant, ...]
    ) -> None:
        info, found = tensors[0].device.info, self._interface
        if missing := found.requires.union(self._required) - info.features:
            raise self._error(0, f"{info.name} lacks {', '.join(sorted(missing))}")
        if problem := workgroup_problem(workgroup, info):
            raise self._error(0, problem)
        whole = tuple((c.id, int(c.value)) for c in fixed if c.type != "f32")
        if (needed := self._workgroup_bytes(whole)) > info.max_workgroup_memory:
            raise self._error(0, too_much_memory(needed, info))
        for tensor in tensors:
            form = as_bound(tensor.data.form)
            if not form.extent and form.nbytes > info.max_binding_bytes:
                raise self._error(
                    0, f"{tensor} is past max_binding_bytes = {info.max_binding_bytes}"
                )

    def _params(self, given: Mapping[str, Any]) -> bytes:
        known = [name for member in self._interface.members for name in member.names]
        for name in given.keys() - known:
            raise self._error(0, *interface.unknown(str(name), known, "param "))
        numbers = []
        for member in self._interface.members:
            name = next((name for name in member.names if name in given), member.name)
            if name not in given:
                raise self._error(0, f"the param `{name}` has no value", "add it to `params`")
            items = np.ravel(np.array(given[name], object)).tolist()
            if len(items) != len(member.offsets):
                cause = f"`{name}` holds {len(member.offsets)} numbers, not {len(items)}"
                raise self._error(0, cause)
            numbers += [self._number(name, member.type, item) for item in items]
            if (span := member.narrow_range) and not span[0] <= min(items) <= max(items) <= span[1]:
                kind = f"{member.type[0]}{member.bits}"
                raise self._error(0, f"`{name}` is {kind}, and cannot be {given[name]!r}")
        return struct.pack(self._packing, *numbers)

    def _constants(self, given: Mapping[str | int, float]) -> tuple[Constant, ...]:
        known = {key: c for c in self._interface.constants for key in (c.id, c.name) if key != ""}
        fixed = {}
        for key, value in given.items():
            if key not in known:
                fix = suggest(str(key), map(str, known))
                raise self._error(0, f"there is no constant `{key}`", fix)
            number, kind = known[key].id, known[key].type
            fixed[number] = Constant(number, cast(Any, kind), self._number(str(key), kind, value))
        for constant in self._interface.constants:
            if constant.needs_value and constant.id not in fixed:
                cause = f"the override `{constant.name}` has no value"
                fix = "give it a default, or add it to `constants`"
                raise Error(str(Problem(self._text.find(constant.name), cause, fix)))
        if any(constant.rule for constant in self._interface.constants):
            values = {number: x.constant(constant.value) for number, constant in fixed.items()}
            try:
                derived = derive(self._interface.constants, values, self._text.locate(0))
            except BuildError as error:
                raise Error(f"an override cannot be worked out: {error}") from None
            for number, rule in derived.items():
                name, kind = known[number].name, known[number].type
                fixed[number] = Constant(
                    number, cast(Any, kind), self._number(name, kind, rule.value)
                )
        return tuple(sorted(fixed.values()))

    def _number(self, name: str, kind: str, value: Any) -> float:
        try:
            number: float = struct.unpack(_CODES[kind], struct.pack(_CODES[kind], value))[0]
        except (struct.error, OverflowError, KeyError):
            raise self._error(0, f"`{name}` is {kind}, and cannot be {value!r}") from None
        return number


@contextmanager
def _bound(tensors: Sequence[Tensor], slots: Sequence[Slot]) -> Iterator[tuple[Resource, ...]]:
    """What to bind. Bools are copied to words, and copied back if the shader writes them."""
    eager = tensors[0].device.context.eager
    bound, written = [tensor.data for tensor in tensors], []
    for index, (own, slot) in enumerate(zip(bound, slots, strict=True)):
        if as_bound(own.form) != own.form:
            flat = own.view(Form((prod(own.form.shape),), "bool", "row_major"))
            bound[index] = eager.builtin("cast", flat, "u32")
            if slot.writable:
                written.append((bound[index], flat))
    yield tuple(each.storage.resource for each in bound)
    for words, flat in written:
        eager.builtin("cast", words, "bool", out=flat)


def _bounds(form: Form) -> bytes:
    """Where a tensor ends, as the shader's bounds checks read it."""
    return struct.pack("<3I4x", *(form.extent or (form.nbytes, 0, 0)))


def _extent(grid: int | Sequence[int]) -> Extent:
    sides = list(grid) if isinstance(grid, Sequence) else [grid]
    if not 1 <= len(sides) <= 3 or not all(isinstance(side, Integral) for side in sides):
        raise Error(f"`grid` is one to three whole numbers, not {grid!r}")
    return cast(Extent, tuple(map(int, [*sides, 1, 1][:3])))


def _workgroup_bytes(program: RawProgram, constants: tuple[tuple[int, int], ...]) -> int:
    given = {number: x.constant(value) for number, value in constants}
    try:
        return program.interface.memory.guarded().given(given, program.text.locate(0))[0]
    except BuildError as error:
        raise Error(str(error)) from None
