"""Running a shader that has no spec."""

import hashlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from shaderloom.codegen.compilers import binaries, naga, shaderc
from shaderloom.codegen.compilers.errors import CompileError, NoDriver, ToolMissing
from shaderloom.codegen.errors import BuildError, Place, Problem, suggest
from shaderloom.codegen.shader.raw import interface, spirv_interface, text, wgsl_interface
from shaderloom.codegen.shader.source import vulkan_version
from shaderloom.codegen.spec.documents import read_text
from shaderloom.codegen.spirv.module import Module
from shaderloom.codegen.wgsl import WgslError, contain, respell, translate
from shaderloom.codegen.wgsl.bounds import free_binding
from shaderloom.runtime.backends.protocol import Command, Constant, Extent, PipelineSource, Slot
from shaderloom.runtime.device import Tensor
from shaderloom.runtime.dispatch.launches import Unfit, unfolded, workgroup_problem
from shaderloom.runtime.dispatch.work import raw_cost
from shaderloom.runtime.errors import Error

_CODES = {"u32": "<I", "i32": "<i", "f32": "<f", "bool": "<?"}


class Shader:
    """A compute shader with its own `main`. WGSL runs on both backends, and GLSL on Vulkan.

    Args:
        source: Its text, or the `Path` of its file. It is read and keyed here, once.
    """

    def __init__(self, source: str | PathLike[str]) -> None:
        try:
            self._text = _read(source)
        except BuildError as error:
            raise Error(str(error)) from None
        code = self._text.code
        self._key = int.from_bytes(hashlib.blake2b(code.encode(), digest_size=8).digest())
        with self._locating():
            if self._text.language == "wgsl":
                self._interface = wgsl_interface.read(code)
            else:
                self._interface = spirv_interface.read(Module(self._compiled_glsl))
        self._block_binding = self._interface.block_binding
        if self._block_binding is None:
            self._block_binding = free_binding([r.binding for r in self._interface.resources])
        self._packing = interface.packing(self._interface.members)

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
            tensors: One for each buffer or texture, in the order of their bindings.
            grid: One to three counts of workgroups.
            params: A value for each member of the uniform or push-constant block, by name.
            constants: Values for specialization constants or overrides, by name or id.
        """
        slots, found = self._slots(tensors), self._interface
        device = tensors[0].device
        fixed = self._constants(constants or {})
        values: dict[int | None, float] = {constant.id: constant.value for constant in fixed}
        sides = zip(found.workgroup_ids, found.workgroup, strict=True)
        workgroup = cast(Extent, tuple(int(values.get(number, size)) for number, size in sides))
        packed = self._params(params or {}) + b"".join(map(_bounds, tensors))
        try:
            groups = unfolded(_extent(grid), device.info)
        except Unfit as unfit:
            raise Error(f"{self._text.path.name}: {unfit}") from None
        self._check_device(tensors, workgroup)
        source = PipelineSource(
            label=self._text.path.name,
            key=self._key,
            code=self._spirv if device.info.backend == "vulkan" else self._wgsl,
            slots=slots,
            params_binding=self._block_binding,
            params_bytes=len(packed),
            constants=fixed,
            workgroup=workgroup,
            requires=found.requires,
        )
        with device.context.session():
            pipeline = device.context.pipelines.get_raw(source)
            resources = tuple(tensor.data.storage.resource for tensor in tensors)
            for slot, tensor in zip(slots, tensors, strict=True):
                if slot.writable:
                    tensor.data.storage.derived.clear()
            if groups[0]:
                forms = [tensor.data.form for tensor in tensors]
                cost = raw_cost(forms, (*groups, *workgroup), device.info)
                device.context.encoder.dispatch(Command(pipeline, resources, packed, groups), cost)

    @cached_property
    def _wgsl(self) -> bytes:
        """What wgpu runs. It need not be within the subset that can be translated."""
        if self._text.language != "wgsl":
            fix = "use sl.Device('vulkan'), or adopt it with a spec that says `wgsl: true`"
            raise self._error(0, "GLSL runs on Vulkan only", fix)
        with self._locating():
            self._validate()
            return respell(contain(self._text.code, subset=False)).encode()

    @cached_property
    def _spirv(self) -> bytes:
        with self._locating():
            if self._text.language == "glsl":
                return binaries.checked_spirv(self._compiled_glsl)
            self._validate()
            translate(self._text.code)  # so that what it refuses is worded as it was written
            return shaderc.compile_glsl(translate(contain(self._text.code)).glsl)

    @cached_property
    def _compiled_glsl(self) -> bytes:
        vulkan = vulkan_version(self._text.extensions)
        return shaderc.compile_glsl(self._text.code, vulkan, trusted=False)

    def _validate(self) -> None:
        code = self._text.code
        with suppress(WgslError):  # naga words a mistake better
            code = respell(code)
        for error in naga.validate({"": code}).values():
            if code != self._text.code or not naga.is_own_gap(error):
                raise WgslError(error.message, line=error.line)

    @contextmanager
    def _locating(self) -> Iterator[None]:
        """Raise any compiler's error as an `Error`, at its place in the source."""
        try:
            yield
        except WgslError as error:
            raise self._error(error.line, error.message, error.fix) from None
        except CompileError as error:
            line = error.line if self._text.language == "glsl" else 0
            raise self._error(line, error.message) from None
        except interface.Unsupported as error:
            raise Error(str(Problem(self._text.find(error.word), error.cause, error.fix))) from None
        except NoDriver:
            raise Error("wgpu finds no driver to validate WGSL: install naga-cli") from None
        except ToolMissing as missing:
            raise Error(str(missing)) from None

    def _error(self, line: int, cause: str, fix: str = "") -> Error:
        return Error(str(Problem(self._text.locate(line), cause, fix)))

    def _slots(self, tensors: Sequence[Tensor]) -> tuple[Slot, ...]:
        resources = self._interface.resources
        if len(tensors) != len(resources) or not tensors:
            names = ", ".join(resource.names[0] for resource in resources) or "nothing"
            raise self._error(0, f"the shader binds {names}, and got {len(tensors)} tensors")
        for resource, tensor in zip(resources, tensors, strict=True):
            if not isinstance(tensor, Tensor):
                cause = f"`{resource.names[0]}` is of type {type(tensor).__name__}"
                raise self._error(0, cause, "wrap it with device.tensor(...)")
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

    def _check_device(self, tensors: Sequence[Tensor], workgroup: Extent) -> None:
        info, found = tensors[0].device.info, self._interface
        if missing := found.requires - info.features:
            raise self._error(0, f"{info.name} lacks {', '.join(sorted(missing))}")
        if problem := workgroup_problem(workgroup, info):
            raise self._error(0, problem)
        if found.workgroup_bytes > (limit := info.max_workgroup_memory):
            cause = f"it needs {found.workgroup_bytes} bytes, past max_workgroup_memory = {limit}"
            raise self._error(0, cause)
        for tensor in tensors:
            if not tensor.data.form.extent and tensor.data.form.nbytes > info.max_binding_bytes:
                raise self._error(
                    0, f"{tensor} is past max_binding_bytes = {info.max_binding_bytes}"
                )

    def _params(self, given: Mapping[str, Any]) -> bytes:
        members = {member.name: member for member in self._interface.members}
        for name in given.keys() - members.keys():
            raise self._error(0, f"there is no param `{name}`", suggest(str(name), members))
        numbers = []
        for name, member in members.items():
            if name not in given:
                raise self._error(0, f"the param `{name}` has no value", "add it to `params`")
            items = np.ravel(np.array(given[name], object)).tolist()
            if len(items) != len(member.offsets):
                cause = f"`{name}` holds {len(member.offsets)} numbers, not {len(items)}"
                raise self._error(0, cause)
            numbers += [self._number(name, member.type, item) for item in items]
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
        return tuple(sorted(fixed.values()))

    def _number(self, name: str, kind: str, value: Any) -> float:
        try:
            number: float = struct.unpack(_CODES[kind], struct.pack(_CODES[kind], value))[0]
        except (struct.error, OverflowError, KeyError):
            raise self._error(0, f"`{name}` is {kind}, and cannot be {value!r}") from None
        return number


def _read(source: str | PathLike[str]) -> text.RawText:
    if not isinstance(source, str | PathLike):
        raise Error(f"a shader is text or a Path, not {type(source).__name__}")
    path = Path("<shader>") if isinstance(source, str) else Path(source).absolute()
    code = source if isinstance(source, str) else read_text(path)
    for language in ("glsl", "wgsl"):
        if (whole := text.expand(language, code, path, None)).has_entry:
            return text.portable(whole, {})
    fix = "give it `void main()` or a `@compute` function; name a file with a pathlib.Path"
    raise BuildError(Problem(Place(path), "the shader has no entry point", fix))


def _bounds(tensor: Tensor) -> bytes:
    """Where a tensor ends, as the shader's bounds checks read it."""
    form = tensor.data.form
    return struct.pack("<3I4x", *(form.extent or (form.nbytes, 0, 0)))


def _extent(grid: int | Sequence[int]) -> Extent:
    sides = list(grid) if isinstance(grid, Sequence) else [grid]
    if not 1 <= len(sides) <= 3 or not all(isinstance(side, Integral) for side in sides):
        raise Error(f"`grid` is one to three whole numbers, not {grid!r}")
    return cast(Extent, tuple(map(int, [*sides, 1, 1][:3])))
