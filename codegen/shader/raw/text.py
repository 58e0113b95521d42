"""A raw shader's text: its includes spliced in.

Every line keeps a way back to the file and line that its author wrote.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.shader import prints
from shaderloom.codegen.spec.documents import read_text
from shaderloom.codegen.wgsl import Editor

MAX_LINES = 100_000

_ENTRY = {"glsl": ("void", "main", "("), "wgsl": ("@", "compute")}

Locate = Callable[[], Place]


@dataclass(frozen=True)
class RawText:
    language: str
    code: str
    path: Path
    origins: tuple[Locate, ...]  # of each line
    includes: frozenset[Path] = frozenset()
    # By name, the format of each image that the generated copy has as a plain texture.
    formats: Mapping[str, str] = field(default_factory=dict)

    def editor(self) -> Editor:
        return Editor(self.code, self.language)

    @property
    def has_entry(self) -> bool:
        return self.editor().has(*_ENTRY[self.language])

    @property
    def extensions(self) -> list[str]:
        """Those that GLSL names in its directives."""
        editor = self.editor()
        return [editor.at(at + 2) for at in editor.find("#", "extension")]

    def locate(self, line: int) -> Place:
        return self.origins[line - 1]() if 0 < line <= len(self.origins) else Place(self.path)

    def find(self, word: str) -> Place:
        """Where a word is declared as part of the interface, or else where it is first written."""
        editor, declared = self.editor(), set[int]()
        for start in (*editor.find("layout"), *editor.find("@", "binding"), *editor.find("struct")):
            end = editor.next(start, ";", "{")
            if editor.at(end) == "{":
                end = editor.closer(end) + 1  # a GLSL block's name follows it
            declared.update(range(start, end + 1))
        places = list(editor.find(word))
        first = min(declared.intersection(places) or places, default=None)
        return self.locate(0 if first is None else editor.lines[first])

    def inserted(self, after: int, lines: list[str], origin: Locate | None = None) -> "RawText":
        old, whole = self.code.split("\n"), [origin or partial(Place, self.path)] * len(lines)
        code = "\n".join([*old[:after], *lines, *old[after:]])
        return replace(
            self, code=code, origins=(*self.origins[:after], *whole, *self.origins[after:])
        )


def expand(
    language: str,
    code: str,
    path: Path,
    root: Path | None,
    locate: Callable[[int], Place] | None = None,
) -> RawText:
    """Splice in each `#include`, from beside its includer or else `root`, which none may leave."""
    once, includes = set[Path](), set[Path]()

    @cache
    def directives(code: str) -> dict[int, str | None]:
        """By line, the file that each `#include` names, and None for `#pragma once`."""
        editor, found = Editor(code, language), dict[int, str | None]()
        for start, end in editor.directives():
            words = editor.original[start + 1 : end]
            if words[:2] == ("pragma", "once"):
                found[editor.lines[start]] = None
            elif words[:2] in (("include", '"'), ("include", "<")) and words[-1] in '">':
                found[editor.lines[start]] = editor.text(start + 2, end)[1:-1]
        return found

    def walk(code: str, stack: tuple[Path, ...]) -> Iterator[tuple[str, Locate]]:
        where = locate if locate and len(stack) == 1 else partial(Place, stack[-1])
        special = directives(code)
        for number, line in enumerate(code.rstrip("\n").split("\n"), 1):
            origin = partial(where, number)
            if (name := special.get(number)) is None:
                yield "" if number in special else line, origin
            elif (found := _find(name, stack[-1], root)) is None:
                cause = f"there is no file {name}{' in the spec folder' if root else ''}"
                if language == "wgsl":
                    raise fail(origin(), cause, "move or link it in")
                yield f'#error "{cause}"', origin  # harmless under an `#if` that is false
            elif found not in stack and found not in once:
                if None in directives(included := read_text(found)).values():
                    once.add(found)
                includes.add(found)
                yield from walk(included, (*stack, found))

    lines = list(itertools.islice(walk(code, (path,)), MAX_LINES + 1))
    if len(lines) > MAX_LINES:
        raise fail(Place(path), f"with its includes, this is over the limit of {MAX_LINES} lines")
    code = "".join(f"{line}\n" for line, _ in lines)
    whole = RawText(language, code, path, tuple(origin for _, origin in lines), frozenset(includes))
    return replace(whole, code=prints.mark(code, language, whole.locate))


def _find(name: str, parent: Path, root: Path | None) -> Path | None:
    for folder in (parent.parent, root or parent.parent):
        path = Path(os.path.normpath(folder / name))
        if (root is None or path.is_relative_to(root)) and os.path.isfile(path):
            return path
    return None
