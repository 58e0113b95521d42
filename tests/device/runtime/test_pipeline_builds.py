"""Pipelines are built side by side, and slow ones in the background."""

import threading

import numpy as np
import pytest

import shaderloom as sl

FILES = {
    "row_sum.yaml": """
        op: row_sum
        inputs: {x: "M, K"}
        outputs: {y: M}
        attrs: {scale: {type: f32, default: 1.0}}
        kernels:
          plain:
            template: row_sum.wgsl.j2
            axes: {dtype: [f32]}
            specialize_later: [K, scale]
    """,
    "row_sum.wgsl.j2": """
        fn element(m: u32) -> f32 {
          var sum = 0.0;
          for (var k = 0u; k < params.K; k++) { sum += load_x(m * params.K + k); }
          return sum * params.scale;
        }
    """,
}


@pytest.fixture(scope="module")
def row_sum(build_library):
    return build_library(FILES).ops.row_sum


class Driver:
    """Watches the builds of a device. Those in the background wait until `go` is set."""

    def __init__(self, device, patch):
        self.go, self.threads, self.dispatched = threading.Event(), set(), []
        self.error = None
        backend = device.context.backend
        create, command = backend.create_pipeline, device.context.encoder.command

        def create_pipeline(source):
            thread = threading.current_thread()
            self.threads.add(thread)
            if thread.name.startswith("shaderloom"):
                assert self.go.wait(60)
                if self.error:
                    raise self.error
            return create(source)

        def note(*args, **options):
            made = command(*args, **options)
            self.dispatched.append([each.value for each in made.pipeline.source.constants[3:]])
            return made

        patch.setattr(backend, "create_pipeline", create_pipeline)
        patch.setattr(device.context.encoder, "command", note)
        device.context.pipelines.threaded = True


@pytest.fixture
def watched(device, open_device, monkeypatch):
    with open_device(device.info.backend) as own:
        driver = Driver(own, monkeypatch)
        yield own, driver
        driver.go.set()


def test_a_call_runs_before_its_own_pipeline_is_built(watched, row_sum, rng):
    device, driver = watched
    x = rng.standard_normal((5, 37), np.float32)
    early = row_sum(device.tensor(x), scale=2.0).numpy()
    driver.go.set()
    device.wait(pipelines=True)
    late = row_sum(device.tensor(x), scale=2.0).numpy()
    assert driver.dispatched == [[0, 0], [37, 2.0]]
    np.testing.assert_allclose(early, 2 * x.sum(1), atol=1e-5)
    np.testing.assert_array_equal(early, late)


def test_a_graph_takes_up_the_pipeline_once(watched, row_sum, rng):
    device, driver = watched
    graph = sl.Graph(device)
    graph.output("y", row_sum(graph.input("x", ("M", 9))))
    for rows in (4, 3, 2, 4):
        x = rng.standard_normal((rows, 9), np.float32)
        np.testing.assert_allclose(graph.run({"x": x})["y"], x.sum(1), atol=1e-5)
        if rows == 3:
            driver.go.set()
            device.wait(pipelines=True)
    assert driver.dispatched == [[0, 0], [9, 1.0]]


def test_a_forced_variant_waits(watched, row_sum):
    device, driver = watched
    assert row_sum(device.tensor([[1.0, 2.0]]), variant="row_sum_plain_f32").numpy() == [3]
    assert driver.dispatched == [[2, 1.0]]


def test_a_failure_in_the_background_is_raised(watched, row_sum):
    device, driver = watched
    driver.error, x = sl.Error("the driver refused"), device.tensor([[1.0, 2.0]])
    assert row_sum(x).numpy() == [3]
    driver.go.set()
    device.wait(pipelines=True)
    with pytest.raises(sl.Error, match="the driver refused"):
        row_sum(x)


def test_a_plan_builds_its_pipelines_on_other_threads(watched, rng):
    device, driver = watched
    x = rng.standard_normal((4, 8), np.float32)
    graph = sl.Graph(device)
    graph.output("y", sl.ops.cumsum(sl.ops.softmax(graph.input("x", x.shape)), axis=1))
    np.testing.assert_allclose(graph.run({"x": x})["y"][:, -1], 1, atol=1e-6)
    assert driver.threads and threading.current_thread() not in driver.threads
