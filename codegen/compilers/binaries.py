"""Source to checked WGSL, GLSL and SPIR-V, in parallel."""

import multiprocessing
import os
import struct
import sys
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from shaderloom.codegen.errors import fail
from shaderloom.codegen.shader.raw import interface, spirv_interface
from shaderloom.codegen.shader.raw.interface import Unsupported
from shaderloom.codegen.shader.source import Source
from shaderloom.codegen.spirv import blocks, bounds, sizes, vendors
from shaderloom.codegen.spirv.module import Module
from shaderloom.codegen.wgsl import WgslError, contain, translate
from shaderloom.codegen.workgroup_memory import WorkgroupMemory

from . import naga, shaderc, spirv_to_wgsl
from .errors import CompileError, TooCostly, ToolMissing

#: The last line of GLSL whose SPIR-V gets bounds checks. As text, it is part of the key.
CHECKED_GLSL = "// shaderloom adds bounds checks to the SPIR-V of this shader (version 2).\n"
#: The line before it in a raw shader.
RAW_GLSL = "// shaderloom merges the blocks and sets in the SPIR-V of this shader (version 1).\n"
_BATCH = 24


@dataclass(frozen=True)
class Binary:
    """A shader in every language. `wgsl` is None where GLSL was not to be translated."""

    wgsl: str | None
    glsl: str
    spirv: bytes | None  # None when compiling was not asked for
    memory: WorkgroupMemory


@dataclass(frozen=True)
class Failure:
    language: str  # of the text in which `line` is counted; "" for no text
    line: int
    cause: str
    fix: str = ""
    final: bool = False  # it was slow to find, as it would be for each variant, so the build stops


@dataclass(frozen=True)
class Job:
    source: Source
    previous: Binary | None  # the last build's, whose SPIR-V still serves if its text does
    compile: bool
    spirv: bool = True  # False leaves out any SPIR-V that `previous` does not have


@dataclass(frozen=True)
class _Texts:
    wgsl: str | None
    glsl: str
    memory: WorkgroupMemory
    unchecked: str | None  # the WGSL before its bounds checks, in which a mistake reads as written


def build_all(jobs: Sequence[Job]) -> Iterator[tuple[str, Binary | Failure]]:
    """Each job's result, by shader name, as it is ready. None follows a `final` failure."""
    with closing(_batches(jobs)) as batches:
        for batch in batches:
            for name, result in batch.items():
                yield name, result
                if isinstance(result, Failure) and result.final:
                    return


def _batches(jobs: Sequence[Job]) -> Generator[dict[str, Binary | Failure], None, None]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = -(-len(jobs) // _BATCH)
    if count < 2 or cores < 2:
        for start in range(0, len(jobs), _BATCH):
            yield _build_batch(jobs[start : start + _BATCH])
        return
    others = set(multiprocessing.active_children())
    pool = _pool(min(cores, count, 16))
    try:
        for done in as_completed(pool.submit(_build_batch, jobs[i::count]) for i in range(count)):
            yield done.result()
    except BrokenExecutor:
        cause = "a compiler crashed, or was killed for want of memory"
        raise fail(None, cause, "run again with fewer kernels, to find the one at fault") from None
    except BaseException:  # such as Ctrl-C, which should not wait for the batches under way
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        raise
    pool.shutdown()


def _pool(workers: int) -> Executor:
    # Spawning would run the caller's script again, and forking is safe only before any thread or
    # driver has started.
    drivers = {"wgpu", "vulkan"} & sys.modules.keys()
    if sys.platform == "linux" and threading.active_count() == 1 and not drivers:
        return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _die_with_parent)
    return ThreadPoolExecutor(workers)


def _die_with_parent() -> None:
    """A worker of a killed build must not linger, holding the build's lock."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _build_batch(jobs: Sequence[Job]) -> dict[str, Binary | Failure]:
    """A shader that passes a compiler's limits is the last to get a result."""
    texts = {job.source.name: _translate(job.source) for job in jobs}
    invalid = _validate([job for job in jobs if job.compile and job.source.is_wgsl], texts)
    results: dict[str, Binary | Failure] = {}
    for job in jobs:
        name, text = job.source.name, texts[job.source.name]
        result = invalid.get(name) or (text if isinstance(text, Failure) else _compile(job, text))
        results[name] = result
        if isinstance(result, Failure) and result.final:
            break
    return results


def _translate(source: Source) -> _Texts | Failure:
    note = CHECKED_GLSL if source.checked else ""
    if source.glsl is not None:
        return _Texts(None, source.glsl + RAW_GLSL + note, WorkgroupMemory(), None)
    foreign = dict([source.foreign]) if source.foreign else {}
    options: dict[str, Any] = {
        "extensions": source.extensions,
        "uninitialized": source.uninitialized,
        "integer_dot": source.integer_dot,
    }
    try:
        written = final = translate(source.wgsl, foreign=foreign, **options)
        if source.checked and source.is_wgsl:
            final = translate(contain(source.wgsl), **options)
    except WgslError as error:
        return Failure("wgsl", error.line, error.message, error.fix)
    glsl = source.header + final.glsl.replace(f"{source.header}\n", "", 1)
    if source.foreign:
        return _Texts(None, glsl + note, final.memory, None)
    return _Texts(final.wgsl, glsl, final.memory, written.wgsl)


def _validate(jobs: Sequence[Job], texts: Mapping[str, _Texts | Failure]) -> dict[str, Failure]:
    """naga's verdict comes first, as it words a mistake better than the translator does."""
    unproven = {}
    for job in jobs:
        text = texts[job.source.name]
        if isinstance(text, Failure):
            unproven[job.source.name] = job.source.wgsl
        elif text.unchecked and not (job.previous and job.previous.wgsl == text.wgsl):
            unproven[job.source.name] = text.unchecked
    errors = naga.validate(unproven) if unproven else {}
    return {
        name: Failure("wgsl", error.line, error.message)
        for name, error in errors.items()
        if not (isinstance(texts[name], Failure) and naga.is_own_gap(error))
    }


def _missing(error: ToolMissing) -> Failure:
    return Failure("", 0, f"building it needs {error.tool}, which was not found", error.fix)


def compile_glsl(glsl: str, vulkan: str, *, trusted: bool) -> bytes:
    """The SPIR-V of a shader's final GLSL, rewritten as its last lines say."""
    code = shaderc.compile_glsl(glsl, vulkan, trusted=trusted)
    if glsl.removesuffix(CHECKED_GLSL).endswith(RAW_GLSL):
        code = blocks.merge(vendors.lower(code))
    return checked_spirv(code) if glsl.endswith(CHECKED_GLSL) else code


def checked_spirv(code: bytes) -> bytes:
    try:
        members = spirv_interface.read(Module(code)).members
    except Unsupported:  # it will never run: binding it to its spec tells the author
        return code
    return bounds.contain(code, struct.calcsize(interface.packing(members)))


def _compile(job: Job, texts: _Texts) -> Binary | Failure:
    source, wgsl, glsl = job.source, texts.wgsl, texts.glsl
    # What the compilers made of the same text stands, whichever versions are here now.
    previous = job.previous if job.previous and job.previous.glsl == glsl else None
    code = previous.spirv if previous else None
    try:
        if code is None and job.compile and job.spirv:
            code = compile_glsl(glsl, source.vulkan, trusted=source.trusted or source.is_wgsl)
    except ToolMissing as missing:
        return _missing(missing)
    except TooCostly as error:
        return Failure("", 0, error.message, final=True)
    except CompileError as error:
        return _refused(source, glsl, error)
    if code is None or source.is_wgsl:
        return Binary(wgsl, glsl, code, _memory(source, texts.memory))
    module = Module(code)
    try:
        if source.by_naga:
            wgsl = previous.wgsl if previous else None
            if wgsl is None and job.compile:
                given, kinds = _constants(source, module)
                wgsl = f"{source.header}\n{spirv_to_wgsl.to_wgsl(module, given, kinds)}"
    except Unsupported:  # binding it to its spec tells the author
        pass
    except ToolMissing as missing:
        return _missing(missing)
    except CompileError as error:
        return Failure("", 0, error.message, "without `wgsl: true`, it runs on Vulkan alone")
    return Binary(wgsl, glsl, code, _memory(source, sizes.workgroup_memory(module)))


def _memory(source: Source, memory: WorkgroupMemory) -> WorkgroupMemory:
    """A built-in kernel's own conditions keep its arrays' lengths above 0."""
    return memory if source.trusted else memory.guarded()


def _refused(source: Source, glsl: str, error: CompileError) -> Failure:
    if source.glsl is not None:
        return Failure("glsl", error.line, error.message)
    if source.foreign:
        before = glsl[: glsl.find(source.foreign[1].strip())].count("\n")
        blank = source.foreign[1][: -len(source.foreign[1].lstrip())].count("\n")
        return Failure("glsl", error.line - before + blank, error.message)
    cause = f"shaderc refuses the GLSL translated from this WGSL: {error.message}"
    return Failure("", 0, cause, "this is a fault in shaderloom; please report it")


def _constants(source: Source, module: Module) -> tuple[dict[int, int | None], dict[int, str]]:
    """By id, the bits that the spec gives each constant, and the types of those that are set."""
    if source.foreign:
        return {}, {}
    found = spirv_interface.read(module)
    sides = dict(zip(found.workgroup_ids, source.sides or found.workgroup, strict=True))
    given, kinds = {}, {}
    for constant in found.constants:
        keys = [key for key in (str(constant.id), constant.name) if key in source.constants]
        if keys or constant.id in sides:
            value = source.constants[keys[0]] if keys else sides[constant.id]
            known = isinstance(value, int | float)
            given[constant.id] = (
                spirv_to_wgsl.bits(float(value or 0), constant.type) if known else None
            )
            kinds[constant.id] = constant.type
    return given, kinds
