"""What the checker's random data does not reach in the ops that sort and draw."""

import numpy as np
import pytest

import shaderloom as sl


@pytest.mark.parametrize(("variant", "length"), [("short", 100), ("lines", 5000), ("split", 5000)])
def test_topk_ranks_ties_infinities_and_nan(device, rng, variant, length):
    x = rng.choice(np.float32([0.0, -0.0, 1, np.inf, -np.inf]), (2, length))
    x[0, [7, 70]], x[1] = np.nan, 3
    values, indices = sl.ops.topk(device.tensor(x), 40, variant=f"topk_{variant}_f32")
    expected = np.argsort(-np.nan_to_num(x, nan=9, posinf=8), kind="stable")[:, :40]
    np.testing.assert_array_equal(indices.numpy(), expected)
    np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, expected, 1))


def test_random_numbers_are_those_of_threefry(device):
    """The words are the generator's published answer for a key and a counter of zeros."""
    state = device.tensor(np.zeros(3, np.uint32), dtype="u32")
    drawn = sl.ops.random_uniform(state, [2]).numpy()
    assert (drawn * 2**24).tolist() == [0x6B200159 >> 8, 0x99BA4EFE >> 8]
    assert state.numpy().tolist() == [0, 0, 1]
