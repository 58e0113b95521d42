"""cuBLAS, cuDNN and PyTorch's fused attention, under CUDA graphs and with TF32 off."""

from collections.abc import Callable

import torch

from .. import measure
from ..cases import NUMPY, Link, Model, draw
from ..measure import Run, Timing
from . import Absent

_OPS: dict[str, Callable[..., torch.Tensor]] = {
    "matmul": torch.matmul,
    "conv2d": lambda x, weight: torch.conv2d(x, weight, padding=1),
    "attention": torch.nn.functional.scaled_dot_product_attention,
}


class Peer:
    name = "torch"

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise Absent("PyTorch finds no CUDA device")
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def describe(self) -> str:
        return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"

    def link(self, link: Link, links: int) -> Timing | None:
        if link.op not in _OPS:
            return None
        x, *rest = (torch.from_numpy(array).cuda() for array in link.inputs)
        if link.layout == "channels_last":
            x, *rest = (t.to(memory_format=torch.channels_last) for t in (x, *rest))

        def chain(length: int) -> torch.Tensor:
            value = x
            for _ in range(length):
                value = _OPS[link.op](value, *rest)
            return value

        link.verify(self.name, chain(1).cpu().numpy(), loose=True)
        short, long = (captured(lambda n=n: chain(n)) for n in (1, links + 1))
        return measure.per_link(short, long, links)

    def model(self, model: Model) -> Timing | None:
        """torchvision's own random weights, with the input and output left on the device."""
        if model.name != "resnet50":
            return None
        import torchvision

        x = torch.from_numpy(draw("f32", model.batch, 3, 224, 224).astype(NUMPY[model.dtype]))
        x = x.cuda().to(memory_format=torch.channels_last)
        net = torchvision.models.resnet50().eval()
        net = net.to("cuda", x.dtype, memory_format=torch.channels_last)
        return measure.whole(captured(lambda: net(x)))


def captured(work: Run) -> Run:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay
