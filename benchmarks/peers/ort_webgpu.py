"""ONNX Runtime with its WebGPU plugin."""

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
        short, long = (self._runner(_chain(link, n), feeds) for n in (1, links + 1))
        link.verify(self.name, short(), loose=True)
        return measure.per_link(short, long, links)

    def model(self, model: Model) -> Timing | None:
        if model.dtype != "f32":
            return None
        run = self._runner(models.proto(model.name), models.feeds(model))
        models.check(self.name, model, run())
        return measure.whole(run)

    def _runner(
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
        return lambda: session.run(None, feeds)[0]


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
