"""Ctrl-C at any point leaves graphs, tensors and the device right."""

import itertools
from contextlib import suppress

import graph_probes
import numpy as np
import pytest
from graph_probes import graph_of
from interruptions import interrupt_everywhere
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom import ops
from shaderloom.runtime.backends import results
from shaderloom.runtime.backends.vulkan import transfers

# No two scenarios use the same numbers, so that none can pass on what another left in memory.
_fresh = itertools.count(1)


def fresh(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 + next(_fresh) % 1000


@pytest.fixture(scope="module")
def own(_shared_device, open_device):
    """A device apart. An interrupt may strand a driver's object, which only closing frees."""
    device = open_device(_shared_device.info.backend)
    device.context.memory.poison = False
    yield device
    device.wait()
    with suppress(sl.Error):
        device.close()


@pytest.fixture(scope="module")
def probes(build_library):
    return graph_probes.library(build_library)


def test_a_growing_run(own):
    def scenario():
        graph = graph_of(own, lambda _, x: ops.add(x, 1), x=["N"])
        graph.run({"x": fresh(4)})
        own.context.memory.trim()
        yield lambda: graph.run({"x": fresh(1100)})
        for size in sorted((4, 1100), reverse=bool(next(_fresh) % 2)):
            assert (graph.run({"x": (x := fresh(size))})["y"] == x + 1).all()

    always = ("runner.py", "planner.py", "arena.py", "plan.py", "memory.py")
    assert interrupt_everywhere(own, scenario, always) > 5


def test_a_first_run_that_folds_and_prepacks_shared_weights(own, probes):
    def scenario():
        w = fresh(3, 2)
        other = graph_of(own, lambda g, x: ops.add(x, g.weight(w)), x=[3, 2])
        graph = graph_of(own, lambda g, x: probes.dense(x, probes.double(g.weight(w))), x=[5, 3])
        other.resize({"x": w.shape})
        yield lambda: graph.resize({"x": (5, 3)})
        assert (graph.run({"x": (x := fresh(5, 3))})["y"] == x @ (2 * w)).all()
        graph.close()
        assert own.stats.weight_bytes == w.nbytes
        assert (other.run({"x": w})["y"] == 2 * w).all()

    always = ("weights.py", "planner.py")
    assert interrupt_everywhere(own, scenario, always) > 5


def test_a_virtual_resize_with_a_tensor_from_the_host(own):
    def add_steps(graph, x):
        return ops.add(x, graph.tensor(graph.host(np.arange, x.shape[0]), "f32", x.shape))

    graph = graph_of(own, add_steps, x=["N"])
    graph.reserve({"x": (7,)})

    def scenario():
        for size in (7, 3):
            graph.run({"x": fresh(size)})
        yield lambda: graph.run({"x": fresh(6)})
        for size in (3, 6):
            assert (graph.run({"x": (x := fresh(size))})["y"] == x + np.arange(size)).all()

    always = ("runner.py", "plan.py", "program.py")
    assert interrupt_everywhere(own, scenario, always) > 5


@pytest.mark.parametrize("budget", [2, 4096])
def test_state_is_updated_wholly_or_not_at_all(own, probes, budget):
    count = 2 if budget == 2 else 13  # enough for several programs, or for several submissions
    tensor = own.tensor([[0.0]])
    graph = sl.Graph(own, submission_budget=budget)
    state = graph.state(tensor, ("S", 1))
    for _ in range(count):
        probes.put(state, ops.add(state, 1), at=0)

    def scenario():
        tensor.write([[0.0]])
        yield graph.run
        assert (before := tensor.numpy().item()) in (0, count)
        graph.run()
        assert tensor.numpy().item() == before + count

    always = ("runner.py", "queue.py", "program.py", "interrupts.py")
    assert interrupt_everywhere(own, scenario, always) > 5


def test_state_is_updated_in_all_stages_or_in_none(own, probes):
    tensor = own.tensor([[0.0]])
    graph = sl.Graph(own)
    state = graph.state(tensor)
    probes.put(state, ops.add(state, 1), at=0)
    probes.put(state, ops.add(state, graph.host(np.ndarray.item, state)), at=0)

    def scenario():
        tensor.write([[1.0]])
        yield graph.run
        assert (before := tensor.numpy().item()) in (1, 4)
        graph.run()
        assert tensor.numpy().item() == 2 * (before + 1)

    assert interrupt_everywhere(own, scenario, ("stages.py",)) > 5


def test_state_that_moves_to_new_storage(own):
    def scenario():
        tensor = own.tensor(x := fresh(2))
        graph = sl.Graph(own)
        graph.output("y", ops.add(graph.state(tensor, ["N"]), 1))
        graph.run()
        yield lambda: (tensor.resize((9,)), graph.resize({}))
        expected = x if tensor.shape == (2,) else np.pad(x, (0, 7))
        assert (graph.run()["y"] == expected + 1).all()

    always = ("runner.py", "resizing.py")
    assert interrupt_everywhere(own, scenario, always) > 5


@pytest.mark.parametrize("change", ["write", "keep"])
def test_a_tensor_changes_wholly_or_not_at_all(own, change):
    def scenario():
        tensor, other = own.tensor(old := fresh(2, 3)), fresh(3, 2)
        if change == "write":
            yield lambda: tensor.write(other)
        else:
            yield lambda: tensor.resize((3, 2), keep=True)
            other = np.pad(old[:, :2], [(0, 1), (0, 0)])
        assert_array_equal(tensor.numpy(), old if tensor.shape == old.shape else other)

    always = ("resizing.py", "queue.py")
    assert interrupt_everywhere(own, scenario, always) > 5


def test_a_large_read_whose_memory_is_used_again(own, monkeypatch):
    monkeypatch.setattr(transfers, "PIN_BYTES", 1)
    count = results.LEAST_BYTES // 4
    tensor = own.tensor(fresh(count))

    def scenario():
        own.context.backend._transfers.results.clear()
        tensor.write(old := fresh(count))
        kept = tensor.numpy()
        tensor.write(fresh(count))
        tensor.numpy()
        yield tensor.numpy
        for _ in range(2):
            tensor.write(new := fresh(count))
            assert (tensor.numpy() == new).all()
        assert (kept == old).all()

    assert interrupt_everywhere(own, scenario, ("results.py",)) > 5


def test_eager_calls(own, probes):
    def scenario():
        x, w = fresh(5, 3), fresh(3, 2)
        tensors = own.tensor(x), own.tensor(w)
        earlier = ops.add(tensors[0], tensors[0])  # still queued when the interrupt comes
        yield lambda: probes.dense(*tensors).numpy()
        assert (probes.dense(*tensors).numpy() == x @ w).all()
        assert (earlier.numpy() == 2 * x).all()

    always = ("eager.py", "encoder.py", "queue.py")
    assert interrupt_everywhere(own, scenario, always) > 5
