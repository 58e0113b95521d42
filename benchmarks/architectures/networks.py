"""Architectures from timm and transformers with random weights, and their ONNX exports."""

import multiprocessing
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch

Network = tuple[torch.nn.Module, torch.Tensor]  # and its input
_DECODERS = ("gpt2", "llama")


class _Hidden(torch.nn.Module):
    """A model of transformers, as a function from one tensor to one."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        # With no mask, a decoder looks for packed sequences, which cannot be exported.
        masked = torch.onnx.is_in_onnx_export() and self.model.config.model_type in _DECODERS
        options = {"attention_mask": torch.ones_like(x)} if masked else {}
        return self.model(x, **options).last_hidden_state


def _vision(name: str, side: int = 224) -> Network:
    """Batch norms take their statistics from one batch. With none, activations fade to nothing."""
    network = timm.create_model(name)
    if norms := [each for each in network.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
        network.train()(torch.randn(2, 3, side, side))
    return network, torch.randn(1, 3, side, side)


def _transformer(kind: str, **settings: Any) -> Any:
    from transformers import AutoConfig, AutoModel  # slow to import

    return AutoModel.from_config(AutoConfig.for_model(kind, use_cache=False, **settings))


def _text(kind: str, batch: int, length: int, **settings: Any) -> Network:
    return _Hidden(_transformer(kind, **settings)), torch.randint(1, 30_000, (batch, length))


def _whisper() -> Network:
    return _Hidden(_transformer("whisper").encoder), torch.randn(1, 80, 3000)


_SMOLLM2 = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
LARGE: dict[str, Callable[[], Network]] = {
    "ResNet-50": partial(_vision, "resnet50"),
    "ConvNeXt-T": partial(_vision, "convnext_tiny"),
    "DenseNet-121": partial(_vision, "densenet121"),
    "EfficientNet-B0": partial(_vision, "efficientnet_b0"),
    "MobileNetV3-L": partial(_vision, "mobilenetv3_large_100"),
    "RegNetY-4GF": partial(_vision, "regnety_040"),
    "ViT-B16": partial(_vision, "vit_base_patch16_224"),
    "Swin-T": partial(_vision, "swin_tiny_patch4_window7_224"),
    "BERT-base 8x384": partial(_text, "bert", 8, 384),
    "GPT-2 1x256": partial(_text, "gpt2", 1, 256),
    "Llama-135M 1x256": partial(_text, "llama", 1, 256, **_SMOLLM2),
    "Whisper-tiny encoder": _whisper,
}
SMALL: dict[str, Callable[[], Network]] = {
    "ResNet-10": partial(_vision, "resnet10t", 64),
    "BERT, one layer": partial(_text, "bert", 1, 16, num_hidden_layers=1, hidden_size=96),
}


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network, x = (LARGE | SMALL)[name]()
        path = str(folder / f"{name}.onnx")
        torch.onnx.export(network.eval(), (x,), path, input_names=["x"], dynamo=False)
    torch.save((network, x), folder / f"{name}.pt")


def export_missing(names: Sequence[str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    missing = [name for name in names if not (folder / f"{name}.pt").exists()]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as processes:
        list(processes.map(partial(export, folder=folder), missing))


def load(name: str, folder: Path) -> Network:
    network: Network = torch.load(folder / f"{name}.pt", weights_only=False)
    return network
