"""Source text as tokens that can be searched and replaced, with all between them left as it is."""

import copy
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from .lexer import split

_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Editor:
    """WGSL or GLSL, which need not be valid. No edit changes the number of a later line.

    Searches see `original`, so a position stays good through any edits. Both it and `tokens` end
    with an empty string, which also stands before the first token, at index -1.
    """

    def __init__(self, source: str, language: str = "wgsl") -> None:
        self.gaps, self.tokens = split(source, language)  # each gap comes before its token
        self.original = tuple(self.tokens)
        self.words = set(self.original)
        self._original_gaps = tuple(self.gaps)
        self._declarations: dict[str, None] = {}

    def fork(self) -> "Editor":
        """One that starts with the same edits, and whose later edits are its own."""
        other = copy.copy(self)
        other.gaps, other.tokens = list(self.gaps), list(self.tokens)
        return other

    @cached_property
    def lines(self) -> list[int]:
        """The line of each token, counted from 1."""
        return list(accumulate((gap.count("\n") for gap in self._original_gaps), initial=1))[1:]

    def at(self, index: int) -> str:
        """The original token, or nothing past the end."""
        return self.original[index] if index < len(self.original) else ""

    def find(self, *texts: str) -> Iterator[int]:
        """Each place where these tokens follow one another."""
        index = -1
        for _ in range(self.original.count(texts[0]) if texts[0] in self.words else 0):
            index = self.original.index(texts[0], index + 1)
            if self.original[index : index + len(texts)] == texts:
                yield index

    def has(self, *texts: str) -> bool:
        return next(self.find(*texts), None) is not None

    def next(self, start: int, *texts: str) -> int:
        """The first of these tokens from `start` on, or the end."""
        last = len(self.original) - 1
        return next((i for i in range(start, last) if self.original[i] in texts), last)

    def closer(self, opener: int) -> int:
        """The bracket that closes this one, or the end."""
        text, depth = self.original[opener], 0
        for index in range(opener, len(self.original)):
            if self.original[index] == text:
                depth += 1
            elif self.original[index] == _CLOSERS[text]:
                depth -= 1
                if not depth:
                    return index
        return len(self.original) - 1

    def names(self) -> set[str]:
        """Every identifier that is not the name of a member after a `.`."""
        pairs = set(zip(("", *self.original), self.original, strict=False))
        return {text for before, text in pairs if before != "." and text.isidentifier()}

    def directives(self) -> Iterator[tuple[int, int]]:
        """Where each line for the preprocessor starts and ends, with those that continue it."""
        for start in self.find("#"):
            if start and self.lines[start - 1] == self.lines[start]:
                continue
            end = start + 1
            while self.original[end] and (
                self.lines[end] == self.lines[end - 1] or self.original[end - 1] == "\\"
            ):
                end += 1
            yield start, end

    def text(self, start: int, end: int) -> str:
        """Some tokens as they now stand, with the comments and line breaks between them."""
        rest = map(str.__add__, self.gaps[start + 1 : end], self.tokens[start + 1 : end])
        return self.tokens[start] + "".join(rest)

    def copy(self, start: int, end: int) -> str:
        """Some tokens on one line, to be written a second time."""
        spaced = (
            f" {self.tokens[i]}" if self.gaps[i] else self.tokens[i] for i in range(start, end)
        )
        return "".join(spaced).strip()

    def replace(self, start: int, end: int, text: str) -> None:
        breaks = self.text(start, end).count("\n") - text.count("\n")
        if text and not self.gaps[start] and self.original[start - 1].isidentifier():
            self.gaps[start] = " "  # as in `return-a % b`
        self.tokens[start:end] = [text + "\n" * breaks, *[""] * (end - start - 1)]
        self.gaps[start + 1 : end] = [""] * (end - start - 1)

    def unused(self, name: str) -> str:
        """A name like this one that the source does not have."""
        while name in self.words:
            name += "x"
        return name

    def declare(self, text: str) -> None:
        """Add a declaration after the last line, once."""
        self._declarations[text] = None

    def result(self) -> str:
        code = "".join(map(str.__add__, self.gaps, self.tokens))
        if self._declarations:
            return "\n\n".join([code.rstrip("\n"), *self._declarations]) + "\n"
        return code
