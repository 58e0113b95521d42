"""Cases of the ops that sort, index and sample, and of those that recur over time."""

from collections.abc import Iterator

from .case import FLOATS, Case, Input, Sizes, case, floats
from .streams import LARGE


def sorting(size: Sizes) -> Iterator[Case]:
    aligned, odd, exact = size.aligned, size.odd, size.exact
    for index, (shape, k) in enumerate(
        (
            ((odd(2**18), 8), 2),
            ((odd(2**15), 128), 8),
            ((aligned(8192), odd(1000)), 5),
            ((aligned(512), aligned(8192)), exact(512)),
            ((odd(24_000),), exact(300)),
            ((4, odd(150_000)), exact(50)),
            ((odd(LARGE),), exact(100)),
            ((odd(2**20),), exact(20_000)),
            ((aligned(256), exact(4096)), exact(4096)),
            ((exact(2**20),), exact(2**20)),
        )
    ):
        yield case("topk", FLOATS[index % 2], shape, k=k)
    yield case("nonzero", "bool", (odd(LARGE),))
    yield case("nonzero", "f32", (odd(2900), odd(2900)))
    for classes, count in ((1, odd(2000)), (40, odd(300))):
        boxes, ranked = Input((1, count, 4), between=(0, 600)), (1, classes, count)
        order = Input(ranked, "i32", (0, count - 1))
        yield case("suppress_boxes", "f32", boxes, ranked, order, limit=300)


def indexing(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    for index, (shape, count, axis) in enumerate(
        (
            ((aligned(2048), aligned(4096)), odd(2048), 1),
            ((odd(2900), odd(2900)), odd(1000), 0),
            ((odd(LARGE),), odd(LARGE // 2), 0),
            ((odd(LARGE // 8), 8), 2, 1),
            ((odd(256), odd(32_000)), 5, 1),
        )
    ):
        dtype, other = FLOATS[index % 2], FLOATS[1 - index % 2]
        picked, between = (*shape[:axis], count, *shape[axis + 1 :]), (0, shape[axis] - 1)
        each, slices = Input(picked, "i32", between), Input((count,), "i32", between)
        yield case("gather_elements", dtype, shape, each, axis=axis)
        yield case("scatter_elements", dtype, shape, each, picked, axis=axis)
        yield case("scatter_elements", other, shape, each, picked, axis=axis, reduction="add")
        yield case("scatter", other, shape, slices, picked, axis=axis)
        yield case("scatter", dtype, shape, slices, picked, axis=axis, reduction="add")
    coordinates = Input((odd(LARGE // 4), 3), between=(-99, 99))
    yield case("ravel_indices", "i32", coordinates, sizes=(100, 200, 300))


def sampling(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    for shape, result, mode in (
        ((4, 3, odd(720), odd(720)), (odd(720), odd(720)), "linear"),
        ((64, 32, odd(80), odd(80)), (odd(300), 4), "linear"),
        ((2, 128, odd(128), odd(128)), (odd(128), odd(128)), "cubic"),
        ((1, 16, odd(64), odd(64), odd(64)), (odd(64), odd(64), odd(64)), "linear"),
    ):
        places = Input((shape[0], *result, len(result)), "f32", (-1.1, 1.1))
        yield from floats("grid_sample", shape, places, mode=mode)
    count, side = odd(200), odd(50)
    boxes, images = Input((count, 4), "f32", (0, side)), Input((count,), "i32", (0, 1))
    yield case("roi_align", "f32", (2, 64, side, side), boxes, images, size=7, samples=2)
    yield case("roi_max_pool", "f16", (2, 64, side, side), boxes, images, size=(2, 3))
    offsets = Input((2, 1, 9, 2, side, side), "f32")
    yield case("deform_patches", "f16", (2, 64, side, side), offsets, window=3, padding=1)
    side = aligned(112)
    for window, stride in ((3, 2), (2, 2), (3, 1)):
        attrs = {"window": (1, window, window), "stride": stride}
        yield from floats("max_pool_indices", (8, 64, 1, side, side), **attrs)
        columns = (2, 64, window**2, ((side - window) // stride + 1) ** 2)
        yield from floats("col2im", columns, size=(1, side, side), **attrs)


def signals(size: Sizes) -> Iterator[Case]:
    aligned, odd, exact = size.aligned, size.odd, size.exact
    for lines, length in (
        (odd(2**17), 20),
        (odd(4096), 1024),
        (64, exact(2**16)),
        (1, exact(2**20)),
        (odd(2000), exact(1021)),
        (16, exact(100_003)),
        *(
            (2**22 // length, exact(length))
            for length in (31, 248, 1077, 1520, 1984, 4800, 16_384, 20_000)
        ),
    ):
        yield case("dft", "f32", (lines, length, 2))
    yield case("dft", "f32", (odd(8192), 257, 2), inverse=True, onesided=True)
    for length, step in ((400, 160), (20, 5), (2048, 512), (401, 133)):
        signal = (4, length + aligned(480_000), 1)
        yield case("stft", "f32", signal, (length,), length=length, step=step)
    for op in ("random_uniform", "random_normal"):
        yield case(op, "u32", Input((3,), between=(0, 99)), shape=(odd(LARGE // 4),))
    yield case("det", "f32", (odd(2**16), 3, 3))


def recurrence(size: Sizes) -> Iterator[Case]:
    for op, gates in (("lstm", 4), ("gru", 3), ("rnn", 1)):
        shapes = [(100, 1, 2, 256), (50, 32, 1, 128), (20, 512, 1, 64), (1, 8, 1, 1024)]
        for index, (steps, batch, directions, hidden) in enumerate(shapes):
            steps, batch, hidden = map(size.exact, (steps, batch, hidden))
            reach = hidden**-0.5
            weights = Input((directions, gates * hidden, hidden), between=(-reach, reach))
            x = (steps, batch, directions, gates * hidden)
            yield case(op, FLOATS[(index + gates + 1) % 2], x, weights)


FAMILIES = (sorting, indexing, sampling, signals, recurrence)
