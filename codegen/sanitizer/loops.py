"""Finding a loop that never ends. One that runs on is watched now and then for `progress`."""

from math import inf

from .findings import Endless, TooLong
from .machine import Machine
from .progress import Watch
from .threads import Mask

#: A loop is first watched when it has taken this many turns, and cost this much.
_FIRST_TURN, _FIRST_COST = 16, 20_000_000
#: It is endless if it has stalled ever since, and has reached both of these.
_LAST_TURN, _LAST_COST = 64, 500_000_000

_FIX = (
    "see that each turn moves towards the exit; an unsigned counter is never below 0, `n - 1u` "
    "wraps at 0, and `!=` can be stepped over"
)
_NO_WAITING = "; a thread cannot wait for another of its workgroup, nor for a later workgroup"


class Loop:
    """One entry into a loop."""

    __slots__ = ("_line", "_machine", "_next", "_start", "_turns", "_watch")

    def __init__(self, machine: Machine, line: int) -> None:
        self._machine, self._line, self._start = machine, line, machine.run.cost
        self._turns, self._next = 0, _FIRST_TURN
        self._watch: Watch | None = None

    def again(self, mask: Mask) -> None:
        """These threads go round once more."""
        self._turns += 1
        if self._turns < self._next:
            return
        machine, watch = self._machine, self._watch
        cost = machine.run.cost - self._start
        if watch:
            watch.turn += 1
            if watch.turn < watch.turns:
                return
            self.leave()
            if (left := watch.turns_left(mask.count)) < inf:
                if left * cost / self._turns > machine.launch.budget:
                    raise TooLong("it runs for too long")
                self._next = 4 * self._turns
                return
            waits = machine.groups > 1 and (watch.atomics or bool(machine.program.unordered))
            if waits or (self._turns >= _LAST_TURN and cost >= _LAST_COST):
                raise self._endless(mask, atomics=watch.atomics, waits=waits)
        if cost >= _FIRST_COST:
            self._watch = Watch(max(self._turns // 2, _FIRST_TURN), mask.count)
            machine.watches.append(self._watch)

    def leave(self) -> None:
        if self._watch:
            self._machine.watches.remove(self._watch)
            self._watch = None

    def _endless(self, mask: Mask, *, atomics: bool, waits: bool) -> Endless:
        machine = self._machine
        thread = machine.grid.name(int(machine.threads[mask.indices[0]]))
        cause = (
            f"this loop never ends: {thread} has taken {self._turns:,} turns, and what it tests "
            "either repeats, or is a billion away from changing"
        )
        found = Endless(machine.site(self._line), cause, _FIX + (_NO_WAITING if atomics else ""))
        found.waits = waits
        return found
