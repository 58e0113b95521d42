"""A plan's commands as the backend holds them, split so that no submission runs for too long."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from shaderloom.runtime.backends.protocol import Command, Program
from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.launches import Dispatch
from shaderloom.runtime.dispatch.work import dispatch_cost
from shaderloom.runtime.faults import Labels

from .tasks import Group

#: A group and one of its dispatches. All the commands in a role have the same params and grid.
Role = tuple[Group, int]

#: How far a call's cost may grow in virtual resizes, before the submissions are weighed again.
_SLACK = 2


def resizable(group: Group) -> bool:
    """Whether to record a call so that its grid can change, which on Vulkan is indirect dispatch.

    That costs some GPU time, so it is only for calls that read a dynamic size or a scalar. Any
    other grid that changes makes a new plan, so False here trades encoding for direct dispatch.
    """
    return bool(group.reads)


class Programs:
    def __init__(
        self,
        context: Context,
        commands: Sequence[Command],
        roles: Sequence[Role],
        labels: Sequence[Labels],
        budget: int,
    ) -> None:
        self.parts: list[Program] = []
        context.memory.destroy_after(self, self.parts)
        self._device, self._budget = context.info, budget
        self._groups = [group for group, _ in roles]  # of each command
        self._costs = self._weigh()
        self._bounds = list(_split([self._costs[group] for group in self._groups], budget))
        self._members: dict[Role, list[tuple[Program, list[int]]]] = defaultdict(list)
        for start, end in self._bounds:
            members: dict[Role, list[int]] = defaultdict(list)
            for index, role in enumerate(roles[start:end]):
                members[role].append(index)
            groups = enumerate(self._groups[start:end])
            loose = frozenset(index for index, group in groups if resizable(group))
            self.parts.append(
                context.encoder.record(
                    commands[start:end], resizable=loose, labels=labels[start:end]
                )
            )
            for role, indices in members.items():
                self._members[role].append((self.parts[-1], indices))

    def update(self, role: Role, dispatch: Dispatch) -> None:
        for program, indices in self._members[role]:
            program.update_all(indices, dispatch.params, dispatch.grid)

    def outgrown(self, changed: Iterable[Group]) -> bool:
        """Whether new choices have made a submission too long, so that it must be split again."""
        costs, device = self._costs, self._device
        for group in changed:
            if group in costs and dispatch_cost(group.choice, device) > _SLACK * costs[group]:
                break
        else:
            return False
        self._costs = costs = self._weigh()
        return any(
            end - start > 1 and sum(map(costs.__getitem__, self._groups[start:end])) > self._budget
            for start, end in self._bounds
        )

    def _weigh(self) -> dict[Group, int]:
        return {group: dispatch_cost(group.choice, self._device) for group in set(self._groups)}


def _split(costs: Sequence[int], budget: int) -> Iterable[tuple[int, int]]:
    """The bounds of each submission."""
    starts, spent = [], float("inf")
    for index, cost in enumerate(costs):
        if (spent := spent + cost) > budget:
            starts.append(index)
            spent = cost
    return pairwise([*starts, len(costs)])
