"""A compiler's complaint as a problem in the author's terms: their line, and a likely fix."""

import difflib
import re
from collections.abc import Callable
from itertools import pairwise

from shaderloom.codegen.errors import Problem
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec.variants import Variant
from shaderloom.codegen.wgsl import Editor
from shaderloom.codegen.wgsl.builtins import NUMERIC
from shaderloom.codegen.wgsl.intrinsics import INTRINSICS

from .binaries import Failure

_UNKNOWN = re.compile(
    r"no definition in scope for identifier: `(\w+)`|'(\w+)': undeclared identifier"
)
_SCALAR = re.compile(r"Scalar\(Scalar \{ kind: (\w)\w+, width: (\d) \}\)")
_VECTOR = re.compile(r"Vector \{ size: (\w+), scalar: Scalar \{ kind: (\w)\w+, width: (\d) \} \}")
_MISSED_END = re.compile(r"expected `;`|expecting (COMMA or )?SEMICOLON")
_CONVERT = "numbers are never converted for you: write f32(v), u32(v) or i32(v)"

_GLSL_TYPES = {"float", "int", "uint", "bool", "void"} | {
    f"{scalar}vec{count}" for scalar in ("", "i", "u") for count in (2, 3, 4)
}

#: The tokens of one line.
Line = list[str]


def _has_whole_float(line: Line) -> bool:
    return any(token[0].isdigit() and "." in token and token[-1] in "ui" for token in line)


def _declares_as_glsl(line: Line) -> bool:
    return len(line) > 1 and line[0] in _GLSL_TYPES and line[1].isidentifier()


def _calls_accessor(line: Line) -> bool:
    return any(a.startswith(("load", "store")) and b == "(" for a, b in pairwise(line))


#: A pattern of the message, any test of the rendered line, and the fix. The first match is used.
_FIXES: tuple[tuple[str, Callable[[Line], bool] | None, str], ...] = (
    (r'found "\?"', None, "WGSL has no `?:`; write select(if_false, if_true, condition)"),
    (r'found "[ui]"|invalid numeric', _has_whole_float, "Jinja's `/` gives a float: use `//`"),
    ("^expected", _declares_as_glsl, "this is GLSL; in WGSL, declare with `let`, `var` or `fn`"),
    (r'expected `\{`', None, "in WGSL, the body of `if`, `for` and `while` always has braces"),
    ("reserved keyword", None, "rename it"),
    ("redefinition of", None, "rename one; in a Jinja loop, put { } around the body"),
    (r"`return` expression None", None, "return a value on every path"),
    (r"automatic conversions|can't work with|type of .* is expected to be", None, _CONVERT),
    (r"Argument \d+ value", _calls_accessor, "an accessor takes a u32 index, or a vec4u "
        "if it ends in _at, and a store takes a value of the operand's type"),
    (r"Argument \d+ value", None, _CONVERT),
    ("condition is not a boolean", None, "compare it, as in `!= 0u`: a bool in `params` is a u32"),
    ("^there is no file", None, "give its path from this file, or from the top of the spec folder"),
    (r"Requires \d+ arguments", None, "compare the call with the function's parameters"),
    ("cannot convert from", None, "convert it with a constructor, such as float(v) or uint(v)"),
)  # fmt: skip


def problem(variant: Variant, shader: Shader, failure: Failure) -> Problem:
    if not failure.language:
        return Problem(shader.locate(0), failure.cause, failure.fix, variant.name)
    source = shader.source
    skipped = shader.body_line if failure.language == "wgsl" else 0
    text = source.wgsl
    if failure.language == "glsl":
        text = source.foreign[1] if source.foreign else source.glsl or ""
    lines = _lines(text, failure.language)[skipped:]
    line, cause, fix = failure.line - skipped, _plain(failure.cause), failure.fix
    place = shader.locate(line)
    if not fix:
        code = lines[line - 1] if 0 < line <= len(lines) else []
        fixes = (
            f for said, seen, f in _FIXES if re.search(said, cause) and (not seen or seen(code))
        )
        fix = next(fixes, "")
    if not place.line and (opened := _unclosed(lines)):
        line, cause, fix = opened, "a `{` here, or one inside it, is never closed", "add its `}`"
    elif unknown := _UNKNOWN.search(cause):
        name = unknown[1] or unknown[2]
        cause, fix = f"`{name}` is not defined", _define(name, variant, shader, lines)
    elif _MISSED_END.search(cause) and not fix and (before := _unfinished(lines, line)):
        line, cause, fix = before, "this statement does not end", "add `;`"
    elif not place.line and (twice := re.search(r"redefinition of `(\w+)`", cause)):
        line = next((n for n, code in enumerate(lines, 1) if _declares(code, twice[1])), 0)
        cause, fix = f"the toolkit writes `{twice[1]}`", "rename yours"
    return Problem(shader.locate(line), cause, fix, variant.name)


def _lines(text: str, language: str) -> list[Line]:
    editor = Editor(text, language)
    lines: list[Line] = [[] for _ in range(editor.lines[-1])]
    for token, number in zip(editor.original[:-1], editor.lines, strict=False):
        lines[number - 1].append(token)
    return lines


def _declares(line: Line, name: str) -> bool:
    keywords = ("fn", "var", "const", "struct", "alias", ">" if "var" in line else "")
    return any(before in keywords and token == name for before, token in pairwise(line))


def _plain(cause: str) -> str:
    """Spell naga's inner types as WGSL does, and give an `#error` as its text alone."""

    def scalar(kind: str, width: str) -> str:
        return "bool" if kind == "B" else f"{kind.lower().replace('s', 'i')}{int(width) * 8}"

    cause = cause.removeprefix("'#error': ")
    sizes = {"Bi": 2, "Tri": 3, "Quad": 4}
    cause = _VECTOR.sub(lambda m: f"vec{sizes.get(m[1], '')}<{scalar(m[2], m[3])}>", cause)
    cause = _SCALAR.sub(lambda m: scalar(m[1], m[2]), cause)
    return re.sub(r"\(of type ([\w<>]+)\)", r"\1", cause)


def _define(name: str, variant: Variant, shader: Shader, lines: list[Line]) -> str:
    if name in shader.step.operands:
        return f"read it with load_{name}(index), or write it with store_{name}(index, value)"
    if name in variant.axes or name in variant.signature.spec.vars:
        value = (variant.signature.spec.vars | variant.axes)[name]
        member = f".{next(iter(value))}" if isinstance(value, dict) and value else ""
        return f"it is known at build time: write {{{{ {name}{member} }}}}"
    if name in shader.step.scope and not shader.raw:
        return f"write params.{name}"
    words = {b for line in lines for a, b in pairwise(["", *line]) if a != "." and b.isidentifier()}
    close = difflib.get_close_matches(
        name, sorted({*words, *NUMERIC, *INTRINSICS} - {name}), 1, 0.7
    )
    return f"did you mean `{close[0]}`?" if close else "declare it before it is used"


def _unclosed(lines: list[Line]) -> int:
    """The line of the outermost brace that stays open, or 0."""
    opened: list[int] = []
    for number, line in enumerate(lines, 1):
        for token in line:
            if token == "{":
                opened.append(number)
            elif token == "}" and opened:
                opened.pop()
    return opened[0] if opened else 0


def _unfinished(lines: list[Line], line: int) -> int:
    """A missing `;` is noticed on the next line of code. This is the line before that, or 0."""
    for number in range(min(line, len(lines)) - 1, 0, -1):
        if code := lines[number - 1]:
            last = code[-1]
            return number if last in (")", "]", "++", "--", "_") or last[-1].isalnum() else 0
    return 0
