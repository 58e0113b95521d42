"""shaderloom as a user gets it: graphs with the default choices, and no tuning."""

from contextlib import ExitStack

import numpy as np

import shaderloom as sl

from . import measure, models
from .cases import Link, Model
from .measure import Timing


class Ours:
    def __init__(self, device: sl.Device) -> None:
        self.device, self.name = device, device.info.backend

    def describe(self) -> str:
        return f"{self.device.info.name}, {self.device.info.driver}"

    def link(self, link: Link, links: int) -> Timing | None:
        if link.dtype == "f16" and "f16" not in self.device.info.features:
            return None
        x = self.device.tensor(link.inputs[0], layout=link.layout)
        with ExitStack() as stack:
            short, long = (stack.enter_context(self._chain(link, x, n)) for n in (1, links + 1))
            link.verify(self.name, short.run()["y"])
            self.device.wait(pipelines=True)

            def run(graph: sl.Graph) -> None:
                graph.run(on_device=True)
                self.device.wait()

            return measure.per_link(lambda: run(short), lambda: run(long), links)

    def _chain(self, link: Link, x: sl.Tensor, length: int) -> sl.Graph:
        graph = sl.Graph(self.device)
        value, weights = graph.state(x), [graph.weight(array) for array in link.inputs[1:]]
        for _ in range(length):  # forcing, even to any variant, keeps the links from fusing
            value = getattr(sl.ops, link.op)(value, *weights, **link.attrs, variant="*")
        graph.output("y", value)
        return graph

    def model(self, model: Model) -> Timing | None:
        if model.dtype == "f16" and "f16" not in self.device.info.features:
            return None
        feeds = models.feeds(model)
        with sl.load_onnx(models.proto(model.name), self.device, precision=model.dtype) as graph:
            first = next(iter(graph.run(feeds).values()))
            models.check(self.name, model, np.asarray(first))
            self.device.wait(pipelines=True)
            return measure.whole(lambda: graph.run(feeds))
