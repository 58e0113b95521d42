"""Several calls in one line of words, and sweeps over their sizes."""

import argparse
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Given
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, LAYOUTS
from shaderloom.runtime.registry_v1 import Library
from shaderloom.tools import call_syntax
from shaderloom.tools.library import Source

EXAMPLE = "matmul 512x256 256x128 f16 activation=relu"


class Named(NamedTuple):
    """A call, as the dispatcher takes it."""

    library: Library
    op: str
    inputs: list[Given]
    attrs: tuple[Any, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `lines` reads, beside `words`."""
    parser.add_argument("--dtype", choices=list(DTYPES), help="default: f32")
    parser.add_argument("--layout", choices=LAYOUTS, help="of each call's first input")
    summary = "repeat the calls with each size in place of a name, as in N=256,512 for NxN"
    parser.add_argument("--sweep", metavar="NAME=SIZES", help=summary)


def lines(args: argparse.Namespace) -> list[tuple[int, str]]:
    """Each call of a command, for each size of its sweep, with the options spelt as words."""
    text, defaults = " ".join(args.words), [word for word in (args.dtype, args.layout) if word]
    calls = [" ".join([text, *defaults])]
    if ".onnx" not in text:
        calls = [" ".join([op, *defaults, *rest]) for op, *rest in split(text)]
    if args.sweep is None:
        return [(0, call) for call in calls]
    if not (found := re.fullmatch(r"([A-Z]+)=([0-9]{1,10}(?:,[0-9]{1,10})*)", args.sweep)):
        raise Error(f"--sweep {args.sweep}: write a name in capitals and its sizes, as N=256,512")
    name = re.compile(rf"(?<=[ x=,]){found[1]}(?=$|[ x:,])")
    if not any(map(name.search, calls)):
        raise Error(f"--sweep {args.sweep}: no shape has {found[1]} in it, as {found[1]}x64 does")
    return [(int(size), name.sub(size, call)) for size in found[2].split(",") for call in calls]


def split(text: str) -> list[list[str]]:
    """Each call's words. One starts at the name of an op."""
    groups: list[list[str]] = []
    for word in text.split():
        is_op = word.isidentifier() and word[0].islower()
        if not groups or (is_op and word not in (*DTYPES, *LAYOUTS, "scalar")):
            groups.append([])
        groups[-1].append(word)
    if not groups:
        raise Error(f"name an op and its shapes, as in `{EXAMPLE}`")
    return groups


def tags(words: Sequence[str]) -> dict[str, str]:
    """The dtype and the layout that stand alone among a call's words."""
    return {"dtype" if w in DTYPES else "layout": w for w in words if w in (*DTYPES, *LAYOUTS)}


def calls(source: Source, text: str, device: DeviceInfo) -> Iterator[Named]:
    for name, *words in split(text):
        library, found = source.home(name), tags(words)
        dtype, layout = found.get("dtype", "f32"), found.get("layout", "row_major")
        rest = [word for word in words if word not in (*DTYPES, *LAYOUTS)]
        yield Named(
            library, name, *call_syntax.parse(library.op(name), rest, dtype, layout, device)
        )
