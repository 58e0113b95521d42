"""`shaderloom compile`."""

import argparse
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.package.export import files
from shaderloom.importers.onnx import external_files, load_with_weights
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.graph import Graph
from shaderloom.tools import library, profiles
from shaderloom.tools.call_syntax import parse_shape
from shaderloom.tools.compile import export
from shaderloom.tools.export_tuning import BACKENDS
from shaderloom.tools.generate import BUILTIN, as_user_error


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "a model; several share their weights, each as METHOD=MODEL.onnx"
    add("models", nargs="+", metavar="MODEL.onnx", help=summary)
    add("--to", required=True, choices=list(BACKENDS), help="what to write")
    add("-o", "--out", type=Path, required=True, help="the folder to write")
    add("--name", default="model", help="the stem of the files, and the C++ namespace")
    summary = "f16 is faster where the device has it; f32 for --to js needs no feature (default)"
    add("--precision", choices=("f32", "f16"), default="f32", help=summary)
    summary = "the inputs of a run to be fast at, as in ids=1x64,mask=1x64; it may be repeated"
    add("--shape", action="append", default=[], metavar="NAME=SHAPE,...", help=summary)
    summary = "bake in a table or the fitted costs that `shaderloom tune` wrote; it may be repeated"
    add("--tuning", type=Path, action="append", metavar="TABLE", help=summary)
    add("--depfile", type=Path, metavar="FILE", help="list what the export depends on, for a build")
    profiles.add_argument(parser)
    library.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    paths = _methods(args.models)
    if args.depfile:
        with as_user_error():
            files.check_depfile(args.depfile, args.out.resolve())
    has_f16 = args.to == "cpp" or args.precision == "f16"
    if args.profile is not None:
        has_f16 = "f16" in profiles.load_profile(args.profile).features
    if args.precision == "f16" and not has_f16:
        raise Error(f"`{args.profile}` has no f16\n  fix: remove --precision f16")
    source = library.open_library(args.library)
    # The device only folds constants, so any will do.
    with Device(adapter=0, libraries=source.extensions) as device, ExitStack() as stack:
        graphs = {
            method: stack.enter_context(
                load_with_weights(
                    path, device, {}, precision=args.precision, ops=None, widen=not has_f16
                )
            )
            for method, path in paths.items()
        }
        shapes = _shapes(args.shape, graphs)
        options = {"name": args.name, "profile": args.profile, "tuning": args.tuning}
        print(export(graphs, args.out, to=args.to, shapes=shapes, **options))
    if args.depfile:
        reads = [file for path in paths.values() for file in (path, *external_files(path))]
        reads += [*(args.tuning or ()), *filter(Path.is_file, [Path(args.profile or "")])]
        files.write_depfile(args.depfile, args.out.absolute(), source.specs or BUILTIN, reads)
    return 0


def _methods(words: Sequence[str]) -> dict[str, Path]:
    paths = {}
    for word in words:
        method, equals, file = word.partition("=")
        if not equals or Path(word).is_file():
            method, file = "run", word
        if method in paths:
            fix = "name each model's method, as in prefill=a.onnx decode=b.onnx"
            raise Error(f"two models would be the method `{method}`\n  fix: {fix}")
        paths[method] = Path(file)
    return paths


def _shapes(texts: Sequence[str], graphs: Mapping[str, Graph]) -> dict[str, list[Any]]:
    """Each set of shapes is for the methods that have all of its inputs."""
    found: dict[str, list[Any]] = {}
    for text in texts:
        pairs = [word.strip().rpartition("=") for word in text.split(",")]
        given = {name: tuple(parse_shape(shape)) for name, _, shape in pairs}
        takers = 0
        for method, graph in graphs.items():
            only = next(iter(graph.inputs)) if len(graph.inputs) == 1 else ""
            shapes = {name or only: shape for name, shape in given.items()}
            if shapes.keys() <= graph.inputs.keys():
                found.setdefault(method, []).append(shapes)
                takers += 1
        if not takers:
            known = [name for graph in graphs.values() for name in graph.inputs]
            name = next((name for name in given if name not in known), None)
            fix = suggest(name, known) if name else "give the inputs of one model, as NAME=1x64"
            raise Error(f"--shape {text}: no model has these inputs\n  fix: {fix}")
    return found
