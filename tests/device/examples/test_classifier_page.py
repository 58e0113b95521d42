"""The page of examples/classify_in_browser.py, in Chromium, on a small ResNet."""

import importlib
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from compiled_page import need_chromium

from shaderloom.tools.check.chromium import ORIGIN, open_page

pytestmark = pytest.mark.browser

EXAMPLES = Path(__file__).parents[3] / "examples"
DROP = """(bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(bytes)], "picture.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
ODDS = "[...document.querySelectorAll('#classes data')].map(({ value }) => Number(value))"


def test_a_dropped_picture_gets_the_odds_that_python_gives(open_device, monkeypatch, tmp_path, rng):
    from PIL import Image

    need_chromium()
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("classify_in_browser")
    state = example.resnet.random_state(width=4, classes=8)
    state = {name: array for name, array in state.items() if not name.startswith("layer")}
    state["fc.weight"] = state["fc.weight"][:, :4]
    names = {str(index): f"<b>{index}</b>, or else" for index in range(8)}
    settings = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4], "names": names, "samples": {}}
    folder = tmp_path / "page"
    shutil.copytree(example.PAGE, folder, ignore=shutil.ignore_patterns("model"))
    example.compile_model(state, settings, folder / "model")

    pixels = rng.integers(0, [256, 128, 64], (224, 256, 3), np.uint8)
    Image.fromarray(pixels).save(png := io.BytesIO(), "png")
    image = ((pixels / 255 - settings["mean"]) / settings["std"]).transpose(2, 0, 1)
    with open_device("wgpu") as device:
        feeds = {"images": image[None].astype(np.float32)}
        odds = np.exp(example.resnet.build(device, state).run(feeds)["logits"][0])
    best = np.argsort(-odds)[:5]

    with open_page(folder) as page:
        page.set_default_timeout(400_000)
        page.goto(f"{ORIGIN}/index.html")
        page.evaluate(DROP, list(png.getvalue()))
        page.wait_for_selector("#classes li, #error:not(:empty)")
        assert (page.inner_text("#error"), page.inner_text("#shape")[-3:]) == ("", "256")
        assert page.locator("#classes span").all_inner_texts() == [f"<b>{i}</b>" for i in best]
        np.testing.assert_allclose(page.evaluate(ODDS), odds[best] / odds.sum(), 1e-3)
        page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": b"text"})
        assert "not a picture" in page.wait_for_selector("#error:not(:empty)").inner_text()
