"""Build problems, each with its place in the author's files."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

_MOST_SHOWN = 25
# Words from other tools, whose nearest name by spelling would be the wrong one.
_OTHER_SPELLINGS = {
    **dict.fromkeys(("float", "float32", "fp32", "f64"), "f32"),
    **dict.fromkeys(("half", "float16", "fp16"), "f16"),
    **dict.fromkeys(("int", "int32", "i64"), "i32"),
    "uint": "u32",
    "name": "op",
    "shader": "template",
}


@dataclass(frozen=True)
class Place:
    """A line of a spec or template, counted from 1. Line 0 is the file as a whole."""

    path: Path
    line: int = 0

    def __str__(self) -> str:
        path = self.path
        if path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        return f"{path}:{self.line}" if self.line else str(path)

    def excerpt(self) -> str:
        try:
            if not self.line or not self.path.is_file():
                return ""
            lines = self.path.read_text("utf-8-sig", errors="replace").split("\n")
        except OSError:
            return ""
        return lines[self.line - 1].strip()[:200] if 0 < self.line <= len(lines) else ""


@dataclass(frozen=True)
class Problem:
    """One thing wrong: where, why, what to do about it, and in which variant."""

    place: Place | None
    cause: str
    fix: str = ""
    variant: str = ""

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.cause}" if self.place else self.cause]
        if self.place and (excerpt := self.place.excerpt()):
            lines.append(f"    {self.place.line} | {excerpt}")
        if self.variant:
            lines.append(f"  in variant {self.variant}")
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(lines)


class BuildError(Exception):
    """Every problem that a stage found. One that repeats across variants is told once."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        first: dict[Problem, Problem] = {}
        for problem in problems:
            first.setdefault(replace(problem, variant=""), problem)
        self.problems = tuple(first.values())

    def __str__(self) -> str:
        shown = [str(problem) for problem in self.problems[:_MOST_SHOWN]]
        if len(self.problems) > _MOST_SHOWN:
            shown.append(f"... and {len(self.problems) - _MOST_SHOWN} more")
        return "\n".join(shown)


def fail(place: Place | None, cause: str, fix: str = "") -> BuildError:
    return BuildError(Problem(place, cause, fix))


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, or else all of them."""
    by_lower = {name.lower(): name for name in known}
    if (usual := _OTHER_SPELLINGS.get(word.lower())) in by_lower:
        return f"did you mean `{usual}`?"
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean `{by_lower[close[0]]}`?"
    return "use one of " + ", ".join(sorted(by_lower.values())) if by_lower else ""
