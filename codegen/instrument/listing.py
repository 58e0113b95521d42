"""A shader as its author wrote it, with no bounds checks, and the way back to their lines."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shaderloom.codegen.compilers import shaderc
from shaderloom.codegen.errors import Place
from shaderloom.codegen.shader.raw.text import RawText
from shaderloom.codegen.shader.source import Shader, vulkan_version
from shaderloom.codegen.spirv import blocks, vendors
from shaderloom.codegen.wgsl import translate


@dataclass(frozen=True)
class Listing:
    language: str
    code: str
    locate: Callable[[int], Place]  # takes a line of the template's text
    before: int = 0  # the lines of `code` ahead of that text
    vulkan: str = "1.1"
    trusted: bool = False
    raw: bool = False
    uninitialized: frozenset[str] = frozenset()
    _places: dict[int, Place | None] = field(default_factory=dict, compare=False, repr=False)

    def place(self, line: int) -> Place | None:
        """Where a line of `code` was written, or None for the toolkit's own."""
        if line not in self._places:
            found = self.locate(line - self.before) if line > self.before else None
            self._places[line] = found if found and found.line else None
        return self._places[line]

    def spirv(self) -> bytes:
        """Of GLSL, with the line of each instruction. It needs shaderc."""
        code = shaderc.compile_glsl(self.code, self.vulkan, trusted=self.trusted, lines=True)
        return blocks.merge(vendors.lower(code)) if self.raw else code


def of(shader: Shader) -> Listing:
    source = shader.source
    if source.glsl is not None:
        return Listing("glsl", source.glsl, shader.locate, vulkan=source.vulkan, raw=True)
    if not source.foreign:
        unset = source.uninitialized
        return Listing("wgsl", source.wgsl, shader.locate, shader.body_line, uninitialized=unset)
    name, text = source.foreign
    code = translate(
        source.wgsl,
        foreign={name: text},
        extensions=source.extensions,
        uninitialized=source.uninitialized,
        integer_dot=source.integer_dot,
    ).glsl
    before, lines = code[: code.index(text)].count("\n"), text.rstrip().count("\n") + 1

    def locate(line: int) -> Place:
        """The lines that follow the GLSL are those of the WGSL that it carries."""
        return shader.locate(line if line <= lines else 0)

    return Listing("glsl", code, locate, before, source.vulkan, source.trusted)


def of_raw(text: RawText) -> Listing:
    """Of the generated copy of a shader that has no spec."""
    vulkan = vulkan_version(text.extensions) if text.language == "glsl" else "1.1"
    return Listing(text.language, text.code, text.locate, vulkan=vulkan, raw=True)
