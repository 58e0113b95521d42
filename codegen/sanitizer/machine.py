"""One dispatch: its workgroups run in batches, and each batch on a machine of its own."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Protocol

import numpy as np

from shaderloom.runtime.formats import Array, Extent

from .findings import Endless, Finding, Site, TooLong, Unchecked
from .progress import Role, Watch
from .shadow import Scope, Shadow
from .threads import Grid, Mask

#: A poison that no real data is made of, so that a read of it can be told by its value.
TRACER = 0x7B

_BATCH_THREADS = 1 << 13
_BATCH_GROUPS = 256  # which bounds their workgroup memory
#: What an operation costs beyond its threads, counted in threads. A unit is about a nanosecond.
_OVERHEAD = 2000
#: How far a run may pass its budget, to finish watching a loop.
_GRACE = 10_000_000_000
#: A shader that trips the sanitizer up is reported as unchecked, and the check goes on.
_OWN_FAULTS = (AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True, kw_only=True)
class Launch:
    groups: Extent
    workgroup: Extent
    lanes: int  # in a subgroup
    tensors: Mapping[int, Any]  # a `memory.Tensor` for each binding, which is changed in place
    written: Collection[int]  # the bindings that are writable
    params: bytes
    constants: Mapping[int, float]
    poison: int = 0xFF  # the byte that fills whatever is undefined
    leftover: int | None = None  # another for workgroup memory that is not zeroed
    traced: bool = False  # look for the first read of `TRACER`
    contained: bool = False  # let races pass, and clamp stray accesses, to see only if it ends
    budget: float = float("inf")


@dataclass
class Run:
    """What a dispatch did."""

    cost: int = 0
    #: Where it used its subgroups, and where it read from a lane that was not there.
    subgroup_sites: dict[Site, None] = field(default_factory=dict)
    absent_lanes: dict[Site, None] = field(default_factory=dict)
    #: If it was traced, its first read of memory that nothing had written.
    unwritten: Finding | None = None


class Program(Protocol):
    """A shader, ready to run."""

    uses_subgroups: bool
    has_loops: bool
    has_subgroup_barriers: bool
    barriers: tuple[str, str]  # how its language orders workgroup memory, and storage
    #: Why races in storage cannot be told from synchronization in this shader, if so.
    unordered: str

    def execute(self, machine: "Machine") -> None: ...


class Machine:
    """Some whole workgroups, whose threads run in step."""

    def __init__(
        self, program: Program, launch: Launch, run: Run, groups: range, storage: dict[int, Shadow]
    ) -> None:
        self.program, self.launch, self.run, self.groups = program, launch, run, len(groups)
        self.grid = grid = Grid(launch.groups, launch.workgroup, launch.lanes)
        self.count = len(groups) * grid.size
        self.threads = np.arange(groups.start * grid.size, groups.stop * grid.size)
        self.everyone = Mask(np.ones(self.count, np.bool_), self.count)
        self.storage = storage  # by the `id` of the tensor
        self.shared: list[Shadow] = []
        self.calls: Site = ()
        self.watches: list[Watch] = []
        self._weight = self.count + _OVERHEAD

    def site(self, line: int) -> Site:
        return line, *self.calls

    def spend(self, operations: int) -> None:
        self.run.cost += operations * self._weight
        if (over := self.run.cost - self.launch.budget) > 0 and (over > _GRACE or not self.watches):
            raise TooLong("it runs for too long")

    def observe(self, key: Hashable, role: Role, mask: Mask, *values: Any) -> None:
        """Show an operation's two operands and its result to the loops that are watched."""
        kinds = "iuf" if role == "compares" else "iu"
        if all(isinstance(each, np.ndarray) and each.dtype.kind in kinds for each in values[:2]):
            a, b, result = (each if each.shape[-1] == 1 else mask.active(each) for each in values)
            for watch in self.watches:
                watch.observe((key, self.calls), role, a, b, result)

    def built_in(self, name: str) -> Array:
        return self.grid.built_in(name, self.threads)

    def shadow(self, describe: Callable[[int], str]) -> Shadow | None:
        """The shadow of a new workgroup variable."""
        if self.launch.contained:
            return None
        scopes = _scopes(self.program, Scope.WORKGROUP)
        self.shared.append(Shadow(self.grid, scopes, describe, self.program.barriers[0]))
        return self.shared[-1]

    def barrier(self, mask: Mask, line: int, scope: Scope, *, shared: bool, storage: bool) -> None:
        """The threads of each workgroup or subgroup wait for each other."""
        waiting = None
        if not mask.full:
            unit = self.grid.group_of if scope == Scope.WORKGROUP else self.grid.subgroup_of
            units = unit(self.threads) - unit(self.threads[:1])
            arrived = np.bincount(units[mask.bits], minlength=units[-1] + 1).astype(np.bool_)
            # A subgroup's barrier is for the lanes that are active.
            if scope == Scope.WORKGROUP and (missing := arrived[units] & ~mask.bits).any():
                thread = self.grid.name(int(self.threads[missing.argmax()]))
                cause = f"only some threads reach this barrier: {thread} does not"
                fix = "move it out of the branch or loop; in place of an early exit, guard the rest"
                raise Finding(self.site(line), cause, fix)

            def waiting(threads: Array) -> Array:
                found: Array = mask.bits[threads - self.threads[0]]
                return found

        for shadow in (
            *(self.shared if shared else ()),
            *(self.storage.values() if storage else ()),
        ):
            shadow.barrier(scope, waiting)


def _scopes(program: Program, widest: Scope) -> list[Scope]:
    narrowest = Scope.SUBGROUP if program.has_subgroup_barriers else Scope.WORKGROUP
    return [scope for scope in Scope if narrowest <= scope <= widest]


def run(program: Program, launch: Launch) -> Run:
    """Raises `Finding` at the first mistake, or `Unchecked`."""
    written = [launch.tensors[binding] for binding in launch.written]
    before = [tensor.data.copy() for tensor in written]
    try:
        batch = min(max(_BATCH_THREADS // prod(launch.workgroup), 1), _BATCH_GROUPS)
        return _in_batches(program, launch, batch)
    except Endless as endless:
        if not endless.waits:
            raise
    for tensor, data in zip(written, before, strict=True):
        tensor.data[:] = data
    return _in_batches(program, launch, 1)


def _in_batches(program: Program, launch: Launch, step: int) -> Run:
    grid, done = Grid(launch.groups, launch.workgroup, launch.lanes), Run()
    unwatched = program.unordered or launch.contained
    written = () if unwatched else [launch.tensors[binding] for binding in launch.written]
    scopes = _scopes(program, Scope.DISPATCH)
    storage = {id(t): Shadow(grid, scopes, t.describe, program.barriers[1]) for t in written}
    total = prod(launch.groups)
    for start in range(0, total, step):
        machine = Machine(program, launch, done, range(start, min(start + step, total)), storage)
        with np.errstate(all="ignore"):
            try:
                machine.spend(1)
                program.execute(machine)
            except _OWN_FAULTS as error:
                cause = f"the sanitizer failed on it, which is a fault in shaderloom: {error!r}"
                raise Unchecked(cause) from error
            finally:  # a race may be the cause of whatever else went wrong
                for shadow in machine.shared:
                    shadow.barrier(Scope.WORKGROUP)
        for shadow in storage.values():
            shadow.barrier(Scope.DISPATCH if start + step >= total else Scope.WORKGROUP)
    return done
