"""GPU time, from pairs of timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager

from shaderloom.runtime.errors import Error

from .api import CData, ffi, lib, vk
from .device import Device
from .queue import Queue


class Timer:
    """Times `count` spans of the queue's work."""

    def __init__(self, device: Device, queue: Queue, pool: CData, count: int) -> None:
        self._device = device
        self._queue = queue
        self._pool = pool
        self._count = count

    def start(self, index: int) -> CData:
        """Open a span after all the work so far, and give the command buffer that it is in."""
        commands = self._queue.barrier()
        self._write_timestamp(commands, 2 * index)
        return commands

    def stop(self, index: int) -> None:
        self._write_timestamp(self._queue.recording or self._queue.barrier(), 2 * index + 1)

    def seconds(self) -> list[float]:
        """Wait, and give the length of each span."""
        device, adapter = self._device, self._device.adapter
        self._queue.wait(self._queue.latest)
        ticks = ffi.new("uint64_t[]", 2 * self._count)
        flags = vk.VK_QUERY_RESULT_64_BIT | vk.VK_QUERY_RESULT_WAIT_BIT
        result = lib.vkGetQueryPoolResults(
            device.handle, self._pool, 0, len(ticks), ffi.sizeof(ticks), ticks, 8, flags
        )
        device.check(result, "read timestamps")
        wrap, tick = 1 << adapter.timestamp_bits, adapter.limits.timestampPeriod * 1e-9
        return [(ticks[i + 1] - ticks[i]) % wrap * tick for i in range(0, len(ticks), 2)]

    def _write_timestamp(self, commands: CData, query: int) -> None:
        stage = vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        lib.vkCmdWriteTimestamp(commands, stage, self._pool, query)


@contextmanager
def timing(device: Device, queue: Queue, count: int) -> Iterator[Timer]:
    if not device.adapter.timestamp_bits:
        raise Error(f"Vulkan: {device.adapter.info.name} has no timestamps. Time it on the host.")
    pool = device.create("QueryPool", queryType=vk.VK_QUERY_TYPE_TIMESTAMP, queryCount=2 * count)
    try:
        lib.vkCmdResetQueryPool(queue.barrier(), pool, 0, 2 * count)
        yield Timer(device, queue, pool, count)
    finally:
        queue.defer(lambda: device.destroy("QueryPool", pool))
