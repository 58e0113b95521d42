"""A raw shader's text: its includes spliced in, and the few changes that let both backends run it.

Every line keeps a way back to the file and line that its author wrote.
"""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.spec.documents import read_text

#: Where a push-constant block goes. As a uniform it runs in browsers, and a recorded graph can
#: change it.
PUSH_BINDING = 63
MAX_LINES = 100_000

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ENTRY = {"glsl": re.compile(r"\bvoid\s+main\s*\("), "wgsl": re.compile(r"@compute\b")}
_INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
_ONCE = re.compile(r"^\s*#\s*pragma\s+once\b", re.MULTILINE)
_PUSH = re.compile(r"\blayout\s*\([^()]*\bpush_constant\b[^()]*\)")
_DECLARATION = re.compile(r"(?:\blayout|@binding|\bstruct)\b[^;{]*(?:\{[^}]*\}[^;\n]*)?")
_SAMPLER = re.compile(r"\b([iu]?)sampler([23]D)\b")

Locate = Callable[[], Place]


def blank_comments(text: str) -> str:
    return _COMMENT.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


@dataclass(frozen=True)
class Text:
    language: str
    code: str
    path: Path
    origins: tuple[Locate, ...]  # of each line

    @property
    def has_entry(self) -> bool:
        return bool(_ENTRY[self.language].search(blank_comments(self.code)))

    def locate(self, line: int) -> Place:
        return self.origins[line - 1]() if 0 < line <= len(self.origins) else Place(self.path)

    def find(self, word: str) -> Place:
        """Where a word is declared as part of the interface, or else where it is first written."""
        plain, pattern = blank_comments(self.code), re.compile(rf"\b{re.escape(word)}\b")
        for span in (*(found.span() for found in _DECLARATION.finditer(plain)), (0, len(plain))):
            if found := pattern.search(plain, *span):
                return self.locate(plain.count("\n", 0, found.start()) + 1)
        return self.locate(0)

    def inserted(self, after: int, lines: list[str]) -> "Text":
        old, whole = self.code.split("\n"), [partial(Place, self.path)] * len(lines)
        code = "\n".join([*old[:after], *lines, *old[after:]])
        return replace(
            self, code=code, origins=(*self.origins[:after], *whole, *self.origins[after:])
        )

    def edited(self, pattern: str | re.Pattern[str], new: Callable[[re.Match[str]], str]) -> "Text":
        """Replace what matches outside comments. Every line keeps its number."""
        code = self.code
        for found in reversed(list(re.finditer(pattern, blank_comments(code)))):
            text = new(found)
            text += "\n" * (found[0].count("\n") - text.count("\n"))
            code = code[: found.start()] + text + code[found.end() :]
        return replace(self, code=code)


def expand(
    language: str,
    code: str,
    path: Path,
    root: Path | None,
    locate: Callable[[int], Place] | None = None,
) -> Text:
    """Splice in each `#include`, from beside its includer or else `root`, which none may leave."""
    once: set[Path] = set()

    def walk(code: str, stack: tuple[Path, ...]) -> Iterator[tuple[str, Locate]]:
        where = locate if locate and len(stack) == 1 else partial(Place, stack[-1])
        lines, bare = code.rstrip("\n").split("\n"), blank_comments(code).split("\n")
        for number, (line, plain) in enumerate(zip(lines, bare, strict=False), 1):
            origin = partial(where, number)
            if not (include := _INCLUDE.match(plain)):
                yield "" if _ONCE.match(plain) else line, origin
            elif (found := _find(include[1], stack[-1], root)) is None:
                cause = f"there is no file {include[1]}" + " in the spec folder" * bool(root)
                if language == "wgsl":
                    raise fail(origin(), cause, "move or link it in")
                yield f'#error "{cause}"', origin  # harmless under an `#if` that is false
            elif found not in stack and found not in once:
                if _ONCE.search(included := read_text(found)):
                    once.add(found)
                yield from walk(included, (*stack, found))

    lines = list(itertools.islice(walk(code, (path,)), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise fail(Place(path), f"with its includes, this is over the limit of {MAX_LINES} lines")
    code = "".join(f"{line}\n" for line, _ in lines)
    return Text(language, code, path, tuple(origin for _, origin in lines))


def _find(name: str, parent: Path, root: Path | None) -> Path | None:
    for folder in (parent.parent, root or parent.parent):
        path = Path(os.path.normpath(folder / name))
        if (root is None or path.is_relative_to(root)) and os.path.isfile(path):
            return path
    return None


def portable(text: Text, defines: Mapping[str, str]) -> Text:
    """The same shader, in the terms that a dispatch has on either backend."""
    return _portable_glsl(text, defines) if text.language == "glsl" else _portable_wgsl(text)


def _portable_glsl(text: Text, defines: Mapping[str, str]) -> Text:
    plain = blank_comments(text.code)
    added = [f"#define {name} {value}" for name, value in defines.items()]
    if _SAMPLER.search(plain):  # a texel is fetched, never filtered
        added.append("#extension GL_EXT_samplerless_texture_functions : require")
        text = text.edited(_SAMPLER, lambda found: f"{found[1]}texture{found[2]}")
    text = text.edited(_PUSH, lambda _: f"layout(set = 0, binding = {PUSH_BINDING}, std140)")
    if version := re.search(r"#\s*version\b", plain):
        return text.inserted(plain.count("\n", 0, version.start()) + 1, added)
    return text.inserted(0, ["#version 450", *added])


def _portable_wgsl(text: Text) -> Text:
    plain = blank_comments(text.code)
    entry = re.search(r"@compute\b[^{]*?\bfn\s+(\w+)", plain)
    if entry and not re.search(r"\bmain\b", plain):
        text = text.edited(rf"\bfn\s+{entry[1]}\b", lambda _: "fn main")
    taken = set(map(int, re.findall(r"@id\(\s*(\d+)", plain)))
    free = (number for number in itertools.count() if number not in taken)
    return text.edited(
        r"(@id\([^)]*\)\s*)?\boverride\b",
        lambda found: found[0] if found[1] else f"@id({next(free)}) override",
    ).edited(
        r"\bvar\s*<\s*(?:push_constant|immediate)\s*>",
        lambda _: f"@group(0) @binding({PUSH_BINDING}) var<uniform>",
    )


def read_only(text: Text, name: str) -> Text:
    """WGSL with a buffer declared `read`, as WebGPU needs of one that is bound twice."""
    pattern = rf"\bvar\s*<\s*storage\s*,\s*read_write\s*,?\s*>(?=\s*{name}\b)"
    return text.edited(pattern, lambda _: "var<storage, read>")
