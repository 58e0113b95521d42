"""Host memory for what is read back, which is used again once its arrays are all dropped.

Fresh memory costs a page fault for every 4 KiB, which takes longer than the copy itself. The memory
is NumPy's and not the driver's, so a result outlives its device.
"""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from .protocol import Bytes

LEAST_BYTES = 128 << 10  # below this, the C library has warm memory of its own
POOL_BYTES = 256 << 20
POOL_BLOCKS = 128
#: Of a block's start and size. No page is larger, so a driver can pin a block and nothing else.
ALIGNMENT = 64 << 10


class Block:
    def __init__(self, nbytes: int) -> None:
        whole = np.empty(nbytes + ALIGNMENT, np.uint8)
        start = -whole.ctypes.data % ALIGNMENT
        self.memory = whole[start : start + nbytes]
        self.lent: Callable[[], object] = lambda: None  # the array that is over it, if any
        self.uses = 0
        self.pinned: Any = None  # the backend's buffer over it


class Results:
    """The blocks that were last used. One that is pushed out is left to the arrays over it."""

    def __init__(self, unpin: Callable[[Any], None] = lambda _: None) -> None:
        self._unpin = unpin
        self._blocks: list[Block] = []  # the latest used comes last
        self._forks = _forks

    def take(self, nbytes: int) -> tuple[Bytes, Block | None]:
        """A writable array that nothing else refers to, and the block that it starts, if any."""
        if not LEAST_BYTES <= nbytes <= POOL_BYTES // 2:
            return np.empty(nbytes, np.uint8), None
        if self._forks != _forks:
            self.clear()
        # Sixteen sizes to each doubling, so that near sizes share their blocks.
        size = nbytes + -nbytes % max(1 << nbytes.bit_length() - 5, ALIGNMENT)
        block = self._idle(size) or self._new(size)
        # NumPy makes this array the base of all its views, as it is not itself a view of an array.
        array = np.frombuffer(block.memory.data, np.uint8, nbytes)
        block.lent = weakref.ref(array)
        block.uses += 1
        self._blocks = [*(other for other in self._blocks if other is not block), block]
        return array, block

    def clear(self) -> None:
        while self._blocks:
            self._drop_oldest()
        self._forks = _forks

    def _idle(self, size: int) -> Block | None:
        for block in reversed(self._blocks):
            if block.memory.size == size and block.lent() is None:
                return block
        return None

    def _new(self, size: int) -> Block:
        held = sum(block.memory.size for block in self._blocks)
        while held + size > POOL_BYTES or len(self._blocks) >= POOL_BLOCKS:
            held -= self._drop_oldest()
        return Block(size)

    def _drop_oldest(self) -> int:
        block = self._blocks.pop(0)
        if block.pinned:
            self._unpin(block.pinned)
        return block.memory.size


_forks = 0


def _count_fork() -> None:
    """After a fork, an older kernel may move a page that is written from under the GPU."""
    global _forks
    _forks += 1


if sys.platform != "win32":
    os.register_at_fork(after_in_parent=_count_fork)
