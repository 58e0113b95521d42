"""No submission holds more work than the budget, whatever few bytes that work touches."""

from dataclasses import replace

import numpy as np
import pytest
from graph_probes import graph_of

import shaderloom as sl
from shaderloom.runtime.dispatch import work
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.formats import Form
from shaderloom.tools.library import open_library
from shaderloom.tools.tune import words

SHADER = "fn element(i: u32) -> f32 { return load_a(i) + load_b(0u); }"
SPECS = {
    # Neither does the work that it claims, so that they are quick.
    "stated.yaml": """
        op: stated
        inputs: {a: "M, K", b: "K, N"}
        outputs: {y: "M, K"}
        values: {work: "max(M - 33, 0) * 1000000 * 1000000"}
        kernels: {plain: {template: plain.wgsl.j2}}
        """,
    "nested.yaml": """
        op: nested
        inputs: {a: "M, K", b: "P, Q", c: R}
        outputs: {y: "M, K"}
        kernels: {plain: {template: plain.wgsl.j2}}
        """,
    "plain.wgsl.j2": SHADER,
    "twice_doubled.yaml": """
        op: twice_doubled
        inputs: {x: {shape: N, update: true}}
        kernels:
          plain:
            steps:
              first: {template: double.wgsl.j2, workgroup: 1, grid: N, writes: x}
              second: {template: double.wgsl.j2, workgroup: 1, grid: N, writes: x}
        """,
    "double.wgsl.j2": "fn run(global: vec3u) { store_x(global.x, 2.0 * load_x(global.x)); }",
}


@pytest.fixture(scope="module")
def heavy(build_library):
    return build_library(SPECS).ops


def submissions(device, action):
    device.wait()
    queue = device.context.backend._queue
    counter = {"vulkan": "submitted", "wgpu": "batch"}[device.info.backend]
    before = getattr(queue, counter)
    action()
    device.wait()
    return getattr(queue, counter) - before


def chain(op, a, *others):
    for _ in range(8):
        a = op(a, *others)
    return a


def test_eager_calls_are_weighed_by_their_dimensions(device, heavy, monkeypatch):
    monkeypatch.setattr(device.context.memory, "poison", False)  # its writes end wgpu's batches

    def run(size):
        a, b, c = (device.tensor(np.ones(shape)) for shape in [(size, 1), (size, 1), (size,)])
        return submissions(device, lambda: chain(heavy.nested, a, b, c))

    assert run(2) <= 2
    assert run(10_000) >= 8


def test_a_graph_is_split_again_when_a_virtual_resize_adds_work(device, heavy):
    graph = graph_of(device, lambda _, a, b: chain(heavy.stated, a, b), a=["M", 1], b=[1, 1])

    def run(size):
        feeds = {"a": np.zeros((size, 1)), "b": [[1.0]]}
        graph.resize(feeds)
        count = submissions(device, lambda: graph.run(feeds))
        assert (graph.run(feeds)["y"] == 8).all()
        return count

    assert run(33) <= 2
    allocations = device.stats.allocations
    assert run(34) >= 8
    assert device.stats.allocations == allocations


def test_a_shader_with_no_spec_is_weighed_by_its_threads(device):
    forms = [Form((2048, 2048), "f32", "row_major")] * 3
    phone = replace(device.info, multiprocessors=2)
    assert work.raw_cost(forms, (2048, 2048), phone) > work.SUBMISSION_BUDGET
    assert work.raw_cost(forms, (64,), phone) < work.SUBMISSION_BUDGET / 2


@pytest.mark.parametrize(
    ("call", "multiply_adds"),
    [
        ("matmul 4x64x32 32x16", 4 * 64 * 32 * 16),
        ("attention 1x8x512x64 1x2x1024x64 1x2x1024x64", 8 * 512 * 1024 * 128),
        ("conv2d 1x16x10x10 32x16x3x3", 8 * 8 * 32 * 16 * 9),
        ("max_pool2d 1x4x50x50 window=41 stride=1", 4 * 10 * 10 * 41 * 41),
    ],
)
def test_the_heavy_built_in_ops_state_their_work(device, call, multiply_adds):
    ((_, op, inputs, attrs),) = words.calls(open_library(None), call, device.info)
    bound = bind(sl.generated.LIBRARY.op(op), inputs, attrs, device.info)
    assert work.operations_of(bound) == multiply_adds


def test_an_update_in_several_steps_takes_them_in_order(device, heavy):
    tensor = device.tensor([1.0, 2.0])
    heavy.twice_doubled(tensor)
    assert tensor.numpy().tolist() == [4, 8]
