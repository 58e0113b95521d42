"""What the host spends: generating, choosing a variant, starting, planning and replaying.

Short times are the best of several and long ones are CPU time, so that load moves them little.
"""

import contextlib
import gc
import hashlib
import itertools
import math
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.formats import Form
from shaderloom.tools.generate import BUILTIN

Row = tuple[str, str]  # what, and the figure

_EXAMPLES = Path(__file__).parent.parent / "examples"
# Runs a command, and prints the CPU seconds of its processes and the most KiB that one held.
_METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss // (1024 if sys.platform == "darwin" else 1))
"""
_START = """
import sys, time
import numpy
from shaderloom.runtime.backends import open_backend
open_backend(sys.argv[1], adapter=0).close()
start = time.process_time()
import shaderloom as sl
device = sl.Device(sys.argv[1], adapter=0, tuning=False)
sl.ops.add(device.tensor([1.0]), device.tensor([2.0])).numpy()
print(start, time.process_time() - start)
"""


def _python(code: str, *arguments: object) -> list[float]:
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(command).split()]


def _generate(specs: Path, out: Path) -> list[float]:
    return _python(_METER, sys.executable, "-m", "shaderloom", "generate", specs, "-o", out)


def _best(work: Callable[[Any], object], batches: Iterable[list[Any]]) -> float:
    """Seconds for one item, in the quickest batch."""
    times = []
    for batch in batches:
        start = time.perf_counter()
        for item in batch:
            work(item)
        times.append((time.perf_counter() - start) / len(batch))
    return min(times)


def yardstick() -> Iterator[Row]:
    """The other figures grow with this one, from machine to machine."""
    seconds = _best(lambda count: sum(range(count)), [[1000] * 10] * 500)
    yield "this Python's sum(range(1000))", f"{seconds * 1e6:.0f} µs"


def generator(folder: Path) -> Iterator[Row]:
    specs, out = shutil.copytree(BUILTIN, folder / "specs"), folder / "out"
    count = sum(len(LIBRARY.variants(op)) for op in LIBRARY.ops)
    cold, peak = _generate(specs, out)
    yield f"cold generate, each of {count} variants", f"{cold / count * 1e3:.1f} ms"
    yield "its largest process", f"{peak / 1024:.0f} MiB"
    again = min(_generate(specs, out)[0] for _ in range(3))
    yield "generate, nothing changed", f"{again:.2f} s"
    template = specs / "gated" / "swiglu.wgsl.j2"
    template.write_text(f"// Edited.\n{template.read_text('utf-8')}", "utf-8")
    yield "generate, one template edited", f"{_generate(specs, out)[0]:.2f} s"

    costs = []
    for copies in (20, 200):
        specs = shutil.copytree(_EXAMPLES / "library", folder / f"specs{copies}")
        with (specs / "scale_shift.yaml").open("a") as spec:
            spec.write(f"      copy: {list(range(copies))}\n")
        costs.append(_generate(specs, folder / f"out{copies}"))
    seconds, memory = np.divide(costs[1], costs[0])
    yield "generate, 1,604 variants against 164", f"{seconds:.1f}x"
    yield "  its memory", f"{memory:.1f}x"


def _forms(*shapes: tuple[int, ...] | None) -> list[Form | None]:
    return [shape and Form(shape, "f32", "row_major") for shape in shapes]


def dispatcher(device: sl.Device) -> Iterator[Row]:
    calls: dict[str, Callable[[int], list[Form | None]]] = {
        "add": lambda n: _forms((n, 64), (64,)),
        "softmax": lambda n: _forms((n, 1000)),
        "matmul": lambda n: _forms((n, 512), (512, 512), None, None),
        "conv2d": lambda n: _forms((1, 64, n % 60 + 7, n // 60 + 7), (64, 64, 3, 3), None, None),
    }
    choose, sizes = device.context.dispatcher.choose, itertools.count(1)
    for op, forms in calls.items():
        attrs = tuple(attr.default for attr in LIBRARY.op(op).attrs)

        def work(inputs: list[Form | None], op: str = op, attrs: Any = attrs) -> None:
            choose(LIBRARY, op, inputs, attrs)

        batches, new = [[forms(next(sizes)) for _ in range(20)] for _ in range(50)], math.inf
        for _ in range(10):
            device.context.dispatcher.forget()
            new = min(new, _best(work, batches))
        seen = _best(work, [[forms(9)] * 200] * 200)
        count = len(LIBRARY.variants(op))
        yield f"choose among {count} of {op}, a shape seen before", f"{seen * 1e6:.1f} µs"
        yield "  a new shape", f"{new * 1e6:.0f} µs"


def keys() -> Iterator[Row]:
    """A pipeline cache's lookup. Text that is built for each dispatch must be hashed each time."""
    steps = [step for variant in LIBRARY.variants("matmul") for step in variant.steps]
    sources = [LIBRARY.shader("matmul", step, "glsl").read_bytes() for step in steps]
    by_key = {(step.key, ()): step for step in steps}
    by_text = {hashlib.blake2b(text, digest_size=8).digest(): text for text in sources}
    compact = _best(lambda step: by_key[step.key, ()], [steps] * 200)
    whole = _best(lambda t: by_text[hashlib.blake2b(t, digest_size=8).digest()], [sources] * 50)
    yield "find a pipeline by its key", f"{compact * 1e6:.2f} µs"
    yield "  by a digest of its source", f"{whole * 1e6:.2f} µs"


def start(backend: str) -> Iterator[Row]:
    own, ours = min((_python(_START, backend) for _ in range(3)), key=lambda pair: pair[1])
    what = f"import, open and first add on {backend}, beyond NumPy and the backend's {own:.2f} s"
    yield what, f"{ours:.2f} s"


def _chain(device: sl.Device, layers: int) -> sl.Graph:
    graph = sl.Graph(device)
    x = graph.input("x", ("M", 64))
    for layer in range(layers):
        weight = graph.weight(np.full(64, layer, np.float32))
        x = sl.ops.add(sl.ops.tanh(sl.ops.mul(x, weight)), x)
    graph.output("y", x)
    return graph


def graphs(device: sl.Device) -> Iterator[Row]:
    def resize(graph: sl.Graph, rows: int) -> float:
        start = time.process_time()
        graph.resize({"x": (rows, 64)})
        return time.process_time() - start

    virtual, physical, planning = [], [], {40: [], 400: []}
    for _ in range(5):
        for layers, times in planning.items():
            with _chain(device, layers) as graph:
                times.append(resize(graph, 64))
        with _chain(device, 40) as graph:
            resize(graph, 1024)
            physical.append(resize(graph, 4096))
            virtual += [resize(graph, rows) for rows in range(4000, 4010)]
    yield "resize 120 nodes, virtually", f"{min(virtual) * 1e3:.2f} ms"
    yield "  physically", f"{min(physical) * 1e3:.2f} ms"
    yield "plan 1,200 nodes against 120", f"{min(planning[400]) / min(planning[40]):.1f}x"

    peaks = []
    for layers in planning:
        gc.collect()
        tracemalloc.start()
        with _chain(device, layers) as graph:
            resize(graph, 64)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    yield "  its memory", f"{peaks[1] / peaks[0]:.1f}x"


@contextlib.contextmanager
def _without_driver(device: sl.Device) -> Iterator[None]:
    """Vulkan's calls return at once and run nothing, which leaves the time that Python takes."""
    from shaderloom.runtime.backends.vulkan import program, queue, transfers

    names = ["vkBeginCommandBuffer", "vkEndCommandBuffer", "vkCmdPipelineBarrier"]
    names += ["vkCmdCopyBuffer", "vkCmdUpdateBuffer"]
    names += ["vkQueueSubmit", "vkResetFences", "vkWaitForFences"]
    idle = SimpleNamespace(**dict.fromkeys(names, lambda *_: 0))
    device.wait()
    with contextlib.ExitStack() as stack:
        for module in (program, queue, transfers):
            stack.enter_context(mock.patch.object(module, "lib", idle))
        yield
        device.wait()


def replays(device: sl.Device) -> Iterator[Row]:
    array = np.ones((1, 64), np.float32)
    tensor = device.tensor(array)

    def replay(graph: sl.Graph) -> None:
        plan, _ = graph._runner.resize({"x": array})
        for program in plan.programs.parts:
            program.run()

    works = {
        "replay 120 and 1,200 nodes, in Python": replay,
        "  with a tensor copied in and out": lambda graph: graph.run({"x": tensor}),
        "  with an array copied in and out": lambda graph: graph.run({"x": array}),
    }
    with _chain(device, 40) as short, _chain(device, 400) as long:
        for what, work in works.items():
            for graph in (short, long):
                graph.run({"x": tensor})
                graph.run({"x": array})
            with _without_driver(device):
                times = [_best(work, [[graph] * 20] * 200) * 1e6 for graph in (short, long)]
            yield what, "{:.0f}, {:.0f} µs".format(*times)


def activations(device: sl.Device) -> Iterator[Row]:
    """What a plan holds, scratch included, against the most that its tensors need at one time."""
    resnet = runpy.run_path(str(_EXAMPLES / "resnet.py"))
    state = resnet["random_state"](50)
    for batch in (1, 32):
        with resnet["build"](device, state) as graph:
            graph.resize({"images": (batch, 3, 224, 224)})
            plan = graph._runner.plan
            held = sum(slot.storage.resource.nbytes for slot in plan.slots)
            scratch = {t.bound[name].block for t in plan.tasks for name in t.group.choice.scratch}
            live = np.zeros(max(block.last for block in plan.blocks) + 1)
            for block in set(plan.blocks) - scratch:
                live[block.first : block.last + 1] += plan.values.resolve(block.form).nbytes
        what = f"ResNet-50's activations at batch {batch}, {held / 2**20:.1f} MiB, against the peak"
        yield what, f"{held / live.max():.2f}x"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sl.Device(adapter=0, tuning=False) as device:
        backends = dict.fromkeys([device.info.backend, "wgpu"])
        parts = [yardstick(), dispatcher(device), keys(), *map(start, backends), graphs(device)]
        parts += [replays(device)] if device.info.backend == "vulkan" else []
        parts.append(activations(device))
        if sys.platform != "win32":  # which has no `resource`
            parts.append(generator(Path(folder)))
        print(f"\nThe host, with {device.info.name}:")
        for what, figure in itertools.chain(*parts):
            print(f"{what:<80}{figure:>10}", flush=True)


if __name__ == "__main__":
    main()
