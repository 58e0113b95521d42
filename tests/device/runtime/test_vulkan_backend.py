"""What is particular to Vulkan: the calls that reach the driver, and its refusals."""

import gc
import os
import random
import signal
import struct
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from needs import can_validate, need

from shaderloom.codegen.compilers import shaderc
from shaderloom.runtime.backends import vulkan
from shaderloom.runtime.backends.protocol import Command, PipelineSource, Slot
from shaderloom.runtime.backends.vulkan import api, backend, memory, queue, transfers
from shaderloom.runtime.backends.vulkan.api import lib, vk
from shaderloom.runtime.errors import Error, OutOfMemory

ADD = """#version 450
layout(local_size_x = 4) in;
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) buffer Y { uint y[]; };
layout(binding = 2) uniform Params { uint amount; };
void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] + amount; }"""
SLOTS = (Slot(0, False, False, "i32"), Slot(1, False, True, "i32"))
LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8


class Driver:
    """Counts the calls on their way to the driver. An attribute that is set stands in for one."""

    def __init__(self):
        self.calls = Counter()

    def __getattr__(self, name):
        def call(*args):
            self.calls[name] += 1
            return getattr(lib, name)(*args)

        return call

    @property
    def blocks(self):
        return self.calls["vkAllocateMemory"] - self.calls["vkFreeMemory"]


@pytest.fixture
def driver(monkeypatch, tmp_path):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path))
    vulkan.adapters()
    gc.collect()  # or a device that an earlier test dropped may close while its calls are counted
    spy = Driver()
    for name, module in list(sys.modules.items()):
        if name.startswith(vulkan.__name__) and module is not api and hasattr(module, "lib"):
            monkeypatch.setattr(module, "lib", spy)
    return spy


@pytest.fixture
def device(driver):
    with closing(vulkan.open_adapter(0, validate=can_validate("vulkan"))) as opened:
        yield opened
    assert opened.messages == []


def source(**fields):
    need("shaderc")
    code = shaderc.compile_glsl(ADD)
    known = PipelineSource("add", 1, code, SLOTS, 2, 4, (), (4, 1, 1), frozenset())
    return PipelineSource(**(vars(known) | fields))


def add(pipeline, x, y, amount, barrier=True):
    return Command(pipeline, (x, y), struct.pack("<I", amount), (1, 1, 1), barrier)


def filled(device, value):
    buffer = device.create_buffer(16)
    device.write(buffer, np.full(4, value, np.uint32).view(np.uint8))
    return buffer


def first(device, buffer):
    return device.read(buffer, 16).view(np.uint32)[0]


def noise(nbytes):
    return np.frombuffer(np.random.default_rng(nbytes).bytes(nbytes), np.uint8)


@pytest.mark.needs("layers")
def test_validation_sees_a_missing_barrier():
    with closing(vulkan.open_adapter(0, validate=True)) as device:
        pipeline, x, y = device.create_pipeline(source()), filled(device, 1), filled(device, 1)
        device.dispatch(add(pipeline, x, y, 1))
        assert device.messages == []
        device.dispatch(add(pipeline, y, x, 1, barrier=False))
        assert "SYNC-HAZARD" in device.messages[0]
        device.wait()
        device.messages.clear()
        commands = [add(pipeline, x, y, 1), add(pipeline, y, x, 1, barrier=False)]
        device.record(commands, resizable=True).run()  # as a graph's are
        assert "SYNC-HAZARD" in device.messages[0]


@pytest.mark.needs("layers")
def test_validation_ignores_what_another_layer_looks_up(device):
    name = b"vkGetPhysicalDeviceVideoEncodeQualityLevelPropertiesKHR"
    lib.vkGetDeviceProcAddr(device._device.handle, name)
    assert device.messages == []


@pytest.mark.needs("layers")
def test_a_loader_that_is_older_than_the_layers_is_named(driver):
    driver.vkCreateInstance = lambda *_: vk.VK_ERROR_EXTENSION_NOT_PRESENT
    with pytest.raises(Error, match="VK_LOADER_DISABLE_INST_EXT_FILTER=1"):
        vulkan.open_adapter(0, validate=True)


def test_write_run_and_read_share_one_submission_and_one_wait(device, driver):
    pipeline, x, y = device.create_pipeline(source()), device.create_buffer(8192), filled(device, 0)
    program = device.record([add(pipeline, x, y, 0)], resizable=True)
    for amount in range(3):
        driver.calls.clear()
        device.write(x, np.full(2048, 10, np.uint32).view(np.uint8))
        program.update(0, struct.pack("<I", amount), (1, 1, 1))
        program.run()
        assert driver.calls["vkWaitForFences"] == 0
        assert first(device, y) == 10 + amount
        assert driver.calls["vkQueueSubmit"] == 1
    assert driver.calls["vkAllocateMemory"] == driver.calls["vkAllocateCommandBuffers"] == 0


def test_replay_records_nothing(device, driver):
    pipeline, x, y = device.create_pipeline(source()), filled(device, 0), filled(device, 0)
    program = device.record([add(pipeline, x, y, 1), add(pipeline, y, x, 1)] * 20, resizable=False)
    program.run()
    driver.calls.clear()
    for _ in range(40):
        program.update(0, struct.pack("<I", 1), (1, 1, 1))
        program.run()
    assert driver.calls["vkQueueSubmit"] == 40
    assert driver.calls["vkBeginCommandBuffer"] == 0
    assert first(device, x) == 41 * 40


def test_eager_work_is_submitted_in_a_bounded_queue(device, driver):
    pipeline, x, y = device.create_pipeline(source()), filled(device, 0), filled(device, 0)
    # The GPU seems never to finish unless it is waited for.
    driver.vkWaitForFences = lambda *a: lib.vkWaitForFences(*a) if a[-1] else vk.VK_TIMEOUT
    for _ in range(1000):
        device.dispatch(add(pipeline, x, y, 1))
        x, y = y, x
    assert driver.calls["vkQueueSubmit"] == 1000 // queue.BATCH_COMMANDS
    assert driver.calls["vkCreateFence"] == queue.MAX_BATCHES
    assert first(device, x) == 1000


def test_staging_is_bounded(device, driver, monkeypatch):
    monkeypatch.setattr(transfers, "PAGE_BYTES", 8192)
    monkeypatch.setattr(transfers, "MAX_UPLOAD_PAGES", 3)
    driver.vkWaitForFences = lambda *a: lib.vkWaitForFences(*a) if a[-1] else vk.VK_TIMEOUT
    data, buffer = noise(300_004), device.create_buffer(300_016)
    before = driver.blocks
    device.write(buffer, data)
    assert np.array_equal(device.read(buffer, data.nbytes), data)
    assert driver.blocks - before == 3 + 2


def test_small_buffers_share_blocks_and_empty_blocks_go(device, driver, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK_BYTES", 1 << 20)
    before, rng = driver.blocks, random.Random(0)
    held = {}
    for step in range(300):
        nbytes = 16 * rng.randint(1, 2048) if step else 2 << 20
        held[device.create_buffer(nbytes)] = nbytes
        if step % 3 == 2:
            device.destroy(dropped := rng.choice(list(held)))
            del held[dropped]
    assert 3 < driver.blocks - before < 10
    for index, (buffer, nbytes) in enumerate(held.items()):
        device.write(buffer, np.full(nbytes, index, np.uint8))
    for index, (buffer, nbytes) in enumerate(held.items()):
        assert (device.read(buffer, nbytes) == index).all()
    shared = driver.blocks - driver.calls["vkMapMemory"]
    for buffer in held:
        device.destroy(buffer)
    assert shared > driver.blocks - driver.calls["vkMapMemory"] == 1


def test_large_buffers_have_dedicated_memory_on_nvidia_up_to_a_number(device, driver, monkeypatch):
    adapter = device._device.adapter
    monkeypatch.setattr(adapter, "info", replace(adapter.info, vendor="nvidia"))
    monkeypatch.setattr(memory, "MOST_DEDICATED", 3)
    small, data = filled(device, 7), noise(memory.DEDICATED_BYTES)
    before = driver.blocks
    buffers = [device.create_buffer(data.nbytes) for _ in range(5)]
    assert driver.blocks - before == 3
    device.write(buffers[0], data)
    assert np.array_equal(device.read(buffers[0], data.nbytes), data)
    before = driver.blocks
    for buffer in buffers:
        device.destroy(buffer)
    assert first(device, small) == 7
    assert before - driver.blocks == 3


def test_copies_share_a_barrier_unless_they_depend_on_one_another(device, driver):
    a, b, c, d = (filled(device, n) for n in range(4))
    assert driver.calls["vkCmdPipelineBarrier"] == 1
    for barriers, (source, target) in [
        (2, (a, b)),
        (2, (a, c)),
        (3, (d, a)),
        (4, (a, d)),
        (5, (b, d)),
    ]:
        device.copy(source, target, 16, None)
        assert driver.calls["vkCmdPipelineBarrier"] == barriers
    assert [first(device, buffer) for buffer in (a, b, c, d)] == [3, 0, 0, 0]


@pytest.mark.parametrize(("coherent", "window"), [(COHERENT, 256), (0, 256), (COHERENT, 1024)])
def test_memory_types_of_a_discrete_card(driver, monkeypatch, coherent, window):
    """The adapter shows a discrete card's types, and each stands for one real mappable type."""
    adapter = backend.shared_instance().adapters[0]
    host = VISIBLE | COHERENT
    real = next(i for i, (flags, _) in enumerate(adapter.memory_types) if flags & host == host)
    types = [0, LOCAL | host, LOCAL, host, VISIBLE | CACHED | coherent]
    heaps = [(flags, window << 20 if flags == LOCAL | host else 1 << 30) for flags in types]
    monkeypatch.setattr(adapter, "memory_types", heaps)
    monkeypatch.setattr(adapter, "info", replace(adapter.info, kind="discrete"))
    chosen = []

    def allocate(handle, info, *rest):
        chosen.append(types[info.memoryTypeIndex])
        info.memoryTypeIndex = real
        return lib.vkAllocateMemory(handle, info, *rest)

    def requirements(handle, buffer, needs):
        lib.vkGetBufferMemoryRequirements(handle, buffer, needs)
        needs.memoryTypeBits = 0b11111

    driver.vkAllocateMemory, driver.vkGetBufferMemoryRequirements = allocate, requirements
    with closing(vulkan.open_adapter(0, validate=False)) as device:
        data, buffer = noise(10_000), device.create_buffer(10_000)
        device.write(buffer, data)
        assert np.array_equal(device.read(buffer, data.nbytes), data)
    params, storage, upload, read_back = chosen
    assert (params, storage, read_back) == (LOCAL | host, LOCAL, types[-1])
    assert upload == (LOCAL | host if window > 256 else types[-1] if coherent else host)
    assert driver.calls["vkMapMemory"] == 3
    assert driver.calls["vkInvalidateMappedMemoryRanges"] == (0 if coherent else 1)


def test_memory_of_destroyed_buffers_is_reclaimed_before_giving_up(device, driver):
    size, kept = memory.BLOCK_BYTES + 16, filled(device, 7)
    assert first(device, kept) == 7
    large = device.create_buffer(size)
    most = driver.blocks

    def allocate(*args):
        full = driver.blocks >= most
        return vk.VK_ERROR_OUT_OF_DEVICE_MEMORY if full else counted(*args)

    counted, driver.vkAllocateMemory = driver.vkAllocateMemory, allocate
    with pytest.raises(OutOfMemory, match="not enough memory"):
        device.create_buffer(size)
    device.copy(kept, large, 16, None)
    device.destroy(large)
    large = device.create_buffer(size)
    device.copy(kept, large, 16, None)
    assert first(device, large) == 7


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkBeginCommandBuffer", "vkWaitForFences"])
def test_a_call_that_runs_out_of_memory_loses_no_work(device, driver, call):
    pipeline, x, y = device.create_pipeline(source()), filled(device, 1), filled(device, 0)
    device.record([add(pipeline, x, y, 2)], resizable=False).run()
    setattr(driver, call, lambda *args: vk.VK_ERROR_OUT_OF_HOST_MEMORY)
    with pytest.raises(OutOfMemory):
        device.read(y, 16)
    delattr(driver, call)
    assert first(device, y) == 3


@pytest.mark.parametrize("call", ["vkQueueSubmit", "vkWaitForFences"])
def test_a_lost_device_refuses_every_later_call(device, driver, call):
    pipeline, x, y = device.create_pipeline(source()), filled(device, 1), filled(device, 0)
    command = add(pipeline, x, y, 2)
    program = device.record([command], resizable=False)
    setattr(driver, call, lambda *args: vk.VK_ERROR_DEVICE_LOST)
    with pytest.raises(Error, match="was lost"):
        device.wait()
    delattr(driver, call)
    for use in (
        device.wait,
        program.run,
        lambda: device.dispatch(command),
        lambda: first(device, y),
    ):
        with pytest.raises(Error, match=r"was lost.*Open a new device"):
            use()
    program.destroy()
    device.destroy(x)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timer signals")
def test_ctrl_c_ends_a_wait_that_would_last(device, driver):
    x = filled(device, 5)
    # A fence that nothing signals stands for work that takes very long.
    never = device._device.create("Fence")
    driver.vkWaitForFences = lambda handle, _, __, *rest: lib.vkWaitForFences(
        handle, 1, [never], *rest
    )
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            device.wait()
    finally:
        signal.signal(signal.SIGALRM, previous)
        del driver.vkWaitForFences
        device._device.destroy("Fence", never)
    assert first(device, x) == 5


def test_misuse_never_reaches_the_driver(device):
    pipeline, x, y = device.create_pipeline(source()), filled(device, 1), filled(device, 0)
    texture, gone = device.create_texture((2, 2, 2), "f16"), filled(device, 0)
    command = add(pipeline, x, y, 1)
    fixed = device.record([command], resizable=False)
    orphan = device.record([add(pipeline, x, gone, 1)], resizable=False)
    device.destroy(gone)
    device.destroy(gone)
    misuses = [
        ("not SPIR-V", lambda: device.create_pipeline(source(code=b"#version 450\n" * 4))),
        ("requires rays", lambda: device.create_pipeline(source(requires=frozenset({"rays"})))),
        ("workgroup", lambda: device.create_pipeline(source(workgroup=(512, 512, 1)))),
        ("params take", lambda: device.create_pipeline(source(params_bytes=1 << 20))),
        ("bytes of params", lambda: device.dispatch(command._replace(params=bytes(32)))),
        ("the limit is", lambda: device.dispatch(command._replace(grid=(1, 1, 1 << 32)))),
        ("destroyed", lambda: device.dispatch(add(pipeline, x, gone, 1))),
        ("destroyed", lambda: device.record([add(pipeline, x, gone, 1)], resizable=True)),
        ("destroyed", lambda: device.read(gone, 16)),
        ("destroyed", orphan.run),
        ("resizable", lambda: fixed.update(0, command.params, (2, 1, 1))),
        ("do not fit", lambda: device.write(x, noise(32))),
        ("do not fit", lambda: device.read(texture, 96, (3, 2, 2))),
        ("are not", lambda: device.write(texture, noise(32), (2, 2, 2))),
        ("two buffers", lambda: device.copy(x, texture, 16, None)),
        ("max_texture_extent", lambda: device.create_texture((1, 1 << 20, 1), "f32")),
        ("no adapter 99", lambda: vulkan.open_adapter(99, validate=False)),
    ]
    for words, misuse in misuses:
        with pytest.raises(Error, match=words):
            misuse()
    fixed.run()
    assert first(device, y) == 2


def test_close_destroys_all_that_was_created(driver):
    device = vulkan.open_adapter(0, validate=False)
    pipeline, x, y = device.create_pipeline(source()), filled(device, 1), filled(device, 0)
    device.create_texture((2, 2, 2), "f32")
    device.record([add(pipeline, x, y, 1)], resizable=True).run()
    device.dispatch(add(pipeline, x, y, 1))
    device.destroy(x)
    device.close()
    calls = driver.calls
    calls["vkCreatePipeline"] = calls.pop("vkCreateComputePipelines")
    created = {name[8:]: n for name, n in calls.items() if name.startswith("vkCreate")}
    assert created == {name[9:]: n for name, n in calls.items() if name.startswith("vkDestroy")}
    assert driver.blocks == 0


@pytest.mark.parametrize(
    ("hidden", "prelude", "fix"),
    [
        ("VK_DRIVER_FILES", "", "lavapipe"),
        ("VK_LAYER_PATH", "", "vulkan-validation-layers"),
        (
            "",
            "import vulkan._vulkancache as c; c.ffi = Bare(); del modules['vulkan']",
            "libvulkan1",
        ),
    ],
)
def test_a_missing_part_names_the_fix(tmp_path, hidden, prelude, fix):
    code = f"""if True:
        from sys import modules
        from shaderloom.runtime.backends.vulkan import open_adapter
        from shaderloom.runtime.errors import Error
        class Bare:
            def dlopen(self, name):
                raise OSError(name)
        {prelude}
        modules.pop("vulkan._vulkan", None)
        try:
            open_adapter(0, validate=True)
        except Error as error:
            print(error)"""
    env = os.environ | ({hidden: str(tmp_path / "none.json")} if hidden else {})
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert fix in done.stdout, done.stderr


@pytest.mark.needs("layers")
def test_layers_that_are_older_than_the_driver_are_refused(monkeypatch):
    listen = backend.Instance._listen

    def as_an_old_layer(self):
        listen(self)
        self.messages.append("Device Extension VK_KHR_new is not supported by this layer.")

    monkeypatch.setattr(backend.Instance, "_listen", as_an_old_layer)
    with pytest.raises(Error, match="older than the driver"):
        backend.VulkanBackend(0, validate=True)
