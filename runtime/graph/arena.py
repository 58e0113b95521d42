"""A graph's working memory. Tensors whose lives do not overlap share a buffer or a texture.

A dispatch may not bind one buffer both read-only and writable, so tensors share whole resources,
never parts of one. All the plans of a graph draw on the same slots.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod

from ..errors import OutOfMemory
from ..layouts import Form
from ..memory import GROWTH, Kind, Memory, Storage, fits
from .tasks import Block

_TRIES = 32  # a block looks at this many slots from each end, so planning stays linear
_MOST_WASTE = 4  # how far past both its old and its new contents a texture's box may stretch


@dataclass(eq=False, slots=True)
class Slot:
    storage: Storage | None = None


@dataclass(eq=False, slots=True)
class Claim:
    """A slot as one plan would use it."""

    slot: Slot
    kind: Kind
    least: Kind  # with no room to grow
    lives: list[tuple[int, int]] = field(default_factory=list)

    def admit(self, block: Block) -> bool:
        lives = self.lives
        at = bisect_left(lives, (block.first, block.last))
        if at and lives[at - 1][1] >= block.first:
            return False
        if at < len(lives) and lives[at][0] <= block.last:
            return False
        lives.insert(at, (block.first, block.last))
        block.home = self.slot
        return True


class Arena:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._slots: list[Slot] = []

    def assign(self, blocks: Mapping[Block, Form], growth: int = GROWTH) -> list[Claim]:
        """Give each block a slot, the largest first. Returns the claims that need new storage."""
        spare: dict[str | None, list[Slot]] = {}
        for slot in sorted(self._slots, key=lambda slot: _volume(_kind(slot))):
            spare.setdefault(_pool(_kind(slot)), []).append(slot)
        claims: dict[str | None, list[Claim]] = {}
        for block, form in sorted(blocks.items(), key=lambda item: -item[1].nbytes):
            pool = form.dtype if form.extent else None
            taken = claims.setdefault(pool, [])
            near = taken if len(taken) <= 2 * _TRIES else taken[:_TRIES] + taken[-_TRIES:]
            if not any(fits(form, claim.least) and claim.admit(block) for claim in near):
                taken.append(self._claim(form, spare.get(pool, []), growth))
                taken[-1].admit(block)
        every = (claim for taken in claims.values() for claim in taken)
        return [
            claim for claim in every if not claim.slot.storage or claim.kind != _kind(claim.slot)
        ]

    def grow(self, claims: Iterable[Claim]) -> set[Slot]:
        """Allocate for these claims. Returns the slots whose storage was replaced."""
        replaced = set()
        for claim in claims:
            slot = claim.slot
            known, slot.storage = slot.storage is not None, None
            try:
                slot.storage = self._memory.take(claim.kind)
            except OutOfMemory:
                slot.storage = self._memory.take(claim.least)
            if known:
                replaced.add(slot)
            else:
                self._slots.append(slot)
        return replaced

    def keep(self, slots: set[Slot]) -> None:
        """Let go of all the others."""
        self._slots = [slot for slot in self._slots if slot in slots]

    def _claim(self, form: Form, spare: list[Slot], growth: int) -> Claim:
        """A slot that the plan has not used: one that fits, one that can grow, or a new one."""
        memory, near = self._memory, spare[: -2 * _TRIES - 1 : -1]
        for slot in near:
            if fits(form, kind := _kind(slot)):
                spare.pop(len(spare) - 1 - near.index(slot))
                return Claim(slot, kind, kind)
        exact = memory.kind(form)
        for slot in near:
            least = memory.grown(kind := _kind(slot), form, 1)
            if _volume(least) <= _MOST_WASTE * max(_volume(kind), _volume(exact)):
                spare.pop(len(spare) - 1 - near.index(slot))
                return Claim(slot, memory.grown(kind, form, growth), least)
        return Claim(Slot(), exact, exact)


def _kind(slot: Slot) -> Kind:
    assert slot.storage
    return slot.storage.kind


def _pool(kind: Kind) -> str | None:
    return None if isinstance(kind, int) else kind[1]


def _volume(kind: Kind) -> int:
    return kind if isinstance(kind, int) else prod(kind[0])
