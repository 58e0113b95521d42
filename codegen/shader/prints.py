"""`debug_print(...)` in a shader. It is left out of what is built, and kept for debugging.

Neither language has strings. So each call is first respelt with a name in place of its text, which
holds that text in hexadecimal. It is then an ordinary call, and passes through every rewrite.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.wgsl import Editor

from .source import Source

NAME = "debug_print"
FIELD = "{}"

_TEXT = "shaderloom_text_"
_MOST_BYTES = 400  # GLSL allows a name 1,024 characters
_USAGE = f'write {NAME}(a, b); or {NAME}("a is {{}} and b is {{}}", a, b);'


class Print(NamedTuple):
    """One call. Its positions are those of tokens."""

    start: int
    end: int  # after its `)`
    text: str  # with a `FIELD` for each value
    values: list[tuple[int, int]]


def mark(code: str, language: str, locate: Callable[[int], Place]) -> str:
    """Respell each call. A shader that defines a function of the same name keeps its own."""
    if NAME not in code:
        return code
    editor = Editor(code, language)
    if editor.has("fn", NAME) or editor.has("void", NAME):
        return code
    editor = Editor(_without_strings(code, language, locate), language)
    for start in editor.find(NAME, "("):
        end, values = _arguments(editor, start)
        line = editor.lines[start]
        is_statement = editor.at(end) == ";" and editor.original[start - 1] not in ("=", "(", ",")
        if not (is_statement or (language == "glsl" and editor.original[end - 1] == ")")):
            raise fail(locate(line), f"`{NAME}` is a statement of its own", _USAGE)
        text = _decoded(editor.at(start + 2))
        values = values if text is None else values[1:]
        if text is None or FIELD not in text:
            named = ", ".join(f"{editor.copy(*span)[:40]} = {FIELD}" for span in values)
            text = ": ".join(filter(None, [text, named]))
        if text.count(FIELD) != len(values):
            cause = f"the text has {text.count(FIELD)} of `{FIELD}`, for {len(values)} values"
            raise fail(locate(line), cause, _USAGE)
        if len(text.encode()) > _MOST_BYTES:
            raise fail(
                locate(line), f"the text is past the limit of {_MOST_BYTES} bytes", "split it"
            )
        if editor.at(start + 2).startswith(_TEXT):
            editor.tokens[start + 2] = _encoded(text)
        else:
            editor.tokens[start + 1] += _encoded(text) + (", " if values else "")
    return editor.result()


def _without_strings(code: str, language: str, locate: Callable[[int], Place]) -> str:
    """A string may hold what would open a comment, so the text is read again after such a one."""
    editor = Editor(code, language)
    offsets, at = [], 0
    for gap, token in zip(editor.gaps, editor.original, strict=True):
        offsets.append(at := at + len(gap))
        at += len(token)
    pieces, done = [], 0
    for start in editor.find(NAME, "(", '"'):
        if (opener := offsets[start + 2]) < done:
            continue
        text, closed, _ = code[opener + 1 :].partition("\n")[0].partition('"')
        if not closed:
            raise fail(locate(editor.lines[start]), "this text never ends", 'close it with `"`')
        pieces += [code[done:opener], _encoded(text)]
        done = opener + len(text) + 2
        if "/*" in text or "//" in text:
            return _without_strings("".join(pieces) + code[done:], language, locate)
    return "".join(pieces) + code[done:]


def _encoded(text: str) -> str:
    return f"{_TEXT}{text.encode().hex()}x"


def _decoded(word: str) -> str | None:
    if not word.startswith(_TEXT):
        return None
    try:
        return bytes.fromhex(word[len(_TEXT) : -1]).decode()
    except ValueError:
        return None


def _arguments(editor: Editor, start: int) -> tuple[int, list[tuple[int, int]]]:
    """Where a call ends, and the span of each argument."""
    closer, spans = editor.closer(start + 1), []
    first = at = start + 2
    while at < closer:
        if editor.original[at] in ("(", "["):
            at = editor.closer(at)
        elif editor.original[at] == ",":
            spans.append((first, at))
            first = at + 1
        at += 1
    return closer + 1, [*spans, (first, closer)] if first < closer else spans


def find(editor: Editor) -> Iterator[Print]:
    """The calls that `mark` has respelt."""
    for start in editor.find(NAME, "("):
        if (text := _decoded(editor.at(start + 2))) is not None:
            end, values = _arguments(editor, start)
            yield Print(start, end, text, values[1:])


def removed(code: str, language: str) -> str:
    """Every line keeps its number."""
    if _TEXT not in code:
        return code
    editor = Editor(code, language)
    for call in find(editor):
        # GLSL keeps the `;`, which may be all that follows an `if`.
        editor.replace(call.start, call.end + (language == "wgsl"), "")
    return editor.result()


def silenced(source: Source) -> Source:
    """The source to build. If it had prints, it keeps its former self as `printing`."""
    silent = replace(
        source,
        wgsl=removed(source.wgsl, "wgsl"),
        foreign=source.foreign and (source.foreign[0], removed(source.foreign[1], "glsl")),
        glsl=source.glsl and removed(source.glsl, "glsl"),
    )
    return source if silent == source else replace(silent, printing=source)
