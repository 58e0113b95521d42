"""WGSL's promise that variables start at zero, spelt out, since wgpu does not keep it."""

import re
from dataclasses import dataclass

from .raw.text import blank_comments

_SHARED = re.compile(r"(@uninitialized +)?var<workgroup>\s+(\w+)\s*:\s*([^;]+);")
_LOCAL = re.compile(r"^[ \t]+var\s+\w+\s*:\s*([^=;\n]+)(?=;)", re.MULTILINE)
_ARRAY = re.compile(r"array\s*<(.+),([^,<>]+)>", re.DOTALL)
_BUILT_IN = re.compile(r"(array\s*<\s*)*(vec\d|mat\dx\d|[fiu]32\b|f16\b|bool\b)")


@dataclass(frozen=True)
class Zeroing:
    body: str  # the template, with every line where it was
    lines: tuple[str, ...]  # for the entry point; they read `local_index`
    settled: frozenset[str]  # the workgroup variables that the translation must leave alone


def spell_out(body: str, threads: str) -> Zeroing:
    """Give locals their zero, and clear workgroup memory that is not marked `@uninitialized`."""
    code = blank_comments(body)
    edits = [(m.end(), m.end(), f" = {m[1].strip()}()") for m in _LOCAL.finditer(code)]
    lines: list[str] = []
    settled = set()
    for match in _SHARED.finditer(code):
        mark, name, kind = match.groups()
        clearing = [] if mark else _clear(name, " ".join(kind.split()), threads, "atomic" in code)
        edits += [(*match.span(1), "")] if mark else []
        settled |= {name} if mark or clearing else set()
        lines += clearing
    for start, end, text in sorted(edits, reverse=True):
        body = body[:start] + text + body[end:]
    return Zeroing(body, (*lines, "workgroupBarrier();") if lines else (), frozenset(settled))


def _clear(name: str, kind: str, threads: str, atomics: bool) -> list[str]:
    head, target = "if local_index == 0u {", name
    if array := _ARRAY.fullmatch(kind):
        kind, count = array[1].strip(), array[2].strip()
        head = f"for (var item_ = local_index; item_ < u32({count}); item_ += {threads}) {{"
        target = f"{name}[item_]"
    if kind.startswith("atomic"):
        return [head, f"  atomicStore(&{target}, 0);", "}"]
    if atomics and not _BUILT_IN.match(kind):  # it may hold atomics, which have no zero value
        return []
    return [head, f"  {target} = {kind}();", "}"]
