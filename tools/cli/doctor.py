"""`shaderloom doctor`: what this machine can run and build, and the fix for what it cannot."""

import argparse
import os
import platform
import shlex
import shutil
import sys
from contextlib import closing
from importlib import metadata
from pathlib import Path

from shaderloom.codegen.compilers import naga, shaderc
from shaderloom.codegen.compilers.errors import ToolMissing
from shaderloom.runtime.backends import BACKENDS, list_adapters, open_backend
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.cache_dir import cache_dir
from shaderloom.runtime.drivers import driver_fix
from shaderloom.runtime.errors import Error
from shaderloom.runtime.tuning import folders
from shaderloom.tools.profiles import write_profile

_TENSOR_CORE_EXTENSIONS = ("GL_KHR_cooperative_matrix", "GL_NV_cooperative_matrix2")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--write-profile", type=Path, metavar="FILE", help="describe a device here, for `--as`")
    add("--backend", choices=list(BACKENDS), help="of that device (default: the best available)")
    add("--adapter", help="its index, or part of its name (default: the best)")


def _version() -> str:
    try:
        return metadata.version("shaderloom")
    except metadata.PackageNotFoundError:  # a copy of the package's folder
        return "(not installed)"


def run(args: argparse.Namespace) -> int:
    """Print the report. The status is 1 if there is no device to run on; tools are optional."""
    if args.write_profile:
        return _write_profile(args)
    if args.backend or args.adapter:
        raise Error(
            "--backend and --adapter choose a device to describe\n  fix: add --write-profile"
        )
    python = f"Python {platform.python_version()} on {sys.platform} {platform.machine()}"
    print(f"shaderloom {_version()}, {python}")
    usable = [name for name in BACKENDS if _show_backend(name)]
    print("\ntools")
    _show_shaderc()
    _show_naga()
    _show_spirv_tools()
    if "vulkan" in usable:
        _show_layers()
    _show_folder("tuning", folders.named_folder(None) or folders.default_folder())
    _show_folder("cache", cache_dir().absolute())
    return 0 if usable else 1


def _write_profile(args: argparse.Namespace) -> int:
    adapter = int(args.adapter) if (args.adapter or "").isdecimal() else args.adapter
    # Only an open device tells the limits that it was given.
    with closing(open_backend(args.backend, adapter=adapter)) as backend:
        write_profile(info := backend.info, args.write_profile)
    print(f"{args.write_profile}: {info.name}, on {info.backend}")
    print(f"next:\n  shaderloom check --as {shlex.quote(str(args.write_profile))}")
    return 0


def _show_backend(name: str) -> bool:
    print(f"\n{name}")
    try:
        adapters = list_adapters(name)
    except Error as error:
        print(f"  {error}\n    fix: {driver_fix()}")
        return False
    if not adapters:
        print(f"  no device\n    fix: {driver_fix()}")
    for index, info in enumerate(adapters):
        print(f"  {index}: {info.name}")
        for label, value in _facts(info).items():
            print(f"     {label:<12}{value}")
    if adapters and all(info.kind == "cpu" for info in adapters):
        print("  These run on the CPU. If this machine has a GPU, install its driver.")
    return bool(adapters)


def _facts(info: DeviceInfo) -> dict[str, str]:
    sizes = sorted({info.min_subgroup_size, info.subgroup_size})
    workgroup = "x".join(map(str, info.max_workgroup_size))
    sides = [str(side) for side in info.matrix_shapes]
    matrices = ["x".join(sides[first : first + 3]) for first in range(0, len(sides), 3)]
    extent, flat = info.max_texture_extent, info.max_texture_extent_2d
    return {
        "kind": f"{info.kind}, by {info.vendor}, about {info.multiprocessors} multiprocessors",
        "driver": info.driver,
        "features": ", ".join(sorted(info.features)) or "none",
        "subgroups": " to ".join(map(str, sizes)) + " lanes" if info.subgroup_size else "none",
        "matrices": ", ".join(matrices) or "none",
        "workgroups": f"{info.max_workgroup_threads} threads, up to {workgroup}, "
        f"{_size(info.max_workgroup_memory)} of memory",
        "buffers": f"{_size(info.max_buffer_bytes)} each; a dispatch binds {info.max_bindings:,} "
        f"of {_size(info.max_binding_bytes)}",
        "textures": f"{extent} texels a side in 3D, {flat} in 2D" if extent else "none",
    }


def _size(nbytes: float) -> str:
    for unit in ("KiB", "MiB", "GiB"):
        nbytes /= 1024
        if nbytes < 1000:
            return f"{nbytes:.3g} {unit}"
    return f"{nbytes / 1024:,.0f} TiB"


def _show_shaderc() -> None:
    try:
        shaderc.compile_glsl("#version 450\nvoid main() {}")
    except ToolMissing as error:
        print(f"  {error.tool} is missing: your own kernels need it for Vulkan, but not for wgpu")
        print(f"    fix: {error.fix}")
        return
    print(f"  {shaderc.describe()}")
    for extension in _TENSOR_CORE_EXTENSIONS:
        source = f"#version 450\n#extension {extension} : require\nvoid main() {{}}"
        try:
            shaderc.compile_glsl(source, "1.3")
        except ToolMissing:
            print(f"    too old for {extension}\n    fix: {shaderc.INSTALL}")


def _show_naga() -> None:
    if found := naga.describe():
        print(f"  {found}")
    else:
        print("  naga is missing: wgpu validates WGSL instead, and GLSL cannot become WGSL")
        print(f"    fix: {naga.INSTALL}")


def _show_spirv_tools() -> None:
    if found := shutil.which("spirv-val"):
        print(f"  SPIRV-Tools, in {Path(found).parent}")
    else:
        print("  SPIRV-Tools is missing: `--as` cannot validate shaders for other devices")
        print("    fix: install Debian's or conda-forge's spirv-tools, or the Vulkan SDK")


def _show_layers() -> None:
    try:
        with closing(open_backend("vulkan", adapter=0, validate=True)):
            print("  Vulkan validation layers")
    except Error as error:
        print(f"  {error}")


def _show_folder(name: str, folder: Path) -> None:
    print(f"\n{name}\n  {folder}")
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        print(
            f"    cannot be written\n    fix: set SHADERLOOM_{name.upper()} to a folder that can be"
        )
