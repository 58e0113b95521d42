"""Tools that a machine may lack. A test that needs one skips without it, and in CI fails.

Mark the test with `@pytest.mark.needs("shaderc")`, or call `need("shaderc")` from a fixture.
"""

import functools
import os
import shutil
import subprocess

import pytest

from shaderloom.codegen.compilers import naga, shaderc
from shaderloom.codegen.compilers.errors import ToolMissing
from shaderloom.runtime.backends import open_backend
from shaderloom.runtime.errors import Error

IN_CI = bool(os.environ.get("SHADERLOOM_CI"))


def _layers():
    try:
        open_backend("vulkan", adapter=0, validate=True).close()
    except Error:
        return False
    return True


def _recent_shaderc():
    source = "#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}"
    try:
        return shaderc.compile_glsl(source, "1.3")
    except ToolMissing:
        return None


def _recent_spirv_tools():
    if not all(map(shutil.which, ("spirv-as", "spirv-opt", "spirv-val"))):
        return False
    source = b"OpCapability CooperativeMatrixTensorAddressingNV"
    done = subprocess.run(["spirv-as", "-", "-o", "-"], input=source, capture_output=True)
    return done.returncode == 0


_PROBES = {
    "layers": _layers,
    "naga": naga.describe,
    "shaderc": shaderc.describe,
    "recent-shaderc": _recent_shaderc,
    "recent-spirv-tools": _recent_spirv_tools,
}


@functools.cache
def have(tool):
    """`tool` is a program, or one of `_PROBES`. A recent tool knows cooperative matrices."""
    return bool(_PROBES[tool]() if tool in _PROBES else shutil.which(tool))


def lacking(what):
    (pytest.fail if IN_CI else pytest.skip)(f"needs {what}")


def need(*tools):
    for tool in tools:
        if not have(tool):
            lacking(tool)


def can_validate(backend):
    """Whether to open a device with `validate=True`. In CI, always."""
    return IN_CI or backend == "wgpu" or have("layers")
