"""A compiled model in Chromium. compiled_page.js is the page's side."""

import base64
import importlib.util
import shutil
import struct
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from needs import lacking

import shaderloom as sl
from shaderloom.tools.check.chromium import find_chromium, open_page

ODD_NAME = '*/ "`${x}\\\n'


def need_chromium():
    try:
        find_chromium()
    except sl.Error:
        lacking("Chromium")
    if not importlib.util.find_spec("playwright"):
        lacking("Playwright")


@contextmanager
def open_models(folder):
    """Gives a function that runs an async function's body in the page, with its arguments by name.

    The body also sees all that compiled_page.js exports. Arrays arrive as tensors, and come back.
    """
    need_chromium()
    shutil.copy(Path(__file__).with_suffix(".js"), folder)
    with open_page(folder) as page:
        script = """async ([body, values]) =>
          (await import("./compiled_page.js")).evaluate(body, values)"""
        yield lambda body, **values: _received(page.evaluate(script, [body, _sent(values)]))


def assert_agree(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert list(ours) == list(theirs)
        for name, array in theirs.items():
            np.testing.assert_allclose(ours[name], array, 1e-4, 1e-5, err_msg=name, strict=True)


def export_table(device, table, folder):
    """A model that picks three rows, with names that mean something else in JavaScript."""
    graph = sl.Graph(device)
    ids = graph.input("__proto__", (3,), "i32")
    graph.output(ODD_NAME, sl.ops.checked_gather(graph.weight(table), ids))
    sl.export({"destroy": graph}, folder, to="js", name="table", profile="webgpu")


def bad_weights(path):
    """Spoiled copies of the weights of `compiled_cases`, each by a part of its error."""
    good, tensors = path.read_bytes(), safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "np") as file:
        version, fingerprint = file.metadata()["shaderloom"].split()

    def saved(mark, tensors=tensors):
        return safetensors.numpy.save(tensors, mark and {"shaderloom": mark})

    fewer = {name: array for name, array in tensors.items() if name != "values"}
    return {
        "cut short after 0 bytes": b"",
        "cut short after 100 bytes": good[:100],
        f"cut short after {len(good) - 1} bytes": good[:-1],
        "are damaged in `": good[:-9] + bytes([good[-9] ^ 1]) + good[-8:],
        "have a damaged header": good[:8] + b"?" + good[9:],
        "were not written by shaderloom": saved(None),
        "are another model's": saved(f"{version} {fingerprint[::-1]}"),
        "newer than this module's": saved(f"{int(version) + 1} {fingerprint}"),
        "lack the 1024 bytes of `values`": saved(f"{version} {fingerprint}", fewer),
        "are an HTML page": b"\n<!doctype html><title>Not found</title>",
        "are a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "header would be 1099511627776 bytes": struct.pack("<Q", 1 << 40) + good[8:],
    }


def _sent(value):
    if isinstance(value, np.ndarray):
        kind = {"bool": "Uint8", "int64": "BigInt64"}.get(
            value.dtype.name, value.dtype.name.title()
        )
        text = base64.b64encode(value.tobytes()).decode()
        return {"$type": f"{kind}Array", "bytes": text, "shape": list(value.shape)}
    if isinstance(value, dict):
        return {key: _sent(item) for key, item in value.items()}
    return list(map(_sent, value)) if isinstance(value, list | tuple) else value


def _received(value):
    if isinstance(value, dict) and "$type" in value:
        stored = value["$type"].removesuffix("Array").lower()
        array = np.frombuffer(base64.b64decode(value["bytes"]), stored).reshape(value["shape"])
        return array.astype(bool) if value["dtype"] == "bool" else array
    if isinstance(value, dict):
        return {key: _received(item) for key, item in value.items()}
    return list(map(_received, value)) if isinstance(value, list) else value
