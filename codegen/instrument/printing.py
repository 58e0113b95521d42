"""`debug_print` as code that makes records, and those records as lines of text.

A record holds eight numbers, so a print may make several. In place of its line, each has a tag:
four bits for each number, which give its type and tell whether it ends a value. A print's last
record has room left, and so has a tag that ends in zeros.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shaderloom.codegen.shader import prints
from shaderloom.codegen.wgsl import Editor, WgslError
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.module import Analysis
from shaderloom.codegen.wgsl.rewrites.parsed import within
from shaderloom.codegen.wgsl.types import DEFAULTS

from .records import MOST_VALUES, Record, Site

KIND = "print"
TAGS = {"u32": 1, "i32": 2, "f32": 3, "f16": 3, "bool": 4}
ENDS_VALUE = 8

_VALUE = "shaderloom_value_"


class Line(NamedTuple):
    record: Record  # the last of the print's
    text: str


def in_wgsl(code: str, sites: list[Site], *, subset: bool = True) -> str:
    """With calls of `shaderloom_record` for the prints, whose sites are added to the list."""
    calls = list(prints.find(editor := Editor(code)))
    if not calls:
        return code
    # Each value first gets a name, so that its type is known and it is worked out once.
    named = editor.fork()
    for number, call in enumerate(calls):
        named.replace(call.start, call.end + 1, f"{{ {_lets(editor, number, call)} }}")
    analysis = Analysis(named.result(), subset=subset, record=True)
    values = analysis.values or {}
    types = {
        node.name: values[id(node.value)].type
        for function in analysis.walked
        for node in within(function)
        if isinstance(node, s.Variable) and node.name.startswith(_VALUE)
    }
    for number, call in enumerate(calls):
        line, items = editor.lines[call.start], list[tuple[str, int]]()
        for index in range(len(call.values)):
            if (type_ := types.get(name := f"{_VALUE}{number}_{index}")) is None:
                break  # nothing calls its function
            if not type_.plain:
                raise WgslError(f"{type_} cannot be printed", "print numbers or vectors", line)
            scalar = DEFAULTS.get(type_.scalar, type_.scalar)
            lanes = [f"{name}.{lane}" for lane in "xyzw"[: type_.count]]
            for part in lanes if type_.kind == "vector" else [name]:
                bits = f"bitcast<u32>(f32({part}))" if scalar[0] == "f" else f"u32({part})"
                items.append((bits, TAGS[scalar]))
            items[-1] = items[-1][0], items[-1][1] | ENDS_VALUE
        sites.append(Site(KIND, line, call.text, ("u32",) * MOST_VALUES))
        statements = " ".join(_recording(len(sites) - 1, items))
        editor.replace(
            call.start, call.end + 1, f"{{ {_lets(editor, number, call)} {statements} }}"
        )
    return editor.result()


def _lets(editor: Editor, number: int, call: prints.Print) -> str:
    values = enumerate(editor.copy(*span) for span in call.values)
    return " ".join(f"let {_VALUE}{number}_{index} = {value};" for index, value in values)


def _recording(site: int, items: list[tuple[str, int]]) -> Iterator[str]:
    for first in range(0, len(items) + 1, MOST_VALUES):
        part = items[first : first + MOST_VALUES]
        tag = sum(code << 4 * place for place, (_, code) in enumerate(part))
        words = [*(bits for bits, _ in part), *["0u"] * MOST_VALUES]
        low, high = ", ".join(words[:4]), ", ".join(words[4:8])
        yield f"shaderloom_record({site}u, {tag}u, vec4u({low}), vec4u({high}));"


def in_glsl(code: str, sites: list[Site]) -> str:
    """The same for GLSL, where the overloads of `glsl.SUPPORT` tell each value's type."""
    editor = Editor(code, "glsl")
    for call in prints.find(editor):
        site = len(sites)
        sites.append(Site(KIND, editor.lines[call.start], call.text, ("u32",) * MOST_VALUES))
        steps = [f"shaderloom_value({site}u, {editor.copy(*span)})" for span in call.values]
        editor.replace(
            call.start, call.end, f"({', '.join([*steps, f'shaderloom_flush({site}u)'])})"
        )
    return editor.result()


def lines(records: Iterable[Record]) -> Iterator[Line]:
    """The text of each print whose records all found room. They come thread by thread."""
    values: list[str] = []
    lanes: list[str] = []
    owner: object = None
    for record in records:
        if record.site.kind != KIND:
            continue
        if owner != (owner := (record.site, record.group, record.local_index)):
            values, lanes = [], []
        tags = [record.line >> 4 * place & 15 for place in range(MOST_VALUES)]
        for tag, word in zip(filter(None, tags), record.values, strict=False):
            lanes.append(_spelled(tag & ~ENDS_VALUE, int(word)))
            if tag & ENDS_VALUE:
                values.append(lanes[0] if len(lanes) == 1 else f"({', '.join(lanes)})")
                lanes = []
        if not tags[-1]:
            pieces = zip(record.site.label.split(prints.FIELD), [*values, ""], strict=False)
            yield Line(record, "".join(piece for pair in pieces for piece in pair))
            owner = None


def _spelled(tag: int, word: int) -> str:
    if tag == TAGS["bool"]:
        return "true" if word else "false"
    kind = {TAGS["i32"]: np.int32, TAGS["f32"]: np.float32}.get(tag, np.uint32)
    return str(np.uint32(word).view(kind))
