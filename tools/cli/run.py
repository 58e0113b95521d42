"""`shaderloom run`."""

import argparse
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from shaderloom.codegen.errors import suggest
from shaderloom.importers.onnx import external_files, load_onnx
from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array
from shaderloom.runtime.graph.graph import Graph
from shaderloom.tools import library
from shaderloom.tools.call_syntax import parse_shape


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    summary = "a .npy or .npz file or a shape such as 1x128, in the model's order or as NAME=..."
    parser.add_argument("words", nargs="*", metavar="INPUT", help=summary)
    library.add_argument(parser)
    parser.add_argument("--backend", choices=list(BACKENDS), help="default: the best one")
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32", help="default: f32")
    parser.add_argument("--plan", action="store_true", help="print each dispatch")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's GPU time")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs")


def run(args: argparse.Namespace) -> int:
    if args.output:
        _check_output(args.output, args.model, args.words)
    libraries = library.open_library(args.library).extensions
    with (
        Device(args.backend, libraries=libraries) as device,
        load_onnx(args.model, device, precision=args.precision) as graph,
    ):
        results = graph.run(_feeds(graph, args.words))
        print(f"{device.info.backend}: {device.info.name}")
        for name, array in results.items():
            spread = f" from {array.min():.6g} to {array.max():.6g}" if array.size else ""
            print(f"{name}: {array.dtype}{list(array.shape)}{spread}")
        if args.plan:
            print(f"\n{graph.plan()}")
        if args.profile:
            print(f"\n{graph.profile()}")
    if args.output:
        _save(args.output, results)
    return 0


def _check_output(output: Path, model: Path, words: Sequence[str]) -> None:
    """Refuse to write over a file that the run reads, under whichever name."""
    if not output.exists():
        return
    read = [(model, "the model")]
    read += [(Path(text), "an input") for word in words for text in (word, word.partition("=")[2])]
    read += [(path, "the model's external data") for path in external_files(model)]
    for path, what in read:
        if path.is_file() and path.samefile(output):
            raise Error(f"{output}: this is {what}, and would be lost\n  fix: give -o another name")


def _given(inputs: Sequence[str], words: Sequence[str]) -> dict[str, str | Array]:
    """The array, or the text of the shape, for each input that the words give."""
    named: list[tuple[str, str | Array]] = []
    bare: list[tuple[str, str | Array]] = []
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or (name not in inputs and Path(word).is_file()):
            name, text = "", word
        if Path(text).suffix.lower() not in (".npy", ".npz"):
            (named if name else bare).append((name or word, text))
            continue
        arrays = _load(text)
        if name:
            if name not in arrays and len(arrays) != 1:
                raise Error(f"{text}: it has no array `{name}`, only {', '.join(arrays) or 'none'}")
            named.append((name, arrays.get(name, next(iter(arrays.values())))))
            continue
        for key, array in arrays.items():
            # NumPy calls the arrays that it is given no names for arr_0, arr_1 and so on.
            if key not in inputs and (len(arrays) == 1 or key.startswith("arr_")):
                bare.append((word, array))
            else:
                named.append((key, array))
    given: dict[str, str | Array] = {}
    for name, item in named:
        if name not in inputs:
            raise Error(f"the model has no input `{name}`\n  fix: {suggest(name, list(inputs))}")
        if name in given:
            raise Error(f"`{name}` is given twice")
        given[name] = item
    free = [name for name in inputs if name not in given]
    if len(bare) > len(free):
        raise Error(f"`{bare[len(free)][0]}` is one input too many: it takes {', '.join(inputs)}")
    return given | {name: item for name, (_, item) in zip(free, bare, strict=False)}


def _feeds(graph: Graph, words: Sequence[str]) -> dict[str, Array]:
    inputs: dict[str, Any] = graph.inputs
    items = _given(list(inputs), words)
    feeds: dict[str, Array] = {}
    sizes: dict[Any, int] = {}  # of the dynamic dimensions, for the inputs that are left out
    rng = np.random.default_rng(0)
    for name in [*items, *(name for name in inputs if name not in items)]:
        value, given = inputs[name], items.get(name)
        if isinstance(given, np.ndarray):
            feeds[name] = given
        else:
            shape = parse_shape(given) if given else [sizes.get(n, n) for n in value.shape]
            if not all(isinstance(size, int) for size in shape):
                fix = f"give {name}=FILE.npy, or a shape as {name}={'x'.join(['8'] * value.rank)}"
                raise Error(f"`{name}` has the dynamic shape {list(value.shape)}\n  fix: {fix}")
            # 1 is a valid token, and masks nothing.
            data = rng.standard_normal(shape) if value.dtype[0] == "f" else np.ones(shape)
            feeds[name] = np.asarray(data, DTYPES[value.dtype].numpy)
        pairs = zip(value.shape, feeds[name].shape, strict=False)
        sizes.update((dim, size) for dim, size in pairs if not isinstance(dim, int))
    return feeds


def _load(path: str) -> dict[str, Array]:
    """The arrays in a file by name. That of a .npy file has the empty name."""
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise Error(f"{path}: cannot read the array: {error.strerror}") from None
    except (BadZipFile, EOFError, ValueError, zlib.error):
        raise Error(f"{path}: this is not a whole .npy or .npz file of numbers") from None


def _save(path: Path, results: dict[str, Array]) -> None:
    """As `np.savez`, whose own keywords an output's name could clash with."""
    try:
        with ZipFile(path, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array)
    except OSError as error:
        raise Error(f"{path}: cannot write the outputs: {error.strerror}") from None
