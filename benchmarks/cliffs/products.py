"""Cases of the ops that multiply matrices, and of those that prepare their operands."""

from collections.abc import Iterator

from shaderloom.templates.quantized import gguf_reference

from .case import Case, Input, Sizes, case, floats

WORDS = (-(2**31), 2**31 - 1)
BYTES = (0, 255)


def matmuls(size: Sizes) -> Iterator[Case]:
    exact, aligned, odd = size.exact, size.aligned, size.odd
    yield case("matmul", "f16", (exact(4096),) * 2, (exact(4096),) * 2, headline=True)
    for m, k, n in ((3072, 768, 3072), (32, 4096, 14336), (512, 4096, 14336)):
        a, b = (exact(m), exact(k)), (exact(n), exact(k))
        yield case("matmul", "f16", a, b, transpose_b=True, headline=True)
    for m, k, n in (
        (1, aligned(4096), aligned(8192)),
        (3, aligned(4096), aligned(8192)),
        (aligned(12, 1), aligned(8192), aligned(4096)),
        (aligned(96), aligned(4096), aligned(4096)),
        (aligned(8192), aligned(4096), 1),
        (aligned(65536), aligned(256), aligned(16)),
        (aligned(262144), 16, 64),
        (aligned(64), aligned(131072), aligned(64)),
        (aligned(4096), 32, aligned(4096)),
        (aligned(2048), aligned(2048), aligned(2048)),
        (odd(1500), odd(1500), odd(1500)),
        (odd(200), aligned(768), odd(30000)),
    ):
        yield from floats("matmul", (m, k), (k, n))
        yield from floats("matmul", (m, k), (n, k), transpose_b=True)
    for batch, m, k, n in (
        (aligned(131072), 4, 4, 4),
        (aligned(65536), 3, 3, 3),
        (aligned(16384), 16, 16, 16),
        (aligned(1536), 49, 32, 49),
        (aligned(96), odd(197), 64, odd(197)),
        (aligned(256), 1, aligned(1024), 128),
    ):
        yield from floats("matmul", (batch, m, k), (batch, k, n))


def _packed(n: int, k: int, bits: int, group: int) -> tuple[Input, Input]:
    codes = Input((n, k * bits // 32), "i32", WORDS)
    return codes, Input((n, max(k // group, 1)), between=(0.002, 0.01))


def blocks(name: str, n: int, k: int) -> Input:
    """A weight in one of GGUF's formats. With bytes this small, every scale is too."""
    layout = gguf_reference.FORMATS[name]
    return Input((n, k // layout.block_size * layout.block_bytes), "u8", (0, 15))


def quantized(size: Sizes) -> Iterator[Case]:
    exact, aligned, odd = size.exact, size.aligned, size.odd
    for m in (16, 512):
        n, k = exact(14336), exact(4096)
        weight = _packed(n, k, 4, 128)
        yield case("quantized_matmul", "f16", (exact(m), k), *weight, headline=True)
    for m, n, bits, group in (
        (1, aligned(8192), 4, 32),
        (1, odd(8192), 8, 128),
        (4, aligned(8192), 4, 128),
        (aligned(64), aligned(8192), 8, 32),
        (odd(1000), odd(3000), 4, 32),
    ):
        k = aligned(4096, 128)
        yield from floats("quantized_matmul", (m, k), *_packed(n, k, bits, group), bits=bits)
    yield from floats("dequantize", *_packed(aligned(2048), aligned(2048, 128), 4, 32))


def block_formats(size: Sizes) -> Iterator[Case]:
    aligned, odd = size.aligned, size.odd
    n, k = aligned(4096), aligned(4096, 256)
    rows = Input((aligned(2048),), "i32", (0, n - 1))
    for name in gguf_reference.FORMATS:
        weight = blocks(name, n, k)
        for m in (1, aligned(16), aligned(512)):
            yield case(f"matmul_{name}", "f16", (m, k), weight)
        yield case(f"dequantize_{name}", "f32", weight, rows)
    yield case("split_fields", "u8", Input((n, 18 * k // 32), "u8", BYTES), sizes=(2, 16))

    codes = Input((n, k // 32, 16), "u8", BYTES)
    scales = Input((n, k // 32), between=(0.002, 0.01))
    zero_points = Input((n, k // 64), "u8", BYTES)
    for m in (1, aligned(16), aligned(512)):
        yield from floats("matmul_nbits", (m, k), codes, scales, zero_points)
    yield from floats("dequantize_nbits", codes, scales, zero_points)

    for m, depth, columns in (
        (1, k, n),
        (32, k, n),
        (aligned(2048), k, n),
        (odd(500), odd(999), n),
        (size.exact(960), size.exact(7104), size.exact(2584)),
    ):
        a, b = Input((m, depth), "i8", (-128, 127)), Input((depth, columns), "i8", (-128, 127))
        yield case("matmul_integer", "i8", a, b)
    yield case("pack_columns", "u8", Input((k, n), "u8", BYTES))
    for shape in (aligned(2048), k), (odd(500), odd(999)):
        yield case("dynamic_quantize", "f32", shape)


def decode_steps(size: Sizes) -> Iterator[Case]:
    """The ops that a graph puts in place of several, for one token."""
    n, k = size.aligned(8192), size.aligned(4096, 256)
    row = (1, k), (k,)
    yield from floats("normed_matmul", *row, (n, k))
    yield from floats("normed_matmul", *row, (n, k), gated=True)
    codes, scales = _packed(n, k, 4, 32)
    yield case("normed_quantized_matmul", "f16", *row, codes, scales, gated=True)
    yield case("normed_matmul_nbits", "f16", *row, Input((n, k // 32, 16), "u8", BYTES), scales)
    for name in gguf_reference.FORMATS:
        weight = blocks(name, n, k)
        yield case(f"normed_matmul_{name}", "f16", *row, weight)
    for keys in (size.aligned(1024), size.aligned(16384)):
        table, cache = (keys, 64), (1, keys, 8, 128)
        last = Input((1,), "i32", (keys - 2, keys - 1))
        yield from floats("rotary_attention", (1, 1, 48, 128), table, table, cache, cache, last)


def image(n: int, c: int, h: int, w: int) -> Input:
    return Input((n, c, h, w), layout="channels_last")


def convs(size: Sizes) -> Iterator[Case]:
    exact, aligned, odd = size.exact, size.aligned, size.odd
    c, side = 32 * exact(8), exact(56)
    x, weight = image(exact(16), c, side, side), (c, c // 32, 3, 3)
    yield case("conv2d", "f16", x, weight, padding=1, groups=32, headline=True)
    wide, depthwise = aligned(1024), aligned(192)
    for n, c, side, o, taps, stride, groups in (
        (8, 3, aligned(224), 64, 7, 2, 1),
        (8, 3, exact(224), aligned(768), 16, 16, 1),
        (1, aligned(128), aligned(256), 3, 3, 1, 1),
        (1, aligned(128), aligned(192), aligned(128), 3, 1, 1),
        (1, wide, 7, wide, 3, 1, 1),
        (aligned(2048), 16, 8, 16, 3, 1, 1),
        (4, odd(100), odd(60), odd(100), 3, 2, 1),
        (8, aligned(256), aligned(56), aligned(64), 1, 1, 1),
        (8, depthwise, aligned(56), depthwise, 3, 1, depthwise),
        (8, depthwise, odd(28), depthwise, 7, 1, depthwise),
        (1, depthwise, aligned(56), depthwise, 7, 1, depthwise),
        (8, 128, aligned(56), 128, 3, 2, 4),
    ):
        x, weight = image(n, c, side, side), (o, c // groups, taps, taps)
        padding = 0 if taps == stride else taps // 2
        yield from floats("conv2d", x, weight, stride=stride, padding=padding, groups=groups)
    c = aligned(256)
    yield from floats("conv2d", image(1, c, 1, aligned(16384)), (c, c, 1, 7), dilation=(1, 3))
    for n, c, side, o in ((1, aligned(512), 14, 128), (8, aligned(256), aligned(56), 64)):
        x, vector, weight = image(n, c, side, side), (c, 1, 1), (o, c, 1, 1)
        yield from floats("scaled_conv2d", x, vector, weight, vector, rectified=True)

    c, side = exact(256), exact(128)
    x, weight = image(1, c, side, side), (c, c // 2, 4, 4)
    yield case("conv_transpose2d", "f16", x, weight, stride=2, padding=1, headline=True)
    for n, c, side, o, taps, stride in (
        (4, aligned(256), aligned(32), aligned(128), 2, 2),
        (1, aligned(64), aligned(128), 3, 4, 2),
        (2, odd(100), odd(40), odd(50), 3, 2),
        (aligned(64), aligned(512), 4, aligned(256), 4, 2),
    ):
        x, weight = image(n, c, side, side), (c, o, taps, taps)
        yield from floats("conv_transpose2d", x, weight, stride=stride, padding=(taps - 1) // 2)

    c = aligned(256)
    for n, length, o, taps, groups in (
        (1, aligned(16384), c, 7, 1),
        (aligned(64), odd(100), 2 * c, 3, 1),
        (8, aligned(4096), c, 4, c),
    ):
        x, weight = (n, c, length), (o, c // groups, taps)
        yield from floats("conv1d", x, weight, padding=taps // 2, groups=groups)
    for c, side, o in ((aligned(32), aligned(48), aligned(32)), (aligned(256), 6, aligned(256))):
        yield from floats("conv3d", (1, c, side, side, side), (o, c, 3, 3, 3), padding=1)

    yield from floats("pack_filters", (aligned(512), aligned(512), 3, 3, 3))
    yield from floats("pack_transposed_filters", (aligned(1024), aligned(512), 4, 4))
    yield from floats("oihw_to_ohwi", (aligned(768), aligned(768), 3, 3))
    yield from floats("oihw_to_ohwi", (odd(4096), odd(1024), 1, 1))
    yield case("winograd_weights", "f32", (aligned(512), odd(512), 3, 3))
    for c, taps, stride in ((1, 3, 1), (2, 7, 2), (4, 5, 2)):
        x = image(aligned(700 // c, 1), c, aligned(100), aligned(120))
        yield from floats("conv2d", x, (c, 1, taps, taps), stride=stride, padding=1, groups=c)


def attentions(size: Sizes) -> Iterator[Case]:
    exact, aligned, odd = size.exact, size.aligned, size.odd
    one_head = (1, 1, exact(4096), exact(512))
    yield case("attention", "f16", one_head, one_head, one_head, headline=True)
    causal = (1, exact(32), exact(2048), exact(128))
    yield case("attention", "f16", causal, causal, causal, causal=True, headline=True)
    long, ragged = aligned(2048), odd(577)
    for batch, heads, groups, queries, keys, width in (
        (1, 16, 16, long, long, 64),
        (1, 8, 8, long, long, 40),
        (1, 8, 8, long, long, 256),
        (4, 16, 16, ragged, ragged, 80),
        (aligned(256), 4, 4, 49, 49, 32),
        (aligned(2048), 8, 8, 8, 8, 64),
        (2, 8, 8, aligned(4096), 77, 64),
        (1, 32, 8, 1, aligned(16384), 128),
        (aligned(32), 16, 16, 1, odd(512), 64),
        (1, 32, 8, 8, aligned(8192), 128),
    ):
        q, k = (batch, heads, queries, width), (batch, groups, keys, width)
        yield from floats("attention", q, k, k)
    q = (8, 12, aligned(384), 64)
    yield from floats("attention", q, q, q, mask=(8, 1, q[2], q[2]))
    yield from floats("attention", q, q, q, keep=Input((8, 1, q[2], q[2]), "bool"))

    start = Input((1,), "i32", (0, 3))
    for batch, tokens, width in ((1, aligned(1024), 128), (aligned(1024), 1, 80)):
        table = (tokens + 3, width // 2)
        yield from floats("rotary_embedding", (batch, 32, tokens, width), table, table)
        new, cache = (batch, 8, tokens, width), (batch, 8, tokens + 3, width)
        yield from floats("append_kv", new, new, cache, cache, start)
        qkv, cache = (batch, tokens, 32, width), (batch, tokens + 3, 8, width)
        yield from floats("rotary_qkv", qkv, table, table, cache, cache, start)
        q, k, table = (batch, tokens, 32, width), (batch, tokens, 8, width), (batch, tokens, width)
        yield from floats("rotate_heads", q, table, table)
        past = (batch, 8, 19, width)
        yield from floats("extend_kv", q, k, k, past, past, table, table)


FAMILIES = (matmuls, quantized, block_formats, decode_steps, convs, attentions)
