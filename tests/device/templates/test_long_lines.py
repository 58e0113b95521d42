"""Lines and windows that several threads or workgroups share, where their parts meet."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom import ops

LIMIT = 2**31 - 1
LINES = [((50_001,), 0), ((2, 5_003, 3), 1)]


@pytest.mark.parametrize(("shape", "axis"), LINES)
def test_a_running_sum_carries_from_part_to_part(device, shape, axis):
    x = np.random.default_rng(0).integers(-9, 10, shape)
    y = ops.cumsum(device.tensor(x), axis=axis, reverse=True, exclusive=True)
    assert "split" in y.variant
    np.testing.assert_array_equal(y.numpy(), np.flip(np.flip(x, axis).cumsum(axis), axis) - x)


@pytest.mark.parametrize(("shape", "axis"), LINES)
def test_a_tie_between_parts_goes_to_the_first_or_the_last(device, shape, axis):
    x = np.random.default_rng(0).integers(0, 300, shape).astype(np.float32)
    first = ops.argmax(device.tensor(x), axis=axis)
    last = ops.argmax(device.tensor(x), axis=axis, select_last_index=True)
    assert "split" in first.variant
    np.testing.assert_array_equal(first.numpy(), x.argmax(axis))
    np.testing.assert_array_equal(last.numpy(), shape[axis] - 1 - np.flip(x, axis).argmax(axis))


def test_an_overflow_is_judged_on_the_whole_line_and_not_on_a_part(device):
    x = np.zeros(50_001, np.int32)
    x[[0, 25_000, 25_001, -1]] = -LIMIT, LIMIT, LIMIT, -5
    total, sums = ops.checked_sum(device.tensor(x)), ops.checked_cumsum(device.tensor(x))
    assert "split" in total.variant
    assert "split" in sums.variant
    assert total.numpy() == sums.numpy()[-1] == LIMIT - 5
    x[-1] = 1
    assert ops.checked_cumsum(device.tensor(x), exclusive=True).numpy()[-1] == LIMIT
    for op in (ops.checked_sum, ops.checked_cumsum):
        with pytest.raises(sl.Error, match="does not fit"):
            op(device.tensor(x)).numpy()


@pytest.mark.parametrize("layout", ["row_major", "channels_last"])
def test_a_team_pools_a_whole_image(device, layout):
    x = -np.random.default_rng(0).uniform(1, 2, (2, 5, 33, 31)).astype(np.float32)
    tensor = device.tensor(x, layout=layout)
    largest, mean = ops.max_pool2d(tensor, (33, 31)), ops.avg_pool2d(tensor, (33, 31))
    np.testing.assert_array_equal(largest.numpy(), x.max((2, 3), keepdims=True))
    np.testing.assert_allclose(mean.numpy(), x.mean((2, 3), keepdims=True), rtol=1e-5)
