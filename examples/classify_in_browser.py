"""Compile a pretrained ResNet-18 to JavaScript, and serve a page that classifies pictures with it.

pip install 'shaderloom[examples]'
python examples/classify_in_browser.py
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import resnet

import shaderloom as sl

PAGE = Path(__file__).parent / "classifier"
#: What the page makes of a square, a wide and a tall picture. Any other shape runs too.
SHAPES = [{"images": (1, 3, *sides)} for sides in [(224, 224), (224, 320), (320, 224)]]
#: Photographs that come with scikit-image, all free of copyright.
SAMPLES = {"A cat": "chelsea", "A cup of coffee": "coffee", "A rocket": "rocket"}


def compile_model(state: Mapping[str, resnet.Array], settings: Any, folder: Path) -> None:
    """`settings` has the pixels' `mean` and `std`, the classes' `names`, and the `samples`."""
    with sl.Device(adapter=0) as device:  # it only folds constants, so any will do
        print(resnet.build(device, state).export(folder, to="js", name="resnet", shapes=SHAPES))
    (folder / "settings.json").write_text(json.dumps(settings))


def build(folder: Path) -> None:
    import classify
    from huggingface_hub import hf_hub_download
    from PIL import Image
    from safetensors.numpy import load_file
    from skimage import data

    config = classify.read_config(classify.MODEL)["pretrained_cfg"]
    state = load_file(hf_hub_download(classify.MODEL, "model.safetensors"))
    samples = {title: f"{name}.jpg" for title, name in SAMPLES.items()}
    settings = {"mean": config["mean"], "std": config["std"], "names": classify.class_names()}
    compile_model(state, settings | {"samples": samples}, folder)
    for name in SAMPLES.values():
        Image.fromarray(getattr(data, name)()).save(folder / f"{name}.jpg", quality=90)


class Files(SimpleHTTPRequestHandler):
    # A browser loads a module only under this type, which Windows may not give it.
    extensions_map = {".js": "text/javascript"}  # noqa: RUF012


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    port = parser.parse_args(arguments).port
    try:
        with ThreadingHTTPServer(("localhost", port), partial(Files, directory=PAGE)) as server:
            build(PAGE / "model")
            print(f"Open http://localhost:{server.server_port}, and stop with Ctrl+C.", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                server.serve_forever()
    except (sl.Error, OSError, OverflowError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
