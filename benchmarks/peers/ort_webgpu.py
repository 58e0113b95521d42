"""ONNX Runtime with its WebGPU plugin, under graph capture wherever it accepts the model."""

import copy
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxruntime_ep_webgpu as plugin
from onnx import helper, numpy_helper

from .. import measure, models
from ..cases import Link, Model
from ..measure import Failed, Timing
from . import Absent

_NODES = {"matmul": ("MatMul", {}), "conv2d": ("Conv", {"pads": [1, 1, 1, 1]})}
# ONNX Runtime keeps shape arithmetic on the CPU by design. These must not be there.
_HEAVY = ("Conv", "MatMul", "Gemm", "Softmax", "Pool", "Normalization")


class Peer:
    name = "ort"

    def __init__(self) -> None:
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        found = onnxruntime.get_ep_devices()
        self._devices = [device for device in found if device.ep_name == plugin.get_ep_name()][:1]
        if not self._devices:
            raise Absent("its WebGPU plugin finds no device")

    def describe(self) -> str:
        return f"ONNX Runtime {onnxruntime.__version__} with its WebGPU plugin"

    def link(self, link: Link, links: int) -> Timing | None:
        if link.op not in _NODES:
            return None
        feeds = {"v0": link.inputs[0]}
        short, long = (self.runner(_chain(link, n), feeds) for n in (1, links + 1))
        link.verify(self.name, short(), loose=True)
        return measure.per_link(short, long, links)

    def model(self, model: Model) -> Timing | None:
        if model.dtype != "f32":
            return None
        run = self.runner(models.proto(model.name), models.feeds(model))
        models.check(self.name, model, run())
        return measure.whole(run)

    def runner(
        self, proto: onnx.ModelProto, feeds: dict[str, np.ndarray]
    ) -> Callable[[], np.ndarray]:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_provider_for_devices(self._devices, {})
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        # A profiled session stays slower, so a second one tells where the nodes run.
        with tempfile.TemporaryDirectory() as folder:
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/ort"
            profiled = onnxruntime.InferenceSession(proto.SerializeToString(), options)
            profiled.run(None, feeds)
            events = json.loads(Path(profiled.end_profiling()).read_bytes())
        nodes = [event["args"] for event in events if "provider" in event.get("args", {})]
        heavy = [node for node in nodes if any(word in node["op_name"] for word in _HEAVY)]
        if not heavy or any("WebGpu" not in node["provider"] for node in heavy):
            raise Failed("ONNX Runtime fell back to the CPU")
        results = session.run(None, feeds)
        try:
            replay = self._captured(proto, feeds, results)
        except Exception as refusal:  # its errors have no common base
            print(f"  ort: timed without graph capture ({str(refusal).splitlines()[0]})")
            return lambda: session.run(None, feeds)[0]
        measure.verify("ONNX Runtime's replay", replay(), results[0].astype(np.float64), 1e-2)
        return replay

    def _captured(
        self, proto: onnx.ModelProto, feeds: dict[str, np.ndarray], results: list[np.ndarray]
    ) -> Callable[[], np.ndarray]:
        """A replay needs every node on the GPU, fixed shapes, and buffers that stay bound."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.enable_mem_pattern = 3, False
        settings = {"enableGraphCapture": "1", "enableInt64": "1"}
        options.add_provider_for_devices(self._devices, settings)
        session = onnxruntime.InferenceSession(_fixed(proto, feeds).SerializeToString(), options)
        binding = session.io_binding()

        def on_device(like: np.ndarray) -> onnxruntime.OrtValue:
            create = session.create_ortvalue_from_shape_and_type
            return create(like.shape, like.dtype.type, "webgpu")

        inputs = {name: on_device(array) for name, array in feeds.items()}
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        for output, result in zip(session.get_outputs(), results, strict=True):
            binding.bind_ortvalue_output(output.name, on_device(result))

        def replay() -> np.ndarray:
            for name, value in inputs.items():
                value.update_inplace(feeds[name])
            session.run_with_iobinding(binding)
            return binding.copy_outputs_to_cpu()[0]

        replay()  # records the graph, so that the result which is checked is a replay's
        return replay


def _fixed(proto: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> onnx.ModelProto:
    """A copy whose inputs have the feeds' shapes, so that its shape arithmetic folds away."""
    fixed = copy.deepcopy(proto)
    for given in fixed.graph.input:
        dims = given.type.tensor_type.shape.dim
        for dim, size in zip(dims, feeds[given.name].shape, strict=True):
            dim.dim_value = size
    return fixed


def _chain(link: Link, length: int) -> onnx.ModelProto:
    x, weight = link.inputs
    kind, attributes = _NODES[link.op]
    nodes = [
        helper.make_node(kind, [f"v{i}", "w"], [f"v{i + 1}"], **attributes) for i in range(length)
    ]
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    first, last = (helper.make_tensor_value_info(f"v{i}", element, x.shape) for i in (0, length))
    graph = helper.make_graph(
        nodes, "chain", [first], [last], [numpy_helper.from_array(weight, "w")]
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
