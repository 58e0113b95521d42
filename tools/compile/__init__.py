"""Graphs as code and weights for another host.

All that does not depend on a run's shapes or on the device is done here: fusion, layouts, views,
the order of calls and the folding of constants. `portable` has the rest, which hosts run.
"""

import gzip
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shaderloom.codegen.package.export import files
from shaderloom.runtime.device import Tensor
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tuning.folders import find_tables
from shaderloom.tools.export import check_name
from shaderloom.tools.export_tuning import BACKENDS, Tuning
from shaderloom.tools.generate import as_user_error
from shaderloom.tools.profiles import read_profile

from .assembly import assemble
from .devices import devices_for
from .planned import plan_model

Location = str | os.PathLike[str]
Shapes = Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Exported:
    """What an export holds. It prints as a few lines."""

    folder: Path
    sizes: Mapping[str, int]  # of each file, in bytes
    compressed: int  # all of the code, with gzip
    dispatches: Mapping[str, int]  # about how many calls a run of each method makes
    variants: Mapping[str, int]  # of each op
    tuned: int  # the calls whose tuning is baked in

    def __str__(self) -> str:
        weights = sum(size for name, size in self.sizes.items() if name.endswith(".safetensors"))
        code = sum(self.sizes.values()) - weights
        lines = [f"{name}: {count} calls" for name, count in self.dispatches.items()]
        lines.append(f"{sum(self.variants.values())} variants of {len(self.variants)} ops")
        lines += [f"tuned calls baked in: {self.tuned}"] if self.tuned else []
        sizes = f"{code / 1000:,.0f} KB of code ({self.compressed / 1000:,.0f} KB with gzip)"
        return "\n".join([*lines, f"{self.folder}: {sizes}, {weights / 1e6:,.1f} MB of weights"])


def export(
    methods: Mapping[str, Graph],
    out: Location,
    *,
    to: str,
    name: str = "model",
    shapes: Mapping[str, Shapes] | None = None,
    state: Mapping[str, Tensor] | None = None,
    profile: Location | None = None,
    tuning: Sequence[Location] | None = None,
) -> Exported:
    """Write graphs as the methods of one model, which share their weights and their state.

    Args:
        methods: The graphs, by the names that their methods get. All are on one device.
        out: The folder to write.
        to: "js" for an ES module that runs on WebGPU, or "cpp" for C++17 that runs on Vulkan.
        name: The stem of the files, and the C++ namespace.
        shapes: For a method, the shapes to be fast at, as `Graph.resize` takes them, or a list of
            such. Others still run. By default, a range of shapes is guessed.
        state: Names for state tensors, by which the host can read and replace them.
        profile: Carry only the variants for this device: a built-in profile's name, or a file.
        tuning: Tuning tables to bake in. By default, the device's own, if it runs as `to` does.

    Raises:
        Error: A graph cannot be exported. The message names what is in the way.
    """
    if to not in BACKENDS:
        raise Error(f"`to` is {' or '.join(map(repr, BACKENDS))}, not {to!r}")
    check_name(name)
    graphs = _checked(methods)
    samples = {key: [s] if isinstance(s, Mapping) else s for key, s in (shapes or {}).items()}
    if unknown := samples.keys() - graphs.keys():
        raise Error(
            f"`shapes` has `{min(unknown)}`, which is not a method: use {', '.join(graphs)}"
        )
    context = next(iter(graphs.values())).device.context
    if tuning is None and context.tuning_folder and context.info.backend == BACKENDS[to]:
        tuning = list(find_tables(context.tuning_folder, context.info).values())
    tables = Tuning.read([Path(each) for each in tuning or ()], to)
    named = None if profile is None else read_profile(profile)
    with as_user_error():
        folder = files.open_folder(Path(out).resolve())
        with context.session():
            devices = devices_for(to, context.info, named, f16=any(map(_has_f16, graphs.values())))
            planned = plan_model(
                graphs, samples, _state_names(state or {}, graphs), devices, tables
            )
        compiled = assemble(planned, to)
        contents = files.model_files(compiled, to, name, planned.weights)
        files.write(folder, contents)
    code = b"".join(data for file, data in contents.items() if file.endswith((".js", "pp")))
    return Exported(
        folder=Path(out),
        sizes={file: len(data) for file, data in contents.items()},
        compressed=len(gzip.compress(code)),
        dispatches={m.name: len(m.structures[0].calls) for m in planned.model.methods},
        variants={op.name: len(op.variants) for op in compiled.library.ops if op.variants},
        tuned=sum(bool(entry.variant) for op in compiled.library.ops for entry in op.tuning),
    )


def _checked(methods: object) -> dict[str, Graph]:
    if not isinstance(methods, Mapping) or not methods:
        raise Error("give the graphs by the names of their methods, as in {'decode': graph}")
    for name, graph in methods.items():
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise Error(f"{name!r} cannot name a method: use letters, digits and `_`")
        if not isinstance(graph, Graph):
            raise Error(f"the method `{name}` must be an sl.Graph, not {graph!r:.60}")
    if len({graph.device for graph in methods.values()}) > 1:
        raise Error("the graphs are on different devices: build them all on one")
    states = {tensor for graph in methods.values() for tensor in graph._states}
    if len({tensor.storage for tensor in states}) < len(states):
        fix = "give each graph the tensor itself, and reshape it there"
        raise Error(f"two graphs have views of one tensor as their state\n  fix: {fix}")
    return dict(methods)


def _has_f16(graph: Graph) -> bool:
    nodes = (node for outline in graph._outlines() for node in outline.nodes)
    return any("f16" in (*node.dtypes.values(), *(v.dtype for v in node.outputs)) for node in nodes)


def _state_names(state: Mapping[str, Tensor], graphs: Mapping[str, Graph]) -> dict[TensorData, str]:
    names: dict[TensorData, str] = {}
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or all(
            tensor.data not in g._states for g in graphs.values()
        ):
            raise Error(f"`{name}` in `state` is not a tensor that was given to graph.state")
        if not isinstance(name, str) or name.startswith(("weight.", "state.", "__metadata__")):
            raise Error(f"{name!r} cannot name a state tensor: choose another name")
        if (first := names.setdefault(tensor.data, name)) != name:
            cause = f"`{first}` and `{name}` in `state` are the same tensor"
            raise Error(f"{cause}\n  fix: keep one name, or give each a tensor of its own")
    return names
