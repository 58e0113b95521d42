"""`python -m benchmarks.web`: a compiled ResNet-18 beside onnxruntime-web, in Chromium.

It needs npm, Playwright and Chromium. Both sides get one ONNX file, with dynamic sizes. Each trial
is a new browser with empty caches, and the sides take turns.
"""

import argparse
import gzip
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime

import shaderloom as sl
from shaderloom.tools.check.chromium import open_page

from .cases import draw
from .measure import Failed, verify
from .onnx_models import resnet18

PEER = "onnxruntime-web@1.31.1"
SHAPE = (1, 3, 224, 224)
WEIGHTS = (".onnx", ".safetensors")

#: Each side loads its code and weights as its manual says, and gives a function that runs.
SIDES = {
    "shaderloom": """
      const { load, requestDevice } = await import("./ours/model.js");
      const shapes = { run: { x: shape } };
      const model = await load(await requestDevice(), "ours/model.safetensors", { shapes });
      return async () => (await model.run({ x: { data, shape } })).logits.data;
    """,
    PEER: """
      const ort = await import("./node_modules/onnxruntime-web/dist/ort.webgpu.bundle.min.mjs");
      const options = { executionProviders: ["webgpu"] };
      const session = await ort.InferenceSession.create("model.onnx", options);
      return async () => (await session.run({ x: new ort.Tensor(data, shape) })).logits.data;
    """,
}
TRIAL = """async (shape) => {
  const data = new Float32Array(await (await fetch("x.bin")).arrayBuffer());
  let dispatches = 0;
  const passes = GPUComputePassEncoder.prototype, dispatch = passes.dispatchWorkgroups;
  passes.dispatchWorkgroups = function (...grid) { dispatches++; dispatch.apply(this, grid); };
  const { info } = await navigator.gpu.requestAdapter();
  performance.clearResourceTimings();
  const start = performance.now();
  const run = await (async () => { %s })();
  const logits = [...(await run())];
  const first = performance.now();
  dispatches = 0;
  await run();
  const next = performance.now() - first;
  const files = performance.getEntriesByType("resource").map(({ name }) => new URL(name).pathname);
  const adapter = `${info.vendor} ${info.architecture}`, software = info.isFallbackAdapter;
  return { first: first - start, next, logits, dispatches, files, adapter, software };
}"""


class _Files(SimpleHTTPRequestHandler):
    extensions_map = {  # noqa: RUF012
        ".js": "text/javascript",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
    }

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("localhost", 0), partial(_Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://localhost:{server.server_port}/"
        finally:
            server.shutdown()


def _prepare(folder: Path) -> np.ndarray:
    """Write what both sides fetch, and give the right logits."""
    if not (npm := shutil.which("npm")):
        raise Failed(f"npm is needed to fetch {PEER}")
    options = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefix", str(folder)]
    subprocess.run([npm, "install", *options, PEER], check=True)
    path, x = folder / "model.onnx", draw("f32", *SHAPE)
    onnx.save(resnet18(), path)
    x.tofile(folder / "x.bin")
    (folder / "index.html").write_text('<!doctype html><link rel="icon" href="data:,">')
    with sl.Device(adapter=0, tuning=False) as device:
        sl.load_onnx(path, device).export(folder / "ours", to="js", shapes={"x": SHAPE})
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.asarray(session.run(None, {"x": x})[0])


def _trial(folder: Path, url: str, side: str, expected: np.ndarray) -> dict[str, Any]:
    with open_page(folder) as page:
        page.goto(url)
        result: dict[str, Any] = page.evaluate(TRIAL % SIDES[side], list(SHAPE))
        result["browser"] = page.context.browser.version
    if not result["dispatches"]:
        raise Failed(f"{side} did not run on WebGPU")
    verify(side, np.array([result["logits"]]), expected, 1e-3)
    return result


def _row(folder: Path, side: str, trials: list[dict[str, Any]]) -> str:
    files = [folder / name[1:] for name in set(trials[0]["files"]) - {"/x.bin"}]
    code = sum(len(gzip.compress(f.read_bytes())) for f in files if f.suffix not in WEIGHTS)
    weights = sum(f.stat().st_size for f in files if f.suffix in WEIGHTS)
    cells = [side, f"{code / 1000:,.0f} KB", f"{weights / 1e6:.1f} MB"]
    for key in ("first", "next"):
        times = [trial[key] for trial in trials]
        cells.append(f"{median(times):,.0f} ms ({min(times):,.0f} to {max(times):,.0f})")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.web")
    parser.add_argument("--trials", type=int, default=5, help="of each side")
    if (count := parser.parse_args().trials) < 1:
        parser.error("--trials must be 1 or more")
    trials: dict[str, list[dict[str, Any]]] = {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory() as name, _served(folder := Path(name)) as url:
        expected = _prepare(folder)
        for turn in range(count):
            for side in reversed(SIDES) if turn % 2 else SIDES:
                trials[side].append(last := _trial(folder, url, side, expected))
        kind = ", a software adapter that says nothing of a GPU's speed" if last["software"] else ""
        print(f"Chromium {last['browser']} on {last['adapter']}{kind}\n")
        print("| | code, with gzip | weights | first result | next run |\n|---|---|---|---|---|")
        for side, own in trials.items():
            print(_row(folder, side, own))


if __name__ == "__main__":
    try:
        main()
    except (sl.Error, Failed, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
