"""Powers, roots and quotients that f32 holds exactly, and that users go on to truncate."""

import numpy as np
import pytest

from shaderloom import ops

GUESSES = {
    "guesses.yaml": """
        op: corrected
        doc: The quotient and the root, from guesses as poor as a GPU's may be.
        inputs: {a: N, b: N, quotient: N, root: N}
        outputs: {y: "2, N"}
        kernels:
          main:
            template: guesses.wgsl.j2
            axes: {dtype: [f32]}
            workgroup: 64
            grid: ceil_div(N, 64)
    """,
    "guesses.wgsl.j2": """
        fn run(global: vec3u) {
          let i = global.x;
          if i < params.N {
            store_y(i, nearest_quotient(load_a(i), load_b(i), load_quotient(i)));
            store_y(params.N + i, nearest_root(abs(load_a(i)), load_root(i)));
          }
        }
    """,
}


def on(device, op, *arrays):
    return op(*(device.tensor(np.float32(array)) for array in arrays)).numpy()


@pytest.mark.parametrize(
    ("count", "degree"), [(1, 2), (1, 3), (1, 4), (1, 5), (3, 2), (2, 3), (3, 1), (7, 1)]
)
def test_whole_powers_and_roots_are_exact(device, count, degree):
    roots = np.arange(1.0, 2 ** (24 / max(count, degree)))
    found = on(device, ops.pow, roots**degree, count / degree)
    np.testing.assert_array_equal(found, roots**count)


def test_negative_bases_and_powers_are_exact(device):
    found = on(device, ops.pow, [-13, 0.5, 0.25, 10, 2], [3, -10, -0.5, -2, 30])
    np.testing.assert_array_equal(found, np.float32([-2197, 1024, 2, 0.01, 2**30]))


def test_a_near_miss_is_not_rounded_up(device):
    below = np.nextafter(np.float32(169), np.float32(0))
    assert on(device, ops.pow, [below], 0.5) < 13


def test_quotients_and_roots_are_the_nearest_floats(device, rng):
    special = [0, -0.0, 1, np.inf, -np.inf, np.nan]
    a = np.float32([*rng.integers(-999, 999, 2000) * 7, *np.repeat(special, 6)])
    b = np.float32([*rng.choice([7, 49, -3, 255, 0.1], 2000), *np.tile(special, 6)])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(on(device, ops.div, a, b), a / b)
        np.testing.assert_array_equal(on(device, ops.reciprocal, a), 1 / a)
        np.testing.assert_array_equal(on(device, ops.sqrt, abs(a)), np.sqrt(abs(a)))


@pytest.mark.parametrize("layout", ["row_major", "channels_last"])
def test_the_average_of_a_window_is_the_nearest_float(device, rng, layout):
    x = np.float32(rng.integers(0, 256, (1, 500, 7, 7)))
    found = ops.avg_pool2d(device.tensor(x, layout=layout), (7, 7)).numpy()
    np.testing.assert_array_equal(found, x.sum((2, 3), keepdims=True) / np.float32(49))


@pytest.fixture(scope="module")
def guesses(build_library):
    return build_library(GUESSES)


def test_poor_guesses_are_corrected(device, guesses, rng):
    a, b = np.float32(rng.standard_normal((2, 4000)) * 10.0 ** rng.integers(-9, 9, (2, 4000)))
    a[:64], b[:64] = 49 * 4.0 ** (np.arange(64) % 8), 49  # results at the edge of an exponent
    a[64:128] = 4.0 ** (np.arange(64) % 8)
    right = np.stack([a / b, np.sqrt(abs(a))])
    off = (right.view(np.int32) + rng.integers(-3, 4, right.shape, np.int32)).view(np.float32)
    np.testing.assert_array_equal(on(device, guesses.ops.corrected, a, b, *off), right)


def test_the_remainder_of_halves_is_exact(device):
    if "f16" not in device.info.features:
        pytest.skip("the device has no f16")
    random = np.random.default_rng(0)
    b = random.uniform(0.25, 15, 50_000).astype(np.float16)
    a = (b * random.integers(-4200, 4200, b.shape)).astype(np.float16)  # near whole multiples
    np.testing.assert_array_equal(
        ops.fmod(device.tensor(a), device.tensor(b)).numpy(), np.fmod(a, b)
    )
