"""The queue: commands gather in a batch, and a bounded number of batches is in flight.

Batches are numbered from 1 and finish in order. Every piece of work opens with a barrier against
all before it, but for copies that are independent of one another. So nothing else orders one
command buffer or submission after another.

Python may raise Ctrl-C as a call returns, and a debugger as a line starts. So state changes just
before the Vulkan call that it describes, on the same line, and is put back if the call fails.
"""

# ruff: noqa: E702

from collections import deque
from collections.abc import Callable

from .api import NULL, CData, array, ffi, lib, new, vk
from .device import Device
from .spinning import spin

#: A batch is submitted at this many commands, so that the GPU starts while the host goes on.
BATCH_COMMANDS = 32
MAX_BATCHES = 16
_WAIT_SLICE_NS = 50_000_000

_COMPUTE = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
_TRANSFER = vk.VK_PIPELINE_STAGE_TRANSFER_BIT
#: The stages and accesses of everything that we record.
STAGES = _COMPUTE | _TRANSFER | vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
_WRITES = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
ACCESSES = (
    _WRITES
    | vk.VK_ACCESS_SHADER_READ_BIT
    | vk.VK_ACCESS_TRANSFER_READ_BIT
    | vk.VK_ACCESS_UNIFORM_READ_BIT
    | vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT
)


def _barrier(source: int, written: int, target: int, accessed: int) -> Callable[[CData], None]:
    memory = new("VkMemoryBarrier", srcAccessMask=written, dstAccessMask=accessed)

    def record(commands: CData) -> None:
        lib.vkCmdPipelineBarrier(commands, source, target, 0, 1, memory, 0, NULL, 0, NULL)

    return record


full_barrier = _barrier(STAGES, _WRITES, STAGES, ACCESSES)
compute_barrier = _barrier(
    _COMPUTE,
    vk.VK_ACCESS_SHADER_WRITE_BIT,
    _COMPUTE,
    vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_SHADER_WRITE_BIT,
)
host_barrier = _barrier(
    _COMPUTE | _TRANSFER, _WRITES, vk.VK_PIPELINE_STAGE_HOST_BIT, vk.VK_ACCESS_HOST_READ_BIT
)

_ONCE = new("VkCommandBufferBeginInfo", flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)


class Batch:
    """One submission. It is used again, under a new `serial`, once it is done."""

    def __init__(self, index: int, fence: CData) -> None:
        self.index = index
        self.serial = 0
        self.fence = fence
        self.fences = array("VkFence", [fence])
        self.own: list[CData] = []  # command buffers to record into
        self.borrowed: list[tuple[list[CData], CData]] = []  # items, and the lists they go back to
        self.reset()

    def reset(self) -> None:
        self.order: list[CData] = []  # what to submit: its own command buffers and a program's
        self.own_used = 0
        self.commands = 0
        self.params_used = 0
        self.has_program = False
        borrowed, self.borrowed = self.borrowed, []
        for home, item in borrowed:
            home.append(item)


class Queue:
    def __init__(self, device: Device) -> None:
        self._device = device
        handle = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(device.handle, device.adapter.queue_family, 0, handle)
        self._handle = handle[0]
        self._pool = device.create(
            "CommandPool",
            flags=vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            queueFamilyIndex=device.adapter.queue_family,
        )
        self._submit_info = new("VkSubmitInfo")
        self._batches: list[Batch] = []
        self._deferred: deque[tuple[int, Callable[[], None]]] = deque()
        self.batch: Batch | None = None  # the one that is being filled
        self.recording: CData = None  # its command buffer that has not ended
        self.after_dispatch = False  # the last command in `recording` is an eager dispatch
        # What the copies since the last barrier have written and read, if nothing else has come.
        self._copied: tuple[set[object], set[object]] | None = None
        self.submitted = 0
        self.done = 0

    @property
    def latest(self) -> int:
        """The serial of the batch with the newest work."""
        return self.batch.serial if self.batch else self.submitted

    def open(self) -> Batch:
        """The batch to add to. Waits while too many are in flight."""
        if self.batch:
            return self.batch
        if self._deferred:
            self.poll()
        batch = self._idle_batch()
        batch.reset()
        if result := lib.vkResetFences(self._device.handle, 1, batch.fences):
            self._device.check(result, "reset a fence")
        batch.serial, self.batch = self.submitted + 1, batch
        return batch

    def barrier(self) -> CData:
        """The command buffer to record into, at a point after all the work queued so far."""
        if self.recording is None:
            self._begin(self.open())
        self.after_dispatch, self._copied = False, None
        full_barrier(self.recording)
        return self.recording

    def for_copy(self, source: object, target: object) -> CData:
        """As `barrier`, but copies in a row share one unless they touch what one of them writes."""
        written, read = copied = self._copied or (set(), set())
        if not written or source in written or target in written or target in read:
            self.barrier()
            written, read = copied = set(), set()
        written.add(target)
        read.add(source)
        self._copied = copied
        return self.recording

    def execute(self, commands: CData) -> None:
        """Queue a program's command buffer."""
        self.for_program().order.append(commands)

    def for_program(self) -> Batch:
        """The batch, ready for a program's command buffer to be added to its `order`."""
        batch = self.open()
        self._end()
        batch.has_program = True
        return batch

    def count(self, commands: int) -> None:
        """Note work that was just queued, and submit the batch if that fills it."""
        batch = self.open()
        batch.commands += commands
        if batch.commands >= BATCH_COMMANDS:
            self.submit()

    def submit(self) -> None:
        batch = self.batch
        if batch is None:
            return
        self._end()
        info = self._submit_info
        info.pCommandBuffers = order = ffi.new("VkCommandBuffer[]", batch.order)
        info.commandBufferCount = len(order)
        submit, args = lib.vkQueueSubmit, (self._handle, 1, info, batch.fence)
        self.batch, self.submitted = None, batch.serial; result = submit(*args)  # fmt: skip
        if result:
            # A refused submission changes nothing, so the next one carries this work too.
            self.batch, self.submitted = batch, batch.serial - 1
            self._device.check(result, "submit work")

    def wait(self, serial: int) -> None:
        """Return once that batch is done. It waits in slices, between which Ctrl-C is seen."""
        if serial > self.submitted:
            self.submit()
        if serial > self.done:
            spin(lambda: self._finished(serial, 0), self._device.adapter.info.kind)
        while serial > self.done:
            self._finished(serial, _WAIT_SLICE_NS)
        self._release()

    def poll(self) -> None:
        """Catch up with what is done, without waiting."""
        while self.done < self.submitted and self._finished(self.done + 1, 0):
            pass
        self._release()

    def defer(self, release: Callable[[], None]) -> None:
        """Call `release` once the work queued so far is done."""
        self._deferred.append((self.latest, release))
        self._release()

    def allocate_commands(self) -> CData:
        info = new("VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1)
        handle = ffi.new("VkCommandBuffer *")
        result = lib.vkAllocateCommandBuffers(self._device.handle, info, handle)
        self._device.check(result, "allocate a command buffer")
        return handle[0]

    def free_commands(self, commands: CData) -> None:
        lib.vkFreeCommandBuffers(self._device.handle, self._pool, 1, [commands])

    def close(self) -> None:
        """The device must be idle."""
        while self._deferred:
            self._deferred.popleft()[1]()
        for batch in self._batches:
            self._device.destroy("Fence", batch.fence)
        self._device.destroy("CommandPool", self._pool)

    def _idle_batch(self) -> Batch:
        if self.submitted - self.done == len(self._batches):
            self.poll()
        if self.submitted - self.done == MAX_BATCHES:
            self.wait(self.done + 1)
        for batch in self._batches:
            if batch.serial <= self.done:
                return batch
        self._batches.append(Batch(len(self._batches), self._device.create("Fence")))
        return self._batches[-1]

    def _begin(self, batch: Batch) -> None:
        if batch.own_used == len(batch.own):
            batch.own.append(self.allocate_commands())
        commands = batch.own[batch.own_used]
        batch.own_used += 1
        begin, order = lib.vkBeginCommandBuffer, [*batch.order, commands]
        self.recording, batch.order = commands, order; result = begin(commands, _ONCE)  # fmt: skip
        if result:
            self.recording = None
            batch.order.pop()
            self._device.check(result, "start recording")

    def _end(self) -> None:
        commands, self.after_dispatch, self._copied = self.recording, False, None
        if commands is None:
            return
        self.recording = None; result = lib.vkEndCommandBuffer(commands)  # fmt: skip
        if result:
            raise self._device.lose(result, "record queued work")

    def _finished(self, serial: int, timeout_ns: int) -> bool:
        for batch in self._batches:
            if batch.serial == serial:
                break
        result = lib.vkWaitForFences(self._device.handle, 1, batch.fences, 1, timeout_ns)
        if result == vk.VK_SUCCESS:
            self.done = serial
            return True
        self._device.check(result, "finish queued work")
        return False

    def _release(self) -> None:
        while self._deferred and self._deferred[0][0] <= self.done:
            self._deferred.popleft()[1]()
