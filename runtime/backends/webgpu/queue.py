"""The batch of work waiting to be submitted, and the bound on what has been.

wgpu aborts the process when a submission is invalid, but only reports an invalid encoding. So work
is kept as a list, and is submitted only once it has encoded without error.
"""

import itertools
from collections import deque
from collections.abc import Callable, Sequence

from shaderloom.runtime.backends.protocol import Extent
from shaderloom.runtime.errors import Error

from .native import Device, Handle, ffi, lib
from .pipeline import WgpuPipeline
from .resources import Storage

#: A dispatch: its pipeline, bind group, the offset of its uniform params (an array of one, or
#: None), its push constants and its grid.
Step = tuple[WgpuPipeline, Handle, Handle, bytes, Extent]
#: Anything else, as a function of the command encoder.
Action = Callable[[Handle], None]

_MOST_SUBMISSIONS = 16
_MOST_BATCH_BYTES = 64 << 20
_MOST_QUEUED_BYTES = 256 << 20


def encode_pass(steps: Sequence[Step], encoder: Handle, descriptor: Handle = ffi.NULL) -> None:
    """The hot loop. wgpu works out the barriers."""
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_group = lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    current = None
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
    try:
        for pipeline, group, offset, immediates, (x, y, z) in steps:
            if not (x and y and z):
                continue
            if pipeline is not current:
                set_pipeline(compute, pipeline.handle)
                current = pipeline
            if offset is None:
                set_group(compute, 0, group, 0, ffi.NULL)
                if immediates:
                    lib.wgpuComputePassEncoderSetImmediates(compute, 0, immediates, len(immediates))
            else:
                set_group(compute, 0, group, 1, offset)
            dispatch(compute, x, y, z)
    finally:
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)


class Queue:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.handle = lib.wgpuDeviceGetQueue(device.handle)
        #: The number of the batch being gathered, and its work.
        self.batch = 0
        self.work: list[Step | Action] = []
        #: Called before each submission, to upload what the work needs.
        self.prepare: Callable[[], None] = lambda: None
        self._cleanups: list[Callable[[], None]] = []
        # Memory that is given back when work is done: this batch's, and each submission's.
        self._held_bytes = 0
        self._submitted: deque[tuple[int, int]] = deque()

    def upload(self, target: Storage, offset: int, data: Handle, nbytes: int) -> None:
        """Write to a buffer. wgpu puts this ahead of all the work in the batch."""
        self.device.check("write")
        lib.wgpuQueueWriteBuffer(self.handle, target.handle, offset, data, nbytes)
        target.batch = self.batch
        self.device.check(f"write {nbytes:,} bytes")

    def after_batch(self, cleanup: Callable[[], None]) -> None:
        """Release something that the batch may use, as soon as that is safe."""
        if self.work:
            self._cleanups.append(cleanup)
        else:
            cleanup()

    def hold(self, nbytes: int) -> None:
        """Count memory that is tied up until the batch is done, and keep that within bounds."""
        self._held_bytes += nbytes
        if self._held_bytes >= _MOST_BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        """Submit the batch. Work that wgpu refuses is reported, and the rest still runs."""
        self.device.check("submit")
        self.prepare()
        failure = None
        try:
            commands = [self._encode(self.work)]
        except Error:
            commands, failure = self._encode_each()
        self.device.check("submit")
        array = ffi.new("WGPUCommandBuffer[]", commands)
        submit, args = lib.wgpuQueueSubmitForIndex, (self.handle, len(commands), array)
        held, self._held_bytes = self._held_bytes, 0
        # On one line, with no call in between, so Ctrl-C can neither lose the work nor repeat it.
        self.work, self.batch = [], self.batch + 1; index = submit(*args)  # fmt: skip # noqa: E702
        self._submitted.append((index, held))
        for command in commands:
            lib.wgpuCommandBufferRelease(command)
        self._clean_up()
        self._throttle()
        if failure:
            raise failure

    def poll(self) -> None:
        """Block until all that was submitted is done, and its callbacks have run."""
        self.device.check("wait")
        lib.wgpuDevicePoll(self.device.handle, True, ffi.NULL)
        self._submitted.clear()
        self.device.check("wait")

    def wait(self) -> None:
        if self.work or self._held_bytes:
            self.flush()
        self.poll()

    def close(self) -> None:
        self.work = []
        self._clean_up()
        lib.wgpuQueueRelease(self.handle)

    def _encode(self, work: Sequence[Step | Action], doing: str = "encode") -> Handle:
        encoder = lib.wgpuDeviceCreateCommandEncoder(self.device.handle, ffi.NULL)
        try:
            for kind, items in itertools.groupby(work, type):
                if kind is tuple:
                    encode_pass(list(items), encoder)  # type: ignore[arg-type]
                else:
                    for action in items:
                        action(encoder)  # type: ignore[operator]
            commands = lib.wgpuCommandEncoderFinish(encoder, ffi.NULL)
        finally:
            lib.wgpuCommandEncoderRelease(encoder)
        if self.device.errors or self.device.gone:
            lib.wgpuCommandBufferRelease(commands)
            self.device.check(doing)
        return commands

    def _encode_each(self) -> tuple[list[Handle], Error | None]:
        commands, failure = [], None
        for item in self.work:
            doing = f"run {item[0].source.label}" if isinstance(item, tuple) else "encode"
            try:
                commands.append(self._encode([item], doing))
            except Error as error:
                failure = failure or error
        return commands, failure

    def _clean_up(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()

    def _throttle(self) -> None:
        submitted = self._submitted
        while len(submitted) > _MOST_SUBMISSIONS or (
            len(submitted) > 1 and sum(held for _, held in submitted) > _MOST_QUEUED_BYTES
        ):
            oldest = ffi.new("WGPUSubmissionIndex *", submitted.popleft()[0])
            lib.wgpuDevicePoll(self.device.handle, True, oldest)
