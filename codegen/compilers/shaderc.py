"""GLSL to SPIR-V through shaderc: its library in this process, or else the `glslc` program."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .errors import CompileError, ToolMissing

INSTALL = (
    "install shaderc from conda-forge (`micromamba install -c conda-forge shaderc`), the Vulkan "
    "SDK or Homebrew, or set SHADERLOOM_SHADERC to its library or to glslc"
)

_LIBRARY_NAMES = {
    "win32": ("shaderc_shared.dll", "shaderc.dll"),
    "darwin": ("libshaderc_shared.1.dylib", "libshaderc_shared.dylib", "libshaderc.1.dylib"),
}.get(sys.platform, ("libshaderc_shared.so.1", "libshaderc.so.1", "libshaderc_shared.so"))

# From shaderc.h and env.h.
_COMPUTE_SHADER = 2
_TARGET_VULKAN = 0
_VULKAN_VERSIONS = {f"1.{minor}": 1 << 22 | minor << 12 for minor in range(5)}

_ERROR = re.compile(r"^.*?(?::(\d+))?: error: (.*)$", re.MULTILINE)
_UNKNOWN_EXTENSION = re.compile(r"(error|warning): '#extension' : extension not supported: (\w+)")


class _Library:
    """libshaderc. One compiler object serves every thread, as shaderc allows."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._dll = ctypes.CDLL(path)
        handle, text, size, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int
        for name, result, arguments in (
            ("compiler_initialize", handle, []),
            ("compile_options_initialize", handle, []),
            ("compile_options_set_target_env", None, [handle, number, ctypes.c_uint32]),
            ("compile_options_release", None, [handle]),
            ("compile_into_spv", handle, [handle, text, size, number, text, text, handle]),
            ("result_get_compilation_status", number, [handle]),
            ("result_get_error_message", text, [handle]),
            ("result_get_bytes", handle, [handle]),
            ("result_get_length", size, [handle]),
            ("result_release", None, [handle]),
        ):
            function = getattr(self._dll, f"shaderc_{name}")
            function.restype, function.argtypes = result, arguments
        self._compiler = self._dll.shaderc_compiler_initialize()
        if not self._compiler:
            raise OSError("shaderc could not start")

    def compile(self, source: str, vulkan: str) -> bytes:
        dll, code = self._dll, source.encode()
        options = dll.shaderc_compile_options_initialize()
        if not options:
            raise CompileError(0, "shaderc ran out of memory")
        dll.shaderc_compile_options_set_target_env(
            options, _TARGET_VULKAN, _VULKAN_VERSIONS[vulkan]
        )
        result = dll.shaderc_compile_into_spv(
            self._compiler, code, len(code), _COMPUTE_SHADER, b"shader", b"main", options
        )
        dll.shaderc_compile_options_release(options)
        if not result:
            raise CompileError(0, "shaderc ran out of memory")
        try:
            if dll.shaderc_result_get_compilation_status(result):
                log = dll.shaderc_result_get_error_message(result)
                raise _failure(log.decode(errors="replace"), source)
            length = dll.shaderc_result_get_length(result)
            return ctypes.string_at(dll.shaderc_result_get_bytes(result), length)
        finally:
            dll.shaderc_result_release(result)

    def version(self) -> str:
        """The library does not know its release, but the glslc installed with it does."""
        prefix = Path(self.path).parent.parent
        program = shutil.which("glslc", path=prefix / "bin" if prefix.is_absolute() else None)
        return _Program(program).version() if program else "of unknown version"


class _Program:
    """glslc, at the cost of a process for each shader."""

    def __init__(self, path: str) -> None:
        self.path = path

    def compile(self, source: str, vulkan: str) -> bytes:
        target = f"--target-env=vulkan{vulkan}"
        done = self._run("-fshader-stage=compute", target, "-o", "-", "-", source=source)
        if done.returncode:
            raise _failure(done.stderr.decode(errors="replace"), source)
        return done.stdout

    def version(self) -> str:
        found = re.search(rb"\d{4}\.\d+", self._run("--version").stdout)
        return found[0].decode() if found else "of unknown version"

    def _run(self, *arguments: str, source: str = "") -> subprocess.CompletedProcess[bytes]:
        try:
            command = [self.path, *arguments]
            return subprocess.run(command, input=source.encode(), capture_output=True)
        except OSError as error:
            raise ToolMissing(f"a glslc that runs ({error})", INSTALL) from None


def compile_glsl(source: str, vulkan: str = "1.1") -> bytes:
    """Compile a compute shader for a version of Vulkan. Optimising is left to the driver."""
    if vulkan not in _VULKAN_VERSIONS:
        raise CompileError(0, f"Vulkan {vulkan} is not one of {', '.join(_VULKAN_VERSIONS)}")
    return _compiler().compile(source, vulkan)


def describe() -> str | None:
    """Which shaderc is used, or None if there is none."""
    try:
        compiler = _compiler()
        return f"shaderc {compiler.version()} ({compiler.path})"
    except ToolMissing:
        return None


def _compiler() -> _Library | _Program:
    return _find(os.environ.get("SHADERLOOM_SHADERC", ""))


@functools.cache
def _find(chosen: str) -> _Library | _Program:
    if chosen:
        return _open_chosen(chosen)
    program = shutil.which("glslc")
    for path in _library_paths(program):
        try:
            return _Library(path)
        except (OSError, AttributeError):
            continue
    if program:
        return _Program(program)
    raise ToolMissing("shaderc", INSTALL)


def _open_chosen(path: str) -> _Library | _Program:
    try:
        if not Path(path).name.startswith("glslc"):
            return _Library(path)
        if program := shutil.which(path):
            return _Program(program)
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
        if severity == "error" or len(re.findall(rf"\b{extension}\b", source)) == 1:
            fix = f"this one is too old for it, unless the name is misspelt; {INSTALL}"
            return ToolMissing(f"a shaderc with {extension}", fix)
    if "invalid value 'vulkan" in log or "Invalid target client version" in log:
        return ToolMissing("a shaderc for this version of Vulkan", INSTALL)
    error = _ERROR.search(log)
    if not error:
        return CompileError(0, log.strip().partition("\n")[0] or "shaderc failed with no message")
    message = " ".join(error[2].split()).removeprefix("'' : ").replace("' : ", "': ", 1)
    return CompileError(int(error[1] or 0), message)
