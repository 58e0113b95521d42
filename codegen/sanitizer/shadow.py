"""The accesses to one tensor or workgroup variable, kept for as long as they can race."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from shaderloom.runtime.formats import Array

from . import races
from .findings import Finding
from .races import Access, Race, Side
from .threads import Grid

_COLLECTIVE = 1 << 40  # added to a thread's number, it stands for all of that thread's subgroup


class Scope(IntEnum):
    """Which threads a barrier is for. Only the end of a dispatch is one for all."""

    SUBGROUP, WORKGROUP, DISPATCH = range(3)


class Shadow:
    """`describe` names the place at an offset. `barrier` is the call that would order accesses."""

    def __init__(
        self, grid: Grid, scopes: list[Scope], describe: Callable[[int], str], barrier: str
    ) -> None:
        self._grid, self._describe, self._barrier = grid, describe, barrier
        #: For each scope from the narrowest, the accesses since its last barrier.
        self._logs: dict[Scope, list[Access]] = {scope: [] for scope in scopes}

    def note(self, access: Access) -> None:
        for log in self._logs.values():
            log.append(access)

    def barrier(self, scope: Scope, waiting: Callable[[Array], Array] | None = None) -> None:
        """Raise any race so far, and forget the accesses of the threads that are `waiting`."""
        inner: Scope | None = None
        searched: list[Access] = []
        for level, log in self._logs.items():
            if level > scope:
                break
            # With no barrier at the narrower scope, its search has seen every pair.
            repeated = len(log) == len(searched) and all(map(_same, log, searched))
            if not repeated and (race := races.find(log, self._owners(inner))):
                raise self._finding(race)
            inner, searched = level, log
            self._logs[level] = _without(log, waiting) if waiting else []

    def _owners(self, inner: Scope | None) -> races.Owners:
        """Threads that a narrower barrier could have ordered count as one."""
        if inner is None:
            return lambda a: a.threads + _COLLECTIVE if a.collective else a.threads
        unit = self._grid.subgroup_of if inner == Scope.SUBGROUP else self._grid.group_of
        return lambda access: unit(access.threads)

    def _finding(self, race: Race) -> Finding:
        first, second = race.first, race.second
        cause = (
            f"a race on {self._describe(race.offset)}: {self._who(second)} {second.access.kind} "
            f"it, and {self._who(first)} {first.access.kind} it"
        )
        if first.thread // self._grid.size != second.thread // self._grid.size:
            fix = (
                "no barrier orders workgroups: give each its own elements, or use atomics or steps"
            )
        elif first.access is second.access:
            fix = "give each thread its own elements, or use atomics"
        else:
            cause += ", with no barrier between them"
            fix = f"put {self._barrier} between the two"
        if any(s.access.kind == "writes" and s.access.value is None for s in (first, second)):
            fix += "; a store to one component of a vector may rewrite all of it, as on Metal"
        return Finding(second.access.site, cause, fix, first.access.site)

    def _who(self, side: Side) -> str:
        name = self._grid.name(side.thread)
        return f"the subgroup of {name}" if side.access.collective else name


def _same(a: Access, b: Access) -> bool:
    return a is b


def _without(log: list[Access], waiting: Callable[[Array], Array]) -> list[Access]:
    kept = []
    for access in log:
        gone = waiting(access.threads)
        if not gone.any():
            kept.append(access)
        elif not gone.all():
            kept.append(access.only(np.flatnonzero(~gone)))
    return kept
