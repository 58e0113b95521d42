"""Classify photographs with a pretrained ResNet, as one graph for any batch and image size.

pip install 'shaderloom[examples]'
python examples/classify.py [PHOTO ...]
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import resnet
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file
from skimage import data

import shaderloom as sl

MODEL = "timm/resnet18.a1_in1k"
NAMES_FROM = "microsoft/resnet-50"  # its config names ImageNet's classes, which timm's does not


def read_config(model: str) -> Any:
    return json.loads(Path(hf_hub_download(model, "config.json")).read_text("utf-8"))


def class_names() -> dict[str, str]:
    try:
        return dict(read_config(NAMES_FROM)["id2label"])
    except OSError as error:
        print(f"classes are shown by number, as their names are missing: {error}", file=sys.stderr)
        return {}


def prepare(photo: Image.Image, size: int, config: Any) -> resnet.Array:
    """A photograph as [3, H, W], with its shorter side scaled to `size` and nothing cropped."""
    photo = ImageOps.cover(photo.convert("RGB"), (size, size), Image.Resampling.BICUBIC)
    pixels: resnet.Array = (np.asarray(photo) / 255 - config["mean"]) / config["std"]
    return pixels.transpose(2, 0, 1)


def show(title: str, logits: resnet.Array, names: dict[str, str]) -> None:
    odds = np.exp(logits.astype(np.float64) - logits.max())
    print(title)
    for index in np.argsort(-odds)[:5]:
        print(f"  {odds[index] / odds.sum():6.1%}  {names.get(str(index), f'class {index}')}")


def classify(options: argparse.Namespace) -> None:
    photos = {str(path): ImageOps.exif_transpose(Image.open(path)) for path in options.photos}
    photos = photos or {"scikit-image's cat": Image.fromarray(data.chelsea())}  # type: ignore[no-untyped-call]
    config = read_config(options.model)["pretrained_cfg"]
    state, names = load_file(hf_hub_download(options.model, "model.safetensors")), class_names()

    # Photographs of one shape run as a batch. The same graph takes every batch.
    batches: dict[tuple[int, ...], dict[str, resnet.Array]] = {}
    for title, photo in photos.items():
        image = prepare(photo, options.size, config)
        batches.setdefault(image.shape, {})[title] = image
    numpy_dtype = np.float16 if options.dtype == "f16" else np.float32
    with sl.Device(options.backend) as device:
        graph = resnet.build(device, state, options.dtype)
        for batch in batches.values():
            images = np.array(list(batch.values()), numpy_dtype)
            for title, logits in zip(batch, graph.run({"images": images})["logits"], strict=True):
                show(f"{title}, at {images.shape[3]}x{images.shape[2]}", logits, names)
        if options.plan:
            print(graph.plan())
        if options.profile:
            print(graph.profile())
        if options.trace:
            graph.profile().save(options.trace)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", nargs="*", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("--backend", choices=["vulkan", "wgpu"], help="by default, the best")
    parser.add_argument("--dtype", choices=["f32", "f16"], default="f32")
    parser.add_argument("--size", type=int, default=224, help="the shorter side, in pixels")
    parser.add_argument("--model", default=MODEL, help="one of timm's plain ImageNet ResNets")
    parser.add_argument("--plan", action="store_true", help="print the dispatches")
    parser.add_argument("--profile", action="store_true", help="print the GPU time of each")
    parser.add_argument("--trace", type=Path, help="save those times for Perfetto")
    options = parser.parse_args(arguments)
    if options.size < 1:
        parser.error("--size must be 1 or more")
    try:
        classify(options)
    except (sl.Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
