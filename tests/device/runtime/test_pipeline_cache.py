"""The caches of pipelines and choices are bounded, and keep what is in use."""

import numpy as np
import pytest
from graph_probes import graph_of

from shaderloom import ops
from shaderloom.runtime.dispatch import dispatcher, pipelines


@pytest.mark.parametrize("bound", ["PIPELINES_OF_A_SHADER", "CACHED_PIPELINES"])
def test_pooling_at_many_window_sizes(device, open_device, monkeypatch, bound):
    monkeypatch.setattr(pipelines, bound, 2)
    x = np.arange(12.0).reshape(1, 1, 1, 12)

    def pool(x, size):
        return ops.max_pool2d(x, window=(1, size), stride=1)

    with open_device(device.info.backend) as fresh:
        graph = graph_of(fresh, lambda _, x: pool(x, 2), x=x.shape)
        graph.run({"x": x})
        tensor = fresh.tensor(x)
        # Their pipelines are evicted while their commands are still queued.
        results = {size: pool(tensor, size) for size in range(3, 9)}
        for size, y in results.items():
            np.testing.assert_array_equal(y.numpy(), x[..., size - 1 :])
        assert (fresh.stats.pipelines, fresh.stats.live_pipelines) == (7, 3)
        pool(tensor, 2)  # the graph has kept this one
        pool(tensor, 3)  # and this one is built again
        assert fresh.stats.pipelines == 8
        held = fresh.context.backend._pipelines
        assert len(getattr(held, "_handles", held)) <= 4
        np.testing.assert_array_equal(graph.run({"x": -x})["y"], -x[..., :-1])


def test_a_choice_in_use_outlasts_newer_ones(device, monkeypatch):
    monkeypatch.setattr(dispatcher, "CACHED_CHOICES", 4)
    chooser = dispatcher.Dispatcher(device.info, device.context.dispatcher.builtin, [])
    form = device.tensor([1.0]).data.form

    def choose(size):
        return chooser.choose(chooser.builtin, "relu", [form._replace(shape=(size,))], ())

    used, unused = choose(1), choose(2)
    for size in range(3, 20):
        choose(size)
        assert choose(1) is used
    assert choose(2) is not unused
