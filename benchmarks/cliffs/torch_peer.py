"""PyTorch's side of a case: its results in f32, and its time under a CUDA graph with TF32 off."""

from collections.abc import Callable
from functools import partial
from math import ceil, prod
from statistics import median
from typing import Any

import numpy as np
import torch

from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.operands import mapped
from shaderloom.tools.tune.timing import MOST_REPEATS, SPAN

from ..peers import Absent
from .case import Case, Input
from .data import Pool, Pools, each_input, stored_shape
from .runner import ROUNDS, sampled
from .torch_forms import DTYPES, FORMS, PREPARATIONS
from .torch_searches import ANSWERS


class Torch:
    def __init__(self, pools: Pools) -> None:
        if not torch.cuda.is_available():
            raise Absent("PyTorch finds no CUDA device")
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark, torch.backends.cudnn.benchmark_limit = True, 4
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        self._pools, self._stream = pools, torch.cuda.Stream()
        self._uploaded: dict[Pool, torch.Tensor] = {}
        self._graph: torch.cuda.CUDAGraph | None = None

    def describe(self) -> str:
        return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"

    def has(self, op: str) -> bool:
        return op in FORMS

    def answers(self, op: str) -> bool:
        return ANSWERS.get(op, FORMS[op]) is not None

    def results(self, case: Case, call: Call) -> list[np.ndarray]:
        def widened(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.float() if tensor.is_floating_point() else tensor

        with torch.cuda.stream(self._stream):
            tensors = [mapped(widened, given) for given in each_input(case, self._view)]
            answer = self._work(case, call, tensors, ANSWERS.get(case.op))()
            results = answer if isinstance(answer, tuple) else (answer,)
            return [each.reshape(-1)[sampled(each.numel())].cpu().numpy() for each in results]

    def seconds(self, case: Case, call: Call) -> float:
        with torch.cuda.stream(self._stream):
            work = self._work(case, call, each_input(case, self._view))
            work()
            if (once := _elapsed(work)) > 5 * SPAN:
                return min(once, _elapsed(work))  # too long to gain from a graph
            repeats = min(ceil(SPAN / once) + 3, MOST_REPEATS)
            graph = torch.cuda.CUDAGraph()
            # Each graph takes over the memory of the one before, which spares allocating it.
            graph.capture_begin(self._graph.pool() if self._graph else None)
            try:
                for _ in range(repeats):
                    work()
            finally:
                graph.capture_end()
            self._graph = graph
            graph.replay()
            return median(_elapsed(graph.replay) for _ in range(ROUNDS)) / repeats

    def _work(
        self, case: Case, call: Call, tensors: list[Any], form: Callable[..., Any] | None = None
    ) -> Callable[[], Any]:
        if case.op in PREPARATIONS:
            tensors = PREPARATIONS[case.op](call.env, *tensors)
        return partial(form or FORMS[case.op], call.env, *tensors)

    def _view(self, pool: Pool, given: Input) -> torch.Tensor:
        if pool not in self._uploaded:
            raw = torch.from_numpy(self._pools.period(pool).view(np.uint8))
            period = raw.view(DTYPES[pool.dtype]).cuda()
            self._uploaded[pool] = period.repeat(ceil(self._pools.lengths[pool] / len(period)))
        shape, axes = stored_shape(given)
        return self._uploaded[pool][: prod(shape)].view(shape).permute(axes)


def _elapsed(work: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # While the GPU spins, the host queues the rest, so its own delays are left out of the time.
    torch.cuda._sleep(100_000)
    start.record()
    work()
    end.record()
    end.synchronize()
    return max(start.elapsed_time(end) / 1e3, 1e-7)
