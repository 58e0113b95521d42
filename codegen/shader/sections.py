"""The WGSL between `#wgsl` and `#endwgsl`, which a template in either language may carry.

Like the accessors, its functions and types go into the shader only if they are used. So a step
binds just the tensors that it needs, however many the section mentions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.wgsl import Editor

from . import prints
from .template_text import TemplateText

_OPEN, _CLOSE = "#wgsl", "#endwgsl"


@dataclass(frozen=True)
class _Declaration:
    key: tuple[str, ...]  # the tokens that use it: a name, with `(` after it for a function
    result: str  # the type that a function returns
    lines: range  # counted from 0, with the comments before it
    uses: frozenset[tuple[str, ...]]
    removable: bool


def read_template(text: str, language: str, locate: Callable[[int], Place]) -> TemplateText:
    """A rendered template, without the declarations of its sections that nothing uses."""
    text = prints.mark(text, language, locate)
    if _OPEN not in text and _CLOSE not in text:
        return TemplateText(text, language, locate)
    lines = text.split("\n")
    inside, outside = _divide(lines, locate)

    def joined(numbers: list[int]) -> str:
        return "".join(f"{lines[number]}\n" for number in numbers)

    own = Editor(joined(outside), language)
    kept = [inside[line] for line in _used_lines(joined(inside), _uses(own.original))]
    order = sorted(outside + kept) if language == "wgsl" else outside + kept

    def relocate(line: int) -> Place:
        return locate(order[line - 1] + 1 if 0 < line <= len(order) else 0)

    if language == "wgsl":
        return TemplateText(joined(order), language, relocate)
    # The WGSL's lines are numbered after the GLSL's, so that one function locates both.
    carried = TemplateText("\n" * len(outside) + joined(kept), "wgsl", relocate)
    return TemplateText(joined(outside), language, relocate, carried)


def functions_in(text: str) -> dict[str, str]:
    """The functions that some WGSL defines, each with the type that it returns."""
    return {found.key[0]: found.result for found in _declarations(text) if found.key[1:]}


def _divide(lines: list[str], locate: Callable[[int], Place]) -> tuple[list[int], list[int]]:
    """The numbers of the lines inside sections, and of those outside."""
    inside, outside, opened = list[int](), list[int](), 0
    for number, line in enumerate(lines):
        if (word := line.strip()) not in (_OPEN, _CLOSE):
            (inside if opened else outside).append(number)
        elif word == (_CLOSE if opened else _OPEN):
            opened = 0 if opened else number + 1
        else:
            fix = f"put one `{_OPEN}` before the WGSL, and one `{_CLOSE}` after it"
            raise fail(locate(number + 1), f"`{word}` is out of place", fix)
    if opened:
        raise fail(locate(opened), f"`{_OPEN}` is never closed", f"add `{_CLOSE}`")
    return inside, outside


def _uses(tokens: tuple[str, ...]) -> frozenset[tuple[str, ...]]:
    calls = [(name, "(") for name, after in pairwise(tokens) if after == "("]
    return frozenset([*calls, *((token,) for token in set(tokens))])


def _used_lines(text: str, roots: frozenset[tuple[str, ...]]) -> Iterator[int]:
    declarations, used = _declarations(text), set(roots)
    unused = set(declarations)
    while reached := {each for each in unused if not each.removable or each.key in used}:
        unused -= reached
        used.update(*(each.uses for each in reached))
    for each in declarations:
        if each not in unused:
            yield from each.lines


@lru_cache(64)  # a kernel's variants share most of their sections
def _declarations(text: str) -> tuple[_Declaration, ...]:
    """Those that are malformed, or that share a line, are kept for the compiler to judge."""
    editor, found = Editor(text), list[_Declaration]()
    tokens, lines = editor.original, editor.lines
    start = first_line = 0
    while tokens[start]:
        keyword, name = tokens[start], editor.at(start + 1)
        end = opener = editor.next(start, "{", ";")
        if tokens[opener] == "{":
            end = editor.closer(opener)
        head = tokens[start:opener]
        whole = bool(tokens[end])
        alone = lines[start] > first_line and not (
            editor.at(end + 1) and lines[end + 1] == lines[end]
        )
        last_line = lines[end] if whole else text.count("\n")
        found.append(
            _Declaration(
                key=(name, "(") if keyword == "fn" else (name,),
                result="".join(head[head.index("->") + 1 :]) if "->" in head else "",
                lines=range(first_line, last_line),
                uses=_uses(tokens[start + 1 : end + 1]),
                removable=keyword in ("fn", "struct", "alias", "const") and whole and alone,
            )
        )
        start, first_line = end + 1 if whole else end, last_line
    return tuple(found)
