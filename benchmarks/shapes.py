"""How good the default choice is, over seeded random shapes that no rule was written for."""

import json
import random
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import shaderloom as sl

from . import variants
from .variants import Shape, conv, matmul

COUNT = 120
CLOSE = 1.1  # of the best variant's time


def sample(seed: int, count: int, most_flops: float) -> Iterator[Shape]:
    """Matmuls and convs in both dtypes. A quarter of the sizes are ragged."""
    rng = random.Random(seed)

    def size(low: float, high: float) -> int:
        drawn = round(2 ** rng.uniform(low, high))
        return drawn if ragged else -(-drawn // 8) * 8

    while count:
        dtype, ragged = ("f16", "f32")[count % 2], count % 16 < 4
        if count // 2 % 2:
            m, k, n = round(2 ** rng.uniform(0, 13)), size(5, 13), size(5, 13)
            shape, flops = matmul(dtype, m, k, n, rng.random() < 0.5), 2 * m * k * n
        else:
            batch, side = rng.choice((1, 1, 2, 8, 32)), round(2 ** rng.uniform(2.7, 7.5))
            c, o, taps, stride = (
                size(4, 10),
                size(4, 10),
                rng.choice((1, 3, 3)),
                rng.choice((1, 1, 2)),
            )
            shape = conv(dtype, batch, c, side, o, taps, stride)
            flops = max(2 * c * o * taps**2, 1000 * (c + o)) * batch * side**2
        if flops < most_flops:
            count -= 1
            yield shape


def just_off(side: int) -> Iterator[tuple[Shape, Shape]]:
    for dtype in ("f16", "f32"):
        for n in (side // 4, side):
            aligned = matmul(dtype, n, n, n)
            for sizes in ((n + 1, n, n), (n, n + 1, n), (n, n, n + 1), (n + 1,) * 3, (n - 1,) * 3):
                yield aligned, matmul(dtype, *sizes)
        aligned = conv(dtype, 1, 128, side // 32, 128)
        yield aligned, conv(dtype, 1, 128, side // 32 + 1, 128)
        yield aligned, conv(dtype, 1, 127, side // 32, 127)


def main(device: sl.Device, small: bool, seed: int = 0, save: Path | None = None) -> None:
    """`save` takes every timing, as JSON."""
    losses, records = {}, []

    def timed(shape: Shape) -> dict[str, float]:
        """By variant, the default first."""
        choices = variants.alternatives(device, shape.call(device.info), within=1.5 if small else 4)
        names = (choice.variant.name for choice in choices)
        times = dict(zip(names, variants.seconds(device, choices), strict=True))
        records.append({"shape": vars(shape), "seconds": times})
        return times

    for shape in sample(seed, 8 if small else COUNT, 2e7 if small else 6e10):
        times = timed(shape)
        default, best = next(iter(times)), min(times, key=times.__getitem__)
        losses[f"{shape}: {default} for {best}"] = times[default] / times[best]
    close = sum(loss <= CLOSE for loss in losses.values())
    print(f"\nThe default is within 10% of the best variant on {close} of {len(losses)} shapes.")
    for text, loss in sorted(losses.items(), key=lambda item: -item[1])[:5]:
        print(f"  {loss:.2f}x  {text}")
    if save:
        saved = {"device": asdict(device.info), "records": records}
        save.write_text(json.dumps(saved, default=sorted))

    print("\nSizes just off a tile, against the aligned size:")
    known: dict[Shape, float] = {}
    for pair in just_off(256 if small else 4096):
        for shape in set(pair) - known.keys():
            (known[shape],) = variants.seconds(
                device, [variants.default(device, shape.call(device.info))]
            )
        print(f"  {known[pair[1]] / known[pair[0]]:.2f}x  {pair[1]}")
