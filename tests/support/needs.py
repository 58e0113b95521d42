"""Tools that a machine may lack. A test that needs one skips without it, and in CI fails.

Mark the test with `@pytest.mark.needs("shaderc")`, or call `need("shaderc")` from a fixture.
"""

import functools
import os
import shutil

import pytest

from shaderloom.codegen.compilers import naga, shaderc
from shaderloom.runtime.errors import Error

IN_CI = bool(os.environ.get("SHADERLOOM_CI"))


def _layers():
    try:
        from shaderloom.runtime.backends.vulkan.instance import Instance

        Instance(validate=True).close()
    except Error:
        return False
    return True


_PROBES = {"layers": _layers, "naga": naga.describe, "shaderc": shaderc.describe}


@functools.cache
def have(tool):
    """`tool` is `layers` (Vulkan's, for validation), `naga`, `shaderc` or a program's name."""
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
