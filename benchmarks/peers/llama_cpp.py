"""llama.cpp's Vulkan back end, through its `llama-bench` program, on a Llama of random weights."""

import functools
import json
import shutil
import subprocess
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from examples.llama import Config

from ..measure import Failed
from . import Absent

_DISTINCT_ROWS = 16


class Rates(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float


def repeated_rows(
    rows: int, depth: int, pack: Callable[[np.ndarray], Sequence[np.ndarray]], seed: int = 0
) -> list[np.ndarray]:
    """The packed parts of a random weight [rows, depth], of which only a few rows are drawn."""
    few = np.random.default_rng(seed).standard_normal((_DISTINCT_ROWS, depth), np.float32) * 0.02
    return [np.tile(part, (-(-rows // _DISTINCT_ROWS), 1))[:rows] for part in pack(few)]


class LlamaBench:
    def __init__(self) -> None:
        program = shutil.which("llama-bench")
        if program is None:
            raise Absent("llama-bench is not on PATH")
        self._program, self._gguf = program, import_module("gguf")
        if "Vulkan0" not in self._run("--list-devices"):
            raise Absent("llama-bench finds no Vulkan GPU")

    def write(self, path: Path, config: Config, precision: str) -> None:
        """A model with no tokenizer. As ours, one of 4 bits keeps 8 for the tied embedding."""
        kinds = self._gguf.GGMLQuantizationType
        pairs = {"f32": ("F32", "F32"), "f16": ("F16", "F16")}
        layer_kind, table_kind = (kinds[name] for name in pairs.get(precision, ("Q4_0", "Q8_0")))
        writer = self._gguf.GGUFWriter(path, "llama")
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config.vocabulary)
        writer.add_context_length(2048)
        writer.add_block_count(config.layers)
        writer.add_embedding_length(config.width)
        writer.add_feed_forward_length(config.hidden)
        writer.add_head_count(config.heads)
        writer.add_head_count_kv(config.kv_heads)
        writer.add_rope_dimension_count(config.head_size)
        writer.add_layer_norm_rms_eps(config.epsilon)

        @functools.cache  # llama.cpp keeps a copy of each tensor, even of equal ones
        def matrix(rows: int, depth: int, kind: Any) -> np.ndarray:
            return repeated_rows(rows, depth, lambda few: [self._gguf.quantize(few, kind)])[0]

        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        shapes = {
            "attn_q": (queries, config.width),
            "attn_k": (keys, config.width),
            "attn_v": (keys, config.width),
            "attn_output": (config.width, queries),
            "ffn_gate": (config.hidden, config.width),
            "ffn_up": (config.hidden, config.width),
            "ffn_down": (config.width, config.hidden),
        }
        table = matrix(config.vocabulary, config.width, table_kind)
        writer.add_tensor("token_embd.weight", table, raw_dtype=table_kind)
        ones = np.ones(config.width, np.float32)
        writer.add_tensor("output_norm.weight", ones)
        for layer in range(config.layers):
            writer.add_tensor(f"blk.{layer}.attn_norm.weight", ones)
            writer.add_tensor(f"blk.{layer}.ffn_norm.weight", ones)
            for name, shape in shapes.items():
                data = matrix(*shape, layer_kind)
                writer.add_tensor(f"blk.{layer}.{name}.weight", data, raw_dtype=layer_kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def rates(self, path: Path, prompt: int, steps: int) -> Rates:
        """With every layer on the GPU, and flash attention."""
        options = {"-m": path, "-p": prompt, "-n": steps, "-r": 3, "-o": "json"}
        options |= {"-dev": "Vulkan0", "-ngl": 999, "-fa": 1}
        tests = json.loads(self._run(*(str(word) for pair in options.items() for word in pair)))
        return Rates(*(median(test["samples_ts"]) for test in tests))

    def _run(self, *arguments: str) -> str:
        done = subprocess.run([self._program, *arguments], capture_output=True, text=True)
        if done.returncode:
            raise Failed(f"llama-bench failed: {done.stderr[-600:]}")
        return done.stdout
