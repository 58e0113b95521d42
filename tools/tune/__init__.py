"""Finding each call's fastest variant on a device, and keeping it. docs/tuning.md tells how."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from statistics import median

from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.tuning import store
from shaderloom.runtime.tuning.folders import table_path
from shaderloom.tools.check import source_of
from shaderloom.tools.check.oracle import BadReference, Undefined
from shaderloom.tools.check.session import describe
from shaderloom.tools.generate import as_user_error
from shaderloom.tools.library import Named, Source, open_library

from . import timing
from .catalog import Catalog
from .report import Report, Result
from .search import Search
from .targets import Job, Target, jobs

BUDGET = 60.0


def tune(
    *targets: Target,
    device: Device | None = None,
    budget: float = BUDGET,
    specs: str | os.PathLike[str] | None = None,
    library: Named = None,
    candidates: str | os.PathLike[str] | None = None,
) -> Report:
    """Find the fastest variant of each call, and have the device use it from now on.

    Args:
        targets: Graphs, at their latest shapes; ONNX files; or calls, such as
            "matmul 512x256 256x128 f16".
        device: By default a graph's own, or else the best one.
        budget: The seconds after which nothing new is tried.
        specs: The folder of specs of your own kernels, for their references and candidates.
        library: The package generated from `specs`. With it, no compiler is needed.
        candidates: A folder that `shaderloom tune --build-only` wrote.
    """
    if not targets:
        raise Error("name what to tune: a graph, an .onnx file, or an op and its shapes")
    source = source_of(specs, library)
    with ExitStack() as stack:
        device = device or next((t.device for t in targets if isinstance(t, Graph)), None)
        device = device or stack.enter_context(Device(libraries=source.extensions))
        return run(targets, device, source, budget, candidates)


@contextmanager
def catalog_of(
    source: Source, prepared: str | os.PathLike[str] | None, backend: str = "vulkan"
) -> Iterator[Catalog]:
    if prepared is not None and not Path(prepared).is_dir():
        fix = f"make it with `shaderloom tune OP --build-only {prepared}`"
        raise Error(f"{prepared}: there is no such folder of candidates\n  fix: {fix}")
    with tempfile.TemporaryDirectory() as work, as_user_error():
        folder = None if prepared is None else Path(prepared).absolute()
        yield Catalog([source, open_library(None)], Path(work), folder, backend)


def checked_folder(device: Device, budget: float) -> Path:
    """The folder that a run writes to, provided that the device and the budget allow a run."""
    if not isinstance(budget, Real) or not 0 < budget < float("inf"):
        raise Error(f"the budget is a number of seconds above 0, not {budget!r}")
    if not isinstance(device, Device):
        raise Error(f"`device` is an sl.Device, not {device!r}")
    if device.context.tuning_folder is None:
        raise Error("this device was opened with tuning=False, so it has no table to write")
    timing.require_timestamps(device)
    return device.context.tuning_folder


def run(
    targets: Sequence[Target],
    device: Device,
    source: Source,
    budget: float,
    prepared: str | os.PathLike[str] | None,
    progress: Callable[[Result], None] = lambda result: None,
) -> Report:
    folder = checked_folder(device, budget)
    deadline = timing.now() + budget
    with catalog_of(source, prepared, device.info.backend) as catalog, device.context.session():
        tuner = _Tuner(device, folder, catalog, jobs(targets, device, source))
        return tuner.run(deadline, progress)


class _Tuner:
    def __init__(self, device: Device, folder: Path, catalog: Catalog, work: list[Job]) -> None:
        self._device, self._folder = device, folder
        self._searches = {job: Search(device, catalog, job.library, job.default) for job in work}
        self._seconds = {job: self._baseline(job) for job in work}
        self._notes: dict[Job, str] = {}
        # A call that is never reached must not be given a neighbour's winner, untimed.
        self._saved = store.save(folder, device.info, unmeasured=[job.entry for job in work])
        self._reload()

    def run(self, deadline: float, progress: Callable[[Result], None]) -> Report:
        """Give each call the share of what is left that it has of the GPU's time."""
        cost = {job: job.count * seconds for job, seconds in self._seconds.items()}
        order = sorted(cost, key=lambda job: -cost[job])
        waiting = [job for job in order if self._searchable(job)]
        shown: set[Job] = set()
        while waiting:
            for index, job in enumerate(waiting):
                left = deadline - timing.now()
                if left <= 0 and (job is not waiting[0] or self._searches[job].verdict):
                    break
                share = cost[job] / sum(cost[later] for later in waiting[index:])
                self._search(job, timing.now() + left * share)
                if not self._searches[job].pending:
                    shown.add(job)
                    progress(self._result(job))
            waiting = [job for job in waiting if job not in shown and timing.now() < deadline]
        for job in order:
            if job not in shown:
                progress(self._result(job))
        path = table_path(self._folder, self._device.info)
        return Report(tuple(map(self._result, order)), str(path) if self._saved else None)

    def _baseline(self, job: Job) -> float:
        call, subject = job.default.call, self._searches[job].subject
        rig = timing.Rig(self._device, call, timing.random_inputs(subject, call))
        with rig.watch(job.default) as watch:
            return median(watch() for _ in range(3))

    def _searchable(self, job: Job) -> bool:
        search = self._searches[job]
        if search.subject is None:
            self._notes[job] = (
                "no spec with a reference was named, so no alternative can be checked"
            )
        elif not search.has_alternatives:
            self._notes[job] = "nothing else serves this call"
        return job not in self._notes

    def _search(self, job: Job, deadline: float) -> None:
        search = self._searches[job]
        try:
            search.run(deadline)
        except (Undefined, BadReference) as error:
            self._notes[job] = f"no alternative can be checked: {error}"
            search.pending.clear()
        if not search.pending:
            search.close()
        if self._saved and (verdict := search.verdict):
            entry, folder = replace(job.entry, default_us=_us(verdict.default_seconds)), None
            if winner := verdict.winner:
                variant = winner.choice.variant
                folder = Path(variant.steps[0].folder) if variant.steps[0].folder else None
                entry = replace(
                    entry,
                    variant=variant.name,
                    key=f"{variant.key:016x}",
                    workgroups=timing.workgroups_of(winner.choice),
                    extension=winner.choice.library is not job.library,
                    stored=folder.name if folder else None,
                    winner_us=_us(winner.seconds),
                )
            self._saved = store.save(self._folder, self._device.info, [entry], variant=folder)
            self._reload()

    def _reload(self) -> None:
        if self._saved:
            self._device.context.load_tuning()

    def _result(self, job: Job) -> Result:
        search = self._searches[job]
        verdict, tally = search.verdict, search.tally
        winner = verdict.winner if verdict else None
        notes = [f"{count} {reason}" for reason, count in tally.skipped.items()]
        if job in self._notes:
            notes.append(self._notes[job])
        elif search.pending:
            notes.append(f"the budget left up to {len(search.pending)} untried")
        return Result(
            describe(job.default.call),
            job.count,
            job.default.variant.name,
            verdict.default_seconds if verdict else self._seconds[job],
            timing.label(winner.choice) if winner else None,
            winner.seconds if winner else None,
            tally.timed,
            tuple(tally.wrong),
            "; ".join(notes),
        )


def _us(seconds: float) -> float:
    return round(seconds * 1e6, 2)
