"""Arrays that are read back are the user's own, although their memory is used again."""

import os
import subprocess
import sys
import weakref
from contextlib import closing

import numpy as np
import pytest
from backend_probes import ADAPTER
from needs import can_validate
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom.runtime.backends import open_backend, results
from shaderloom.runtime.backends.protocol import Span
from shaderloom.runtime.backends.vulkan import adapter, transfers
from shaderloom.runtime.backends.webgpu import transfer

COUNT = results.LEAST_BYTES // 4 + 3


@pytest.fixture(autouse=True)
def _pinned_at_the_second_use(monkeypatch):
    monkeypatch.setattr(transfers, "PIN_BYTES", 1)


def numbers(start, count=COUNT):
    return np.arange(start, start + count, dtype=np.float32)


def read_back(tensor, start):
    tensor.write(numbers(start))
    return tensor.numpy()


def whole(array):
    """The allocation that an array is in."""
    while (base := array.obj if isinstance(array, memoryview) else array.base) is not None:
        array = base
    return array


@pytest.fixture(params=["vulkan", "wgpu"])
def backend(request):
    validate = can_validate(request.param)
    with closing(open_backend(request.param, adapter=ADAPTER, validate=validate)) as opened:
        yield opened
    assert opened.messages == []


def filled(backend, data):
    buffer = backend.create_buffer(data.nbytes + -data.nbytes % 16)
    backend.write(buffer, data.view(np.uint8))
    return buffer


@pytest.mark.parametrize("keep", [np.asarray, lambda a: a[5:].reshape(2, -1).T, memoryview])
def test_memory_is_used_again_only_when_nothing_refers_to_it(device, keep):
    tensor = device.tensor(numbers(0))
    places = {read_back(tensor, start).ctypes.data for start in range(3)}
    assert len(places) == 1
    kept = keep(read_back(tensor, 7))
    for start in range(3):
        assert_array_equal(array := read_back(tensor, start), numbers(start))
        array[:] = -1
    assert_array_equal(kept, keep(numbers(7)))


def test_a_result_outlives_its_device(backend):
    buffer = filled(backend, numbers(1))
    for _ in range(2):
        backend.read(buffer, 4 * COUNT)
    array = backend.read(buffer, 4 * COUNT).view(np.float32)
    backend.close()
    array += 1
    assert_array_equal(array, numbers(2))


def test_kept_results_are_left_to_their_owner(backend, monkeypatch):
    monkeypatch.setattr(results, "POOL_BLOCKS", 3)
    buffer, kept = filled(backend, numbers(0)), []
    for start in range(8):
        backend.read(buffer, 4 * COUNT)  # so that the next one is pinned
        backend.write(buffer, numbers(start).view(np.uint8))
        kept.append(backend.read(buffer, 4 * COUNT).view(np.float32))
    assert_array_equal(kept, [numbers(start) for start in range(8)])
    alive = [weakref.ref(whole(array)) for array in kept]
    kept.clear()
    backend.wait()
    assert [each() is not None for each in alive] == [False] * 5 + [True] * 3


def test_idle_memory_is_bounded_as_sizes_vary(monkeypatch):
    monkeypatch.setattr(results, "POOL_BYTES", 8 << 20)
    pool = results.Results()
    alive = weakref.WeakSet(pool.take(n << 16)[1] for n in range(2, 64))
    assert 0 < sum(block.memory.nbytes for block in alive) <= 8 << 20


def test_reads_of_every_kind_come_back_together(backend, rng, monkeypatch):
    monkeypatch.setattr(transfers, "PAGE_BYTES", 96 << 10)
    monkeypatch.setattr(transfer, "_READ_BYTES", 96 << 10)
    texture, spans, expected = backend.create_texture((5, 3, 2), "f32"), [], []
    for count in (1, COUNT, 15_000, 0, 15_000, 7, 2 * COUNT):
        expected.append(rng.standard_normal(count + 4, np.float32))
        spans.append(Span(filled(backend, expected[-1]), 4 * count, offset=16))
        expected[-1] = expected[-1][4:]
    expected.insert(1, numbers(3, 120))
    spans.insert(1, Span(texture, 480, (5, 3, 2)))
    backend.write(texture, expected[1].view(np.uint8), (5, 3, 2))
    for _ in range(3):
        for array, wanted in zip(backend.read_all(spans), expected, strict=True):
            assert_array_equal(array.view(np.float32), wanted)
            array[:] = 0
        del array


@pytest.mark.parametrize("backend", ["vulkan"], indirect=True)
@pytest.mark.parametrize("alignment", [None, 0, 1 << 40])
def test_vulkan_pins_a_block_that_comes_back_if_it_can(backend, monkeypatch, alignment):
    if alignment is not None:
        monkeypatch.setattr(adapter.Adapter, "host_alignment", lambda _: alignment)
    buffer, pinned = filled(backend, numbers(0)), []
    for start in range(3):
        backend.write(buffer, numbers(start).view(np.uint8))
        assert_array_equal(backend.read(buffer, 4 * COUNT).view(np.float32), numbers(start))
        pinned += [block.pinned is not None for block in backend._transfers.results._blocks]
    able = alignment is None and backend._device.adapter.host_alignment() > 0
    assert pinned == [False, able, able]


def test_the_outputs_of_a_run_share_one_read(device, monkeypatch):
    graph, backend, calls = sl.Graph(device), device.context.backend, []
    x = graph.input("x", [4])
    for name, value in {"a": -x, "empty": x[:0], "b": x}.items():
        graph.output(name, value)
    graph.resize({"x": (4,)})
    read = backend.read_all
    monkeypatch.setattr(backend, "read_all", lambda *given: calls.append(given) or read(*given))
    found = graph.run({"x": [1.0, 2, 3, 4]})
    assert [array.tolist() for array in found.values()] == [[-1, -2, -3, -4], [], [1, 2, 3, 4]]
    assert len(calls) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_no_block_is_used_again_after_a_fork():
    code = """if True:
        import os
        from shaderloom.runtime.backends.results import Results
        pool = Results()
        before = pool.take(1 << 20)[1]
        assert pool.take(1 << 20)[1] is before
        if not os.fork():
            os._exit(0)
        os.wait()
        assert pool.take(1 << 20)[1] is not before"""
    subprocess.run([sys.executable, "-c", code], check=True)
