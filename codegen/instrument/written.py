"""A shader as it was written, which a package keeps beside it so that a device can debug it.

It has its prints and no bounds checks, and tells which line of which template each line came from.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from shaderloom.codegen.compilers import binaries, shaderc
from shaderloom.codegen.errors import Place
from shaderloom.codegen.files import NOTE
from shaderloom.codegen.shader.source import Shader, Source
from shaderloom.codegen.spirv import blocks, vendors
from shaderloom.codegen.wgsl import Editor, translate
from shaderloom.codegen.wgsl.module import Analysis

from . import glsl, printing, wgsl
from .records import Site

FORMAT = 1
SUFFIX = "debug"

_RECORD = "shaderloom_record"
_STUB = f"\nfn {_RECORD}(site: u32, line: u32, low: vec4u, high: vec4u) {{}}\n"


@dataclass(frozen=True, kw_only=True)
class Written:
    """Its texts are those of a `Source`: WGSL, GLSL that replaces a function of that, or GLSL."""

    wgsl: str = ""
    foreign: tuple[str, str] | None = None
    glsl: str = ""
    raw: bool = False
    trusted: bool = False
    vulkan: str = "1.1"
    extensions: tuple[str, ...] = ()
    uninitialized: tuple[str, ...] = ()
    integer_dot: bool = False
    before: int = 0  # the lines of `wgsl` ahead of the template's
    places: tuple[str, ...] = ()  # "FILE:LINE" for each line of the template's text, or ""

    def to_json(self) -> bytes:
        fields = {"note": NOTE, "format": FORMAT} | asdict(self)
        return json.dumps(fields).encode() + b"\n"

    @classmethod
    def from_json(cls, data: bytes) -> "Written":
        """Raises `ValueError` or `TypeError` for anything else."""
        fields: dict[str, Any] = dict(json.loads(data))
        fields.pop("note", None)
        if fields.pop("format", None) != FORMAT:
            raise ValueError(f"it is not of format {FORMAT}")
        fields |= {name: tuple(v) for name, v in fields.items() if isinstance(v, list)}
        return cls(**fields)

    @property
    def is_wgsl(self) -> bool:
        return not self.foreign and not self.glsl


def is_kept(source: Source) -> bool:
    """A built-in shader has no checks, so unless it prints, what is generated will do."""
    return bool(source.printing) or not source.trusted


def of(shader: Shader, root: Path) -> Written:
    source = shader.source.printing or shader.source
    text = source.glsl or source.wgsl
    count = text.count("\n") - shader.body_line
    count += source.foreign[1].count("\n") if source.foreign else 0
    return Written(
        wgsl=source.wgsl,
        foreign=source.foreign,
        glsl=source.glsl or "",
        raw=shader.raw,
        vulkan=source.vulkan,
        extensions=source.extensions,
        uninitialized=tuple(sorted(source.uninitialized)),
        integer_dot=source.integer_dot,
        before=shader.body_line,
        places=places(shader.locate, count, root),
    )


def places(locate: Callable[[int], Place], count: int, root: Path) -> tuple[str, ...]:
    """A file that is not under the root goes by its name alone."""

    def named(place: Place) -> str:
        folder = root if place.path.is_relative_to(root) else place.path.parent
        return f"{place.path.relative_to(folder).as_posix()}:{place.line}" if place.line else ""

    return tuple(named(locate(line + 1)) for line in range(count))


class Watched:
    """A shader that records its prints and its stray accesses in a buffer at `binding`.

    Its block has `block_bytes` of its own, and then the bounds. Raises `WgslError`, or what
    `shaderc.compile_glsl` does, at a line that `place` and `excerpt` know.
    """

    def __init__(self, written: Written, binding: int, block_bytes: int) -> None:
        self._written, self._binding, self._block_bytes = written, binding, block_bytes
        self.sites: list[Site] = []
        self._code, self._before = written.glsl or written.wgsl, written.before
        self._own_lines = len(written.places)
        self._carried_sites = 0  # those in a GLSL template's WGSL come first

    def for_wgpu(self) -> bytes:
        code, unset = self._checked_wgsl(subset=False), self._written.uninitialized
        return (
            Analysis(code, subset=False, uninitialized=unset)
            .support.respellings.apply(code)
            .encode()
        )

    def for_vulkan(self) -> bytes:
        written = self._written
        if written.is_wgsl:
            translated = translate(
                self._checked_wgsl(subset=True),
                uninitialized=written.uninitialized,
                integer_dot=written.integer_dot,
            )
            return shaderc.compile_glsl(translated.glsl, written.vulkan)
        if written.foreign:
            self._translate(*written.foreign)
        code = glsl.with_recorder(printing.in_glsl(self._code, self.sites), self._binding)
        module = shaderc.compile_glsl(code, written.vulkan, trusted=written.trusted, lines=True)
        if written.raw or binaries.RAW_GLSL in code:
            module = blocks.merge(vendors.lower(module))
        return glsl.with_bounds(module, self._block_bytes, self._binding, self.sites, self._is_own)

    def place(self, line: int, site: Site | None = None) -> str:
        """As FILE:LINE, or nothing for a line that the toolkit wrote."""
        if site and site in self.sites[: self._carried_sites]:
            index, count = line - self._written.before - 1, len(self._written.places)
        else:
            index, count = line - self._before - 1, self._own_lines
        return self._written.places[index] if 0 <= index < count else ""

    def excerpt(self, line: int) -> str:
        lines = self._code.split("\n")
        return lines[line - 1].strip()[:200] if 0 < line <= len(lines) else ""

    def _is_own(self, line: int) -> bool:
        return not self._written.places or bool(self.place(line))

    def _checked_wgsl(self, *, subset: bool) -> str:
        recorder = wgsl.Recorder(self._binding)
        self.sites = recorder.sites
        code = printing.in_wgsl(self._code, self.sites, subset=subset)
        return wgsl.with_bounds(code, recorder, subset=subset, own=self._is_own)

    def _translate(self, name: str, text: str) -> None:
        """Put a GLSL template together with its WGSL, whose prints call the GLSL's recorder."""
        written = self._written
        code = printing.in_wgsl(written.wgsl, self.sites) + _STUB
        self._carried_sites = len(self.sites)
        translated = translate(
            code,
            foreign={name: text},
            extensions=written.extensions,
            uninitialized=written.uninitialized,
            integer_dot=written.integer_dot,
        )
        editor = Editor(translated.glsl, "glsl")
        editor.tokens[next(editor.find("void", _RECORD)) + 1] = "shaderloom_stub"
        self._code = editor.result()
        self._before = self._code[: self._code.index(text)].count("\n")
        self._own_lines = min(text.rstrip().count("\n") + 1, len(written.places))
