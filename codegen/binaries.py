"""Source to checked WGSL, GLSL and SPIR-V, in parallel."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from . import naga, shaderc
from .shaders import Source
from .tools import CompileError, ToolMissing
from .wgsl import WgslError, translate

_BATCH = 24


@dataclass(frozen=True)
class Binary:
    """A shader in every language. `wgsl` is None where the template was GLSL."""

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
        and not job.source.foreign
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
    source = job.source
    foreign = dict([source.foreign]) if source.foreign else {}
    try:
        translation = translate(source.wgsl, foreign=foreign, extensions=source.extensions)
    except WgslError as error:
        return Failure("wgsl", error.line, error.message, error.fix)
    glsl = source.header + translation.glsl.replace(f"{source.header}\n", "", 1)
    spirv = job.previous.spirv if job.previous and job.previous.glsl == glsl else None
    try:
        if spirv is None and job.compile:
            spirv = shaderc.compile_glsl(glsl, source.vulkan)
    except ToolMissing as missing:
        return _missing(missing)
    except CompileError as error:
        if source.foreign:
            before = glsl[: glsl.find(source.foreign[1].strip())].count("\n")
            blank = source.foreign[1][: -len(source.foreign[1].lstrip())].count("\n")
            return Failure("glsl", error.line - before + blank, error.message)
        cause = f"shaderc refuses the GLSL translated from this WGSL: {error.message}"
        return Failure("", 0, cause, "this is a fault in shaderloom; please report it")
    return Binary(None if foreign else source.wgsl, glsl, spirv, translation.workgroup_bytes)
