"""The costs are fitted on one large GPU, and must still choose sanely on smaller ones."""

from dataclasses import replace
from fnmatch import fnmatch

import pytest
from export_harness import DEVICES

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form
from shaderloom.tools.library import open_library
from shaderloom.tools.profiles import load_profile, profile_names
from shaderloom.tools.tune import words

ORDINARY_CALLS = """
    matmul 2048x2048 2048x2048
    matmul 512x768 3072x768 transpose_b=true
    matmul 128x4096 4096x1024
    matmul 1001x999 999x1003
    matmul 12x197x64 12x64x197
    conv2d 1x3x224x224 64x3x7x7 stride=2 padding=3
    conv2d 1x64x56x56 64x64x3x3 padding=1
    conv2d 32x256x28x28 256x256x3x3 padding=1
    conv2d 1x512x7x7 512x512x3x3 padding=1
    conv2d 8x256x56x56 128x256x1x1
"""


@pytest.mark.parametrize("multiprocessors", [4, 16, 40, 132])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_matmul_tile_suits_its_rows(multiprocessors, dtype):
    device = replace(DEVICES[1], multiprocessors=multiprocessors, features=frozenset({"f16"}))
    dispatcher = Dispatcher(device, LIBRARY, [])
    attrs = (None,) * len(LIBRARY.op("matmul").attrs)

    def chosen(rows):
        a, b = (Form((height, 4096), dtype, "row_major") for height in (rows, 4096))
        return dispatcher.choose(LIBRARY, "matmul", [a, b, None, None], attrs).variant

    one, many = chosen(1), chosen(4096)
    assert (one.kernel, one.axes["tile"]["rows"]) == ("matvec", 1)
    assert (many.kernel, many.axes["tile"]["m"]) == ("tiled", 128)


def spills_heavily(variant, vendor):
    """Whether Mesa's compiler for this vendor spills it about a hundred times or more."""
    tile = variant.axes.get("tile", {})
    if "winograd" in variant.kernel:
        return vendor in ("intel", "apple")
    in_registers = "cooperative_matrix" not in variant.requires
    return vendor == "intel" and in_registers and tile.get("tm", 0) * tile.get("tn", 0) > 32


def defaults_on(device):
    dispatcher = Dispatcher(device, LIBRARY, [])
    for dtype in ("f32", "f16") if "f16" in device.features else ("f32",):
        for line in ORDINARY_CALLS.strip().splitlines():
            (call,) = words.calls(open_library(None), f"{line} {dtype}", device)
            yield dispatcher.choose(*call).variant


@pytest.mark.parametrize("profile", profile_names())
def test_no_default_spills_heavily(profile):
    device = load_profile(profile)
    assert not [v.name for v in defaults_on(device) if spills_heavily(v, device.vendor)]


def test_a_device_with_the_registers_keeps_the_large_tiles():
    chosen = list(defaults_on(load_profile("amd_rdna3")))
    assert any(spills_heavily(variant, "apple") for variant in chosen)
    assert any(spills_heavily(v, "intel") and not spills_heavily(v, "apple") for v in chosen)


@pytest.mark.parametrize(
    ("profile", "line", "spilling"),
    [
        ("intel_arc", "matmul 2048x2048 2048x2048 f16", "*fragments*"),
        ("intel_lunar_lake", "matmul 4x49x80 4x80x64 f16", "*fragments*32x32x128"),
        ("intel_lunar_lake", "attention 4x16x512x64 4x16x512x64 4x16x512x64 f16", "*fragments*"),
        ("intel_iris_xe", "attention 4x16x512x128 4x16x512x128 4x16x512x128 f32", "*32x128*"),
        ("intel_iris_xe", "matmul_q5_k 1x3072 16384x2112:u8 f32", "*vector*4x128"),
        ("adreno_630", "matmul_q5_k 1x3072 16384x2112:u8 f32", "*vector*4x128"),
        ("adreno_630", "conv2d 32x256x64x64 104x256x3x3 padding=1 f32", "*winograd*"),
        ("adreno_630", "dft 16x3203x2 f32", "dft_chirp_complex"),
        ("adreno_630", "stft 2x700x1 262 length=262 step=101 f32", "stft_chirp_complex"),
        ("adreno_740", "matmul 1x4096 4096x3584 f32", "*1x1024"),
    ],
)
def test_a_default_avoids_a_variant_that_needs_more_registers(profile, line, spilling):
    device = load_profile(profile)
    (call,) = words.calls(open_library(None), line, device)

    def chosen(vendor):
        return Dispatcher(replace(device, vendor=vendor), LIBRARY, []).choose(*call).variant.name

    assert fnmatch(chosen("other"), spilling) and not fnmatch(chosen(device.vendor), spilling)


@pytest.mark.parametrize(
    ("q", "k", "kernel", "tile"),
    [
        ("1x8x128x64", "1x8x128x64", "prefill_mma", "16x128"),
        ("4096x4x8x64", "4096x4x8x64", "prefill_mma", "16x16"),
        ("4x16x512x64", "4x16x512x64", "prefill_mma", "64x64"),
        ("4x16x2048x128", "4x16x2048x128", "prefill_mma", "128x64"),
        ("1x32x1x128", "1x8x16384x128", "prefill_mma_split", "16x128"),
        ("1x1x16x512", "1x1x8192x512", "prefill_fragments_split", "128x256"),
        ("4x16x2048x36", "4x16x2048x36", "prefill_fragments", "128x64"),
    ],
)
def test_an_attention_tile_suits_the_work(q, k, kernel, tile):
    device = load_profile("h200")
    (call,) = words.calls(open_library(None), f"attention {q} {k} {k} f16", device)
    variant = Dispatcher(device, LIBRARY, []).choose(*call).variant
    assert (variant.kernel, variant.axes["tile"]["name"]) == (kernel, tile)
