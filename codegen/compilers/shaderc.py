"""GLSL to SPIR-V through shaderc: its library, or else the `glslc` program."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from subprocess import CompletedProcess

from shaderloom.codegen.wgsl import Editor

from . import libshaderc, processes
from .errors import CompileError, TooCostly, ToolMissing
from .libshaderc import VULKAN_VERSIONS, Library
from .processes import Limits, interruptibly

INSTALL = (
    "install shaderc from conda-forge (`micromamba install -c conda-forge shaderc`), the Vulkan "
    "SDK or Homebrew, or set SHADERLOOM_SHADERC to its library or to glslc"
)

_LIBRARY_NAMES = {
    "win32": ("shaderc_shared.dll", "shaderc.dll"),
    "darwin": ("libshaderc_shared.1.dylib", "libshaderc_shared.dylib", "libshaderc.1.dylib"),
}.get(sys.platform, ("libshaderc_shared.so.1", "libshaderc.so.1", "libshaderc_shared.so"))

#: Real shaders take a small part of each. Expanding macros is quick, so it gets the least.
MAX_EXPANDED_BYTES = 8 << 20
EXPANDING = Limits(seconds=2, megabytes=256)
COMPILING = Limits(seconds=60, megabytes=1024)

_ERROR = re.compile(r"^.*?(?::(\d+))?: error: (.*)$", re.MULTILINE)
_UNKNOWN_EXTENSION = re.compile(r"(error|warning): '#extension' : extension not supported: (\w+)")


def compile_glsl(
    source: str, vulkan: str = "1.1", *, trusted: bool = True, lines: bool = False
) -> bytes:
    """Compile a compute shader for a version of Vulkan. Optimising is left to the driver.

    GLSL that is not `trusted`, as a user's is not, is compiled in a process with limits. With
    `lines`, the module tells the line that each instruction came from.
    """
    if vulkan not in VULKAN_VERSIONS:
        raise CompileError(0, f"Vulkan {vulkan} is not one of {', '.join(VULKAN_VERSIONS)}")
    compiler = _compiler()
    if trusted and isinstance(compiler, Library):
        code, log = interruptibly(lambda: compiler.compile(source.encode(), vulkan, lines=lines))
        if log is not None:
            raise _failure(log, source)
        return code
    if isinstance(compiler, Library):
        command = [sys.executable, "-I", "-S", libshaderc.__file__, compiler.path, vulkan]
    else:
        command = [
            compiler,
            "-fshader-stage=compute",
            f"--target-env=vulkan{vulkan}",
            "-o",
            "-",
            "-",
        ]
    if not trusted and ("define" in source or "\\" in source):  # a backslash can split the word
        done = _run([*command, "-E"], EXPANDING, source)
        if _stopped(done) or len(done.stdout) > MAX_EXPANDED_BYTES:
            raise TooCostly(
                0,
                f"its macros expand past the limit of {MAX_EXPANDED_BYTES >> 20} MiB or "
                f"{EXPANDING.seconds} seconds; look for macros that each repeat the one before",
            )
    done = _run([*command, "-g"] if lines else command, COMPILING, source)
    if _stopped(done):
        raise TooCostly(
            0,
            f"shaderc crashed, or passed its limit of {COMPILING.megabytes} MiB or "
            f"{COMPILING.seconds} seconds; make the shader and its constants smaller",
        )
    if done.returncode:
        raise _failure(done.stderr.decode(errors="replace"), source)
    return done.stdout


def _run(command: list[str], limits: Limits, source: str = "") -> CompletedProcess[bytes]:
    try:
        return processes.run(command, limits, data=source.encode())
    except OSError as error:
        raise ToolMissing(f"a glslc that runs ({error})", INSTALL) from None


def _stopped(done: CompletedProcess[bytes]) -> bool:
    """Whether it ended in some other way than by compiling the shader or refusing it."""
    return done.returncode not in (0, 1, 2) or b"MemoryError" in done.stderr


def _version(compiler: Library | str) -> str:
    """The library does not know its release, but the glslc installed with it does."""
    program: str | None
    if isinstance(compiler, Library):
        prefix = Path(compiler.path).parent.parent
        program = shutil.which("glslc", path=prefix / "bin" if prefix.is_absolute() else None)
    else:
        program = compiler
    found = program and re.search(rb"\d{4}\.\d+", _run([program, "--version"], COMPILING).stdout)
    return found[0].decode() if found else "of unknown version"


def describe() -> str | None:
    """Which shaderc is used, or None if there is none."""
    try:
        compiler = _compiler()
        path = compiler.path if isinstance(compiler, Library) else compiler
        return f"shaderc {_version(compiler)} ({path})"
    except ToolMissing:
        return None


def is_absent() -> bool:
    """Whether there is none. One that SHADERLOOM_SHADERC names, and that fails, is an error."""
    if os.environ.get("SHADERLOOM_SHADERC"):
        return False
    try:
        _compiler()
    except ToolMissing:
        return True
    return False


def _compiler() -> Library | str:
    """The library, or the path of `glslc`."""
    return _find(os.environ.get("SHADERLOOM_SHADERC", ""))


@functools.cache
def _find(chosen: str) -> Library | str:
    if chosen:
        return _open_chosen(chosen)
    program = shutil.which("glslc")
    for path in _library_paths(program):
        try:
            return Library(path)
        except (OSError, AttributeError):
            continue
    if program:
        return program
    raise ToolMissing("shaderc", INSTALL)


def _open_chosen(path: str) -> Library | str:
    try:
        if not Path(path).name.startswith("glslc"):
            return Library(path)
        if program := shutil.which(path):
            return program
        cause = "no such program"
    except (OSError, AttributeError) as error:
        cause = str(error)
    fix = f"unset SHADERLOOM_SHADERC, or set it to shaderc's library or to glslc ({cause})"
    raise ToolMissing(f"shaderc at {path}", fix)


def _library_paths(program: str | None) -> Iterator[str]:
    """Installations that the user chose come before the system's, which tends to be older."""
    prefixes = [sys.prefix, os.environ.get("CONDA_PREFIX"), os.environ.get("VULKAN_SDK")]
    if program:
        prefixes.append(str(Path(program).resolve().parent.parent))
    for prefix in filter(None, prefixes):
        for folder in ("lib", "lib64", "bin", "Library/bin"):
            for name in _LIBRARY_NAMES:
                if (path := Path(prefix, folder, name)).is_file():
                    yield str(path)
    yield from _LIBRARY_NAMES


def _failure(log: str, source: str) -> CompileError | ToolMissing:
    """The first error in a log. Those after it mostly follow from it."""
    for severity, extension in _UNKNOWN_EXTENSION.findall(log):
        # A shader that names the extension again tests for it, and can do without.
        if severity == "error" or Editor(source, "glsl").original.count(extension) == 1:
            fix = f"this one is too old for it, unless the name is misspelt; {INSTALL}"
            return ToolMissing(f"a shaderc with {extension}", fix)
    if "invalid value 'vulkan" in log or "Invalid target client version" in log:
        return ToolMissing("a shaderc for this version of Vulkan", INSTALL)
    error = _ERROR.search(log)
    if not error:
        return CompileError(0, log.strip().partition("\n")[0] or "shaderc failed with no message")
    message = " ".join(error[2].split()).removeprefix("'' : ").replace("' : ", "': ", 1)
    return CompileError(int(error[1] or 0), message)
