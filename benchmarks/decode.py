"""SmolLM2-135M's decode rate, with random weights."""

import time
from statistics import median

import shaderloom as sl
from examples import llama


def main(device: sl.Device, small: bool) -> None:
    config = llama.Config(vocabulary=512, layers=2) if small else llama.Config()
    weights = llama.random_weights(config)
    print(f"\n| decode on {device.info.backend} | cached tokens | tokens/s | host ms a token |")
    print("|---|---|---|---|")
    for precision in ("f16", "int4") if "f16" in device.info.features else ("f32",):
        model = llama.Llama(device, config, weights, precision=precision)
        for cached in (16,) if small else (128, 1920):
            model.step([1] * (cached - model.length))
            times = []
            for _ in range(8 if small else 100):
                start = time.perf_counter()
                model.step([1])
                times.append(time.perf_counter() - start)
            whole = median(times)
            print(f"| {precision} | {cached} | {1 / whole:.0f} | {_host(model) * 1e3:.2f} |")


def _host(model: llama.Llama) -> float:
    """The time to queue a step, without waiting for it."""
    graph, times = model.decode, []
    for _ in range(9):
        feeds = {"tokens": [[1]], "position": [model.length]}
        start = time.perf_counter()
        graph.run(feeds, on_device=True)
        times.append(time.perf_counter() - start)
        graph.device.wait()
    return median(times)
