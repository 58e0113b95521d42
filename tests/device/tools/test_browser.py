"""Real Chromium: the check, the WebGPU helper and examples/browser."""

import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from compiled_page import need_chromium
from export_library import FILES

from shaderloom.generated import LIBRARY
from shaderloom.tools.check.chromium import ORIGIN, open_page
from shaderloom.tools.cli import main

pytestmark = pytest.mark.browser

EXAMPLE = Path(__file__).parents[3] / "examples" / "browser"
PIXELS = """id => {
  const canvas = document.getElementById(id), { width, height } = canvas;
  return [height, width, canvas.getContext("2d").getImageData(0, 0, width, height).data.join()];
}"""


@pytest.fixture(autouse=True)
def _needs_chromium():
    need_chromium()


def test_the_check_finds_what_naga_and_lavapipe_let_through(write_specs, capsys):
    kernels = ["right", "divergent", "halves", "wrong", "short", "long", "absent"]
    specs = write_specs(
        {
            "twice.yaml": """
                op: twice
                inputs: {x: N, unused: {shape: N, optional: true}}
                outputs: {y: N}
                reference: reference.py:twice
                kernels:
                  k:
                    template: twice.wgsl.j2
                    axes: {kind: [%s], dtype: [f32, f16]}
                    exclude: (dtype == 'f16') != (kind == 'halves')
                    workgroup: 8
                    grid: ceil_div(N, 8) + 1
            """.replace("%s", ", ".join(kernels)),
            "reference.py": "def twice(x, unused):\n    return 2 * x\n",
            "twice.wgsl.j2": """
                fn run(global: vec3u) {
                  {% if kind in ("divergent", "halves") %}
                  if load_x(min(global.x, params.N - 1u)) > 0.0 {
                    workgroupBarrier();
                  }
                  {% endif %}
                  if global.x < params.N {{ {"short": "- 1u", "long": "+ 8u"}.get(kind, "") }} {
                    var y = load_x(global.x) * {{ 2.01 if kind == "wrong" else 2.0 }};
                    {% if kind == "absent" %}
                    if params.has_unused == 0u { y += max(load_unused(0u), 0.0); }
                    {% endif %}
                    store_y(global.x, y);
                  }
                }
            """,
        }
    )
    assert main(["check", str(specs), "--browser"]) == 1
    report = capsys.readouterr().out
    stories = dict(re.findall(r"FAILED twice_k_(\w+)_f\d+ on chromium\n((?:  .*\n)+)", report))
    assert set(stories) == set(kernels[1:]) and "1 passed, 6 failed, 0 untested" in report
    for kind in ("divergent", "halves"):
        assert "uniform control flow" in stories[kind] and "| workgroupBarrier();" in stories[kind]
    assert "should be" in stories["wrong"]
    assert "never written" in stories["short"]
    assert "past the end" in stories["long"]
    assert "an absent input" in stories["absent"]


def test_a_missing_browser_is_named(monkeypatch, capsys):
    monkeypatch.setenv("SHADERLOOM_CHROMIUM", "no-such-browser")
    assert main(["check", "--browser", "--op", "relu"]) == 1
    assert "SHADERLOOM_CHROMIUM is `no-such-browser`" in capsys.readouterr().err


@pytest.mark.needs("naga")
def test_the_helper_converts_prepacks_and_reports(write_specs, tmp_path):
    words = ["--to", "js", "-o", str(tmp_path / "k"), "--op", "project,join,flat,bump"]
    assert main(["export", str(write_specs(FILES)), *words]) == 0
    script = """async () => {
      const k = await import("./k/index.js");
      const { allocate, describe, read, requestDevice, run } = await import("./k/webgpu.js");
      const gpu = await requestDevice(), device = describe(gpu);
      const of = (...items) => Float32Array.from(items);
      const floats = async (plan, i, resource) =>
        [...new Float32Array(await read(gpu, plan.tensors[i], resource))];
      const output = (plan, results) => floats(plan, plan.outputs[0], results.y);
      const failure = (promise) => promise.then(() => "", (error) => error.message);

      const plan = k.project.select({ x: [1, 2, 1, 2], w: [1, 2], v: [1, 2] }, "f32", {}, device);
      const given = { x: of(1, 2, 3, 4), w: of(7, 7), v: of(10, 0) };
      const first = await run(gpu, plan, given);
      const packed = plan.tensors[plan.prepacks[0].result];
      const kept = allocate(gpu, packed, of(0, 0, 2, 0));
      const second = await run(gpu, plan, { ...given, [packed.name]: kept });
      const join = k.join.select({ xs: [[2], [0], [1]] }, "f32");
      const items = { "xs[0]": of(1, 2), "xs[1]": of(), "xs[2]": of(3) };
      const flat = k.flat.select({ x: [1, 2] }, "f32");
      const bump = k.bump.select({ x: [2] }, "f32", { by: 0.5, twice: true });
      const state = allocate(gpu, bump.tensors[0], of(1, 2));
      await run(gpu, bump, { x: state });
      const uniform = gpu.createBuffer({ size: 16, usage: GPUBufferUsage.UNIFORM });
      return [
        await output(plan, first), await output(plan, second), packed.name in first,
        await output(join, await run(gpu, join, items)),
        await output(flat, await run(gpu, flat, { x: of(5, 6) })),
        await floats(bump, 0, state),
        await failure(run(gpu, bump, {})), await failure(run(gpu, bump, { x: of(1) })),
        await failure(run(gpu, bump, { x: uniform })),
        await failure(run(gpu, k.bump.select({}, "f32"), {})),
      ];
    }"""
    with open_page(tmp_path) as page:
        *values, missing, short, invalid, refused = page.evaluate(script)
    # y = x * the first padding of w + v[0], in channels_last. A prepack that is given is not rerun.
    assert values == [[10.5, 11.5, 11, 12], [12, 16, 14, 18], True, [1, 2, 3], [5, 6], [2, 3]]
    assert missing == "the input `x` is missing" and short == "`x` takes 8 bytes, not 4"
    assert "usage" in invalid and "`by` is required" in refused


def test_the_helper_throws_a_fault_once_and_refuses_a_driver_that_cuts_loops(tmp_path):
    words = ["--to", "js", "-o", str(tmp_path / "k"), "--op", "checked_gather", "--dtype", "f32"]
    assert main(["export", *words]) == 0
    script = """async () => {
      const { checked_gather } = await import("./k/index.js");
      const { describe, read, requestDevice, run } = await import("./k/webgpu.js");
      let gpu = await requestDevice();
      const dtypes = { x: "f32", indices: "i32" };
      const plan = checked_gather.select({ x: [2], indices: [1] }, dtypes, {}, describe(gpu));
      const pick = async (...calls) => {
        let y;
        const x = Float32Array.of(5, 6);
        for (const i of calls) ({ y } = await run(gpu, plan, { x, indices: Int32Array.of(i) }));
        return read(gpu, plan.tensors[plan.outputs[0]], y).then(
          (bytes) => new Float32Array(bytes)[0], (error) => error.message);
      };
      const picked = [await pick(1), await pick(2, 0), await pick(0)];
      gpu = await requestDevice();
      Object.defineProperty(gpu, "adapterInfo", { value: { description: "llvmpipe" } });
      const create = gpu.createShaderModule.bind(gpu);
      gpu.createShaderModule = ({ code }) =>
        create({ code: code.replace("i >= end", "i >= 65535") });
      return [...picked, await pick(1).catch((error) => error.message)];
    }"""
    with open_page(tmp_path) as page:
        before, error, after, refusal = page.evaluate(script)
    assert (before, after) == (6, 5) and error.startswith("checked_gather: an index is out of")
    assert "ends long loops early" in refusal


def test_the_example_filters_a_picture_and_shows_the_variant(tmp_path, monkeypatch, rng):
    from PIL import Image

    folder = tmp_path / "examples" / "browser"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("kernels"))
    monkeypatch.chdir(tmp_path)
    command = re.search(r"shaderloom (export .*)", (folder / "index.html").read_text())[1]
    assert main(shlex.split(command)) == 0
    keys = {variant.name: f"{variant.key:016x}" for variant in LIBRARY.variants("conv2d")}

    def verify(page, shown, taps):
        page.wait_for_selector(f"#call:has-text('{shown}'), #error:not(:empty)", timeout=120_000)
        assert page.inner_text("#error") == ""
        assert keys[page.inner_text("#variant")] == page.inner_text("#key")
        before, after = (
            np.array(text.split(","), int).reshape(height, width, 4)
            for height, width, text in (page.evaluate(PIXELS, name) for name in ("before", "after"))
        )
        padded = np.pad(before[..., :3], [(len(taps) // 2,) * 2] * 2 + [(0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, taps.shape, (0, 1))
        expected = np.clip(np.einsum("hwcij,ij->hwc", windows, taps), 0, 255)
        assert before.std() > 30 and (after[..., 3] == 255).all()
        np.testing.assert_allclose(after[..., :3], expected, atol=0.51)

    with open_page(folder) as page:
        page.goto(f"{ORIGIN}/index.html")
        verify(page, "384, 384]", emboss := np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]))
        Image.fromarray(rng.integers(0, 256, (37, 53, 3), np.uint8)).save(
            png := io.BytesIO(), "png"
        )
        upload = {"name": "noise.png", "mimeType": "image/png", "buffer": png.getvalue()}
        page.set_input_files("#file", upload)
        verify(page, "37, 53]", emboss)
        page.select_option("#filter", "blur")
        verify(page, "blur", np.outer(*[[1, 6, 15, 20, 15, 6, 1]] * 2) / 4096)
        page.set_input_files("#file", upload | {"buffer": b"not a picture"})
        assert "decode" in page.wait_for_selector("#error:not(:empty)").inner_text()
