"""Whether SPIR-V is valid once its constants are fixed, as a driver fixes them."""

import functools
import shutil
import subprocess
from collections.abc import Sequence

from shaderloom.runtime.backends.protocol import Constant
from shaderloom.runtime.errors import Error

INSTALL = "install SPIRV-Tools: Debian's or conda-forge's spirv-tools, or the Vulkan SDK"
_MATRICES = {
    "cooperative_matrix": "CooperativeMatrixKHR",
    "cooperative_matrix2": "CooperativeMatrixTensorAddressingNV",
}


class NoValidator(Error):
    """SPIRV-Tools is missing, or too old to read the module."""


def problem(code: bytes, constants: Sequence[Constant], requires: Sequence[str] = ()) -> str | None:
    """What spirv-val says against a module, or None."""
    if not all(map(shutil.which, ("spirv-as", "spirv-opt", "spirv-val"))):
        raise NoValidator(f"its SPIR-V was not validated\nfix: {INSTALL}")
    for feature in requires:
        if feature in _MATRICES and not _knows(_MATRICES[feature]):
            raise NoValidator(f"this spirv-val is too old for {feature}\nfix: update SPIRV-Tools")
    if constants:
        values = " ".join(f"{constant.id}:{_spelled(constant)}" for constant in constants)
        passes = ["--freeze-spec-const", "--fold-spec-const-op-composite", "--skip-validation"]
        frozen = _run(["spirv-opt", "--set-spec-const-default-value", values, *passes], code)
        if frozen.returncode:
            return frozen.stderr.decode(errors="replace").strip()
        code = frozen.stdout
    version = "vulkan1.3" if code[5] > 3 else "vulkan1.1"
    command = ["spirv-val", "--target-env", version, "-"]
    done = subprocess.run(command, input=code, capture_output=True)
    return done.stderr.decode(errors="replace").strip() if done.returncode else None


@functools.cache
def _knows(capability: str) -> bool:
    return not _run(["spirv-as"], f"OpCapability {capability}".encode()).returncode


def _run(command: list[str], data: bytes) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run([*command, "-", "-o", "-"], input=data, capture_output=True)


def _spelled(constant: Constant) -> str:
    if constant.type == "bool":
        return "true" if constant.value else "false"
    if constant.type != "f32":
        return str(int(constant.value))
    # spirv-opt reads no `inf` or `nan`, and a float's value cannot make a module invalid.
    return repr(float(constant.value)) if abs(constant.value) < 1e38 else "0.0"
