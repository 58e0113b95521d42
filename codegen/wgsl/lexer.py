"""Text to tokens. A token is its own text; the end of the source is the empty string."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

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


def spans(source: str) -> Iterator[tuple[int, int]]:
    """Where each token starts and ends."""
    at = 0
    for line, whole in zip(_lines(source), source.splitlines(keepends=True), strict=True):
        for token in _TOKEN.finditer(line.partition("//")[0]):
            yield at + token.start(), at + token.end()
        at += len(whole)


def _lines(source: str) -> Iterator[str]:
    """With spaces in place of block comments and of a byte order mark."""
    depth = opened = 0
    for number, line in enumerate(re.sub("^\ufeff", " ", source).splitlines(), 1):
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
