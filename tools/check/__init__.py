"""Checking every variant against its op's reference. docs/checking.md tells how."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.tools.generate import BUILTIN, require_fresh
from shaderloom.tools.library import Named, Source, open_library
from shaderloom.tools.profiles import read_profile

from .absent.survey import run_as
from .options import FEW_VARIANTS, Options, Progress, select
from .plans import EFFORTS
from .report import Outcome, Report
from .sanitizing import Sanitizer, Verdict
from .saved import save_all
from .session import Session
from .subjects import Subject
from .trials import Bench


def check(
    specs: str | os.PathLike[str] | None = None,
    *,
    library: Named = None,
    op: str | Sequence[str] | None = None,
    variant: str | Sequence[str] | None = None,
    backend: str | None = None,
    device: Device | None = None,
    effort: str | None = None,
    seed: int = 0,
    sample: bool = False,
    profile: str | os.PathLike[str] | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Report:
    """Run variants against their references, and raise `Error` with the report if one fails.

    Args:
        specs: A folder of specs. The built-in library by default.
        library: The package generated from `specs`, as a module or a folder. With it, no
            compiler is needed; without it, the specs are built into the cache.
        op: Only the ops with this name, or one of these names. A name may hold `*`.
        variant: Only the variants with this name or key, or one of these. A name may hold `*`.
        backend: "vulkan" or "wgpu". Each one that is available by default.
        device: An open device to use, in place of `backend`.
        effort: "quick" or "thorough". The default is thorough, except for over 32 variants on
            a software driver.
        seed: Another one gives other cases and data.
        sample: Only a seeded sample of the variants, which covers every kernel of every op, and
            every axis value of every template.
        profile: The name or the file of a device that is not here, to check for in place of any
            that is.
        save: The folder to save failures in, for `shaderloom replay`. One in the cache by default.
    """
    __tracebackhide__ = True
    options = Options(op=op, variant=variant, effort=effort, seed=seed, sample=sample, save=save)
    if profile is None:
        report = run(source_of(specs, library), options, device or backend)
    elif device or backend:
        raise Error("a profile stands in for a device\n  fix: leave out `device` and `backend`")
    else:
        report = run_as(read_profile(profile), source_of(specs, library), options)
    if report.failed:
        raise Error(str(report))
    return report


def source_of(specs: str | os.PathLike[str] | None, library: Named) -> Source:
    """The package to run, with the specs that it was generated from."""
    source = open_library(specs if library is None else library)
    if specs is None:
        return source
    if library is None and source.specs is None:
        fix = f"name the specs, as in `shaderloom check SPECS --library {specs}`"
        raise Error(f"{specs} is a generated package, which holds no references\n  fix: {fix}")
    if library is not None or source.specs == BUILTIN:
        require_fresh(Path(specs), Path(source.library.folder).parent)
    return Source(source.package, Path(specs).resolve())


def run(
    source: Source,
    options: Options,
    where: Device | str | None,
    progress: Progress = lambda device, outcomes: None,
) -> Report:
    """Check on an open device, on a backend, or else on each backend that is available."""
    chosen = select(source, options)
    outcomes: list[Outcome] = []
    gaps: dict[str, list[str]] = {}
    notes: list[str] = []
    failed: dict[Subject, Verdict] = {}
    variants = [subject.variant for group in chosen for subject in group]
    if where is None and variants and all(map(source.library.lacks_spirv, variants)):
        where = "wgpu"
        notes.append("vulkan was not checked, as these variants have no SPIR-V")
    with ExitStack() as stack:
        for device in open_devices(where, stack, notes):
            many = device.info.kind == "cpu" and sum(map(len, chosen)) > FEW_VARIANTS
            level = EFFORTS[options.effort or ("quick" if many else "thorough")]
            sanitizer = Sanitizer(device.info, source, level, options.seed, failed=failed)
            session = Session(Bench(device), source, level, options.seed, sanitizer)
            for group in session.sample(chosen) if options.sample else chosen:
                outcomes += (found := list(session.check(group)))
                progress(device.info, found)
            for call in session.uncovered():
                gaps.setdefault(call, []).append(device.info.backend)
    uncovered = (f"{call} on {' and '.join(backends)}" for call, backends in gaps.items())
    outcomes, unsaved = save_all(outcomes, source, options.save)
    return Report(tuple(outcomes), tuple(uncovered), (*notes, *unsaved))


def open_devices(
    where: Device | str | None, stack: ExitStack, notes: list[str], *, debug: bool = False
) -> Iterator[Device]:
    """Open each backend in turn, with validation where it is installed."""
    if isinstance(where, Device):
        yield where
        return
    adapter = None if os.environ.get("SHADERLOOM_ADAPTER") else 0
    missing = []
    for backend in BACKENDS if where is None else [where]:
        try:
            device = Device(backend, adapter=adapter, validate=True, debug=debug)
        except Error:
            try:
                device = Device(backend, adapter=adapter, debug=debug)
            except Error as error:
                missing.append(f"{backend} is not available: {error}")
                continue
            notes.append(f"{backend} ran without validation layers")
        yield stack.enter_context(device)
    if len(missing) == (len(BACKENDS) if where is None else 1):
        raise Error("\n".join(missing))
    notes += missing
