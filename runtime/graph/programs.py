"""A plan's commands as the backend holds them, split so that no submission runs for too long."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from shaderloom.runtime.backends.protocol import Command, Program
from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.launches import Dispatch

from .tasks import Group

#: A submission's budget counts 1 for a dispatch, and 1 more for each this many bytes that it
#: binds for each of the device's multiprocessors.
SUBMISSION_BUDGET = 4096
_BYTES_AS_ONE_DISPATCH = 16 << 10

#: A group and one of its dispatches. All the commands in a role have the same params and grid.
Role = tuple[Group, int]


def resizable(group: Group) -> bool:
    """Whether to record a call so that its grid can change, which on Vulkan is indirect dispatch.

    That costs some GPU time, so it is only for calls that read a dynamic size or a scalar. Any
    other grid that changes makes a new plan, so False here trades encoding for direct dispatch.
    """
    return bool(group.reads)


class Programs:
    def __init__(
        self, context: Context, commands: Sequence[Command], roles: Sequence[Role], budget: int
    ) -> None:
        self._dropped = context.memory.dropped
        self.parts: list[Program] = []
        self._members: dict[Role, list[tuple[Program, list[int]]]] = defaultdict(list)
        for start, end in _split(commands, budget, context.info.multiprocessors):
            members: dict[Role, list[int]] = defaultdict(list)
            for index, role in enumerate(roles[start:end]):
                members[role].append(index)
            loose = frozenset(
                i for i, (group, _) in enumerate(roles[start:end]) if resizable(group)
            )
            self.parts.append(context.encoder.record(commands[start:end], resizable=loose))
            for role, indices in members.items():
                self._members[role].append((self.parts[-1], indices))

    def update(self, role: Role, dispatch: Dispatch) -> None:
        for program, indices in self._members[role]:
            program.update_all(indices, dispatch.params, dispatch.grid)

    def __del__(self) -> None:
        # A finalizer takes no lock and calls no driver.
        self._dropped.extend(self.parts)


def _split(commands: Sequence[Command], budget: int, cores: int) -> Iterable[tuple[int, int]]:
    """The bounds of each submission. Resources count whole, so they hold at any shape that fits."""
    unit, starts, spent = _BYTES_AS_ONE_DISPATCH * cores, [], float("inf")
    for index, command in enumerate(commands):
        cost = 1 + sum(resource.nbytes for resource in command.resources) // unit
        if (spent := spent + cost) > budget:
            starts.append(index)
            spent = cost
    return pairwise([*starts, len(commands)])
