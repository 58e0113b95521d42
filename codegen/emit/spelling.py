"""What emitters share: spelling a tree in a language like C, and naming each definition once."""

import re
from collections.abc import Iterable
from importlib import resources

from shaderloom.codegen.files import MARK
from shaderloom.codegen.model import Lets, ScoreBlock, Tree

BANNER = f"// {MARK}. Do not edit.\n"

# Both languages rank their operators alike.
_RANKS = {
    "or": 1,
    "and": 2,
    "==": 3,
    "!=": 3,
    "<": 4,
    "<=": 4,
    ">": 4,
    ">=": 4,
    "+": 5,
    "-": 5,
    "*": 6,
}
_UNARY, _ATOM = 7, 8
_FUNCTIONS = {"int": "to_int", "float": "to_float", "min": "least", "max": "most"}


class Speller:
    """A tree as an expression of a language like C. A subclass fills in the differences."""

    operators = {"or": "||", "and": "&&"}  # noqa: RUF012
    prefix = ""  # of the support functions
    declaration = "const"  # of a local

    def __call__(self, tree: Tree) -> str:
        return self._ranked(tree)[0]

    def whole(self, number: int) -> str:
        raise NotImplementedError

    def real(self, number: float) -> str:
        raise NotImplementedError

    def name(self, name: str) -> str:
        raise NotImplementedError

    def word(self, word: str) -> str:
        raise NotImplementedError

    def device(self, field: str) -> str:
        raise NotImplementedError

    def listed(self, kind: str, items: str) -> str:
        raise NotImplementedError

    def closure(self, parameter: str, body: str) -> str:
        raise NotImplementedError

    def local(self, name: str) -> str:
        """Clear of every keyword. Only a loop's name ends in an underscore to begin with."""
        return f"{name}item_" if name.endswith("_") else f"{name}_"

    def lets(self, lets: Lets) -> list[str]:
        return [f"{self.declaration} {self.local(name)} = {self(value)};" for name, value in lets]

    def scores(self, block: ScoreBlock) -> list[str]:
        """Statements that fill in the list `scores`."""
        lines = self.lets(block.let)
        lines += [f"scores[{place}] = {self(score)};" for place, score in block.scores]
        for inner in block.blocks:
            lines.append(f"if ({self(inner.test)}) {{\n{indent(self.scores(inner))}}}")
        return lines

    def _above(self, tree: Tree, rank: int) -> str:
        text, own = self._ranked(tree)
        return text if own > rank else f"({text})"

    def _ranked(self, tree: Tree) -> tuple[str, int]:
        match tree:
            case bool():
                return str(tree).lower(), _ATOM
            case int() | ("wide" | "real", _):
                text = self._number(tree)
                return text, _UNARY if text[0] == "-" else _ATOM
            case str():
                return self.name(tree), _ATOM
            case ("not" | "negate" as how, operand):
                return ("!" if how == "not" else "-") + self._above(operand, _UNARY), _UNARY
            case ("if", *parts):
                return "{} ? {} : {}".format(*(self._above(part, 0) for part in parts)), 0
            case (how, first, *rest) if how in _RANKS:
                # Compilers warn of `a || b && c` and `a < b == c`, so bracket those too.
                rank = _RANKS[how]
                floor = 2 if rank < 3 else 4 if rank < 5 else rank
                parts = [self._above(first, rank - 1 if rank >= 5 else floor)]
                parts += [self._above(part, floor) for part in rest]
                return f" {self.operators.get(how, how)} ".join(parts), rank
        return self._atom(*tree), _ATOM

    def _number(self, tree: Tree) -> str:
        if isinstance(tree, int):
            return self.whole(tree)
        return self.whole(int(tree[1])) if tree[0] == "wide" else self.real(float(tree[1]))

    def _atom(self, how: str, *args: Tree) -> str:
        if how in ("local", "word", "device"):
            return str(getattr(self, how)(*args))
        if how in ("index", "workgroup"):
            return f"launch.{how}"
        if how == "list":
            return self.listed(args[0], ", ".join(map(self, args[1:])))
        if how == "for":
            name, items, *bodies = args
            closures = (self.closure(self.local(name), self(body)) for body in bodies)
            return f"{self.prefix}each({', '.join([self(items), *closures])})"
        texts = map(self, args)
        return f"{self.prefix}{_FUNCTIONS.get(how, how)}({', '.join(texts)})"


class Definitions:
    """Variants whose rules or tables read alike share one definition."""

    def __init__(self) -> None:
        self._names: dict[tuple[str, str], str] = {}
        self._counts: dict[str, int] = {}

    def add(self, stem: str, before: str, after: str) -> str:
        """The name that stands between `before` and `after`."""
        if (before, after) not in self._names:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            self._names[before, after] = f"{stem}_{self._counts[stem]}"
        return self._names[before, after]

    def texts(self) -> list[str]:
        return [f"{before}{name}{after}" for (before, after), name in self._names.items()]


def indent(lines: Iterable[str]) -> str:
    return "".join(f"  {line}\n" for text in lines for line in text.split("\n"))


def plain(doc: str) -> str:
    """An author's words on one line, with nothing that could end a comment or carry it on."""
    words = " ".join("".join(c if c.isprintable() else " " for c in doc).split())
    return re.sub(r"\*(?=/)|\?(?=\?)", r"\g<0> ", words).replace("\\", "/").replace("*/", "* /")


def support(language: str, kind: str = "support") -> dict[str, str]:
    """The files that are written by hand, and copied into each export or each of `models`."""
    folder = resources.files(f"{__package__}.{language}") / kind
    files = sorted(folder.iterdir(), key=lambda file: file.name)
    return {f.name: BANNER + f.read_text("utf-8") for f in files if f.name[0] != "."}
