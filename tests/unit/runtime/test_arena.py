"""Which of a plan's blocks share a slot."""

from itertools import combinations
from random import Random

from export_harness import WEBGPU

from shaderloom.runtime.formats import LAYOUTS, Form
from shaderloom.runtime.graph.arena import Arena
from shaderloom.runtime.graph.tasks import Block
from shaderloom.runtime.tensors.memory import Memory, fits


class Backend:
    info = WEBGPU


def assign(lives):
    blocks = {Block(form, None, first, last): form for first, last, form in lives}
    return list(blocks), Arena(Memory(Backend())).assign(blocks)


def test_a_block_moves_aside_rather_than_let_a_smaller_one_take_a_new_slot():
    lives = [(0, 0, 64), (0, 1, 32), (2, 3, 16), (1, 2, 8)]
    _, claims = assign((a, b, Form((size,), "f32", "row_major")) for a, b, size in lives)
    assert [claim.kind for claim in claims] == [256, 128]


def test_blocks_fit_their_slots_and_never_meet_in_one():
    random = Random(0)
    for _ in range(100):
        lives = []
        for first in random.choices(range(20), k=30):
            form = Form(tuple(random.choices(range(1, 9), k=3)), "f32", random.choice([*LAYOUTS]))
            lives.append((first, first + random.randrange(5), form))
        blocks, claims = assign(lives)
        kinds = {claim.slot: claim.least for claim in claims}
        assert all(fits(block.form, kinds[block.home]) for block in blocks)
        for a, b in combinations(blocks, 2):
            assert a.home is not b.home or a.last < b.first or b.last < a.first
