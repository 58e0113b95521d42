"""A compiled graph as PyTorch calls it: tensors in, a run of a loaded graph, and tensors out."""

import atexit
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from shaderloom.importers.onnx import load_with_weights
from shaderloom.importers.onnx.files import Deferred
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array, check_choice
from shaderloom.runtime.graph.graph import Graph

from . import weights
from .decompositions import DECOMPOSITIONS, rewrite
from .exporting import LABEL, Exported, export, results_of

_default_device = cache(Device)
_devices: weakref.WeakSet[Device] = weakref.WeakSet()


@atexit.register
def _close_devices() -> None:
    """PyTorch keeps compiled code, and so its devices, until the drivers' bindings are gone."""
    for device in list(_devices):
        device.close()


@dataclass(frozen=True)
class Options:
    """What `torch.compile` takes as `options`. They are those of `load_onnx`."""

    device: Device | None = None
    precision: str = "f32"
    ops: Mapping[str, Callable[..., Any]] | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Options":
        for name in options:
            check_choice("option", name, [field.name for field in fields(cls)])
        return cls(**options)


def compile_graph(module: GraphModule, args: Sequence[Any], options: Options) -> Callable[..., Any]:
    # Where nothing needs a gradient, AOTAutograd makes a graph for inference alone.
    examples = [
        node.meta["example_value"].detach() if _needs_gradient(node) else arg
        for node, arg in zip(module.graph.find_nodes(op="placeholder"), args, strict=True)
    ]
    trace = aot_autograd(fw_compiler=partial(_compile, options), decompositions=DECOMPOSITIONS)
    compiled = trace(module, examples)
    tracked = [_needs_gradient(each) for each in results_of(module)]

    def run(*args: Any) -> Sequence[Any]:
        results = compiled(*args)
        if not any(tracked):
            return results
        return [_refusing_backward(r) if t else r for r, t in zip(results, tracked, strict=True)]

    return run


def _compile(options: Options, module: GraphModule, _: Sequence[Any]) -> "_Compiled":
    found = TracingContext.get().fw_metadata
    assert found
    rewrite(module)
    changed = {place for place, info in enumerate(found.input_info) if info.mutates_data}
    return _Compiled(module, set(found.static_input_indices) - changed, options)


def _needs_gradient(result: Any) -> bool:
    example = result.meta.get("example_value") if isinstance(result, Node) else None
    return isinstance(example, torch.Tensor) and example.requires_grad


def _refusing_backward(result: torch.Tensor) -> torch.Tensor:
    """A result whose gradient is an error, so that none is silently lost."""
    if result.requires_grad:
        return result
    with torch.enable_grad():
        return _Inferred.apply(torch.empty(0, requires_grad=True), [result])


class _Inferred(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, boxed: list[torch.Tensor]) -> torch.Tensor:
        return boxed[0].detach()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> NoReturn:
        raise Error("the shaderloom backend runs inference only: train with another backend")


@dataclass
class _Loaded:
    """A graph that holds one module's weights."""

    graph: Graph
    exported: Exported
    digests: dict[int, bytes]  # of the weights, by their places among the arguments
    changed: set[int]  # those that had changed at the last call
    watched: list[weakref.ref[torch.Tensor]]  # each drops the graph when its weight is freed


class _Compiled:
    """One graph of ATen ops. Dynamo calls it for every module of a kind, each with its weights."""

    _boxed_call = True  # AOTAutograd passes the arguments as one list

    def __init__(self, module: GraphModule, static: set[int], options: Options) -> None:
        self._module, self._static, self._options = module, static, options
        self._results = results_of(module)
        # Dynamo passes Python's floats as tensors. Most, such as a norm's epsilon, never change.
        nodes = module.graph.find_nodes(op="placeholder")
        self._numbers = {i for i, node in enumerate(nodes) if _is_number(node.meta.get("val"))}
        self._exports: list[Exported] = []
        self._loaded: dict[tuple[int, ...], _Loaded] = {}
        self._lock = threading.Lock()

    def __call__(self, args: list[Any]) -> list[Any]:
        if not any(isinstance(each, Node) for each in self._results):
            return self._results
        with self._lock:
            loaded = self._current(args)
        exported = loaded.exported
        fed = (item for item in exported.inputs.items() if item[0] not in loaded.digests)
        inputs: dict[str, Any] = loaded.graph.inputs
        found = loaded.graph.run({name: _fed(args[i], inputs[name].shape) for i, name in fed})
        return [
            _result(found[exported.outputs[i]], each.meta["val"]) if i in exported.outputs else each
            for i, each in enumerate(self._results)
        ]

    def _current(self, args: Sequence[Any]) -> _Loaded:
        exported = next((each for each in self._exports if each.serves(args)), None)
        if exported is None:
            self._exports.append(exported := export(self._module, args))
        places = [i for i in exported.inputs if i in self._static or i in self._numbers]
        key = (id(exported), *(id(args[place]) for place in self._static))
        changed: set[int] = set()
        if old := self._loaded.get(key):
            changed = {i for i, digest in old.digests.items() if weights.digest(args[i]) != digest}
            if not changed:
                old.changed = changed
                return old
            # A number that changes, or a tensor that does so twice running, is fed from now on.
            fed = changed & (old.changed | self._numbers)
            places = [place for place in old.digests if place not in fed]
        forget = partial(_forget, weakref.ref(self), key)
        watched = [weakref.ref(args[place], forget) for place in self._static]
        digests = {place: weights.digest(args[place]) for place in places}
        graph = self._load(exported, {place: args[place] for place in places})
        self._loaded[key] = _Loaded(graph, exported, digests, changed, watched)
        return self._loaded[key]

    def _load(self, exported: Exported, tensors: Mapping[int, torch.Tensor]) -> Graph:
        constants = {
            exported.inputs[place]: Deferred(tuple(tensor.shape), partial(weights.snapshot, tensor))
            for place, tensor in tensors.items()
        }
        options = self._options
        device = options.device or _default_device()
        graph = load_with_weights(
            exported.model, device, constants, LABEL, precision=options.precision, ops=options.ops
        )
        _devices.add(device)
        return graph


def _is_number(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and (example.dtype, example.ndim) == (torch.float64, 0)


def _forget(owner: weakref.ref[_Compiled], key: tuple[int, ...], _: object) -> None:
    if compiled := owner():
        compiled._loaded.pop(key, None)


def _fed(arg: Any, shape: Any) -> Any:
    return arg.detach().cpu() if isinstance(arg, torch.Tensor) else np.reshape(arg, shape)


def _result(array: Array, example: Any) -> Any:
    """A result as eager mode would give it: on its device, and with its axes in their order."""
    if not isinstance(example, torch.Tensor):
        return array.item()
    half = example.dtype == torch.bfloat16
    tensor = torch.from_numpy(array.view(np.int16) if half else array)
    tensor = tensor.view(torch.bfloat16) if half else tensor.to(example.dtype)
    strides = [n.node.hint if isinstance(n, torch.SymInt) else n for n in example.stride()]
    if all(strides):
        order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        tensor = tensor.permute(order).contiguous().permute(np.argsort(order).tolist())
    return tensor.to(example.device)
