"""The algebra of views, against NumPy's indexing."""

import numpy as np

from shaderloom.runtime.dispatch import views


def places(view):
    steps = np.tensordot(view.moves, np.indices(view.extents), 1)
    return (view.offset + steps).ravel()


def view_of(array):
    """The view that an array is of the `arange` that it came from."""
    moves = (stride // array.itemsize for stride in array.strides)
    return views.view_of(int(array.flat[0]), zip(array.shape, moves, strict=True))


def random_view(rng, size):
    shape, rest = [], size
    while rest > 1 and len(shape) < 3:
        shape.append(rng.choice([n for n in range(2, rest + 1) if rest % n == 0]))
        rest //= shape[-1]
    array = np.arange(size).reshape(*shape, rest)
    for axis, length in enumerate(array.shape):
        if rng.random() < 0.3:
            first, last = sorted(rng.integers(length, size=2))
            array = array[(slice(None),) * axis + (slice(first, last + 1, rng.integers(1, 3)),)]
        if rng.random() < 0.15:
            array = np.flip(array, axis)
    if rng.random() < 0.2:
        array = np.broadcast_to(array, (2, *array.shape))
    return view_of(array.transpose(rng.permutation(array.ndim)))


def test_a_composed_view_picks_what_its_two_views_do_in_turn(rng):
    composed = 0
    for _ in range(1500):
        base = random_view(rng, int(rng.choice([12, 24, 36, 48, 60, 64])))
        picks = random_view(rng, base.size)
        if (view := views.compose(base, picks)) is not None:
            np.testing.assert_array_equal(places(view), places(base)[places(picks)])
            assert view.end == places(view).max() + 1
            composed += 1
    assert 600 < composed < 1500


def test_only_a_reordering_has_an_inverse(rng):
    inverted = 0
    for _ in range(300):
        view = random_view(rng, 48)
        if (back := views.inverse(view)) is not None:
            np.testing.assert_array_equal(places(back)[places(view)], np.arange(view.size))
            assert views.is_dense(views.compose(back, view))
            inverted += 1
    assert 30 < inverted < 300


def test_a_permute_undoes_a_layout():
    image = views.of_layout((2, 3, 4, 5), "channels_last")
    picks = view_of(np.arange(120).reshape(2, 3, 4, 5).transpose(0, 2, 3, 1))
    assert not views.is_dense(image)
    assert views.is_dense(views.compose(image, picks))
    assert views.is_dense(views.stored(image, (2, 3, 4, 5), "channels_last"))
