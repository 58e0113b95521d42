"""Commands prepared once. wgpu's command buffers are single-use, so each run encodes them anew."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import cast

import numpy as np

from shaderloom.runtime.backends.protocol import Command, Extent, Span
from shaderloom.runtime.errors import Error

from .native import Handle, ffi, lib, round_up
from .pipeline import WgpuPipeline
from .queue import Action, Queue, Step, encode_pass
from .resources import UNIFORM, Buffer, Storage
from .transfer import Transfers

# A run goes in growing submissions, so that the device works while the host encodes the rest.
_FIRST_STEPS = 16
_MOST_STEPS = 128
_MOST_TIMED_PASSES = 256


class WgpuProgram:
    def __init__(
        self, queue: Queue, transfers: Transfers, on_destroy: Callable[["WgpuProgram"], None]
    ) -> None:
        self._queue = queue
        self._transfers = transfers
        self._on_destroy = on_destroy
        self._steps: list[Step] = []
        self._resources: set[Storage] = set()
        self._params: Buffer | None = None
        self._host_params = bytearray()
        self._params_changed = False
        # The latest try at a submission: its run's ticket, its steps' bounds, and its batch.
        self._latest: tuple[object, int, int, int] = (None, 0, 0, 0)

    def prepare(self, commands: Sequence[Command]) -> None:
        device = self._queue.device
        alignment = device.limits.minUniformBufferOffsetAlignment
        pipelines = [cast(WgpuPipeline, command.pipeline) for command in commands]
        sizes = [round_up(pipeline.uniform_bytes, alignment) for pipeline in pipelines]
        self._host_params = bytearray(max(sum(sizes), 16))
        self._params = Buffer(device, len(self._host_params), UNIFORM)
        starts = itertools.accumulate(sizes, initial=0)
        for command, pipeline, start in zip(commands, pipelines, starts, strict=False):
            resources = cast(tuple[Storage, ...], command.resources)
            offset = ffi.new("uint32_t[]", [start]) if pipeline.uniform_bytes else None
            group = pipeline.bind(resources, self._params)
            self._steps.append((pipeline, group, offset, b"", command.grid))
            self.update(len(self._steps) - 1, command.params, command.grid)
            self._resources.update(resources)
        for resource in self._resources:
            resource.users[self] = self.destroy

    def update(self, index: int, params: bytes, grid: Extent) -> None:
        self.update_all((index,), params, grid)

    def update_all(self, indices: Sequence[int], params: bytes, grid: Extent) -> None:
        self._check()
        steps, pipeline = self._steps, self._steps[indices[0]][0]
        pipeline.check(params, grid)
        immediates = pipeline.immediates(params)
        for index in indices:
            _, group, offset, _, _ = steps[index]
            if offset is not None:
                self._host_params[offset[0] : offset[0] + len(params)] = params
                self._params_changed = True
            steps[index] = (pipeline, group, offset, immediates, grid)

    def run(self, ticket: object = None) -> None:
        self._upload_params()
        start, count = 0, _FIRST_STEPS
        if ticket is not None and ticket is self._latest[0]:
            _, first, end, batch = self._latest
            start = first if batch == self._queue.batch else end
        while start < len(self._steps):
            # A short tail is not worth a submission of its own.
            end = start + count if len(self._steps) - start > count * 3 // 2 else len(self._steps)
            self._latest = (ticket, start, end, self._queue.batch)
            self._submit(self._steps[start:end])
            start, count = end, min(count * 2, _MOST_STEPS)

    def profile(self) -> list[float]:
        self._check()
        seconds = []
        for start in range(0, len(self._steps), _MOST_TIMED_PASSES):
            steps = self._steps[start : start + _MOST_TIMED_PASSES]
            seconds += self._time([[step] for step in steps])
        return seconds

    def time(self) -> float:
        # One submission, lest the time include the host's encoding.
        return self._time([self._steps])[0]

    def destroy(self) -> None:
        """Also called when one of its resources goes, as it can never run again."""
        steps, self._steps = self._steps, []
        params, self._params = self._params, None
        for _, group, _, _, _ in steps:
            lib.wgpuBindGroupRelease(group)
        if params:
            params.free()
        while self._resources:
            self._resources.pop().users.pop(self, None)
        self._on_destroy(self)

    def _check(self) -> Buffer:
        self._queue.device.check("run")
        if self._params is None:
            raise Error("this program, or a resource that it uses, has been destroyed")
        return self._params

    def _upload_params(self) -> None:
        params = self._check()
        if self._params_changed:
            self._queue.upload(params, 0, ffi.from_buffer(self._host_params), params.nbytes)
            self._params_changed = False

    def _submit(self, work: Sequence[Step | Action]) -> None:
        """A program's work never stays in the batch, where it could outlive its params."""
        queue = self._queue
        batch, length = queue.work, len(queue.work)
        try:
            batch += work
            queue.flush()
        finally:
            del batch[length:]

    def _time(self, passes: list[list[Step]]) -> list[float]:
        """Run, and give the seconds of each pass."""
        device, count = self._queue.device, 2 * len(passes)
        if lib.WGPUFeatureName_TimestampQuery not in device.features:
            raise Error("this adapter has no timestamp queries, so it cannot time shaders")
        self._upload_params()
        with ExitStack() as cleanup:
            descriptor = {"type": lib.WGPUQueryType_Timestamp, "count": count}
            queries = device.create("QuerySet", descriptor, "time a program")
            cleanup.callback(lib.wgpuQuerySetRelease, queries)
            usage = lib.WGPUBufferUsage_QueryResolve | lib.WGPUBufferUsage_CopySrc
            results = Buffer(device, 8 * count, usage)
            cleanup.callback(results.free)

            def resolve(encoder: Handle) -> None:
                lib.wgpuCommandEncoderResolveQuerySet(encoder, queries, 0, count, results.handle, 0)

            timed = [partial(_timed_pass, steps, queries, 2 * i) for i, steps in enumerate(passes)]
            self._submit([*timed, resolve])
            ticks = self._transfers.read([Span(results, results.nbytes)])[0].view(np.int64)
        period = lib.wgpuQueueGetTimestampPeriod(self._queue.handle) * 1e-9
        return [max(int(end - begin), 0) * period for begin, end in ticks.reshape(-1, 2)]


def _timed_pass(steps: list[Step], queries: Handle, first: int, encoder: Handle) -> None:
    writes = ffi.new("WGPUPassTimestampWrites *", [ffi.NULL, queries, first, first + 1])
    descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
    encode_pass(steps, encoder, descriptor)
