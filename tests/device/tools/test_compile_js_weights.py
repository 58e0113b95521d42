"""How a compiled model loads its weights, in real Chromium."""

from types import SimpleNamespace

import compiled_cases
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from compiled_page import (
    ODD_NAME,
    assert_agree,
    bad_weights,
    export_table,
    need_chromium,
    open_models,
)

import shaderloom as sl

pytestmark = pytest.mark.browser

ROWS = 2_200_003  # of 16 bytes: past what the loader lets the queue hold


@pytest.fixture(scope="module")
def built(tmp_path_factory, open_device):
    need_chromium()
    folder = tmp_path_factory.mktemp("models")
    table = np.arange(4 * ROWS, dtype=np.float32).reshape(ROWS, 4)
    with open_device("wgpu") as device:
        cases = compiled_cases.build(device, ["cached"])
        sl.export(cases.methods, folder / "cases", to="js", state=cases.state, profile="webgpu")
        method, feeds = run = cases.runs[0]
        expected = cases.methods[method].run(feeds)
        export_table(device, table, folder / "fixed")
    return SimpleNamespace(folder=folder, run=run, expected=expected, table=table)


@pytest.fixture(scope="module")
def in_page(built):
    with open_models(built.folder) as evaluate:
        yield evaluate


def test_bad_weights_are_named_and_nothing_leaks(built, in_page):
    body = """
      const { load } = await import("./cases/model.js");
      const broken = new ReadableStream({ pull: (queue) => queue.error(new Error("reset")) });
      const messages = [];
      for (const source of [...files.map(({ data }) => data), "missing", broken, 7])
        messages.push(await failure(() => load(gpu, source)));
      const offline = async () => { throw new TypeError("Failed to fetch"); };
      const attempt = async () => messages.push(await failure(() => load(gpu)));
      await calls(globalThis, "fetch", attempt, offline);
      return [messages, gpu.live.size];
    """
    files = bad_weights(built.folder / "cases" / "model.safetensors")
    messages, leaked = in_page(body, files=[np.frombuffer(f, np.uint8) for f in files.values()])
    others = ["HTTP 404", "broke off after 0 bytes: reset", "are 7", "model.safetensors: Failed"]
    for part, message in zip([*files, *others], messages, strict=True):
        assert message.startswith("the weights ") and part in message
    assert not leaked


def test_weights_come_from_any_source_in_any_order(built, in_page):
    body = """
      const { load } = await import("./cases/model.js");
      const { data } = file;
      let sent = 0;
      const drops = new ReadableStream({
        pull: (queue) =>
          sent < data.length ? queue.enqueue(data.slice(sent, sent += 7)) : queue.close(),
      });
      const url = "cases/model.safetensors", results = [];
      for (const source of [url, fetch(url), new Blob([data]), data.buffer, drops]) {
        const model = await load(gpu, source);
        results.push(await model.run(...run));
        model.destroy();
      }
      return results;
    """
    path = built.folder / "cases" / "model.safetensors"
    with safetensors.safe_open(path, "np") as file:
        metadata = {"note": "saved again", **file.metadata()}
    extra = {"a": np.ones(5, np.float64), "z": np.ones(3, np.uint8)}
    again = safetensors.numpy.save(safetensors.numpy.load_file(path) | extra, metadata)
    got = in_page(body, file=np.frombuffer(again, np.uint8), run=built.run)
    assert_agree(got, [built.expected] * 5)


def test_large_weights_stream_in_while_pipelines_build(built, in_page):
    body = """
      const { load } = await import("./fixed/table.js");
      const blob = new Blob([header.data, new Float32Array(count).map((_, i) => i)]);
      const [progress, stop] = [[], new AbortController()];
      let model, arrive, waits, writes;
      // The weights arrive only once a pipeline is under way.
      const source = new Promise((resolve) => (arrive = () => resolve(blob)));
      const options = { onProgress: (step) => progress.push(step) };
      const loading = async () => (model = await load(gpu, source, options));
      const waiting = async () => (waits = await calls(gpu.queue, "onSubmittedWorkDone", loading));
      const writing = async () => (writes = await calls(gpu.queue, "writeBuffer", waiting));
      const build = (real, descriptor) => (arrive(), real(descriptor));
      await calls(gpu, "createComputePipelineAsync", writing, build);
      const inputs = Object.fromEntries([["__proto__", { data: ids }]]);
      const results = [await model.run(inputs), await model.run("destroy", inputs)];
      model.destroy();

      const onProgress = ({ loaded }) => loaded > 1e6 && stop.abort(new Error("enough"));
      const aborted = await failure(() => load(gpu, blob, { signal: stop.signal, onProgress }));
      const largest = Math.max(...writes.map((args) => args[4] ?? 0));
      return [results, progress, waits.length, largest, aborted, gpu.live.size];
    """
    ids = [0, ROWS // 2, ROWS - 1]
    # Playwright is slow to carry a large file, so the page counts its elements out again.
    file = np.fromfile(built.folder / "fixed" / "table.safetensors", np.uint8)
    values = {"ids": ids, "header": file[: -built.table.nbytes], "count": built.table.size}
    results, progress, waits, largest, aborted, leaked = in_page(body, **values)
    assert_agree(results, [{ODD_NAME: built.table[ids]}] * 2)
    loaded = [each["loaded"] for each in progress]
    assert {each["total"] for each in progress} == {file.size} == {loaded[-1]}
    assert len(loaded) > 5 and loaded == sorted(loaded)
    assert waits and largest <= 1 << 22 and aborted == "enough" and not leaked
