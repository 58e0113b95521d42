"""Build the example library from its specs, then run it and the built-in matmul and conv.

Each line is one call: the variant that the dispatcher chose for its shapes, that variant's key, the
largest error against NumPy as a share of the largest value, and the throughput.
"""

import importlib
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np

import shaderloom as sl

TOLERANCE = {"f32": 1e-4, "f16": 4e-3}


@dataclass(frozen=True)
class Call:
    name: str
    run: Callable[..., sl.Tensor]
    reference: Callable[..., np.ndarray]
    shapes: tuple[tuple[int, ...], ...]
    dtype: str = "f32"
    layout: str = "row_major"
    flops: int = 0  # where that bounds it; otherwise its bytes are counted


def conv3x3(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.asarray(np.einsum("nchwij,ocij->nohw", windows, weight, optimize=True))


def calls(kernels: ModuleType, device: sl.Device) -> Iterator[Call]:
    half = "f16" if "f16" in device.info.features else "f32"
    side = 256 if device.info.kind == "cpu" else 2048
    shifted = partial(kernels.ops.scale_shift, shift=1.0)
    for layout in ("row_major", "texture_channels"):
        shapes = ((4, 32, side // 8, 64), (64,))
        yield Call("scale_shift", shifted, lambda x, s: x * s + 1, shapes, layout=layout)
    for shape in ((side * 8, 100), (side, 4096)):
        yield Call("row_sum", kernels.ops.row_sum, partial(np.sum, axis=1), (shape,))
    for m, k, n, dtype in (
        (1, side, side, "f32"),
        (32, 8 * side, 64, "f32"),
        (side - 1, side + 3, side // 2 + 1, "f32"),
        (side, side, side, "f32"),
        (side, side, side, half),
    ):
        yield Call("matmul", sl.ops.matmul, np.matmul, ((m, k), (k, n)), dtype, flops=2 * m * k * n)
    conv = partial(sl.ops.conv2d, padding=1)
    for c, size, o, dtype in (
        (3, side // 8, 32, "f32"),
        (256, 4, 64, "f32"),
        (64, side // 16, 64, half),
    ):
        shapes = ((1, c, size, size), (o, c, 3, 3))
        yield Call("conv2d", conv, conv3x3, shapes, dtype, "channels_last", 18 * c * o * size**2)


def seconds_for(device: sl.Device, run: Callable[[], object]) -> float:
    """The wall time of an eager call, from a run of them that lasts 50 ms or more."""
    count = 1
    while True:
        start = time.perf_counter()
        for _ in range(count):
            run()
        device.wait()
        if (elapsed := time.perf_counter() - start) > 0.05:
            return elapsed / count
        count *= 4


def show(device: sl.Device, call: Call, rng: np.random.Generator) -> bool:
    """Print one call's line, and tell whether it was right."""
    kind = np.float16 if call.dtype == "f16" else np.float32
    arrays = [rng.standard_normal(shape).astype(kind) for shape in call.shapes]
    tensors = [device.tensor(arrays[0], layout=call.layout), *map(device.tensor, arrays[1:])]
    result = call.run(*tensors)
    got, expected = result.numpy(), call.reference(*(a.astype(np.float64) for a in arrays))
    error = float(np.abs(got - expected).max() / np.abs(expected).max())
    work = call.flops or sum(array.nbytes for array in (*arrays, got))
    rate = work / seconds_for(device, lambda: call.run(*tensors)) / 1e9
    shapes = " ".join("x".join(map(str, shape)) for shape in call.shapes)
    print(
        f"{call.name:12}{shapes:24}{result.variant:58}{result.key:016x}  {error:7.1e}"
        f"{rate:10.1f} {'GFLOP/s' if call.flops else 'GB/s'}",
        flush=True,
    )
    return error < TOLERANCE[call.dtype]


def main() -> int:
    right = True
    with tempfile.TemporaryDirectory() as folder:
        sl.generate(Path(__file__).parent / "library", Path(folder, "my_kernels"))
        sys.path.insert(0, folder)
        kernels = importlib.import_module("my_kernels")
        print(f"Built examples/library: {', '.join(kernels.ops.__all__)}")
        warnings.filterwarnings("ignore", "no GPU was found")  # the heading below says so
        for backend in ("vulkan", "wgpu"):
            with sl.Device(backend) as device:
                slow = " (no GPU, so sizes are small)" if device.info.kind == "cpu" else ""
                print(f"\n{backend}: {device.info.name}{slow}")
                print(f"{'op':12}{'shapes':24}{'variant':58}{'key':18}{'error':11}throughput")
                rng = np.random.default_rng(0)
                right &= all([show(device, call, rng) for call in calls(kernels, device)])  # noqa: C419
    if not right:
        print("\nSome results were wrong.", file=sys.stderr)
    return 0 if right else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sl.Error as error:
        sys.exit(str(error))
