"""Print `yes` if one need is met, or else why not. Each runs in a process of its own, because
libraries and drivers read the environment only once."""

import ctypes
import shutil
import sys
from contextlib import closing

from shaderloom.codegen.compilers.errors import ToolMissing
from shaderloom.codegen.compilers.shaderc import compile_glsl, describe
from shaderloom.runtime.backends import list_adapters, open_backend
from shaderloom.runtime.errors import Error
from shaderloom.runtime.loop_limit import cuts_loops

TENSOR_CORES = """#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_NV_cooperative_matrix2 : require
void main() {}
"""

LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.dylib"}.get(sys.platform, "libvulkan.so.1")


def layers() -> bool:
    """Layers that are older than the driver are refused as soon as a device opens."""
    backend = open_backend("vulkan", adapter=0, validate=True)
    backend.close()
    if backend.messages:
        raise Error(f"these validation layers object to opening a device: {backend.messages[0]}")
    return True


def long_loops() -> bool:
    """Whether there is a GPU, or else a software driver that runs long loops to their end."""
    if any(adapter.kind != "cpu" for adapter in list_adapters("vulkan")):
        return True
    with closing(open_backend("vulkan", adapter=0)) as backend:
        return not cuts_loops(backend)


PROBES = {
    "shaderc": describe,
    "recent-shaderc": lambda: compile_glsl(TENSOR_CORES, "1.3"),
    "programs": lambda: shutil.which("glslc") and shutil.which("spirv-val"),
    "loader": lambda: ctypes.CDLL(LOADER),
    "device": lambda: list_adapters("vulkan"),
    "long-loops": long_loops,
    "layers": layers,
}

if __name__ == "__main__":
    try:
        print("yes" if PROBES[sys.argv[1]]() else "not found")
    except (Error, OSError, ToolMissing) as error:
        print(error)
