"""Eager calls on odd arrays, at limits, under load, and on devices that are gone."""

import gc
import os
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.errors import OutOfMemory
from shaderloom.runtime.formats import LAYOUTS, Form


@pytest.fixture
def fresh(device, open_device):
    with open_device(device.info.backend) as opened:
        yield opened


@pytest.mark.parametrize("size", [3, 2_000_000])
def test_a_tensor_is_a_snapshot_and_so_is_its_array(device, size):
    array = np.ones(size, np.float32)
    tensor = device.tensor(array)
    array[:] = 2
    first = tensor.numpy()
    first[0] = 3
    assert (tensor.numpy() == 1).all() and first[0] == 3


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_array_of_numbers_is_accepted(device, layout):
    whole = np.arange(-60, 60).reshape(2, 3, 4, 5)
    for array, dtype in (
        (whole[::-1, :, ::2].T, "i32"),
        (np.asfortranarray(whole / 4), "f32"),
        (np.broadcast_to(np.float32(7), (3, 3, 3)), "f32"),
        (whole.astype(">f4"), "f32"),
        (whole.astype(">f2")[0, :, :3], "f16"),
        (abs(whole).astype(np.uint64), "i32"),
        (np.frombuffer(b"\0" + bytes(range(40)), np.int32, offset=1), "i32"),
        (whole[..., 1:4] > 0, "bool"),
        (np.float64(2.5), "f32"),
        (np.empty((2, 0, 3)), "f32"),
        (True, "bool"),
        ([[1, 2]], "i32"),
    ):
        tensor = device.tensor(array, layout=layout)
        assert (tensor.dtype, tensor.shape) == (dtype, np.shape(array))
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (np.array([2**32 + 5]), {}, "4294967301 does not fit in i32"),
        (np.array([2**31], np.uint32), {}, "does not fit in i32"),
        (np.array([2**63], np.uint64), {}, "does not fit in i32"),
        ([1e39], {}, "does not fit in f32"),
        ([70000.0], {"dtype": "f16"}, "does not fit in f16"),
        (np.array([65535], np.uint16), {"dtype": "f16"}, "does not fit in f16"),
        ([1.5], {"dtype": "i32"}, "does not fit in i32"),
        ([np.nan], {"dtype": "i32"}, "does not fit in i32"),
        ([2], {"dtype": "bool"}, "does not fit in bool"),
        ([2**70], {}, "cannot be a tensor"),
        ([1j], {}, "cannot be a tensor"),
        ("text", {}, "cannot be a tensor"),
        ([[1], [1, 2]], {}, "not an array of numbers"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), {}, "masked"),
        ([1.0], {"dtype": "f64"}, "not a dtype"),
        ([1.0], {"layout": "nhwc"}, "not a layout"),
        (np.ones((1,) * 7), {}, "limit of 6 dimensions"),
        (np.broadcast_to(0.0, (2**16, 2**15)), {}, "limit of 2147483647 elements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_tensor_cannot_hold_is_refused_before_allocating(device, data, options, cause):
    before = device.stats.allocations
    with pytest.raises(sl.Error, match=cause):
        device.tensor(data, **options)
    assert device.stats.allocations == before


def test_a_call_past_a_limit_is_refused_before_allocating(device, build_library):
    spec = """
        op: big
        inputs: {x: N}
        outputs: {y: "...[N for i in range(rank)]"}
        attrs: {rank: u32, shift: {type: i32, default: 0}}
        kernels: {k: {template: t.wgsl.j2, params: {far: N * shift}}}
        """
    template = "fn element(i: u32) -> f32 { return f32(params.far); }"
    big = build_library({"big.yaml": spec, "t.wgsl.j2": template}).ops.big
    one, long = device.tensor([1.0]), device.tensor(np.ones(2**16, np.float32))
    assert big(long, 1, shift=2**15).numpy()[0] == 2**31
    before = device.stats.allocations
    for x, rank, shift, cause in (
        (long, 2, 0, "limit of 2147483647 elements"),
        (one, 7, 0, "limit of 6 dimensions"),
        (one, 2**30, 0, "limit is 64"),
        (long, 1, 2**16, "does not fit its 32-bit type"),
        (one, 1, -1, "needs `type: i32`"),
        (one, 1, 2**31, "does not fit in i32"),
    ):
        with pytest.raises(sl.Error, match=cause):
            big(x, rank, shift=shift)
    assert device.stats.allocations == before


@pytest.mark.parametrize("layout", LAYOUTS)
def test_neighbours_of_odd_length_do_not_race(device, rng, layout):
    if "f16" not in device.info.features:
        pytest.skip("the device lacks f16")
    x = rng.standard_normal((3, 5, 67)).astype(np.float16)
    tensor = device.tensor(x, layout=layout)
    np.testing.assert_array_equal(sl.ops.neg(tensor).numpy(), -x)
    np.testing.assert_array_equal(sl.ops.greater(tensor, 0).numpy(), x > 0)


def test_a_long_loop_with_no_read_back_holds_little(fresh):
    fresh.context.memory.poison = False
    x, one = fresh.tensor(np.zeros(1024, np.float32)), fresh.tensor(1.0)
    for _ in range(3000):
        x = sl.ops.add(x, one)
    assert fresh.stats.live_bytes + fresh.context.memory._pooled_bytes < 5 * 4096
    assert (x.numpy() == 3000).all()


@pytest.mark.parametrize("fault", [OutOfMemory("full"), KeyboardInterrupt()])
@pytest.mark.parametrize("where", ["create_buffer", "create_pipeline", "dispatch", "read_all"])
def test_a_call_that_is_cut_short_leaves_the_device_usable(fresh, monkeypatch, where, fault):
    def fail(*args):
        raise fault

    x = fresh.tensor([1.0, 2.0])
    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(fresh.context.backend, where, fail)
        sl.ops.neg(x).numpy()
    fault.__traceback__ = None
    assert sl.ops.neg(x).numpy().tolist() == [-1, -2]
    assert fresh.stats.live_bytes == 16


def test_a_closed_or_other_device_is_an_error(device, fresh):
    x = fresh.tensor([1.0])
    with pytest.raises(sl.Error, match="`b` is on another device"):
        sl.ops.add(x, device.tensor([1.0]))
    with pytest.raises(sl.Error, match=r"Wrap it with device\.tensor"):
        sl.ops.add(x, np.ones(1))
    fresh.close()
    uses = x.numpy, fresh.wait, lambda: sl.ops.neg(x), lambda: x.write([2]), lambda: fresh.tensor(1)
    for use in uses:
        with pytest.raises(sl.Error, match="closed"):
            use()


def test_a_lost_device_is_an_error(fresh):
    x = fresh.tensor([1.0])
    sl.ops.neg(x)
    fresh.wait()
    if fresh.info.backend == "wgpu":
        from shaderloom.runtime.backends.webgpu.native import lib

        lib.wgpuDeviceDestroy(fresh.context.backend._device.handle)
    else:
        fresh.context.backend._device.lose(-4, "run")
    for _ in range(2):
        with pytest.raises(sl.Error, match="lost"):
            sl.ops.neg(x).numpy()


def test_closing_under_other_threads_gives_them_errors(fresh):
    started, ends = threading.Barrier(5), []

    def work():
        x = fresh.tensor([1.0])
        started.wait()
        try:
            while True:
                assert sl.ops.neg(x).numpy() == -1 and fresh.tensor(np.ones(99)).shape
        except Exception as error:
            ends.append(error)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    started.wait()
    fresh.close()
    for thread in threads:
        thread.join()
    assert [type(end) is sl.Error and "closed" in str(end) for end in ends] == [True] * 4


FORK = """
import os, signal, sys, shaderloom as sl
device = sl.Device(sys.argv[1])
x = sl.ops.neg(device.tensor([1.0]))
if not os.fork():
    signal.alarm(60)
    for use in (x.numpy, lambda: sl.Device(sys.argv[1])):
        try:
            use()
        except sl.Error as error:
            print(error, flush=True)
    device.close()
    del device, x
    os._exit(0)  # as multiprocessing does: the drivers' own exit handlers may hang
print(os.wait()[1], sl.ops.neg(x).numpy())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_errors_and_the_parent_goes_on(device):
    command = [sys.executable, "-c", FORK, device.info.backend]
    done = subprocess.run(command, capture_output=True, text=True)
    *errors, last = done.stdout.splitlines()
    assert last == "0 [1.]", done.stderr
    assert ["fork" in error and "spawn" in error for error in errors] == [True, True]


def test_a_dropped_device_is_closed(device):
    backend = (dropped := sl.Device(device.info.backend)).context.backend
    dropped.tensor([1.0])
    del dropped
    gc.collect()
    with pytest.raises(sl.Error, match="closed"):
        backend.wait()


def test_a_table_too_large_for_one_binding_is_refused_with_the_fix(device):
    phone = replace(device.info, max_binding_bytes=128 << 20, name="a phone")
    chooser = Dispatcher(phone, device.context.dispatcher.builtin, [])
    forms = [Form((151_936, 896), "f16", "row_major"), Form((7,), "i32", "row_major")]
    message = r"`x` takes 272269312 bytes, past max_binding_bytes .* a phone\. Split .* 3 tensors"
    with pytest.raises(sl.Error, match=message):
        chooser.choose(chooser.builtin, "gather", forms, (0,))
