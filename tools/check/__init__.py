"""Checking every variant against its op's reference. docs/checking.md tells how."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from shaderloom.codegen.errors import suggest
from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.dispatcher import matches
from shaderloom.runtime.errors import Error
from shaderloom.tools.generate import BUILTIN, require_fresh
from shaderloom.tools.library import Named, Source, open_library

from .plans import EFFORTS
from .report import Outcome, Report
from .session import Session
from .subjects import Subject, subjects
from .trials import Bench

_FEW_VARIANTS = 32  # more than these get the quick effort on a CPU


def check(
    specs: str | os.PathLike[str] | None = None,
    *,
    library: Named = None,
    op: str | None = None,
    variant: str | None = None,
    backend: str | None = None,
    device: Device | None = None,
    effort: str | None = None,
    seed: int = 0,
) -> Report:
    """Run variants against their references, and raise `Error` with the report if one fails.

    Args:
        specs: A folder of specs. The built-in library by default.
        library: The package generated from `specs`, as a module or a folder. With it, no
            compiler is needed; without it, the specs are built into the cache.
        op: Only the ops with this name, which may hold `*`.
        variant: Only the variants with this name or key. A name may hold `*`.
        backend: "vulkan" or "wgpu". Each one that is available by default.
        device: An open device to use, in place of `backend`.
        effort: "quick" or "thorough". The default is thorough, except for over 32 variants on
            a software driver.
        seed: Another one gives other cases and data.
    """
    __tracebackhide__ = True
    report = run(source_of(specs, library), op, variant, device or backend, effort, seed)
    if report.having("failed"):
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
    op: str | None,
    variant: str | None,
    where: Device | str | None,
    effort: str | None,
    seed: int,
    progress: Callable[[DeviceInfo, list[Outcome]], None] = lambda device, outcomes: None,
    browser: bool = False,
) -> Report:
    if effort is not None and effort not in EFFORTS:
        raise Error(f"{effort!r} is not an effort: use {' or '.join(EFFORTS)}")
    if not isinstance(seed, int) or seed < 0:
        raise Error(f"the seed is a whole number, 0 or more, not {seed!r}")
    chosen = _select(source, op, variant)
    if browser:
        from .browser import run as in_browser

        return in_browser(source, chosen, effort, seed, progress)
    outcomes: list[Outcome] = []
    gaps: dict[str, list[str]] = {}
    notes: list[str] = []
    with ExitStack() as stack:
        for device in _devices(where, stack, notes):
            many = device.info.kind == "cpu" and sum(map(len, chosen)) > _FEW_VARIANTS
            level = EFFORTS[effort or ("quick" if many else "thorough")]
            session = Session(Bench(device), source, level, seed)
            for group in chosen:
                outcomes += (found := list(session.check(group)))
                progress(device.info, found)
            for call in session.uncovered():
                gaps.setdefault(call, []).append(device.info.backend)
    uncovered = (f"{call} on {' and '.join(backends)}" for call, backends in gaps.items())
    return Report(tuple(outcomes), tuple(uncovered), tuple(notes))


def _select(source: Source, op: str | None, variant: str | None) -> list[list[Subject]]:
    names = [name for name in source.ops if op is None or fnmatchcase(name, op)]
    if not names:
        raise Error(f"the library has no op `{op}`\n  fix: {suggest(op or '', source.ops)}")
    every = {name: source.library.variants(name) for name in names}
    if variant is not None:
        names = [name for name in names if any(matches(v, variant) for v in every[name])]
        if not names:
            fix = suggest(variant, [v.name for found in every.values() for v in found][:400])
            fix = fix if fix.startswith("did") else "`shaderloom list OP` gives their names"
            raise Error(f"no variant matches `{variant}`\n  fix: {fix}")
    groups = (
        [s for s in subjects(source, name) if variant is None or matches(s.variant, variant)]
        for name in names
    )
    return [group for group in groups if group]


def _devices(where: Device | str | None, stack: ExitStack, notes: list[str]) -> Iterator[Device]:
    """Open each backend in turn, with validation where it is installed."""
    if isinstance(where, Device):
        yield where
        return
    adapter = None if os.environ.get("SHADERLOOM_ADAPTER") else 0
    missing = []
    for backend in BACKENDS if where is None else [where]:
        try:
            device = Device(backend, adapter=adapter, validate=True)
        except Error:
            try:
                device = Device(backend, adapter=adapter)
            except Error as error:
                missing.append(f"{backend} is not available: {error}")
                continue
            notes.append(f"{backend} ran without validation layers")
        yield stack.enter_context(device)
    if len(missing) == (len(BACKENDS) if where is None else 1):
        raise Error("\n".join(missing))
    notes += missing
