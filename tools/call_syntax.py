"""A call as words on the command line, such as `64x32 32x16 bias=16 activation=relu`."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from shaderloom.codegen.errors import suggest
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Given
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, LAYOUTS, Form, check_shape, settle
from shaderloom.runtime.registry_v1 import Attr, Input, Op


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the words of a call, and the defaults for its operands."""
    summary = "each input's shape, as 64x32 or NAME=64x32:f16, and attrs, as NAME=VALUE"
    parser.add_argument("words", nargs="*", metavar="SHAPE", help=summary)
    parser.add_argument("--dtype", choices=list(DTYPES), default="f32", help="default: f32")
    parser.add_argument("--layout", choices=LAYOUTS, default="row_major", help="of the first input")


def parse(
    op: Op, words: Sequence[str], dtype: str, layout: str, device: DeviceInfo
) -> tuple[list[Given], tuple[Any, ...]]:
    """The inputs and attrs, as the dispatcher takes them."""
    inputs, attrs = [operand.name for operand in op.inputs], [attr.name for attr in op.attrs]
    texts: dict[str, list[str]] = {}
    position = 0
    for word in words:
        if word in (*DTYPES, *LAYOUTS):
            dtype, layout = (word, layout) if word in DTYPES else (dtype, word)
            continue
        name, named, text = word.rpartition("=")
        if not named:
            if position == len(inputs):
                raise Error(f"`{word}` is one shape too many: {op.name} takes {', '.join(inputs)}")
            name = inputs[position]
            position += not op.inputs[position].variadic
        if name not in inputs + attrs:
            fix = suggest(name, inputs + attrs)
            raise Error(f"{op.name} has no input or attr `{name}`\n  fix: {fix}")
        if name in texts and not any(i.variadic and i.name == name for i in op.inputs):
            raise Error(f"`{name}` is given twice")
        texts.setdefault(name, []).append(text)
    given: list[Given] = []
    for operand in op.inputs:
        own = layout if operand is op.inputs[0] else "row_major"
        forms = [_form(operand, text, dtype, own, device) for text in texts.get(operand.name, ())]
        given.append(None if not forms else forms if operand.variadic else forms[0])
    return given, tuple(_value(a, texts[a.name][0]) if a.name in texts else None for a in op.attrs)


def parse_shape(text: str) -> tuple[int, ...]:
    sizes = "" if text == "scalar" else text.strip("[]() ")
    if not re.fullmatch(r"([0-9]{1,12}( *[x,] *[0-9]{1,12})*)?", sizes):
        raise Error(f"`{text}` is not a shape\n  fix: write it as 64x32, or `scalar` for rank 0")
    check_shape(shape := tuple(map(int, re.findall(r"[0-9]+", sizes))))
    return shape


def _form(operand: Input, text: str, dtype: str, layout: str, device: DeviceInfo) -> Form:
    sizes, *tags = text.split(":")
    shape = parse_shape(sizes)
    dtype = operand.dtype if operand.dtype in DTYPES else dtype
    for tag in tags:
        if tag not in (*DTYPES, *LAYOUTS):
            fix = suggest(tag, (*DTYPES, *LAYOUTS))
            raise Error(f"`{tag}` is neither a dtype nor a layout\n  fix: {fix}")
        dtype, layout = (tag, layout) if tag in DTYPES else (dtype, tag)
    return settle(shape, dtype, layout, device)


def _value(attr: Attr, text: str) -> Any:
    if not (attr.length or attr.max_length):
        return text if attr.values else _scalar(text)
    return tuple(_scalar(item.strip()) for item in text.strip("[]()").split(",") if item.strip())


def _scalar(text: str) -> Any:
    """A number or a bool. Other text is left for the op to refuse, in its own words."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)
