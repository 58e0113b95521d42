"""shaderc's library, through ctypes.

Run as a script, `libshaderc.py LIBRARY VULKAN [-E] [-g]` does what `glslc` would, from standard
input to standard output. So it imports nothing of shaderloom.
"""

import ctypes
import sys

# From shaderc.h and env.h.
_COMPUTE_SHADER = 2
_TARGET_VULKAN = 0
VULKAN_VERSIONS = {f"1.{minor}": 1 << 22 | minor << 12 for minor in range(5)}
_NO_MEMORY = b"", "shaderc ran out of memory"


class Library:
    """One compiler object serves every thread, as shaderc allows."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._dll = ctypes.CDLL(path)
        handle, text, size, number = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int
        compiling = [handle, text, size, number, text, text, handle]
        for name, result, arguments in (
            ("compiler_initialize", handle, []),
            ("compile_options_initialize", handle, []),
            ("compile_options_set_target_env", None, [handle, number, ctypes.c_uint32]),
            ("compile_options_set_generate_debug_info", None, [handle]),
            ("compile_options_release", None, [handle]),
            ("compile_into_spv", handle, compiling),
            ("compile_into_preprocessed_text", handle, compiling),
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

    def compile(
        self, code: bytes, vulkan: str, *, preprocess: bool = False, lines: bool = False
    ) -> tuple[bytes, str | None]:
        """The output, and the log if it failed."""
        dll = self._dll
        options = dll.shaderc_compile_options_initialize()
        if not options:
            return _NO_MEMORY
        dll.shaderc_compile_options_set_target_env(options, _TARGET_VULKAN, VULKAN_VERSIONS[vulkan])
        if lines:
            dll.shaderc_compile_options_set_generate_debug_info(options)
        into = (
            dll.shaderc_compile_into_preprocessed_text
            if preprocess
            else dll.shaderc_compile_into_spv
        )
        result = into(self._compiler, code, len(code), _COMPUTE_SHADER, b"shader", b"main", options)
        dll.shaderc_compile_options_release(options)
        if not result:
            return _NO_MEMORY
        try:
            if dll.shaderc_result_get_compilation_status(result):
                return b"", dll.shaderc_result_get_error_message(result).decode(errors="replace")
            length = dll.shaderc_result_get_length(result)
            return ctypes.string_at(dll.shaderc_result_get_bytes(result), length), None
        finally:
            dll.shaderc_result_release(result)


if __name__ == "__main__":
    path, vulkan, *flags = sys.argv[1:]
    output, log = Library(path).compile(
        sys.stdin.buffer.read(), vulkan, preprocess="-E" in flags, lines="-g" in flags
    )
    sys.stdout.buffer.write(output)
    sys.stderr.buffer.write((log or "").encode())
    sys.exit(log is not None)
