"""Text to tokens. A token is its own text; the end of the source is the empty string."""

import re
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
    depth = opened = 0
    for number, line in enumerate(source.removeprefix("\ufeff").splitlines(), 1):
        if depth or "/*" in line:
            opened = opened if depth else number
            line, depth = _without_block_comments(line, depth)
        code, slashes, comment = line.partition("//")
        if found := _TOKEN.findall(code):
            texts += found
            lines += [number] * len(found)
        elif slashes:
            comments.setdefault(len(texts), []).append(_harmless(slashes + comment))
    if depth:
        raise WgslError("this comment never ends", "close it with `*/`", opened)
    return Tokens([*texts, ""], [*lines, lines[-1] if lines else 1], comments)


def _without_block_comments(line: str, depth: int) -> tuple[str, int]:
    """Block comments nest, so `depth` carries from line to line."""
    kept = []
    at = 0
    while edge := (_BLOCK_EDGE if depth else _COMMENT_START).search(line, at):
        if edge[0] == "//":
            break
        if not depth:
            kept.append(line[at : edge.start()])
        depth += 1 if edge[0] == "/*" else -1
        at = edge.end()
    return " ".join(kept if depth else [*kept, line[at:]]), depth


def _harmless(comment: str) -> str:
    """In GLSL, a backslash at the end of a comment swallows the next line."""
    if not comment.isprintable():
        comment = "".join(c if c.isprintable() else " " for c in comment)
    return comment.rstrip("\\ ")
