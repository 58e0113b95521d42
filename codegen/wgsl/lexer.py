"""Text to tokens. A token is its own text; the end of the source is the empty string."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from .errors import WgslError

_TOKEN = re.compile(
    r"""
      [^\W\d]\w*
    | [(),;\[\]{}:@]
    | 0[xX][0-9a-fA-F.]+(?:[pP][+-]?\d+)?\w*
    | (?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\w*
    | <<=? | >>=? | && | \|\| | \+\+ | -- | -> | [-+*/%&|^<>=!]=
    | [^\s\u200e\u200f]
    """,
    re.VERBOSE,
)
_AROUND_TOKEN = re.compile(f"({_TOKEN.pattern})", re.VERBOSE)
_LINE_ENDS = {
    "wgsl": re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029]"),  # those of `str.splitlines`
    "glsl": re.compile(r"(?<!\\)\n"),
}
_COMMENT_START = re.compile(r"//|/\*")
_BLOCK_EDGE = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class Tokens:
    texts: list[str]
    lines: list[int]
    comments: dict[int, list[str]]  # those on lines of their own, by the index of the next token


def tokenize(source: str) -> Tokens:
    texts: list[str] = []
    lines: list[int] = []
    comments: dict[int, list[str]] = {}
    for number, line in enumerate(_lines(source), 1):
        code, slashes, comment = line.partition("//")
        if found := _TOKEN.findall(code):
            texts += found
            lines += [number] * len(found)
        elif slashes:
            comments.setdefault(len(texts), []).append(_harmless(slashes + comment))
    return Tokens([*texts, ""], [*lines, lines[-1] if lines else 1], comments)


def split(source: str, language: str) -> tuple[list[str], list[str]]:
    """What comes before each token, and the tokens. GLSL's are near enough to WGSL's."""
    bare = without_comments(source, language)
    pieces = _AROUND_TOKEN.split(bare)
    gaps = pieces[::2]
    if bare != source:
        edges = list(accumulate(map(len, pieces), initial=0))
        gaps = [source[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return gaps, [*pieces[1::2], ""]


def without_comments(source: str, language: str) -> str:
    """The same text with spaces in place of its comments. One that never ends takes the rest."""
    source = _without_byte_order_mark(source)
    pieces, at = [], 0
    while start := _COMMENT_START.search(source, at):
        if start[0] == "//":
            line_end = _LINE_ENDS[language].search(source, start.end())
            end = line_end.start() if line_end else len(source)
        else:
            end = _block_end(source, start.end(), nests=language == "wgsl")
        blanks = (" " * len(line) for line in source[start.start() : end].split("\n"))
        pieces += [source[at : start.start()], "\n".join(blanks)]
        at = end
    return "".join(pieces) + source[at:]


def _block_end(source: str, at: int, *, nests: bool) -> int:
    if not nests:
        return end + 2 if (end := source.find("*/", at)) >= 0 else len(source)
    depth = 1
    for edge in _BLOCK_EDGE.finditer(source, at):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(source)


def _without_byte_order_mark(source: str) -> str:
    return f" {source[1:]}" if source.startswith("\ufeff") else source


def _lines(source: str) -> Iterator[str]:
    """With spaces in place of block comments and of a byte order mark."""
    depth = opened = 0
    for number, line in enumerate(_without_byte_order_mark(source).splitlines(), 1):
        if depth or "/*" in line:
            opened = opened if depth else number
            line, depth = _without_block_comments(line, depth)
        yield line
    if depth:
        raise WgslError("this comment never ends", "close it with `*/`", opened)


def _without_block_comments(line: str, depth: int) -> tuple[str, int]:
    """Block comments nest, so `depth` carries from line to line."""
    kept = []
    at = 0
    while edge := (_BLOCK_EDGE if depth else _COMMENT_START).search(line, at):
        if edge[0] == "//":
            break
        kept.append(("" if depth else line[at : edge.start()]).ljust(edge.end() - at))
        depth += 1 if edge[0] == "/*" else -1
        at = edge.end()
    return "".join(kept if depth else [*kept, line[at:]]), depth


def _harmless(comment: str) -> str:
    """In GLSL, a backslash at the end of a comment swallows the next line."""
    if not comment.isprintable():
        comment = "".join(c if c.isprintable() else " " for c in comment)
    return comment.rstrip("\\ ")
