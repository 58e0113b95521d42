"""A graph of ATen ops as an ONNX model, by way of PyTorch's exporter. Weights stay inputs."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch.fx import GraphModule, Node
from torch.onnx._internal.exporter import _fx_passes, _registration

from shaderloom.runtime.errors import Error

LABEL = "the compiled graph"
_OPSET = 23  # the first with Attention and RMSNormalization


@dataclass(frozen=True)
class Exported:
    model: onnx.ModelProto
    inputs: dict[int, str]  # the input for each argument that has one, by its place
    outputs: dict[int, str]  # likewise for the results
    fixed: dict[tuple[int, int], int]  # the sizes that the exporter could not leave dynamic

    def serves(self, args: Sequence[Any]) -> bool:
        return all(args[place].shape[axis] == size for (place, axis), size in self.fixed.items())


def export(module: GraphModule, args: Sequence[Any]) -> Exported:
    """A new thread has none of the caller's modes, such as autocast, which would upset tracing."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_export, module, args).result()


def _export(module: GraphModule, args: Sequence[Any]) -> Exported:
    graph = _OnTensors(module)
    given = tuple(_example(args[place]) for place in graph.places)
    dynamic = tuple(_dynamic(graph.examples[place]) for place in graph.places)
    inputs = {place: f"argument {place}" for place in graph.places}
    outputs = {place: f"result {place}" for place in graph.computed}
    with torch.no_grad():
        program = torch.export.export(graph, given, dynamic_shapes=(dynamic,) if given else None)
        try:
            converted = torch.onnx.export(
                program,
                input_names=list(inputs.values()),
                output_names=list(outputs.values()),
                opset_version=_OPSET,
                optimize=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            lines = "\n  ".join(_untranslated(program) or [str(error.__cause__ or error)])
            raise Error(f"{LABEL} cannot be exported to ONNX:\n  {lines}") from error
    assert converted
    model = converted.model_proto
    ports = dict(zip(graph.places, model.graph.input, strict=True))
    fixed = {
        (place, axis): args[place].shape[axis]
        for place, axes in zip(graph.places, dynamic, strict=True)
        for axis in (axes if isinstance(axes, dict) else ())
        if ports[place].type.tensor_type.shape.dim[axis].HasField("dim_value")
    }
    inputs = {place: port.name for place, port in ports.items()}
    outputs = {place: port.name for place, port in zip(outputs, model.graph.output, strict=True)}
    return Exported(model, inputs, outputs, fixed)


def results_of(module: GraphModule) -> list[Any]:
    """What a graph returns: a node, or a plain value, for each result."""
    return list(module.graph.output_node().args[0])


class _OnTensors(torch.nn.Module):
    """A graph without the arguments that are sizes of the others, and those that it never reads."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__()
        self.module = module
        nodes = module.graph.find_nodes(op="placeholder")
        self.examples = [node.meta.get("val") for node in nodes]
        axes = {
            size.node.expr: (place, axis)
            for place, example in enumerate(self.examples)
            if isinstance(example, torch.Tensor)
            for axis, size in enumerate(example.shape)
            if isinstance(size, torch.SymInt)
        }
        self.sizes = {
            place: axes[example.node.expr]
            for place, example in enumerate(self.examples)
            if isinstance(example, torch.SymInt) and example.node.expr in axes
            if nodes[place].users
        }
        read = {place for place, node in enumerate(nodes) if node.users} - set(self.sizes)
        self.places = sorted(read | {place for place, _ in self.sizes.values()})
        self.computed = [i for i, each in enumerate(results_of(module)) if isinstance(each, Node)]
        self.eval()

    def forward(self, *given: Any) -> list[Any]:
        args = dict(zip(self.places, given, strict=True))
        args |= {place: args[of].shape[axis] for place, (of, axis) in self.sizes.items()}
        results = self.module(*map(args.get, range(len(self.examples))))
        return [results[place] for place in self.computed]


def _example(arg: Any) -> Any:
    return arg.detach() if isinstance(arg, torch.Tensor) else arg


def _dynamic(example: Any) -> Any:
    """What Dynamo found to be dynamic in an argument, as the exporter takes it."""
    if not isinstance(example, torch.Tensor):
        return torch.export.Dim.DYNAMIC if _varies(example) else None
    return {axis: torch.export.Dim.AUTO for axis, n in enumerate(example.shape) if _varies(n)}


def _varies(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _untranslated(program: torch.export.ExportedProgram) -> list[str]:
    """The exporter stops at the first op that it lacks. These are all of them."""
    registry = _registration.ONNXRegistry.from_torchlib(_OPSET)
    lowered = _fx_passes.decompose_with_registry(program, registry)
    graphs = (
        each.graph for each in lowered.graph_module.modules() if isinstance(each, GraphModule)
    )
    targets = dict.fromkeys(node.target for graph in graphs for node in graph.nodes)
    return [
        f"{target}: PyTorch's exporter has no ONNX form of it"
        for target in targets
        if isinstance(target, torch._ops.OpOverload) and not registry.is_registered(target)
        if "_assert" not in target.name() and "sym_constrain" not in target.name()
    ]
