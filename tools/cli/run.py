"""`shaderloom run`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from shaderloom.codegen.errors import suggest
from shaderloom.importers.onnx import load_onnx
from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array
from shaderloom.runtime.graph.graph import Graph
from shaderloom.tools import library
from shaderloom.tools.call_syntax import parse_shape


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    summary = "a .npy file or a shape such as 1x128, in the model's order or as NAME=..."
    parser.add_argument("words", nargs="*", metavar="INPUT", help=summary)
    library.add_argument(parser)
    parser.add_argument("--backend", choices=list(BACKENDS), help="default: the best one")
    parser.add_argument("--precision", choices=["f32", "f16"], default="f32", help="default: f32")
    parser.add_argument("--plan", action="store_true", help="print each dispatch")
    parser.add_argument("--profile", action="store_true", help="print each dispatch's GPU time")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs")


def run(args: argparse.Namespace) -> int:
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


def _feeds(graph: Graph, words: Sequence[str]) -> dict[str, Array]:
    inputs: dict[str, Any] = graph.inputs
    texts: dict[str, str] = {}
    bare = []
    for word in words:
        name, named, text = word.partition("=")
        if not named or (name not in inputs and Path(word).is_file()):
            bare.append(word)
        elif name not in inputs:
            raise Error(f"the model has no input `{name}`\n  fix: {suggest(name, list(inputs))}")
        elif texts.setdefault(name, text) is not text:
            raise Error(f"`{name}` is given twice")
    free = [name for name in inputs if name not in texts]
    if len(bare) > len(free):
        raise Error(f"`{bare[len(free)]}` is one input too many: it takes {', '.join(inputs)}")
    texts.update(zip(free, bare, strict=False))

    feeds: dict[str, Array] = {}
    sizes: dict[Any, int] = {}  # of the dynamic dimensions, for the inputs that are left out
    rng = np.random.default_rng(0)
    for name in [*texts, *(name for name in inputs if name not in texts)]:
        value, given = inputs[name], texts.get(name)
        if given and given.endswith(".npy"):
            feeds[name] = _load(given)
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


def _load(path: str) -> Array:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file)
    except OSError as error:
        raise Error(f"{path}: cannot read the array: {error.strerror}") from None
    except ValueError as error:
        raise Error(f"{path}: this is not a whole .npy file of numbers: {error}") from None


def _save(path: Path, results: dict[str, Array]) -> None:
    """As `np.savez`, whose own keywords an output's name could clash with."""
    try:
        with ZipFile(path, "w") as archive:
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, array)
    except OSError as error:
        raise Error(f"{path}: cannot write the outputs: {error.strerror}") from None
