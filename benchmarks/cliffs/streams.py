"""Cases of the ops whose speed is bound by memory. Most have about eight million elements."""

from collections.abc import Iterator

from .case import FLOATS, Case, Input, Shape, Sizes, case, floats

LARGE = 2**23
POSITIVE = (0.5, 4.0)
_UNARY = """
    abs ceil clip cos erf exp floor gelu hard_sigmoid hard_swish leaky_relu log neg reciprocal relu
    round rsqrt sigmoid silu sin sqrt tanh
"""
_FUNCTIONS = "acos acosh asin asinh atan atanh cosh expm1 log1p sinh softplus tan"
_BINARY = """
    add div equal floor_div fmod greater greater_equal less less_equal maximum minimum mod mul
    not_equal pow sub
"""


def _broadcasts(size: Sizes) -> Iterator[tuple[Shape, Shape]]:
    rows, columns, side = size.odd(2900), size.odd(2900), size.odd(56)
    yield (size.aligned(8 * LARGE // 3),), ()
    yield (rows, columns), (columns,)
    yield (rows, columns), (rows, 1)
    yield (rows, 1), (columns,)
    yield (size.odd(LARGE // 3), 3), (3,)
    yield (32, 96, side, side), (96, 1, 1)
    yield (size.aligned(256), 768, 7, 7), (768, 1, 1)
    yield (16, 12, size.exact(197), size.exact(197)), (16, 1, 1, size.exact(197))


def elementwise(size: Sizes) -> Iterator[Case]:
    for op in _UNARY.split():
        between = POSITIVE if op in ("log", "reciprocal", "rsqrt", "sqrt") else None
        attrs = {"hard_sigmoid": {"alpha": 1 / 6}, "clip": {"low": -1, "high": 1}}.get(op, {})
        yield from floats(op, Input((size.odd(LARGE),), between=between), **attrs)
    for index, op in enumerate(_FUNCTIONS.split()):
        between = (1, 9) if op == "acosh" else (-0.9, 0.9)
        yield case(op, FLOATS[index % 2], Input((size.odd(LARGE),), between=between))
    for op in _BINARY.split():
        x = Input((size.odd(LARGE),), between=POSITIVE)
        yield from floats(op, x, x)
    for a, b in _broadcasts(size):
        yield from floats("add", a, b)
        yield from floats("less", a, b)
        yield from floats("where", Input(b, "bool"), a, ())
    x = (size.odd(LARGE),)
    yield from floats("where", Input(x, "bool"), x, x)
    yield case("logical_and", "bool", x, x)
    yield case("logical_or", "bool", x, x)
    yield case("logical_not", "bool", x)
    for op in ("bitwise_and", "bitwise_or", "bitwise_xor", "shift"):
        yield case(op, "i32", x, x)
    yield case("bitwise_not", "i32", x)
    yield case("bitcast", "f32", x, to="i32")
    for dtype, to in (("f16", "f32"), ("f32", "f16"), ("f32", "i32"), ("f16", "bool")):
        yield case("cast", dtype, x, to=to)
    yield case("cast", "u8", Input(x, between=(0, 255)), to="f16")
    yield case("cast", "f32", Input(x, between=(0, 255)), to="u8")
    for shape in ((size.aligned(1024), 2 * size.aligned(8192)), (size.odd(2**17), 2 * 37)):
        yield from floats("swiglu", shape)


def checked(size: Sizes) -> Iterator[Case]:
    x = (size.odd(LARGE),)
    for name in ("add", "sub", "mul", "div", "mod", "fmod", "pow"):
        yield case(f"checked_{name}", "i32", x, Input(x, between=(1, 5)))
    rows = size.odd(2900)
    yield case("checked_add", "i32", (rows, size.odd(2900)), (rows, 1))
    yield case("checked_neg", "i32", x)
    yield case("checked_abs", "i32", x)
    yield from floats("checked_cast", x)
    yield from floats("require", x, Input(x, "bool", (1, 1)))
    for shape, axis in _lines(size):
        yield case("checked_sum", "i32", shape, axes=(axis,))
        yield case("checked_cumsum", "i32", shape, axis=axis)
    yield case("checked_prod", "i32", Input(x, between=(-1, 1)))
    yield case("checked_prod", "i32", (size.odd(LARGE // 6), 6), axes=(1,))


def _lines(size: Sizes) -> Iterator[tuple[Shape, int]]:
    """Shapes, each with an axis to work along."""
    aligned, odd = size.aligned, size.odd
    yield (odd(LARGE),), 0
    yield (aligned(24), aligned(2**18)), 1
    yield (aligned(160), odd(50_000)), 1
    yield (aligned(2048), aligned(4096)), 1
    yield (odd(40_000), odd(200)), 1
    yield (aligned(2**18), 32), 1
    yield (odd(LARGE // 3), 3), 1
    yield (odd(LARGE // 3), 3), 0
    yield (aligned(2**16), aligned(128)), 0
    yield (odd(2900), odd(2900)), 0
    yield (3, aligned(LARGE // 3)), 0
    yield (8, 21, aligned(2**16)), 1
    yield (aligned(2048), odd(600), 7), 1


def reductions(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    row = (size.exact(2**24),)
    yield case("cumsum", "f16", row, headline=True)
    yield case("argmax", "f16", row, headline=True)
    for index, (shape, axis) in enumerate(_lines(size)):
        yield from floats("sum", shape, axes=(axis,))
        yield from floats("cumsum", shape, axis=axis)
        yield from floats("argmax", shape, axis=axis)
        # These share their kernels with those above, so they take turns.
        yield from floats(("max", "mean", "min")[index % 3], shape, axes=(axis,))
        yield case("argmin", FLOATS[index % 2], shape, axis=axis)
        if index % 4 == 3:
            yield case("vector_norm", FLOATS[index // 4 % 2], shape, axes=(axis,))
            # A product of millions of floats is too ill-conditioned to compare.
            factors = Input(shape, between=(0.999, 1.001))
            yield case(
                "cumprod", *(("f32", factors) if shape[axis] < 10**4 else ("i32", shape)), axis=axis
            )
    yield from floats(
        "prod", Input((aligned(2048), aligned(4096)), between=(0.99, 1.01)), axes=(1,)
    )
    for shape, axes in (
        ((32, 96, odd(56), odd(56)), (0, 2, 3)),
        ((aligned(256), 768, 7, 7), (2, 3)),
        ((aligned(256), 768, 7, 7), (0, 2, 3)),
        ((odd(50), odd(50), odd(50), odd(50)), (1, 3)),
        ((odd(50), odd(50), odd(50), odd(50)), (0, 2)),
    ):
        yield from floats("mean", shape, axes=axes)
    for shape in ((aligned(128), 1280, 7, 7), (1, 32, aligned(512), aligned(512))):
        yield from floats("mean", Input(shape, layout="channels_last"), axes=(2, 3))


def norms(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    for index, (shape, axis) in enumerate(_lines(size)):
        yield from floats("softmax", shape, axis=axis)
        yield case("log_softmax", FLOATS[index % 2], shape, axis=axis)
        if axis == len(shape) - 1:
            yield from floats("layer_norm", shape, shape[-1:], shape[-1:])
            yield case("rms_norm", FLOATS[index % 2], shape, shape[-1:])
    for shape in (
        (2, 320, aligned(96), aligned(96)),
        (1, 64, odd(360), odd(360)),
        (aligned(256), 512, 7, 7),
        (aligned(8192), 256, 2, 2),
    ):
        yield from floats("group_norm", shape, shape[1:2], shape[1:2], groups=32)
        yield from floats("instance_norm", shape, shape[1:2], shape[1:2])
    for op in ("softmax", "argmax"):
        yield from floats(op, (odd(LARGE), 1))


def images(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    for layout in ("row_major", "channels_last"):
        side, wide = odd(56), aligned(256, 32)
        for shape, window, stride, padding in (
            ((16, 64, aligned(112), aligned(112)), 3, 2, 1),
            ((8, 3, odd(600), odd(600)), 2, 2, 0),
            ((16, 256, 20, 20), 13, 1, 6),
            ((2, 64, wide, wide), 32, 32, 0),
            ((8, 256, side, side), side, 1, 0),
            ((aligned(128), 1280, 7, 7), 7, 1, 0),
        ):
            attrs = {"window": window, "stride": stride, "padding": padding}
            for op in ("max_pool2d", "avg_pool2d"):
                yield from floats(op, Input(shape, layout=layout), **attrs)
        side = aligned(64)
        for shape, result, mode, antialias in (
            ((4, 128, side, side), 2 * side, "nearest", False),
            ((4, 128, side, side), 2 * side, "linear", False),
            ((1, 21, odd(65), odd(65)), odd(513), "linear", False),
            ((4, 3, odd(400), odd(400)), odd(800), "cubic", False),
            ((8, 3, odd(720), odd(1280)), size.exact(224), "linear", True),
        ):
            attrs = {"size": result, "mode": mode, "antialias": antialias}
            if antialias:
                attrs["exclude_outside"] = True
            yield from floats("resize", Input(shape, layout=layout), **attrs)
        other = "channels_last" if layout == "row_major" else "row_major"
        for shape in (
            (32, 96, aligned(56), aligned(56)),
            (8, 3, aligned(600), aligned(600)),
            (aligned(256), 768, 7, 7),
        ):
            yield from floats("to_layout", Input(shape, layout=layout), to=other)


def movement(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    for shape, axes in (
        ((aligned(2900), aligned(2900)), (1, 0)),
        ((odd(2900), odd(2900)), (1, 0)),
        ((odd(LARGE // 3), 3), (1, 0)),
        ((3, odd(LARGE // 3)), (1, 0)),
        ((aligned(LARGE // 12), 12), (1, 0)),
        ((aligned(LARGE // 35), 5, 7), (0, 2, 1)),
        ((32, odd(197), 12, 64), (0, 2, 1, 3)),
        ((odd(1600), odd(1600), 3), (1, 0, 2)),
        ((4, 32, 2, 2, aligned(128), aligned(128)), (0, 1, 4, 2, 5, 3)),
    ):
        yield from floats("permute", shape, axes=axes)
    rows, columns = aligned(4096), aligned(4096)
    for shape, start, end, step in (
        ((rows, columns), 0, columns // 2, 1),
        ((rows, columns), 1, columns, 1),
        ((rows, columns), 0, columns, 2),
        ((odd(LARGE // 2), 4), 0, 3, 1),
        ((odd(LARGE // 4), 5), 4, 5, 1),
    ):
        yield from floats("slice", shape, starts=(start,), ends=(end,), axes=(1,), steps=(step,))
    rows, columns = odd(2900), odd(2900)
    yield from floats("expand", (rows, 1), shape=(rows, columns))
    yield from floats("expand", (columns,), shape=(rows, columns))
    yield from floats("expand", (8, 1, aligned(2048), 128), shape=(8, 4, 1, 128))
    tokens = aligned(4096)  # the keys of one projection, by heads and then transposed too
    for shape, steps in (((12, tokens, 64), (64, 2304, 1)), ((12, 64, tokens), (64, 1, 2304))):
        yield from floats("as_strided", (tokens, 2304), shape=shape, steps=steps, offset=768)
    for shapes, axis in (
        ([(aligned(1024), 4096)] * 2, 0),
        ([(rows, odd(1400)), (rows, odd(1400))], 1),
        ([(odd(LARGE // 3), 1)] * 3, 1),
        ([(8, 32, aligned(28), aligned(28))] * 24, 1),
        ([(odd(2048), 64)] * 64, 0),
    ):
        yield from floats("concat", shapes, axis=axis)
    for shape, count, axis in (
        ((aligned(16384), 1024), aligned(8192), 0),
        ((odd(30_000), odd(300)), odd(25_000), 0),
        ((odd(LARGE),), odd(LARGE // 2), 0),
        ((odd(2**18), 3), odd(2**21), 0),
        ((aligned(2048), aligned(4096)), odd(2048), 1),
    ):
        indices = Input((count,), "i32", (0, shape[axis] - 1))
        yield from floats("gather", shape, indices, axis=axis)
        yield case("checked_gather", "f16", shape, indices, axis=axis)
    for shape, pads, mode in (
        ((16, 64, aligned(88), aligned(88)), (0, 0, 1, 1) * 2, "constant"),
        ((8, 3, odd(600), odd(600)), (0, 0, 3, 3) * 2, "reflect"),
        ((8, 3, odd(600), odd(600)), (0, 0, 3, 3) * 2, "edge"),
        ((odd(LARGE // 4), 3), (0, 0, 0, 1), "constant"),
        ((aligned(2048), 4096), (0, 0, 64, 0), "constant"),
    ):
        yield from floats("pad", shape, pads=pads, mode=mode)
    for shape in ((odd(2900), odd(2900)), (aligned(LARGE // 64), 8, 8)):
        yield from floats("trilu", shape)
    shape = (8, aligned(8192), 128)
    yield from floats("refit", shape, shape=(8, shape[1] * 4 // 3, 128))
    # Bytes in rows of a few.
    yield case("pad", "u8", (odd(2000), odd(2000), 2, 2), pads=(1, 0, 0, 1, 0, 2, 2, 1))
    yield case("permute", "u8", (odd(2**18), 31, 2), axes=(1, 0, 2))
    for widths in ((7, 8), (25, 26) * 6, (60, 61) * 6):
        rows = odd(2 * LARGE // sum(widths))
        yield case("concat", "u8", [(rows, size.exact(width)) for width in widths], axis=1)


FAMILIES = (elementwise, checked, reductions, norms, images, movement)
