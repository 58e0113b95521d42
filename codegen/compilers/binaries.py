"""Source to checked WGSL, GLSL and SPIR-V, in parallel."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from dataclasses import dataclass

from shaderloom.codegen.errors import fail
from shaderloom.codegen.shader.raw import freezing, spirv
from shaderloom.codegen.shader.raw.interface import Unsupported
from shaderloom.codegen.shader.source import Source
from shaderloom.codegen.wgsl import WgslError, translate

from . import naga, shaderc
from .errors import CompileError, ToolMissing

_BATCH = 24


@dataclass(frozen=True)
class Binary:
    """A shader in every language. `wgsl` is None where GLSL was not to be translated."""

    wgsl: str | None
    glsl: str
    spirv: bytes | None  # None when compiling was not asked for
    workgroup_bytes: int


@dataclass(frozen=True)
class Failure:
    language: str  # of the text in which `line` is counted; "" for no text
    line: int
    cause: str
    fix: str = ""


@dataclass(frozen=True)
class Job:
    source: Source
    previous: Binary | None  # the last build's, whose SPIR-V still serves if its text does
    compile: bool


def build_all(jobs: Sequence[Job]) -> Iterator[tuple[str, Binary | Failure]]:
    """Each job's result, by shader name, as it is ready."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = -(-len(jobs) // _BATCH)
    if count < 2 or cores < 2:
        for start in range(0, len(jobs), _BATCH):
            yield from _build_batch(jobs[start : start + _BATCH]).items()
        return
    pool = _pool(min(cores, count, 16))
    try:
        for done in as_completed(pool.submit(_build_batch, jobs[i::count]) for i in range(count)):
            yield from done.result().items()
    except BrokenExecutor:
        cause = "a compiler crashed, or was killed for want of memory"
        raise fail(None, cause, "run again with fewer kernels, to find the one at fault") from None
    finally:
        pool.shutdown(cancel_futures=True)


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
    results: dict[str, Binary | Failure] = {}
    unproven = {
        job.source.name: job.source.wgsl
        for job in jobs
        if job.compile
        and job.source.is_wgsl
        and not (job.previous and job.previous.wgsl == job.source.wgsl)
    }
    try:
        for name, error in naga.validate(unproven).items() if unproven else ():
            results[name] = Failure("wgsl", error.line, error.message)
    except ToolMissing as missing:
        results = dict.fromkeys(unproven, _missing(missing))
    return {job.source.name: results.get(job.source.name) or _build(job) for job in jobs}


def _missing(error: ToolMissing) -> Failure:
    return Failure("", 0, f"building it needs {error.tool}, which was not found", error.fix)


def _build(job: Job) -> Binary | Failure:
    source, glsl, shared = job.source, job.source.glsl, 0
    wgsl = None
    if glsl is None:
        foreign = dict([source.foreign]) if source.foreign else {}
        try:
            translation = translate(
                source.wgsl, foreign=foreign, extensions=source.extensions, settled=source.settled
            )
        except WgslError as error:
            return Failure("wgsl", error.line, error.message, error.fix)
        glsl = source.header + translation.glsl.replace(f"{source.header}\n", "", 1)
        wgsl = translation.wgsl if source.is_wgsl else None
        shared = translation.workgroup_bytes
    # What the compilers made of the same text stands, whichever versions are here now.
    previous = job.previous if job.previous and job.previous.glsl == glsl else None
    code = previous.spirv if previous else None
    try:
        if code is None and job.compile:
            code = shaderc.compile_glsl(glsl, source.vulkan)
    except ToolMissing as missing:
        return _missing(missing)
    except CompileError as error:
        return _refused(source, glsl, error)
    if code is None or (source.is_wgsl and not source.constants and not source.sides):
        return Binary(wgsl, glsl, code, shared)
    module = spirv.Module(code)
    try:
        given, kinds = _constants(source, module)
    except Unsupported:  # binding it to its spec tells the author
        return Binary(wgsl, glsl, code, shared)
    known = {number: bits for number, bits in given.items() if bits is not None}
    shared = module.workgroup_bytes(module.evaluate(known))
    if source.by_naga:
        wgsl = previous.wgsl if previous else None
        try:
            if wgsl is None and job.compile:
                wgsl = f"{source.header}\n{freezing.to_wgsl(module, given, kinds)}"
        except ToolMissing as missing:
            return _missing(missing)
        except CompileError as error:
            return Failure("", 0, error.message, "without `wgsl: true`, it runs on Vulkan alone")
    return Binary(wgsl, glsl, code, shared)


def _refused(source: Source, glsl: str, error: CompileError) -> Failure:
    if source.glsl is not None:
        return Failure("glsl", error.line, error.message)
    if source.foreign:
        before = glsl[: glsl.find(source.foreign[1].strip())].count("\n")
        blank = source.foreign[1][: -len(source.foreign[1].lstrip())].count("\n")
        return Failure("glsl", error.line - before + blank, error.message)
    cause = f"shaderc refuses the GLSL translated from this WGSL: {error.message}"
    return Failure("", 0, cause, "this is a fault in shaderloom; please report it")


def _constants(
    source: Source, module: spirv.Module
) -> tuple[dict[int, int | None], dict[int, str]]:
    """By id, the bits that the spec gives each constant, and the types of those that are set."""
    if source.foreign:
        return {}, {}
    found = module.interface()
    sides = dict(zip(found.workgroup_ids, source.sides or found.workgroup, strict=True))
    given, kinds = {}, {}
    for constant in found.constants:
        keys = [key for key in (str(constant.id), constant.name) if key in source.constants]
        if keys or constant.id in sides:
            value = source.constants[keys[0]] if keys else sides[constant.id]
            known = isinstance(value, int | float)
            given[constant.id] = freezing.bits(float(value or 0), constant.type) if known else None
            kinds[constant.id] = constant.type
    return given, kinds
