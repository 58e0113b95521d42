"""The debugger behind `sl.Device(debug=True)`. docs/debugging.md tells what it does."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from shaderloom.codegen.compilers import shaderc
from shaderloom.codegen.compilers.errors import CompileError, ToolMissing
from shaderloom.codegen.instrument.written import SUFFIX, Watched, Written
from shaderloom.codegen.shader import prints
from shaderloom.codegen.shader.source import vulkan_version
from shaderloom.codegen.wgsl import WgslError
from shaderloom.codegen.wgsl.bounds import free_binding
from shaderloom.runtime.backends.protocol import Backend, PipelineSource, Slot
from shaderloom.runtime.errors import Error
from shaderloom.runtime.faults import Faults
from shaderloom.runtime.registry_v1 import Library, Step, Variant

from .backend import RecordingBackend
from .bounds import BOUND_BYTES, with_bounds


class Debugger:
    """Shaders are instrumented when their first pipeline is built."""

    def __init__(self) -> None:
        self._backend = ""
        self._variants: dict[Variant, Variant] = {}
        self._written: dict[int, Callable[[], Written | None]] = {}  # by the shader's key
        self._built: dict[int, tuple[bytes, Watched] | None] = {}

    def choose_backend(self, named: str | None) -> str | None:
        if named == "wgpu" or not shaderc.is_absent():
            return named
        if named == "vulkan":
            fix = (
                f"open sl.Device('wgpu', debug=True), which needs no compiler; or {shaderc.INSTALL}"
            )
            raise Error(f"debugging on Vulkan needs shaderc, which was not found\n  fix: {fix}")
        return named or "wgpu"

    def attach(self, backend: Backend, faults: Faults) -> Backend:
        self._backend = backend.info.backend
        return cast(Backend, RecordingBackend(backend, faults, self._instrumented))

    def watch(self, library: Library, op: str, variant: Variant) -> Variant:
        if variant not in self._variants:
            steps = []
            for step in variant.steps:
                kept = _kept(library, op, step)
                # A shader's key leaves out its prints, and a pipeline must not.
                digest = hashlib.blake2b(kept, digest_size=8).digest()
                steps.append(replace(step, key=step.key ^ int.from_bytes(digest)))
                self.know(steps[-1].key, partial(self._of_step, library, op, variant, step, kept))
            self._variants[variant] = with_bounds(replace(variant, steps=tuple(steps)))
        return self._variants[variant]

    def know(self, key: int, written: Callable[[], Written | None]) -> None:
        """Tell how to get the source of a shader whose params end with its bounds."""
        self._written.setdefault(key, written)

    def _of_step(
        self, library: Library, op: str, variant: Variant, step: Step, kept: bytes
    ) -> Written | None:
        try:
            if kept:
                return Written.from_json(kept)
            if step.bounds_checks:
                return None
            # With no checks and no prints, what was generated is as it was written.
            if self._backend == "wgpu":
                return Written(wgsl=library.shader(op, step, "wgsl").read_bytes().decode())
            glsl = library.shader(op, step, "glsl").read_bytes().decode()
            return Written(glsl=glsl, trusted=True, vulkan=vulkan_version(variant.requires))
        except (OSError, ValueError, TypeError) as error:
            fix = "run `shaderloom generate` again"
            raise Error(
                f"the source of {step.name} cannot be read: {error}\n  fix: {fix}"
            ) from None

    def _instrumented(self, source: PipelineSource) -> tuple[PipelineSource, Watched] | None:
        """The source with a last slot for its records, or None if it must run as it is."""
        binding = free_binding([source.params_binding or 0, *(s.binding for s in source.slots)])
        if source.key not in self._built:
            self._built[source.key] = self._build(source, binding)
        if (built := self._built[source.key]) is None:
            return None
        slots = (*source.slots, Slot(binding, texture=False, writable=True, dtype="u32"))
        return replace(source, code=built[0], slots=slots), built[1]

    def _build(self, source: PipelineSource, binding: int) -> tuple[bytes, Watched] | None:
        written = self._written[source.key]() if source.key in self._written else None
        if written is None:
            _unwatched(source, "its package does not have it as it was written")
            return None
        if self._backend == "wgpu" and not written.is_wgsl:
            _unwatched(source, "GLSL is debugged on Vulkan only")
            return None
        watched = Watched(written, binding, source.params_bytes - BOUND_BYTES * len(source.slots))
        try:
            return watched.for_wgpu() if self._backend == "wgpu" else watched.for_vulkan(), watched
        except ToolMissing as missing:
            raise Error(f"{source.label} cannot be debugged: {missing}") from None
        except (WgslError, CompileError) as error:
            line = error.line if isinstance(error, WgslError) or not written.is_wgsl else 0
            if prints.NAME not in watched.excerpt(line) and not written.places:
                _unwatched(source, f"it cannot be instrumented: {error.message}")
                return None
            fix = f"\n  fix: {error.fix}" if isinstance(error, WgslError) and error.fix else ""
            place = watched.place(line) or source.label
            raise Error(
                f"{place}: {error.message}\n  in {source.label}, when debugging{fix}"
            ) from None


def _kept(library: Library, op: str, step: Step) -> bytes:
    """What a package holds of a shader for debugging, if anything."""
    try:
        return (Path(library.folder).parent / "shaders" / op / f"{step.name}.{SUFFIX}").read_bytes()
    except OSError:
        return b""


def _unwatched(source: PipelineSource, reason: str) -> None:
    warnings.warn(f"{source.label} prints and reports nothing, as {reason}", stacklevel=2)
