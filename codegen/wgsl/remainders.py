"""`%` on `i32`, respelt for wgpu.

It compiles the operator to OpSRem, which Vulkan leaves undefined for a negative side and NVIDIA
gets wrong. So each use becomes a call, with every line where it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from . import types as t
from .lexer import spans
from .names import OWN
from .values import Value

_REMAINDER = """(a: {a}, b: {b}) -> {result} {{
  return (a - a / b * b) * {b}(b != {b}());
}}"""
_KEEP = """(index: u32) -> u32 {{
  {variable} = index;
  return index;
}}"""


@dataclass(frozen=True)
class _Use:
    start: int
    end: int
    counts: tuple[int, int]  # the components of each side
    effects: bool  # of the left side


class Remainders:
    def __init__(self) -> None:
        self._uses: dict[int, _Use] = {}  # by the operator's token, inner ones first

    def note(self, left: Value, right: Value, start: int, operator: int, end: int) -> None:
        if "i32" in (left.type.scalar, right.type.scalar):
            counts = left.type.count, right.type.count
            self._uses[operator] = _Use(start, end, counts, left.effects)

    def spell_out(self, source: str) -> str:
        if not self._uses:
            return source
        editor = _Editor(source)
        for operator, use in self._uses.items():
            editor.respell(operator, use)
        return editor.text()


class _Editor:
    def __init__(self, source: str) -> None:
        places = list(spans(source))
        ends = [0, *(end for _, end in places)]
        self.tokens = [source[start:end] for start, end in places]
        self.gaps = [source[ends[at] : start] for at, (start, _) in enumerate(places)]
        self.tail = source[ends[-1] :]
        self.original = tuple(self.tokens)
        self.words = set(self.tokens)
        self.declarations: dict[str, None] = {}

    def text(self) -> str:
        code = "".join(map(str.__add__, self.gaps, self.tokens)) + self.tail
        return "\n\n".join([code.rstrip("\n"), *self.declarations]) + "\n"

    def respell(self, operator: int, use: _Use) -> None:
        a, b, result = (t.vector("i32", count).name for count in (*use.counts, max(use.counts)))
        function = self.name("rem_{}_{}".format(*use.counts))
        self.declarations[f"fn {function}" + _REMAINDER.format(a=a, b=b, result=result)] = None
        if self.original[operator] == "%=":
            self.tokens[operator] = f"= {function}({self.again(use, operator)},"
        else:
            if self.original[use.start - 1].isidentifier():  # as in `return-a % b`
                self.gaps[use.start] = self.gaps[use.start] or " "
            self.tokens[use.start] = f"{function}({self.tokens[use.start]}"
            self.tokens[operator] = ","
            self.gaps[operator] = self.gaps[operator].rstrip(" ")
        self.tokens[use.end - 1] += ")"

    def again(self, use: _Use, operator: int) -> str:
        """The target of an assignment, to read. An index with effects is worked out only once."""
        copy = [" " * bool(self.gaps[at]) + self.tokens[at] for at in range(use.start, operator)]
        indices = list(self.indices(use.start, operator)) if use.effects else []
        for opener, closer in reversed(indices):
            variable, keep = self.name(f"index_{opener}"), self.name(f"keep_{opener}")
            self.declarations[f"var<private> {variable}: u32;"] = None
            self.declarations[f"fn {keep}" + _KEEP.format(variable=variable)] = None
            self.tokens[opener], self.tokens[closer] = f"[{keep}(u32(", "))]"
            copy[opener + 1 - use.start : closer - use.start] = [variable]
        return "".join(copy).lstrip()

    def indices(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The outermost pairs of square brackets."""
        opened = []
        for at in range(start, end):
            if self.original[at] == "[":
                opened.append(at)
            elif self.original[at] == "]":
                opener = opened.pop()
                if not opened:
                    yield opener, at

    def name(self, stem: str) -> str:
        name = OWN + stem
        while name in self.words:
            name += "x"
        return name
