"""What random data does not reach in the ops that sort, scatter, transform and draw."""

import numpy as np
import pytest

import shaderloom as sl


@pytest.mark.parametrize(("variant", "length"), [("short", 100), ("lines", 5000), ("split", 5000)])
def test_topk_ranks_ties_infinities_and_nan(device, rng, variant, length):
    x = rng.choice(np.float32([0.0, -0.0, 1, np.inf, -np.inf]), (2, length))
    x[0, [7, 70]], x[1] = np.nan, 3
    values, indices = sl.ops.topk(device.tensor(x), 40, variant=f"topk_{variant}*")
    expected = np.argsort(-np.nan_to_num(x, nan=9, posinf=8), kind="stable")[:, :40]
    np.testing.assert_array_equal(indices.numpy(), expected)
    np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("largest", [True, False])
def test_topk_of_f16_tells_every_value_from_its_neighbour(device, rng, largest):
    bits = rng.choice([0, 0x3FE, 0x7BFD], 8192) + rng.integers(0, 5, 8192)
    x = (bits | rng.choice([0, 0x8000], 8192)).astype(np.uint16).view(np.float16)
    _, indices = sl.ops.topk(device.tensor(x), 2000, largest=largest, variant="*narrow*")
    ranks = np.nan_to_num(x.astype(np.float64), nan=2e5, posinf=1e5, neginf=-1e5)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")
    np.testing.assert_array_equal(indices.numpy(), expected[:2000])


@pytest.mark.slow
@pytest.mark.parametrize("length", [40_000, 300_000])
def test_a_long_sort_goes_through_every_merge(device, rng, length):
    x = rng.integers(-999, 999, length).astype(np.float32)
    _, indices = sl.ops.topk(device.tensor(x), length)
    np.testing.assert_array_equal(indices.numpy(), np.argsort(-x, kind="stable"))


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_in_tiles_takes_every_update_to_one_place(device, rng, reduction):
    x, updates = rng.integers(-9, 9, (2, 3, 3001)).astype(np.float32)
    indices = np.broadcast_to(np.int32([[0], [1094], [-1]]), x.shape)  # 3001 + 1094 ends a tile
    tensors = map(device.tensor, (x, indices, updates))
    y = sl.ops.scatter_elements(*tensors, axis=1, reduction=reduction, variant="*tiles*")
    places = range(3), indices[:, 0]
    x[places] = x[places] + updates.sum(1) if reduction == "add" else updates[:, -1]
    np.testing.assert_array_equal(y.numpy(), x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "length"),
    [
        *(
            (None, n)
            for n in (16, 128, 512, 4096, 8192, 16384, 900, 3000, 1021, 70_001, 6000, 2599)
        ),
        # A prime in registers, alone, last, and before another.
        *(("resident", n) for n in (31, 228, 1073)),
        # Between them, these have every radix from 2 to 32.
        *(("stockham", n) for n in (297, 364, 510, 874, 960, 3360, 360, 462, 600, 702, 812, 930)),
        ("stockham", 544),
        ("stockham_factored", 6300),
        # Their spans are 18 x 18, 8 x 16 x 8 with nothing to spare, and 12 x 8 x 12.
        *(("chirp", n) for n in (131, 512, 513)),
    ],
)
def test_dft_of_each_kind_of_length(device, rng, kernel, length):
    x = rng.standard_normal((9 if kernel else 2, length, 2), np.float32)
    y = sl.ops.dft(device.tensor(x), variant=kernel and f"dft_{kernel}_complex").numpy()
    expected = np.fft.fft(x @ [1, 1j])
    np.testing.assert_allclose(y @ [1, 1j], expected, atol=2e-5 * length**0.5, rtol=0)


@pytest.mark.slow
def test_stft_with_a_large_prime_factor_is_not_a_plain_sum(device, rng):
    x, window = rng.standard_normal((2, 900, 1), np.float32), rng.random(262, np.float32)
    y = sl.ops.stft(device.tensor(x), 262, 100, device.tensor(window))
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 262, -1)[:, ::100]
    np.testing.assert_allclose(y.numpy() @ [1, 1j], np.fft.rfft(frames * window), atol=1e-4, rtol=0)
    assert "chirp" in y.variant


def test_random_numbers_are_those_of_threefry(device):
    """The words are the generator's published answer for a key and a counter of zeros."""
    state = device.tensor(np.zeros(3, np.uint32), dtype="u32")
    drawn = sl.ops.random_uniform(state, [2]).numpy()
    assert (drawn * 2**24).tolist() == [0x6B200159 >> 8, 0x99BA4EFE >> 8]
    assert state.numpy().tolist() == [0, 0, 1]
