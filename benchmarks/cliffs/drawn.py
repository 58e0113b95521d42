"""Cases whose whole shapes are drawn from the seed, to find the cliffs that no list foresees."""

from collections.abc import Iterator
from math import prod

from shaderloom.templates.quantized import gguf_reference

from .case import FLOATS, Case, Input, Shape, Sizes, case
from .products import blocks, image
from .streams import LARGE

EACH = 24  # cases of each kind
_WIDTHS = (*FLOATS, "bf16", "u8")


def _side(size: Sizes, low: int, high: int) -> int:
    """As likely in one octave as in another, and a multiple of 8 or 64 half of the time."""
    side = size.exact(round(low * (high / low) ** size.random.random()))
    step = size.random.choice((1, 1, 8, 64))
    return side // step * step or side


def _shape(size: Sizes, total: int, rank: int = 0) -> Shape:
    sides: list[int] = []
    for _ in range((rank or size.random.randint(2, 4)) - 1):
        sides.append(_side(size, 2, max(total // prod(sides) // 4, 2)))
    sides.append(size.exact(max(total // prod(sides), 1)))
    size.random.shuffle(sides)
    return tuple(sides)


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def movement(size: Sizes) -> Iterator[Case]:
    random = size.random
    for turn in range(EACH):
        dtype = _WIDTHS[turn % len(_WIDTHS)]
        shape = _shape(size, 2 * LARGE)
        rank = len(shape)
        axis, order = random.randrange(rank), tuple(random.sample(range(rank), rank))
        length = shape[axis]
        yield case("permute", dtype, shape, axes=order[::-1] if order == (*range(rank),) else order)
        bounds = {"starts": (length // 3,), "ends": (length,), "steps": (random.choice((1, 2)),)}
        yield case("slice", dtype, shape, axes=(axis,), **bounds)
        yield case("expand", dtype, _resized(shape, axis, 1), shape=shape)
        count = random.choice((2, 2, 3, 5, 12))
        parts = [_resized(shape, axis, length // count + index % 2 + 1) for index in range(count)]
        yield case("concat", dtype, parts, axis=axis)
        yield case("gather", dtype, shape, Input((length,), "i32", (0, length - 1)), axis=axis)
        pads = tuple(random.choice((0, 0, 1, 2)) for _ in range(2 * rank))
        yield case("pad", dtype, shape, pads=pads)
        other = tuple(random.choice((1, side)) for side in shape)
        yield case(random.choice(("add", "mul", "maximum")), dtype, shape, other)


def lines(size: Sizes) -> Iterator[Case]:
    random = size.random
    for turn in range(EACH):
        dtype, shape = FLOATS[turn % 2], _shape(size, LARGE)
        axis = random.randrange(len(shape))
        axes = tuple(sorted({axis, random.randrange(len(shape))}))
        yield case(random.choice(("sum", "max")), dtype, shape, axes=axes)
        for op in ("argmax", "cumsum", "softmax"):
            yield case(op, dtype, shape, axis=axis)
        shape = _shape(size, LARGE, 2)
        yield case("layer_norm", dtype, shape, shape[1:], shape[1:])
        yield case("topk", dtype, shape, k=min(_side(size, 1, 2000), shape[1]))


def signals(size: Sizes) -> Iterator[Case]:
    for turn in range(EACH):
        length = _side(size, 4, 4096 if turn % 3 else 2**21)
        yield case("dft", "f32", (size.exact(2**21 // length), length, 2))
        op, gates = size.random.choice((("lstm", 4), ("gru", 3), ("rnn", 1)))
        steps, batch, hidden = _side(size, 4, 100), _side(size, 1, 256), _side(size, 16, 1024)
        reach, directions = hidden**-0.5, size.random.choice((1, 1, 2))
        weights = Input((directions, gates * hidden, hidden), between=(-reach, reach))
        yield case(op, FLOATS[turn % 2], (steps, batch, directions, gates * hidden), weights)


def products(size: Sizes) -> Iterator[Case]:
    random = size.random
    for turn in range(2 * EACH):
        dtype = "f16" if turn % 4 else "f32"
        m, k, n = _side(size, 2, 8192), _side(size, 16, 8192), _side(size, 16, 8192)
        most = min(2**25 // max(m * k, k * n, m * n), 2**33 // (m * k * n))
        batch = (size.exact(most),) if most > 8 else ()
        flipped = random.random() < 0.5
        b = (n, k) if flipped else (k, n)
        yield case("matmul", dtype, (*batch, m, k), (*batch, *b), transpose_b=flipped)

        c, o, side = _side(size, 8, 1024), _side(size, 8, 1024), _side(size, 7, 160)
        taps, stride = random.choice((1, 3, 3, 5)), random.choice((1, 1, 2))
        count = max(min(2**23 // (max(c, o) * side**2), 2**33 // (c * o * (side * taps) ** 2)), 1)
        x = image(size.exact(count), c, side, side)
        if turn % 3:
            yield case("conv2d", dtype, x, (o, c, taps, taps), stride=stride, padding=taps // 2)
        else:
            yield case("conv_transpose2d", dtype, x, (c, o, taps + 1, taps + 1), stride=2)

        queries, keys = _side(size, 1, 4096), _side(size, 16, 4096)
        width = size.exact(8 * random.randint(2, 32))
        heads = size.exact(
            max(min(2**24 // (max(queries, keys) * width), 2**25 // (queries * keys)), 1)
        )
        past = (1, heads, keys, width)
        yield case("attention", dtype, (1, heads, queries, width), past, past)


def images(size: Sizes) -> Iterator[Case]:
    random = size.random
    for turn in range(EACH):
        dtype, layout = FLOATS[turn % 2], random.choice(("row_major", "channels_last"))
        c, h, w = _side(size, 2, 512), _side(size, 7, 160), _side(size, 7, 160)
        n = size.exact(max(LARGE // (c * h * w), 1))
        x, window = Input((n, c, h, w), layout=layout), random.choice((2, 3, 3, 5, 7))
        attrs = {"window": window, "stride": random.randint(1, window), "padding": window // 3}
        yield case(random.choice(("max_pool2d", "avg_pool2d")), dtype, x, **attrs)
        result = tuple(round(side * random.uniform(0.4, 2)) for side in (h, w))
        yield case("resize", dtype, x, size=result, mode=random.choice(("linear", "cubic")))
        groups = random.choice([count for count in range(1, c + 1) if c % count == 0])
        yield case("group_norm", dtype, x, (c,), (c,), groups=groups)

        x, taps = image(*x.shape), random.choice((3, 3, 5, 7))
        attrs = {"stride": random.choice((1, 1, 2)), "padding": taps // 2}
        groups = random.choice((c, groups))
        yield case("conv2d", dtype, x, (c, c // groups, taps, taps), groups=groups, **attrs)
        o = _side(size, 2, 512)
        yield case("conv1d", dtype, (n, c, h * w), (o, c, taps), **attrs)
        c, o, side = _side(size, 1, 128), _side(size, 4, 128), _side(size, 8, 48)
        yield case("conv3d", dtype, (2, c, side, side, side), (o, c, 3, 3, 3), padding=1)


def packed_products(size: Sizes) -> Iterator[Case]:
    for _ in range(EACH):
        m, n, k = _side(size, 1, 2048), _side(size, 512, 8192), 256 * _side(size, 2, 16)
        name = size.random.choice(list(gguf_reference.FORMATS))
        yield case(f"matmul_{name}", "f16", (m, k), blocks(name, n, k))
        a, b = (Input(shape, "i8", (-128, 127)) for shape in ((m, k), (k, n + -n % 8)))
        yield case("matmul_integer", "i8", a, b)


FAMILIES = (movement, lines, signals, products, images, packed_products)
