"""Prefill and decode rates of Llamas with random weights, beside llama.cpp's if it is installed."""

import itertools
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median

import numpy as np

import shaderloom as sl
from examples import llama
from shaderloom.templates.quantized.gguf_reference import FORMATS

from .peers import Absent
from .peers.llama_cpp import LlamaBench, Rates, repeated_rows

TINY = llama.Config(vocabulary=512, layers=2)
SMOLLM2_135M = llama.Config()
LLAMA3_1B = llama.Config(128256, 2048, 8192, layers=16, heads=32, kv_heads=8, head_size=64)
LLAMA3_8B = llama.Config(128256, 4096, 14336, layers=32, heads=32, kv_heads=8, head_size=128)
MODELS = [
    ("135M", SMOLLM2_135M, "f16"),
    ("1B", LLAMA3_1B, "f16"),
    ("1B", LLAMA3_1B, "int4"),
    ("1B", LLAMA3_1B, "q4_0"),
    ("8B", LLAMA3_8B, "int4"),
    ("8B", LLAMA3_8B, "q4_0"),
]


def main(device: sl.Device, small: bool, pattern: str = "*") -> None:
    prompt, steps = (8, 4) if small else (512, 128)
    models = [("tiny", TINY, each) for each in ("f16", "int4", "q4_0")] if small else MODELS
    if "f16" not in device.info.features:
        models = [(*models[0][:2], "f32")]
    peer = None if small or device.info.backend != "vulkan" else _peer()
    print(f"\nTokens a second on {device.info.backend}, with a prompt of {prompt}:\n")
    compared = "prefill | llama.cpp | ratio | decode | llama.cpp | ratio"
    print(f"| model | {compared} | decode, cache nearly full | host ms a token |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name, config, precision in models:
        if not fnmatchcase(f"{name} {precision}", pattern):
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.gguf")
            # Making both copies of a large model takes longer than timing them.
            with ThreadPoolExecutor(1) as pool:
                writing = pool.submit(peer.write, path, config, precision) if peer else None
                parameters = _random_parameters(config, precision, device.info.max_binding_bytes)
                floats = "f32" if precision == "f32" else "f16"
                model = llama.Llama(device, config, parameters, precision=floats)
                model.step([1] * prompt)
                model.step([1])
                device.wait(pipelines=True)
                if writing:
                    writing.result()
            ours, host = _rates(model, prompt, steps), _host(model)
            late = _decode_rate(model, model.capacity - steps, steps)
            del model, parameters
            theirs = peer.rates(path, prompt, steps) if peer else (None, None)
        cells = [_compared(*pair) for pair in zip(ours, theirs, strict=True)]
        print(f"| {name} {precision} | {' | '.join(cells)} | {late:,.0f} | {host * 1e3:.2f} |")


def _peer() -> LlamaBench | None:
    try:
        return LlamaBench()
    except (ImportError, Absent) as reason:
        print(f"llama.cpp: left out ({reason})")
        return None


def _compared(ours: float, theirs: float | None) -> str:
    if theirs is None:
        return f"{ours:,.0f} | |"
    return f"{ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f}"


def _random_parameters(config: llama.Config, precision: str, most_bytes: int) -> llama.Parameters:
    """Each matrix repeats a few rows of its own, so no two are shared and all are quick to make."""
    seeds = itertools.count()
    dtype = np.float32 if precision == "f32" else np.float16

    def matrix(rows: int, depth: int, bits: int = 4) -> llama.Matrix:
        name = {"int4": f"int{bits}", "q4_0": f"q{bits}_0"}.get(precision, "float")

        def pack(few: np.ndarray) -> tuple[np.ndarray, ...]:
            if layout := FORMATS.get(name):  # the floats' bytes are random enough
                length = depth // layout.block_size * layout.block_bytes
                return (layout.valid(few.view(np.uint8)[:, :length]),)
            few = few.astype(dtype)
            return (few,) if name == "float" else sl.quantize(few, bits=bits)

        parts = repeated_rows(rows, depth, pack, next(seeds))
        return llama.Matrix([llama.Rows(name, parts)], most_bytes)

    ones = np.ones(config.width, dtype)
    queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
    layers = [
        llama.Layer(
            attention_norm=ones,
            qkv=matrix(queries + 2 * keys, config.width),
            out=matrix(config.width, queries),
            mlp_norm=ones,
            gate_up=matrix(2 * config.hidden, config.width),
            down=matrix(config.width, config.hidden),
        )
        for _ in range(config.layers)
    ]
    table = matrix(config.vocabulary, config.width, bits=8)
    return llama.Parameters(table, layers, ones, table)


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _rates(model: llama.Llama, prompt: int, steps: int) -> Rates:
    """As llama-bench measures them: each from an empty cache."""
    tokens, prefills = list(range(prompt)), []
    for _ in range(7):
        model.length = 0
        prefills.append(_seconds(lambda: model.step(tokens)))
    return Rates(prompt / median(prefills), median(_decode_rate(model, 0, steps) for _ in range(3)))


def _decode_rate(model: llama.Llama, cached: int, steps: int) -> float:
    model.length = cached
    return steps / sum(_seconds(lambda: model.step([1])) for _ in range(steps))


def _host(model: llama.Llama) -> float:
    """The time to queue a step, without waiting for it."""
    graph, times = model.decode, []
    feeds = {"tokens": [[1]], "position": [model.length]}
    for _ in range(9):
        times.append(_seconds(lambda: graph.run(feeds, on_device=True)))
        graph.device.wait()
    return median(times)
