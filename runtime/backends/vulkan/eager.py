"""Dispatches that are recorded as they come."""

from shaderloom.runtime.backends.protocol import Extent

from .api import address, lib, round_up, vk
from .device import Device
from .memory import MAPPED_DEVICE
from .pipelines import MAX_PARAMS_BYTES, Pipeline
from .queue import MAX_BATCHES, Queue, compute_barrier
from .resources import BUFFER_DESCRIPTOR, Resource, Resources


class Eager:
    """Each batch has its own part of one mapped buffer, where shaders read their params."""

    def __init__(self, device: Device, queue: Queue, resources: Resources) -> None:
        self._queue = queue
        self._alignment: int = device.adapter.limits.minUniformBufferOffsetAlignment
        usage = vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
        buffer = resources.buffer(MAX_BATCHES * MAX_PARAMS_BYTES, usage, MAPPED_DEVICE)
        self._buffer = address(buffer.handle)
        self._host = buffer.mapped().data

    def dispatch(
        self,
        pipeline: Pipeline,
        resources: tuple[Resource, ...],
        params: bytes,
        grid: Extent,
        barrier: bool,
    ) -> None:
        pipeline.check(params, grid)
        queue = self._queue
        batch = queue.batch or queue.open()
        uniform = b""
        if size := pipeline.uniform_bytes:
            if batch.params_used + size > MAX_PARAMS_BYTES:
                queue.submit()
                batch = queue.open()
            offset = batch.index * MAX_PARAMS_BYTES + batch.params_used
            batch.params_used += round_up(size, self._alignment)
            self._host[offset : offset + len(params)] = params
            uniform = BUFFER_DESCRIPTOR.pack(self._buffer, offset, size)
        descriptor_set = pipeline.descriptor_set(resources, uniform)
        batch.borrowed.append((pipeline.layout.spare, descriptor_set))

        if queue.after_dispatch:
            commands = queue.recording
            if barrier:
                compute_barrier(commands)
        else:
            commands = queue.barrier()
            queue.after_dispatch = True
        if 0 not in grid:
            pipeline.bind(commands, descriptor_set, params)
            lib.vkCmdDispatch(commands, *grid)
        queue.count(1)
