"""ncnn's Vulkan convolutions."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import ncnn
import numpy as np

from .. import measure
from ..cases import Link, Model
from ..measure import Failed, Timing
from . import Absent

# Each layer holds and transforms its own copy of the weights, so the chain is kept short.
_MOST_WEIGHT_BYTES = 500 << 20
# Its input and output cross the bus at each run, and a short chain is lost in their jitter.
_FEWEST_LINKS = 100


class Peer:
    name = "ncnn"

    def __init__(self) -> None:
        if not ncnn.get_gpu_count():
            raise Absent("it finds no Vulkan device")

    def describe(self) -> str:
        return f"ncnn {ncnn.__version__} on {ncnn.get_gpu_info(0).device_name()}"

    def link(self, link: Link, links: int) -> Timing | None:
        if link.op != "conv2d":
            return None
        links = min(max(links, _FEWEST_LINKS), _MOST_WEIGHT_BYTES // (4 * link.inputs[1].size))
        short, long = (_chain(link, n) for n in (1, links + 1))
        link.verify(self.name, np.array(short())[None], loose=True)
        return measure.per_link(short, long, links)

    def model(self, model: Model) -> None:
        return None


def _chain(link: Link, length: int) -> Callable[[], "ncnn.Mat"]:
    x, weight = (array.astype(np.float32) for array in link.inputs)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    half = link.dtype == "f16"
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
    settings = f"0={len(weight)} 1=3 4=1 5=0 6={weight.size}"
    layers = [f"Convolution c{i} 1 1 v{i} v{i + 1} {settings}" for i in range(length)]
    with tempfile.TemporaryDirectory() as folder:
        param, weights = Path(folder, "net.param"), Path(folder, "net.bin")
        head = ["7767517", f"{length + 1} {length + 1}", "Input x 0 1 v0"]
        param.write_text("\n".join([*head, *layers, ""]))
        weights.write_bytes((bytes(4) + weight.tobytes()) * length)
        if net.load_param(str(param)) or net.load_model(str(weights)):
            raise Failed("ncnn could not load the network")
    if not net.opt.use_vulkan_compute or not all(one.support_vulkan for one in net.layers()[1:]):
        raise Failed("ncnn fell back to the CPU")
    given = ncnn.Mat(x[0]).clone()

    def run() -> "ncnn.Mat":
        with net.create_extractor() as extractor:
            extractor.input("v0", given)
            status, result = extractor.extract(f"v{length}")
        if status:
            raise Failed(f"ncnn failed with status {status}")
        return result

    return run
