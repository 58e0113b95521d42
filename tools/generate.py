"""The generator, as the rest of the toolkit calls it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from shaderloom import templates
from shaderloom.codegen.compilers.errors import NoDriver
from shaderloom.codegen.errors import BuildError
from shaderloom.codegen.package import generate as _codegen
from shaderloom.codegen.package import left_out
from shaderloom.runtime.cache_dir import cache_dir
from shaderloom.runtime.drivers import driver_fix
from shaderloom.runtime.errors import Error

BUILTIN = Path(templates.__file__).resolve().parent


@contextmanager
def as_user_error() -> Iterator[None]:
    """The generator imports nothing of the runtime, so its errors become `Error` here."""
    try:
        yield
    except BuildError as error:
        raise Error(str(error)) from None
    except NoDriver:
        raise Error(f"no GPU driver was found to validate WGSL\n  fix: {driver_fix()}") from None


def build(
    specs: Path,
    out: Path,
    *,
    check: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> _codegen.Report:
    with as_user_error():
        report = _codegen.generate(
            specs, out, builtin=BUILTIN, cache=cache_dir(), check=check, progress=progress
        )
    if check and (stale := report.written + report.removed):
        listed = "".join(f"\n  {name}" for name in stale[:20])
        if len(stale) > 20:
            listed += f"\n  ... and {len(stale) - 20} more"
        fix = f"shaderloom generate {specs} -o {out}"
        raise Error(f"{out} is stale:{listed}\n  fix: run `{fix}`")
    if (missing := left_out.read(out)).shaders:
        warnings.warn(_without_shaderc(missing), RuntimeWarning, stacklevel=1)
    return report


def _without_shaderc(missing: left_out.LeftOut) -> str:
    from shaderloom.codegen.compilers.shaderc import INSTALL

    lines = ["shaderc was not found, so SPIR-V was left out."]
    if missing.wgsl:
        lines.append(f"The WGSL shaders ({len(missing.wgsl)}) run through wgpu, and not on Vulkan.")
    if missing.glsl:
        lines.append(f"The GLSL shaders ({len(missing.glsl)}) were not compiled, and cannot run.")
    return f"{' '.join(lines)}\n  to complete the package, {INSTALL}; then generate it again"


def require_fresh(specs: Path, out: Path) -> None:
    """Raise if `out` is stale. This is quick where `out` was last built on this machine."""
    if not _codegen.known_fresh(specs, out, builtin=BUILTIN, cache=cache_dir()):
        build(specs, out, check=True)


def generate(specs: str | PathLike[str], out: str | PathLike[str], *, check: bool = False) -> None:
    """Build the folder `specs` into the importable package `out`.

    With `check`, write nothing, and raise `Error` if `out` is not what a build would give.
    """
    build(Path(specs), Path(out), check=check)
