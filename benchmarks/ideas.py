"""What each idea in the kernels is worth, against doing without it."""

import shaderloom as sl

from . import variants
from .variants import Shape

_CONVS = {
    "direct": "conv2d_direct_*_channels_last",
    "im2col, shuffle": "conv2d_im2col_*_shuffle_*",
    "im2col, memory": "conv2d_im2col_*_memory_*",
    "default": None,
}


def _time(device: sl.Device, shape: Shape, pattern: str | None = None) -> float:
    choice = variants.default(device, shape.call(device.info), pattern)
    return variants.seconds(device, [choice])[0] * 1e6


def main(device: sl.Device, small: bool) -> None:
    cut = 16 if small else 1
    dtype = "f16" if "f16" in device.info.features else "f32"
    subgroups = "subgroups" in device.info.features
    kernels = {name: p for name, p in _CONVS.items() if subgroups or "shuffle" not in name}
    print(f"\n| 3x3 conv, {dtype} (µs) | {' | '.join(kernels)} | oihw_to_ohwi | permute |")
    print("|---" * (len(kernels) + 3) + "|")
    for c, side, o in ((128, 512 // cut, 128), (2560, 8, 1280), (1280, 8, 1280)):
        shape = variants.conv(dtype, 1, c // cut, side, o // cut)
        weight = shape.inputs[1:]
        times = [_time(device, shape, pattern) for pattern in kernels.values()]
        times.append(_time(device, Shape("oihw_to_ohwi", dtype, weight)))
        times.append(_time(device, Shape("permute", dtype, weight, (("axes", (0, 2, 3, 1)),))))
        sizes = " with ".join("x".join(map(str, each)) for each in shape.inputs)
        print(f"| {sizes} | {' | '.join(f'{time:.1f}' for time in times)} |")

    side = 4096 // cut
    tall, row = (variants.matmul(dtype, m, side, side) for m in (512, 1))
    kept = variants.default(device, tall.call(device.info)).variant
    # Some variants are not correct for one row; then the best tiled one is what would be kept.
    if not all(test(row.call(device.info).env) for _, test in kept.when):
        kept = variants.default(device, tall.call(device.info), "matmul_[tf]*").variant
    fixed, again = _time(device, row, kept.name), _time(device, row)
    print(
        f"\n{row}: {again:.1f} µs selected again, {fixed:.1f} µs with {kept.name} kept from M = 512"
    )
