"""Ordering dispatches into waves, which are those between two barriers.

A wave starts with the next dispatches in the graph's own order, up to the first that depends on one
of them. Later ones that are ready join it too, as far as that keeps the peak of memory down.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import chain
from typing import NamedTuple

import numpy as np

from shaderloom.runtime.dispatch.operands import bound_to

from .tasks import Block, Task

_HEADROOM = 1.25  # how far running work early may raise the peak of working memory
_LOOKAHEAD = 32  # a wave tries this many dispatches that are ready early, so planning stays linear


class Work(NamedTuple):
    """One dispatch of a task."""

    task: Task
    step: int  # its place among the dispatches of the task's choice
    reads: list[Block]
    writes: list[Block]


def waves(
    works: Sequence[Work], kept: Iterable[Block], nbytes: Callable[[Block], int]
) -> list[list[Work]]:
    """The same works, in waves. The blocks that are `kept` are needed after the last."""
    followers = _followers(works)
    waiting = [0] * len(works)
    for later in chain.from_iterable(followers):
        waiting[later] += 1
    live, born = _memory(works, kept, nbytes)
    limit = live.max(initial=0) * _HEADROOM
    ready = [index for index, count in enumerate(waiting) if not count]
    done, front, result = [False] * len(works), 0, []
    while ready:
        wave, passed = [], list[int]()
        while ready and len(passed) < _LOOKAHEAD:
            if (index := heappop(ready)) > front and born[index]:
                if live[front:index].max() + born[index] > limit:
                    passed.append(index)
                    continue
                live[front:index] += born[index]
            wave.append(index)
            done[index] = True
            while front < len(works) and done[front]:
                front += 1
        for later in chain.from_iterable(followers[index] for index in wave):
            waiting[later] -= 1
            if not waiting[later]:
                passed.append(later)
        for index in passed:
            heappush(ready, index)
        result.append([works[index] for index in wave])
    return result


def works_of(task: Task) -> Iterable[Work]:
    for step, dispatch in enumerate(task.group.choice.dispatches):
        work = Work(task, step, [], [])
        for binding in dispatch.step.bindings:
            if place := bound_to(dispatch, task.bound.get(binding.operand), binding.item):
                (work.writes if binding.writable else work.reads).append(place.block)
        yield work


def _followers(works: Sequence[Work]) -> list[set[int]]:
    """For each dispatch, the later ones that must wait for it. This keeps updates in order too."""
    followers: list[set[int]] = [set() for _ in works]
    writer: dict[Block, int] = {}
    readers: dict[Block, list[int]] = defaultdict(list)
    for index, work in enumerate(works):
        earlier = [writer[block] for block in (*work.reads, *work.writes) if block in writer]
        for block in work.writes:
            earlier += readers.pop(block, ())
            writer[block] = index
        for block in work.reads:
            readers[block].append(index)
        for other in earlier:
            followers[other].add(index)
    return followers


def _memory(
    works: Sequence[Work], kept: Iterable[Block], nbytes: Callable[[Block], int]
) -> tuple["np.ndarray[tuple[int], np.dtype[np.int64]]", list[int]]:
    """In the graph's own order, the bytes alive at each dispatch, and those that it adds."""
    first: dict[Block, int] = {}
    last: dict[Block, int] = {}
    for index, work in enumerate(works):
        for block in work.reads:
            first.setdefault(block, -1)  # an input, which is there from the start
        for block in (*work.reads, *work.writes):
            first.setdefault(block, index)
            last[block] = index
    last.update(dict.fromkeys(kept, len(works) - 1))
    changes, born = [0] * (len(works) + 1), [0] * len(works)
    for block, index in first.items():
        if block.home is None:
            size = nbytes(block)
            changes[max(index, 0)] += size
            changes[last[block] + 1] -= size
            if index >= 0:
                born[index] += size
    return np.cumsum(changes[:-1], dtype=np.int64), born
