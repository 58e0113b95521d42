"""Random graphs of moves, concats and a few kernels that follow views, against NumPy."""

import numpy as np
import pytest
from random_moves import SIZES, Builder

from shaderloom.runtime.formats import LAYOUTS


def check(device, seed, dtype, layout):
    builder = Builder(device, np.random.default_rng(seed), dtype, layout)
    while len(builder.pool) < 8:
        builder.grow()
    outputs = {str(n): builder.pool[n] for n in (-1, -2, int(builder.rng.integers(-7, 0)))}
    with builder.graph as graph:
        for name, (value, _) in outputs.items():
            graph.output(name, value)
        for turn in (*range(len(SIZES)), 0):
            results = graph.run({"x": builder.feeds[turn]})
            for name, (_, arrays) in outputs.items():
                note = f"seed {seed} at {SIZES[turn]}\n{graph.plan()}"
                np.testing.assert_array_equal(results[name], arrays[turn], note, strict=True)


@pytest.mark.parametrize("layout", ["row_major", "channels_last", "texture_channels"])
def test_random_movement_agrees_with_numpy(device, layout):
    for seed in range(4):
        check(device, [seed, len(layout)], "f32", layout)


@pytest.mark.parametrize("dtype", ["u8", "bf16", "bool"])
def test_random_movement_of_elements_that_share_words(device, dtype):
    for seed in range(2):
        check(device, [seed, len(dtype)], dtype, "row_major")


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_more_random_movement(device, layout):
    for seed in range(100, 108):
        check(device, [seed, len(layout)], "f32", layout)
