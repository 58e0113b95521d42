"""Mesa's compilers for GPUs that are not here.

A driver opens a GPU that a preloaded shim pretends to be. Nothing can run on it, but pipelines
build, and the driver tells their registers and spills. That needs a process of its own.
"""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.runtime.backends.protocol import DeviceInfo, PipelineSource
from shaderloom.runtime.errors import Error
from shaderloom.tools.profiles import Mesa

from ..report import Usage

_WORKER = f"{__package__}.mesa_worker"
_BUILD = "build that from Mesa's source, as docs/other-gpus.md says"
_INSTALL = (
    "install Mesa's Vulkan drivers and its drm-shim, or unpack them into a folder and name that in "
    "SHADERLOOM_MESA"
)


class _Driver(NamedTuple):
    shim: str
    variable: str  # which tells the shim what to pretend to be
    registers: str  # the statistic that counts them
    spills: tuple[str, ...]  # those that add up to its spills


_DRIVERS = {
    "radeon": _Driver("amdgpu", "AMDGPU_GPU_ID", "VGPRs", ("Spilled VGPRs",)),
    "freedreno": _Driver("freedreno", "FD_GPU_ID", "Registers used", ("STP Count",)),
    "asahi": _Driver("asahi", "", "GPRs", ("Spills",)),
    "intel": _Driver(
        "intel", "INTEL_STUB_GPU_PLATFORM", "Max live registers", ("Spill Count", "Spills")
    ),
}


class Unavailable(Error):
    """This machine lacks the compiler, or it does not start."""


class Crashed(Error):
    """The compiler died on a shader."""


class MesaCompiler:
    """One driver, which is started again if a shader kills it."""

    def __init__(self, mesa: Mesa) -> None:
        self._driver = _DRIVERS[mesa.driver]
        self._command, self._variables = _launch(mesa, self._driver)
        self._process: subprocess.Popen[bytes] | None = None
        self.info = self._start()

    def usage(self, source: PipelineSource) -> Usage:
        """Raises `Error` if the driver will not build the pipeline."""
        if self._process is None:
            self._start()
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(pickle.dumps(source))
            self._process.stdin.flush()
        if (answer := self._answer()) is None:
            raise Crashed(f"{self.info.driver} crashed while it compiled {source.label}")
        if isinstance(answer, str):
            raise Error(answer)
        spills = sum(answer.get(name, 0) for name in self._driver.spills)
        return Usage(answer.get(self._driver.registers), spills)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _start(self) -> DeviceInfo:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=quiet, env=self._variables
            )
        except OSError as error:
            raise Unavailable(f"{self._command[0]} cannot be run: {error.strerror}") from None
        if not isinstance(answer := self._answer(), DeviceInfo):
            self.close()
            cause = "it finds no such GPU" if answer else "its process died"
            raise Unavailable(f"Mesa's driver does not start, as {cause}: use a newer Mesa")
        return answer

    def _answer(self) -> Any:
        assert self._process and self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            self.close()
            return None


def _launch(mesa: Mesa, driver: _Driver) -> tuple[list[str], dict[str, str]]:
    """The worker's command line and environment."""
    root = Path(os.environ.get("SHADERLOOM_MESA") or "/").absolute()
    name = f"lib{driver.shim}_noop_drm_shim.so"
    shims = [*root.glob(f"usr/lib*/{name}"), *root.glob(f"usr/lib/*/{name}")]
    folder = root / "usr/share/vulkan/icd.d"
    manifests = [str(path) for path in sorted(folder.glob(f"{mesa.driver}_icd*.json"))]
    if not (shims and manifests):
        missing = f"Mesa's {mesa.driver} driver" if shims else name
        fix = _BUILD if manifests and mesa.driver == "intel" else _INSTALL  # Debian leaves it out
        raise Unavailable(f"{missing} is not under {root / 'usr'}: {fix}")
    shim, drivers = shims[0], os.pathsep.join(manifests)
    variables = {name: value for name, value in os.environ.items() if not name.startswith("VK_")}
    variables |= {"VK_DRIVER_FILES": drivers, "VK_ICD_FILENAMES": drivers}
    variables |= {"VK_LOADER_LAYERS_DISABLE": "~all~", "MESA_SHADER_CACHE_DISABLE": "true"}
    variables |= {driver.variable: mesa.gpu} if driver.variable and mesa.gpu else {}
    command = [sys.executable, "-m", _WORKER]
    path = os.pathsep.join(filter(None, [str(shim.parent), os.environ.get("LD_LIBRARY_PATH")]))
    # A folder with a C library of its own has drivers that the system's would be too old for.
    if root != Path("/") and (loader := next(shim.parent.glob("ld-linux*"), None)):
        return [str(loader), "--library-path", path, "--preload", str(shim), *command], variables
    return command, variables | {"LD_PRELOAD": str(shim), "LD_LIBRARY_PATH": path}
