"""Single dispatches, gathered into the queue's batch."""

from functools import partial
from typing import cast

from shaderloom.runtime.backends.protocol import Command

from .native import Handle, ffi, lib, round_up
from .pipeline import WgpuPipeline
from .queue import Queue
from .resources import UNIFORM, Buffer, Storage

_BATCH_COMMANDS = 64
_PARAMS_BYTES = 64 << 10
_MOST_GROUPS = 1024

_Bound = tuple[WgpuPipeline, tuple[Storage, ...]]
#: A pipeline's serial, which does not keep it alive, and what is bound.
_GroupKey = tuple[int, tuple[Storage, ...]]


class Dispatcher:
    """A batch's params share one uniform buffer. Uploads are ordered with submissions, so each
    batch can start it afresh."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._alignment = queue.device.limits.minUniformBufferOffsetAlignment
        self._params = Buffer(queue.device, _PARAMS_BYTES, UNIFORM)
        self._host_params = bytearray(_PARAMS_BYTES)
        # The last batch with params, and how many bytes they take.
        self._batch, self._used = -1, 0
        self._groups: dict[_GroupKey, Handle] = {}
        queue.prepare = self._upload_params

    def dispatch(self, command: Command) -> None:
        queue = self._queue
        pipeline, resources = cast(_Bound, command[:2])
        key = (pipeline.serial, resources)
        params, grid = command.params, command.grid
        queue.device.check("dispatch")
        pipeline.check(params, grid)
        end = self._used + pipeline.uniform_bytes if self._batch == queue.batch else 0
        if len(queue.work) >= _BATCH_COMMANDS or end > _PARAMS_BYTES:
            queue.flush()
        group = self._groups.get(key) or self._bind(pipeline, key)
        offset = None
        if pipeline.uniform_bytes:
            start = self._used if self._batch == queue.batch else 0
            self._host_params[start : start + len(params)] = params
            self._used = start + round_up(pipeline.uniform_bytes, self._alignment)
            self._batch = queue.batch
            offset = ffi.new("uint32_t[]", (start,))
        for resource in resources:
            resource.batch = queue.batch
        queue.work.append((pipeline, group, offset, pipeline.immediates(params), grid))

    def close(self) -> None:
        for key in list(self._groups):
            self._forget(key)
        self._params.free()

    def _upload_params(self) -> None:
        if self._batch == self._queue.batch:
            self._queue.upload(self._params, 0, ffi.from_buffer(self._host_params), self._used)

    def _bind(self, pipeline: WgpuPipeline, key: _GroupKey) -> Handle:
        """Keep the group: a loop meets the same buffers again, and binding outcosts the rest."""
        if len(self._groups) >= _MOST_GROUPS:
            self._forget(next(iter(self._groups)))
        resources = key[1]
        group = self._groups[key] = pipeline.bind(resources, self._params)
        forget = partial(self._forget, key)
        for resource in resources:
            resource.users[key] = forget
        return group

    def _forget(self, key: _GroupKey) -> None:
        group = self._groups.pop(key, None)
        for resource in key[1]:
            resource.users.pop(key, None)
        if group:
            self._queue.after_batch(partial(lib.wgpuBindGroupRelease, group))
