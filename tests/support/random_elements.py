"""Arrays that use every bit of a dtype, and comparisons that see every bit."""

import numpy as np

from shaderloom.runtime.formats import DTYPES


def any_bits(rng, dtype, *shape):
    """Random elements over the dtype's whole range. A float is finite and normal."""
    record = DTYPES[dtype]
    if record.kind == "float":
        return np.asarray(rng.uniform(0.5, 300, shape) * rng.choice([-1, 1], shape), record.numpy)
    return np.asarray(rng.integers(*record.bounds, shape, endpoint=True), record.numpy)


def assert_same_bits(tensor, expected):
    found, expected = np.asarray(tensor), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(*(a.view(f"u{a.itemsize}") for a in (found, expected)))
