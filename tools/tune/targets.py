"""What is to be tuned, as distinct calls and how often each is made."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.registry_v1 import Library
from shaderloom.runtime.tuning.entries import Entry
from shaderloom.tools.call_syntax import parse_shape
from shaderloom.tools.library import Source

from .words import EXAMPLE, Named, calls

Target = Graph | str | os.PathLike[str]


@dataclass(eq=False)
class Job:
    library: Library
    default: Choice
    entry: Entry
    count: int = 0


def jobs(targets: Sequence[Target], device: Device, source: Source) -> list[Job]:
    dispatcher = device.context.dispatcher
    found: dict[Any, Job] = {}
    for target in targets:
        for (library, op, inputs, attrs), layout, count in _requests(target, device, source):
            if dispatcher.op(library, op).view:
                raise Error(f"`{op}` is a view, which runs no kernel")
            call = bind(dispatcher.op(library, op), inputs, attrs, device.info)
            default = dispatcher.untuned(library, call, layout)
            if any(dispatch.grid[0] for dispatch in default.dispatches):
                entry = Entry.of(default, library is dispatcher.builtin)
                job = found.setdefault((entry.family, entry.sizes), Job(library, default, entry))
                job.count += count
    if not found:
        raise Error("there is nothing to time: every call is empty, or forces its variant")
    return list(found.values())


def _requests(
    target: Target, device: Device, source: Source
) -> Iterator[tuple[Named, str | None, int]]:
    """Each call, the layout that a graph asks for, and how often it is made."""
    if isinstance(target, Graph):
        if target.device is not device:
            raise Error("a graph is tuned on its own device: leave out `device`")
        for request, count in target.calls():
            library, name, inputs, attrs = request[:4]
            if request.forced is None and name != library.chain:
                op = device.context.dispatcher.op(library, name)  # less any program fused into it
                plain = Named(library, name, inputs[: len(op.inputs)], attrs[: len(op.attrs)])
                yield plain, request.layout, count
    elif not isinstance(target, str | os.PathLike):
        raise Error(f"tune takes graphs, .onnx files and calls such as {EXAMPLE!r}")
    elif isinstance(target, os.PathLike) or ".onnx" in target:
        words = [os.fspath(target)] if isinstance(target, os.PathLike) else _model_words(target)
        with _model(device, *words) as graph:
            yield from _requests(graph, device, source)
    else:
        yield from ((named, None, 1) for named in calls(source, target, device.info))


def _model_words(text: str) -> list[str]:
    path, suffix, rest = text.partition(".onnx")
    return [path + suffix, *rest.split()]


def _model(device: Device, path: str, *words: str) -> Graph:
    """`model.onnx`, then perhaps its precision and `INPUT=SHAPE` for dynamic inputs."""
    load = getattr(sys.modules[__name__.partition(".")[0]], "load_onnx", None)
    if load is None:
        raise Error(f"{path}: this shaderloom cannot load ONNX models")
    precision = next((word for word in words if "=" not in word), "f32")
    graph: Graph = load(Path(path), device, precision=precision)
    pairs = (word.rpartition("=") for word in words if "=" in word)
    if shapes := {name: parse_shape(text) for name, _, text in pairs}:
        static = {name: getattr(value, "shape", None) for name, value in graph.inputs.items()}
        known = {n: s for n, s in static.items() if s and all(isinstance(d, int) for d in s)}
        graph.resize(known | shapes)
    return graph
