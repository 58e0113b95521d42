"""A graph's working memory. Tensors whose lives do not overlap share a buffer or a texture.

A dispatch may not bind one buffer both read-only and writable, so tensors share whole resources,
never parts of one. All the plans of a graph draw on the same slots.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from operator import attrgetter

from shaderloom.runtime.errors import OutOfMemory
from shaderloom.runtime.formats import Form, TextureType
from shaderloom.runtime.tensors.memory import GROWTH, Kind, Memory, fits

from .tasks import ArenaSlot, Block

_TRIES = 32  # a block looks at this many slots from each end, so planning stays linear
_MOVES = 8  # and at this many of the largest, for a block that it could displace
_MOST_WASTE = 4  # how far past both its old and its new contents a texture's box may stretch
_FIRST, _LAST = attrgetter("first"), attrgetter("last")


@dataclass(eq=False, slots=True)
class Claim:
    """A slot as one plan would use it."""

    slot: ArenaSlot
    kind: Kind
    least: Kind  # with no room to grow
    blocks: list[Block] = field(default_factory=list)  # in order of time

    def clashes(self, block: Block) -> slice:
        """Those of its blocks that live while this one does."""
        start = bisect_left(self.blocks, block.first, key=_LAST)
        return slice(start, bisect_right(self.blocks, block.last, start, key=_FIRST))

    def admit(self, block: Block, form: Form) -> bool:
        where = self.clashes(block)
        if where.start < where.stop or not fits(form, self.least):
            return False
        self.blocks.insert(where.start, block)
        block.home = self.slot
        return True


class Arena:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._slots: list[ArenaSlot] = []

    def assign(self, blocks: Mapping[Block, Form], growth: int = GROWTH) -> list[Claim]:
        """Give each block a slot, the largest first. Returns the claims that need new storage."""
        spare: dict[TextureType | None, list[ArenaSlot]] = {}
        for slot in sorted(self._slots, key=lambda slot: _volume(_kind(slot))):
            spare.setdefault(_pool(_kind(slot)), []).append(slot)
        claims: dict[TextureType | None, list[Claim]] = {}
        for block, form in sorted(blocks.items(), key=lambda item: -item[1].nbytes):
            pool = form.texture
            taken = claims.setdefault(pool, [])
            near = taken if len(taken) <= 2 * _TRIES else taken[:_TRIES] + taken[-_TRIES:]
            if any(claim.admit(block, form) for claim in near):
                continue
            if not _displace(block, taken[:_MOVES], blocks):
                taken.append(self._claim(form, spare.get(pool, []), growth))
                taken[-1].blocks.append(block)
                block.home = taken[-1].slot
        every = (claim for taken in claims.values() for claim in taken)
        return [
            claim for claim in every if not claim.slot.storage or claim.kind != _kind(claim.slot)
        ]

    def grow(self, claims: Iterable[Claim]) -> set[ArenaSlot]:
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

    def keep(self, slots: set[ArenaSlot]) -> None:
        """Let go of all the others."""
        self._slots = [slot for slot in self._slots if slot in slots]

    def _claim(self, form: Form, spare: list[ArenaSlot], growth: int) -> Claim:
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
        return Claim(ArenaSlot(), exact, exact)


def _displace(block: Block, claims: list[Claim], forms: Mapping[Block, Form]) -> bool:
    """House a block where only one other is in its way, and that one can move."""
    for claim in claims:
        where = claim.clashes(block)
        if where.stop - where.start == 1 and fits(forms[block], claim.least):
            occupant = claim.blocks[where.start]
            if any(other.admit(occupant, forms[occupant]) for other in claims):
                claim.blocks[where.start], block.home = block, claim.slot
                return True
    return False


def _kind(slot: ArenaSlot) -> Kind:
    assert slot.storage
    return slot.storage.kind


def _pool(kind: Kind) -> TextureType | None:
    return None if isinstance(kind, int) else kind[1]


def _volume(kind: Kind) -> int:
    return kind if isinstance(kind, int) else prod(kind[0])
