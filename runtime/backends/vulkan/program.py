"""A list of dispatches, recorded once in a command buffer that is submitted again as it is.

What may change between runs lies in one device-local buffer: for each command its params, then its
grid. The host edits a copy, and the part that changed is uploaded ahead of the next run.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from shaderloom.runtime.backends.protocol import Command, Extent, Resizable
from shaderloom.runtime.errors import Error

from .api import CData, address, lib, new, round_up, vk
from .device import Device
from .memory import DEVICE
from .pipelines import Pipeline
from .queue import Queue, compute_barrier, full_barrier
from .resources import BUFFER_DESCRIPTOR, TRANSFER, Resource, Resources
from .timestamps import timing
from .transfers import Transfers

_DESTROYED = "Vulkan: this program was destroyed."
_GRID = struct.Struct("=3I")
_USAGE = TRANSFER | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
_REPLAYED = new("VkCommandBufferBeginInfo", flags=vk.VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)


@dataclass(slots=True)
class _Step:
    pipeline: Pipeline
    params: bytes
    grid: Extent
    params_offset: int
    grid_offset: int
    resizable: bool = False
    descriptor_set: CData = None


class Program:
    def __init__(
        self,
        device: Device,
        queue: Queue,
        resources: Resources,
        transfers: Transfers,
        commands: Sequence[Command],
        *,
        resizable: Resizable,
    ) -> None:
        self._device = device
        self._queue = queue
        self._resources = resources
        self._transfers = transfers
        self._failure = ""  # why it can no longer run
        self._ticket: object = None  # of the latest run
        self._bound: set[Resource] = set()
        self._steps: list[_Step] = []
        alignment, size = max(device.adapter.limits.minUniformBufferOffsetAlignment, 16), 0
        for command in commands:
            pipeline = cast(Pipeline, command.pipeline)
            pipeline.check(command.params, command.grid)
            grid_offset = size + pipeline.uniform_bytes
            self._steps.append(_Step(pipeline, command.params, command.grid, size, grid_offset))
            size = round_up(grid_offset + _GRID.size, alignment)
        self._host = np.zeros(max(size, 16), np.uint8)
        self._host_bytes = self._host.data
        self._dirty_start, self._dirty_end = size, 0
        for index, step in enumerate(self._steps):
            step.resizable = resizable if isinstance(resizable, bool) else index in resizable
            self._store((index,), step.params, step.grid)

        self._buffer = resources.buffer(self._host.nbytes, _USAGE, DEVICE)
        self._commands: CData = None
        try:
            self._record(commands)
        except BaseException:
            self.destroy()
            raise

    def update(self, index: int, params: bytes, grid: Extent) -> None:
        self.update_all((index,), params, grid)

    def update_all(self, indices: Sequence[int], params: bytes, grid: Extent) -> None:
        if failure := self._device.failure or self._failure:
            raise Error(failure)
        step = self._steps[indices[0]]
        if params == step.params and grid == step.grid:
            return
        pipeline = step.pipeline
        pipeline.check(params, grid)
        if grid != step.grid and not step.resizable:
            raise Error(
                f"Vulkan: the grid of {pipeline.source.label} cannot change, because its program "
                "was not recorded as resizable."
            )
        if pipeline.push_bytes and params != step.params:
            raise Error(
                f"Vulkan: the push constants of {pipeline.source.label} cannot change. "
                "Record the program again."
            )
        self._store(indices, params, grid)

    def run(self, ticket: object = None) -> None:
        if ticket is not None and ticket is self._ticket:
            return
        self._prepare()
        batch = self._queue.for_program()
        batch.order, self._ticket = [*batch.order, self._commands], ticket
        # A long program starts now. A short one waits to share a submission with its read-back.
        self._queue.count(len(self._steps))

    def time(self) -> float:
        self._prepare()
        with timing(self._device, self._queue, 1) as timer:
            timer.start(0)
            self._queue.execute(self._commands)
            timer.stop(0)
            return timer.seconds()[0]

    def profile(self) -> list[float]:
        self._prepare()
        if not self._steps:
            return []
        with timing(self._device, self._queue, len(self._steps)) as timer:
            for index, step in enumerate(self._steps):
                self._dispatch(timer.start(index), step)
                timer.stop(index)
                self._queue.count(1)
            return timer.seconds()

    def destroy(self) -> None:
        if self._failure != _DESTROYED and not self._device.failure:
            self._failure = _DESTROYED
            for resource in self._bound:
                resource.on_destroy.discard(self._lose_resource)
            self._queue.defer(self._release)
            self._resources.destroy(self._buffer)

    def _lose_resource(self) -> None:
        self._failure = "Vulkan: a resource of this program was destroyed. Record it again."

    def _store(self, indices: Sequence[int], params: bytes, grid: Extent) -> None:
        steps, host = self._steps, self._host_bytes
        room = steps[indices[0]].pipeline.uniform_bytes
        data = params[:room].ljust(room, b"\0") + _GRID.pack(*grid)
        size = len(data)
        for index in indices:
            step = steps[index]
            step.params, step.grid, start = params, grid, step.params_offset
            host[start : start + size] = data
        self._dirty_start = min(self._dirty_start, steps[min(indices)].params_offset)
        self._dirty_end = max(self._dirty_end, steps[max(indices)].params_offset + size)

    def _prepare(self) -> None:
        if failure := self._device.failure or self._failure:
            raise Error(failure)
        queue = self._queue
        # Two programs never share a submission: together they might outlast the driver's watchdog.
        if queue.batch and queue.batch.has_program:
            queue.submit()
        if self._dirty_end:
            changed = self._host[self._dirty_start : self._dirty_end]
            self._transfers.write(self._buffer, changed, None, self._dirty_start)
            self._dirty_start, self._dirty_end = self._host.nbytes, 0

    def _record(self, commands: Sequence[Command]) -> None:
        recording = self._commands = self._queue.allocate_commands()
        self._device.check(lib.vkBeginCommandBuffer(recording, _REPLAYED), "record a program")
        full_barrier(recording)
        buffer = address(self._buffer.handle)
        for index, (step, command) in enumerate(zip(self._steps, commands, strict=True)):
            size = step.pipeline.uniform_bytes
            uniform = BUFFER_DESCRIPTOR.pack(buffer, step.params_offset, size) if size else b""
            resources = cast(tuple[Resource, ...], command.resources)
            step.descriptor_set = step.pipeline.descriptor_set(resources, uniform)
            self._bound.update(resources)
            if command.barrier and index > 0:
                compute_barrier(recording)
            self._dispatch(recording, step)
        self._device.check(lib.vkEndCommandBuffer(recording), "record a program")
        for resource in self._bound:
            resource.on_destroy.add(self._lose_resource)

    def _dispatch(self, commands: CData, step: _Step) -> None:
        if step.resizable:
            step.pipeline.bind(commands, step.descriptor_set, step.params)
            lib.vkCmdDispatchIndirect(commands, self._buffer.handle, step.grid_offset)
        elif 0 not in step.grid:
            step.pipeline.bind(commands, step.descriptor_set, step.params)
            lib.vkCmdDispatch(commands, *step.grid)

    def _release(self) -> None:
        if self._commands is not None:
            self._queue.free_commands(self._commands)
        for step in self._steps:
            if step.descriptor_set is not None:
                step.pipeline.layout.spare.append(step.descriptor_set)
