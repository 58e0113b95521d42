"""A plan's commands as the backend holds them, split so that no submission runs for too long."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ..backends.protocol import Command, Extent, Program
from .tasks import Group

if TYPE_CHECKING:
    from ..device import Device

#: A submission's budget counts 1 for a dispatch, and 1 more for each this many bytes that it
#: binds for each of the device's multiprocessors.
SUBMISSION_BUDGET = 4096
_BYTES_AS_ONE_DISPATCH = 16 << 10


def resizable(group: Group) -> bool:
    """Whether to record a call so that its grid can change, which on Vulkan is indirect dispatch.

    That costs some GPU time, so it is only for calls that read a dynamic size or a scalar. Any
    other grid that changes makes a new plan, so False here trades encoding for direct dispatch.
    """
    return bool(group.reads)


class Programs:
    def __init__(
        self, device: "Device", commands: Sequence[Command], changing: Sequence[bool], budget: int
    ) -> None:
        self._dropped = device._memory.dropped
        self.parts: list[Program] = []
        #: For each command, the `update` of its program and its index there.
        self.updates: list[tuple[Callable[[int, bytes, Extent], None], int]] = []
        unit = _BYTES_AS_ONE_DISPATCH * device.info.multiprocessors
        starts, spent = [], float("inf")
        for index, command in enumerate(commands):
            cost = 1 + sum(resource.nbytes for resource in command.resources) // unit
            if (spent := spent + cost) > budget:
                starts.append(index)
                spent = cost
        for start, end in zip(starts, [*starts[1:], len(commands)], strict=False):
            loose = frozenset(index - start for index in range(start, end) if changing[index])
            self.parts.append(device._backend.record(commands[start:end], resizable=loose))
            update = self.parts[-1].update
            self.updates += [(update, index) for index in range(end - start)]
        device._encodes += len(commands)

    def __del__(self) -> None:
        # A finalizer takes no lock and calls no driver.
        self._dropped.extend(self.parts)
