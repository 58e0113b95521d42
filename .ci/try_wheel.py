"""Use an installed wheel as a user would, beside `my_kernels` built from the example library."""

import sys
import tomllib
from pathlib import Path

import my_kernels
import numpy as np

import shaderloom as sl


def check_files(checkout: Path) -> None:
    """Every file of the source folders was installed."""
    site = Path(sl.__file__).resolve().parent.parent
    assert not site.is_relative_to(checkout), f"shaderloom was imported from {site}"
    config = tomllib.loads((checkout / "pyproject.toml").read_text())
    missing = [
        str(path)
        for package, folder in config["tool"]["setuptools"]["package-dir"].items()
        for path in (checkout / folder).rglob("*")
        if path.is_file() and path.suffix != ".pyc" and path.name != ".DS_Store"
        if not site.joinpath(*package.split("."), path.relative_to(checkout / folder)).exists()
    ]
    assert not missing, f"the wheel lacks {missing}"


def check_kernels(backend: str | None) -> None:
    random = np.random.default_rng(0)
    x, scale = random.standard_normal((5, 7), np.float32), random.standard_normal(7, np.float32)
    device = sl.Device(backend)
    scaled = my_kernels.ops.scale_shift(device.tensor(x), device.tensor(scale), shift=1.5)
    np.testing.assert_allclose(scaled.numpy(), x * scale + 1.5, atol=1e-5)
    total = sl.ops.add(scaled, device.tensor(x))
    np.testing.assert_allclose(total.numpy(), x * scale + 1.5 + x, atol=1e-5)


def check_compiling() -> None:
    """It reads the toolkit's own source, and what the package holds of a user's op."""
    graph = sl.Graph(sl.Device())
    graph.output("y", my_kernels.ops.row_sum(sl.ops.relu(graph.input("x", ("N", 8)))))
    assert {"relu", "row_sum"} <= graph.export("compiled", to="js").variants.keys()


if __name__ == "__main__":
    check_files(Path(sys.argv[1]))
    # The best backend is Vulkan wherever there is one.
    for backend in (None, "wgpu"):
        check_kernels(backend)
    check_compiling()
    print("The wheel is whole, and generates, runs and compiles kernels.")
