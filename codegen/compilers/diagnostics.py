"""A compiler's complaint as a problem in the author's terms: their line, and a likely fix."""

import difflib
import re

from shaderloom.codegen.errors import Problem
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec.variants import Variant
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

#: A pattern of the message, a pattern of the rendered line, and the fix. The first match is used.
_FIXES = (
    (r'found "\?"', "", "WGSL has no `?:`; write select(if_false, if_true, condition)"),
    (r'found "[ui]"|invalid numeric', r"\d\.\d+[ui]\b", "Jinja's `/` gives a float: use `//`"),
    (
        "^expected",
        r"^\s*(float|u?int|bool|void|[iu]?vec\d)\s+\w",
        "this is GLSL; in WGSL, declare with `let`, `var` or `fn`",
    ),
    (r'expected `\{`', "", "in WGSL, the body of `if`, `for` and `while` always has braces"),
    ("reserved keyword", "", "rename it"),
    ("redefinition of", "", "rename one; in a Jinja loop, put { } around the body"),
    (r"`return` expression None", "", "return a value on every path"),
    (r"automatic conversions|can't work with|type of .* is expected to be", "", _CONVERT),
    (r"Argument \d+ value", r"\b(load|store)\w*\(", "an accessor takes a u32 index, or a vec4u "
        "if it ends in _at, and a store takes a value of the operand's type"),
    (r"Argument \d+ value", "", _CONVERT),
    ("condition is not a boolean", "", "compare it, as in `!= 0u`: a bool in `params` is a u32"),
    ("^there is no file", "", "give its path from this file, or from the top of the spec folder"),
    (r"Requires \d+ arguments", "", "compare the call with the function's parameters"),
    ("cannot convert from", "", "convert it with a constructor, such as float(v) or uint(v)"),
)  # fmt: skip


def problem(variant: Variant, shader: Shader, failure: Failure) -> Problem:
    if not failure.language:
        return Problem(shader.locate(0), failure.cause, failure.fix, variant.name)
    source = shader.source
    skipped = shader.body_line * (failure.language == "wgsl")
    text = source.wgsl
    if failure.language == "glsl":
        text = source.foreign[1] if source.foreign else source.glsl or ""
    lines = [line.partition("//")[0] for line in text.split("\n")[skipped:]]
    line, cause, fix = failure.line - skipped, _plain(failure.cause), failure.fix
    place = shader.locate(line)
    if not fix:
        code = lines[line - 1] if 0 < line <= len(lines) else ""
        fixes = (f for said, seen, f in _FIXES if re.search(said, cause) and re.search(seen, code))
        fix = next(fixes, "")
    if not place.line and (opened := _unclosed(lines)):
        line, cause, fix = opened, "a `{` here, or one inside it, is never closed", "add its `}`"
    elif unknown := _UNKNOWN.search(cause):
        name = unknown[1] or unknown[2]
        cause, fix = f"`{name}` is not defined", _define(name, variant, shader, lines)
    elif _MISSED_END.search(cause) and not fix and (before := _unfinished(lines, line)):
        line, cause, fix = before, "this statement does not end", "add `;`"
    elif not place.line and (twice := re.search(r"redefinition of `(\w+)`", cause)):
        declared = re.compile(rf"\b(fn|var|const|struct|alias)(<.*>)?\s+{twice[1]}\b")
        line = next((n for n, code in enumerate(lines, 1) if declared.search(code)), 0)
        cause, fix = f"the toolkit writes `{twice[1]}`", "rename yours"
    return Problem(shader.locate(line), cause, fix, variant.name)


def _plain(cause: str) -> str:
    """Spell naga's inner types as WGSL does, and give an `#error` as its text alone."""

    def scalar(kind: str, width: str) -> str:
        return "bool" if kind == "B" else f"{kind.lower().replace('s', 'i')}{int(width) * 8}"

    cause = cause.removeprefix("'#error': ")
    sizes = {"Bi": 2, "Tri": 3, "Quad": 4}
    cause = _VECTOR.sub(lambda m: f"vec{sizes.get(m[1], '')}<{scalar(m[2], m[3])}>", cause)
    cause = _SCALAR.sub(lambda m: scalar(m[1], m[2]), cause)
    return re.sub(r"\(of type ([\w<>]+)\)", r"\1", cause)


def _define(name: str, variant: Variant, shader: Shader, lines: list[str]) -> str:
    if name in shader.step.operands:
        return f"read it with load_{name}(index), or write it with store_{name}(index, value)"
    if name in variant.axes or name in variant.signature.spec.vars:
        value = (variant.signature.spec.vars | variant.axes)[name]
        member = f".{next(iter(value))}" if isinstance(value, dict) and value else ""
        return f"it is known at build time: write {{{{ {name}{member} }}}}"
    if name in shader.step.scope and not shader.raw:
        return f"write params.{name}"
    words = {word for line in lines for word in re.findall(r"(?<![\w.])[A-Za-z]\w*", line)}
    close = difflib.get_close_matches(
        name, sorted({*words, *NUMERIC, *INTRINSICS} - {name}), 1, 0.7
    )
    return f"did you mean `{close[0]}`?" if close else "declare it before it is used"


def _unclosed(lines: list[str]) -> int:
    """The line of the outermost brace that stays open, or 0."""
    opened: list[int] = []
    for number, line in enumerate(lines, 1):
        for character in line:
            if character == "{":
                opened.append(number)
            elif character == "}" and opened:
                opened.pop()
    return opened[0] if opened else 0


def _unfinished(lines: list[str], line: int) -> int:
    """A missing `;` is noticed on the next line of code. This is the line before that, or 0."""
    for number in range(min(line, len(lines)) - 1, 0, -1):
        if code := lines[number - 1].strip():
            return number if re.search(r"[\w)\]]$|\+\+$|--$", code) else 0
    return 0
