"""The backend protocol, on both backends."""

import os
import signal
import struct
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from backend_probes import (
    ADAPTER,
    AXPY,
    AXPY_SLOTS,
    COUNT_LANES,
    DOUBLE_TEXELS,
    TEXELS,
    add,
    build,
    build_axpy,
    download,
    raw,
    resident_megabytes,
    upload,
)
from needs import can_validate

from shaderloom.runtime.backends import _choose, list_adapters, open_backend, webgpu
from shaderloom.runtime.backends.protocol import Command, Constant, Slot
from shaderloom.runtime.errors import Error, OutOfMemory

BACKENDS = ["vulkan", "wgpu"]

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture(scope="module", params=BACKENDS)
def opened(request):
    validate = can_validate(request.param)
    with closing(open_backend(request.param, adapter=ADAPTER, validate=validate)) as backend:
        yield backend


@pytest.fixture
def backend(opened):
    seen = len(opened.messages)
    yield opened
    opened.wait()
    assert opened.messages[seen:] == []


@pytest.fixture(scope="module")
def axpy(opened):
    return build_axpy(opened)


def test_opengl_starts_only_if_no_other_adapter_serves(monkeypatch):
    asked, software = [], replace(list_adapters("wgpu")[0], kind="cpu")

    def enumerate_(apis):
        asked.append(apis)
        name = "old card" if apis == webgpu.adapter._OPENGL else "software"
        return [webgpu.adapter.Adapter(None, replace(software, name=name), [], None)]

    monkeypatch.setattr(webgpu.adapter, "_enumerate", enumerate_)
    for wanted in (None, 0, "soft"):
        assert _choose(["wgpu"], wanted)[1].name == "software"
    assert webgpu.adapter._OPENGL not in asked
    assert _choose(["wgpu"], "card")[0] == 1
    assert [info.name for info in list_adapters("wgpu")] == ["software", "old card"]


def test_info_is_that_of_the_listed_adapter(backend):
    info = backend.info
    assert info in list_adapters(info.backend)
    assert info.max_binding_bytes >= 1 << 27
    assert info.max_workgroup_threads >= 128
    assert info.multiprocessors > 0


@pytest.mark.parametrize("nbytes", [0, 4, 1028, (33 << 20) + 4])
def test_buffer_round_trip(backend, nbytes):
    data = np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8)
    buffer = backend.create_buffer(nbytes // 16 * 16 + 16)
    backend.write(buffer, data)
    result = backend.read(buffer, nbytes)
    backend.destroy(buffer)
    assert np.array_equal(result, data)
    assert result.flags.writeable


def test_transfers_take_snapshots(backend):
    data = np.arange(4, dtype=np.uint32)
    buffer = upload(backend, data)
    data[:] = 9
    first = backend.read(buffer, 16)
    backend.write(buffer, raw(data[:2]))
    assert download(backend, buffer) == [9, 9, 2, 3]
    assert first.view(np.uint32).tolist() == [0, 1, 2, 3]


def test_calls_take_effect_in_order(backend, axpy):
    x, y, z, kept = (upload(backend, [n] * 4) for n in (1, 77, 77, 77))
    backend.dispatch(add(axpy, x, y, 4, 10))
    backend.write(x, raw(np.full(4, 2, np.uint32)))
    backend.copy(y, kept, 8, None)
    backend.write(y, raw(np.full(1, 5, np.uint32)))
    backend.dispatch(add(axpy, x, z, 3, 20))
    backend.destroy(x)
    assert download(backend, z) == [22, 22, 22, 77]
    assert download(backend, y) == [5, 11, 11, 11]
    assert download(backend, kept) == [11, 11, 77, 77]


def test_destroy_straight_after_a_write(backend):
    texture = backend.create_texture((1, 1, 1), "f32")
    backend.write(texture, np.zeros(16, np.uint8), (1, 1, 1))
    backend.destroy(texture)
    backend.destroy(upload(backend, [1] * 4))
    assert download(backend, upload(backend, range(4))) == [0, 1, 2, 3]


def test_long_chain_through_short_lived_buffers(backend, axpy):
    x = upload(backend, [0] * 4)
    for amount in range(1500):
        y = backend.create_buffer(16)
        backend.dispatch(add(axpy, x, y, 4, amount))
        backend.destroy(x)
        x = y
    assert download(backend, x) == [sum(range(1500))] * 4


def test_empty_grid_does_nothing(backend, axpy):
    x, y = upload(backend, [1] * 4), upload(backend, [77] * 4)
    command = add(axpy, x, y, 4, 1)._replace(grid=(1, 0, 1))
    backend.dispatch(command)
    for commands in ([command], []):
        program = backend.record(commands, resizable=False)
        program.run()
        program.destroy()
    assert download(backend, y) == [77] * 4


def test_constants_and_unused_binding(backend):
    slots = (*AXPY_SLOTS, Slot(2, False, False, "i32"))
    pipeline = build_axpy(backend, slots=slots, constants=(Constant(7, "u32", 3),))
    x, y = upload(backend, range(4)), upload(backend, [77] * 4)
    backend.dispatch(add(pipeline, x, y, 4, 1)._replace(resources=(x, y, x)))
    assert download(backend, y) == [1, 4, 7, 10]


def test_push_constants(backend):
    texts = {
        "wgpu": AXPY["wgpu"].replace("@group(0) @binding(3) var<uniform>", "var<immediate>"),
        "vulkan": AXPY["vulkan"].replace("binding = 3", "push_constant"),
    }
    pipeline = build_axpy(backend, texts, params_binding=None)
    x, y = upload(backend, range(4)), upload(backend, [77] * 4)
    backend.dispatch(add(pipeline, x, y, 4, 10))
    backend.record([add(pipeline, y, x, 3, 100)], resizable=False).run()
    assert download(backend, x) == [110, 111, 112, 3]


def test_subgroup_size_is_as_reported(backend):
    info, requires = backend.info, frozenset({"f16", "subgroups"})
    if not requires <= info.features:
        pytest.skip("needs f16 and subgroups")
    slots = (Slot(0, False, True, "f16"),)
    pipeline = build(backend, COUNT_LANES, slots, workgroup=(128, 1, 1), requires=requires)
    y = upload(backend, [0] * 64)
    backend.dispatch(Command(pipeline, (y,), b"", (1, 1, 1)))
    (lanes,) = set(backend.read(y, 256).view(np.float16))
    assert info.min_subgroup_size <= lanes <= info.subgroup_size
    if info.vendor in ("mesa", "nvidia"):
        assert info.min_subgroup_size == info.subgroup_size


@pytest.mark.parametrize("dtype", TEXELS)
def test_textures(backend, dtype):
    numpy_type, *names = TEXELS[dtype]
    words = dict(zip(("scalar", "format", "prefix", "qualifier"), names, strict=True))
    texts = {name: text.format(**words) for name, text in DOUBLE_TEXELS.items()}
    pipeline = build(backend, texts, (Slot(0, True, False, dtype), Slot(1, True, True, dtype)))
    extent, room = (5, 3, 2), (7, 4, 3)
    data = np.random.default_rng(0).integers(0, 500, (2, 3, 5, 4)).astype(numpy_type)
    expected = np.full((3, 4, 7, 4), 77, numpy_type)
    x, y, z = (backend.create_texture(size, dtype) for size in (room, extent, room))
    assert z.nbytes >= expected.nbytes
    backend.write(z, raw(expected), room)
    backend.write(x, raw(data), extent)
    backend.dispatch(Command(pipeline, (x, y), b"", extent))
    backend.write(x, raw(data * 0), extent)
    backend.copy(y, z, data.nbytes, extent)
    backend.destroy(y)
    expected[:2, :3, :5] = data * 2
    assert np.array_equal(backend.read(z, expected.nbytes, room), raw(expected))
    assert np.array_equal(backend.read(z, data.nbytes, extent), raw(data * 2))


@pytest.mark.parametrize("extent", [(1, 600, 256), (600, 600, 2)])
def test_large_texture_round_trip(backend, extent):
    data = np.random.default_rng(0).integers(0, 256, np.prod(extent) * 16, np.uint8)
    texture = backend.create_texture(extent, "i32")
    backend.write(texture, data, extent)
    assert np.array_equal(backend.read(texture, data.nbytes, extent), data)
    backend.destroy(texture)


@pytest.mark.parametrize("resizable", [False, True])
def test_program_runs_in_order_with_other_calls(backend, axpy, resizable):
    x, y = upload(backend, [0] * 4), upload(backend, [77] * 4)
    commands = [add(axpy, *((y, x) if n % 2 else (x, y)), 4, n) for n in range(300)]
    program = backend.record(commands, resizable=resizable)
    program.run()
    backend.dispatch(add(axpy, x, y, 4, 1))
    backend.copy(y, x, 16, None)
    program.run()
    program.destroy()
    assert download(backend, x) == [2 * sum(range(300)) + 1] * 4


def test_update_spares_runs_in_flight(backend, axpy):
    x, y = upload(backend, [0] * 8), upload(backend, [0] * 8)
    program = backend.record([add(axpy, x, y, 8, 1), add(axpy, y, x, 8, 0)], resizable=True)
    expected = np.zeros(8, int)
    for amount, count in enumerate([8, 3, 0, 8] * 10):
        # The params allow all eight, so only the grid holds the rest back.
        program.update(0, struct.pack("<II", 8, amount), (-(-count // 4), 1, 1))
        program.run()
        expected[: -(-count // 4) * 4] += amount
    assert download(backend, x, 8) == expected.tolist()
    program.destroy()


def test_independent_commands_need_no_barrier(backend, axpy):
    x, a, b, c = (upload(backend, [n] * 4) for n in (1, 77, 77, 77))
    commands = [add(axpy, x, a, 4, 1), add(axpy, x, b, 4, 2, barrier=False), add(axpy, a, c, 4, 5)]
    backend.record(commands, resizable=False).run()
    assert [download(backend, buffer, 1) for buffer in (a, b, c)] == [[2], [3], [7]]


def test_timing_runs_the_program(backend, axpy):
    if "timestamps" not in backend.info.features:
        pytest.skip("needs timestamps")
    x, y = upload(backend, [0] * 4096), upload(backend, [77] * 4096)
    program = backend.record([add(axpy, x, y, 4096, 1), add(axpy, y, x, 4096, 2)], resizable=False)
    seconds = [*program.profile(), program.time()]
    assert len(seconds) == 3
    assert all(0 < time < 60 for time in seconds)
    assert download(backend, x) == [6] * 4


def test_binding_is_cut_to_the_limit(backend, axpy):
    nbytes = backend.info.max_binding_bytes // 16 * 16 + 16
    if nbytes > min(backend.info.max_buffer_bytes, 256 << 20):
        pytest.skip("the limit is too large to pass cheaply")
    x, y = upload(backend, range(4)), backend.create_buffer(nbytes)
    backend.dispatch(add(axpy, x, y, 4, 1))
    assert download(backend, y) == [1, 2, 3, 4]
    backend.destroy(y)


def test_out_of_memory_leaves_the_device_usable(backend):
    with pytest.raises(OutOfMemory):
        backend.create_buffer(1 << 60)
    assert download(backend, upload(backend, range(4))) == [0, 1, 2, 3]


@needs_linux
def test_ctrl_c_during_a_wait(backend, axpy):
    x, y = upload(backend, [0] * 65536), upload(backend, [0] * 65536)
    program = backend.record([add(axpy, x, y, 65536, 1)] * 20, resizable=False)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(10_000):
                program.run()
                backend.read(y, 16)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    backend.dispatch(add(axpy, x, y, 4, 5))
    assert download(backend, y) == [5] * 4


@needs_linux
@pytest.mark.parametrize("name", BACKENDS)
def test_closing_frees_everything(name):
    def use():
        backend = open_backend(name, adapter=ADAPTER)
        x, y = upload(backend, np.ones(1 << 18)), upload(backend, np.zeros(1 << 18))
        command = add(build_axpy(backend), x, y, 4, 1)
        backend.record([command], resizable=True).run()
        assert download(backend, y) == [2] * 4
        backend.dispatch(command)
        backend.close()
        backend.close()
        return backend

    for _ in range(5):
        use()
    before = resident_megabytes()
    for _ in range(45):
        closed = use()
    assert resident_megabytes() - before < 30
    with pytest.raises(Error, match="closed"):
        closed.create_buffer(16)


@needs_linux
def test_dropped_buffers_do_not_pile_up(backend, axpy):
    x, data = upload(backend, range(4)), np.ones(8 << 20, np.uint8)
    before = peak = resident_megabytes()
    for n in range(128):
        y = backend.create_buffer(data.nbytes)
        backend.write(y, data)
        backend.dispatch(add(axpy, x, y, 4, 1))
        backend.destroy(y)
        if n % 32 == 31:
            peak = max(peak, resident_megabytes())
    assert peak - before < 768


class TestWgpuNeverAborts:
    """wgpu-native ends the process on an invalid submission, so none may reach it."""

    @pytest.fixture
    def wgpu(self):
        with closing(open_backend("wgpu", adapter=ADAPTER)) as backend:
            yield backend

    def test_invalid_shader(self, wgpu):
        with pytest.raises(Error, match=r"(?s)probe.*oops"):
            build_axpy(wgpu, {"wgpu": AXPY["wgpu"].replace("x[id.x] *", "oops *")})
        with pytest.raises(Error, match="probe"):
            build_axpy(wgpu, slots=AXPY_SLOTS[:1])

    def test_refused_command_spares_its_batch(self, wgpu):
        axpy, x, y = build_axpy(wgpu), upload(wgpu, [1] * 4), upload(wgpu, [77] * 4)
        with pytest.raises(Error, match="limit"):
            wgpu.dispatch(add(axpy, x, y, 4, 1)._replace(grid=(1, 1 << 31, 1)))
        with pytest.raises(Error, match="run probe"):
            wgpu.dispatch(add(axpy, x, y, 4, 1))
            wgpu.dispatch(add(axpy, y, y, 4, 1))
            wgpu.wait()
        with pytest.raises(Error):
            wgpu.read(y, 32)
        with pytest.raises(Error):
            wgpu.write(y, np.zeros(32, np.uint8))
        assert download(wgpu, y) == [2] * 4

    def test_destroyed_resource(self, wgpu):
        axpy, x, y = build_axpy(wgpu), upload(wgpu, [1] * 4), upload(wgpu, [77] * 4)
        program = wgpu.record([add(axpy, x, y, 4, 1)], resizable=False)
        wgpu.destroy(x)
        for use in (program.run, lambda: wgpu.dispatch(add(axpy, x, y, 4, 1))):
            with pytest.raises(Error, match="destroyed"):
                use()
        program.destroy()
        assert download(wgpu, y) == [77] * 4

    def test_texture_too_large_for_memory(self, wgpu):
        with pytest.raises(OutOfMemory):
            wgpu.create_texture((wgpu.info.max_texture_extent,) * 3, "f32")
        assert download(wgpu, upload(wgpu, range(4))) == [0, 1, 2, 3]


@pytest.mark.parametrize("name", BACKENDS)
def test_adapter_by_name(name):
    info = list_adapters(name)[0]
    with closing(open_backend(name, adapter=info.name[1:6].upper())) as backend:
        assert backend.info == info
    for adapter in ("no such card", 99, -1):
        with pytest.raises(Error, match=f"no adapter matches.*\n  {name} 0: "):
            open_backend(name, adapter=adapter)


@needs_linux
def test_no_driver_names_the_fix(tmp_path):
    code = """if True:
        from shaderloom.runtime.backends import open_backend
        from shaderloom.runtime.errors import Error
        try:
            open_backend(None)
        except Error as error:
            print(error)"""
    nothing = str(tmp_path / "none.json")
    hidden = {"VK_DRIVER_FILES": nothing, "__EGL_VENDOR_LIBRARY_FILENAMES": nothing}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | hidden, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "no vulkan or wgpu device was found" in done.stdout
    assert "lavapipe" in done.stdout
