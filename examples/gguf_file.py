"""A Llama 3 or a Qwen from a GGUF file: its sizes, its packed weights and its tokenizer."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from llama import Config, Rows, weight_shapes

import shaderloom as sl

ARCHITECTURES = ("llama", "qwen2", "qwen3")
FLOATS = ("f32", "f16", "bf16")
PACKED = ("q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k")

# How text is cut into words before their bytes are merged, for each `tokenizer.ggml.pre`.
_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_OTHERS = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3 = ("llama-bpe", "llama3", "llama-v3")
SPLITS = {
    **{name: [rf"{_ENDINGS}|\p{{N}}{{1,3}}|{_OTHERS}"] for name in _LLAMA3},
    **{name: [rf"{_ENDINGS}|\p{{N}}|{_OTHERS}"] for name in ("qwen2", "deepseek-r1-qwen")},
    "smollm": [r"\p{N}", _GPT2],
    "gpt-2": [_GPT2],
}


class _Reader(gguf.GGUFReader):
    """Its base slices a memmap for each word of a vocabulary, which takes several times as long."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        order = override_order or self.byte_order
        kind = dtype if order == "I" else np.dtype(dtype).newbyteorder(order)
        return np.frombuffer(self.data, kind, int(count), offset)


class GGUFFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._reader = _Reader(path)
        except (OSError, ValueError, OverflowError, IndexError, KeyError) as error:
            raise self._error(
                f"this is not a whole GGUF file ({error}). Download it again"
            ) from None
        self._architecture = self._require("general.architecture", *ARCHITECTURES)
        if self._get("split.count", 1) > 1:
            raise self._error(
                "this is one part of a model: join them with llama-gguf-split --merge"
            )
        if self._reader.byte_order != "I":
            raise self._error("its byte order is not this machine's: use gguf-convert-endian")
        self.config = self._config()

    def weights(self) -> dict[str, np.ndarray | Rows]:
        """By their Hugging Face names. Those that are packed stay so."""
        table = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, self.config.layers)
        shapes = weight_shapes(self.config, optional=True)
        names = {table.get_name(name, (".weight", ".bias")) or name: name for name in shapes}
        tensors = self._reader.tensors
        # A quantizer may put a few matrices in a format that has no kernel. Those become floats.
        others = [each for each in tensors if _format(each) not in (*FLOATS, *PACKED)]
        if 4 * sum(each.n_elements for each in others) > sum(each.n_elements for each in tensors):
            found = ", ".join(sorted({_format(each) for each in others})).upper()
            raise self._error(f"{found} does not run here: use Q4_K_M, Q4_0, Q8_0 or F16")
        weights: dict[str, np.ndarray | Rows] = {}
        for tensor in tensors:
            if (name := names.get(tensor.name)) is None:
                raise self._error(f"it has {tensor.name}, which a plain Llama or Qwen lacks")
            if (shape := tuple(tensor.shape[::-1].tolist())) != shapes[name]:
                raise self._error(f"{tensor.name} is {shape}, where its sizes say {shapes[name]}")
            data = np.asarray(tensor.data)
            if _format(tensor) in PACKED and len(shape) == 2:
                weights[name] = Rows(_format(tensor), [data])
            elif data.dtype.kind == "f":
                weights[name] = data
            else:
                try:
                    weights[name] = gguf.dequantize(data, tensor.tensor_type)
                except NotImplementedError:
                    raise self._error(f"{tensor.name} is {_format(tensor)}, unknown here") from None
        return weights

    def tokenizer_json(self) -> str:
        """What a tokenizer.json would hold."""
        self._require("tokenizer.ggml.model", "gpt2")
        pre = self._require("tokenizer.ggml.pre", *SPLITS)
        tokens, kinds = (self._require(f"tokenizer.ggml.{key}") for key in ("tokens", "token_type"))
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": index, "content": token, "special": kind == gguf.TokenType.CONTROL, **flags}
            for index, (token, kind) in enumerate(zip(tokens, kinds, strict=False))
            if kind in (gguf.TokenType.CONTROL, gguf.TokenType.USER_DEFINED)
        ]
        splits = [
            {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
            for each in SPLITS[pre]
        ]
        flags = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
        byte_level = {"type": "ByteLevel", **flags}
        return json.dumps({
            "version": "1.0",
            "added_tokens": added,
            "normalizer": {"type": "NFC"} if "qwen" in pre else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, byte_level]},
            "decoder": byte_level,
            "model": {
                "type": "BPE",
                "vocab": {token: index for index, token in enumerate(tokens)},
                "merges": self._require("tokenizer.ggml.merges"),
                "ignore_merges": pre in _LLAMA3,
            },
        })  # fmt: skip

    def chat_settings(self) -> dict[str, Any]:
        """What a tokenizer_config.json would hold."""
        starts = self._get("tokenizer.ggml.pre") in _LLAMA3  # as in llama.cpp, unless the file says
        settings = {
            "chat_template": self._get("tokenizer.chat_template"),
            "add_bos_token": self._get("tokenizer.ggml.add_bos_token", starts),
        }
        tokens = self._reader.fields["tokenizer.ggml.tokens"]
        for name in ("bos", "eos", "eot", "eom"):
            if (index := self._get(f"tokenizer.ggml.{name}_token_id", -1)) in range(
                len(tokens.data)
            ):
                settings[f"{name}_token"] = tokens.contents(index)
        return settings

    def _config(self) -> Config:
        at = self._architecture
        keys = ("block_count", "embedding_length", "feed_forward_length", "attention.head_count")
        layers, width, hidden, heads = (self._size(f"{at}.{key}") for key in keys)
        size = self._size(f"{at}.attention.key_length", width // heads)
        usual = {
            "attention.value_length": size,
            "attention.sliding_window": 0,
            "expert_count": 0,
            "rope.dimension_count": size,
            "rope.scale_linear": 1,
            "rope.scaling.type": "none",
            "rope.scaling.factor": 1,
        }
        for key, value in usual.items():
            if self._get(f"{at}.{key}") is not None:
                self._require(f"{at}.{key}", value)
        tensors = {tensor.name: tensor for tensor in self._reader.tensors}
        if "token_embd.weight" not in tensors or layers > len(tensors):
            raise self._error("it lacks some of a model's weights")
        return Config(
            vocabulary=int(tensors["token_embd.weight"].shape[-1]),
            width=width,
            hidden=hidden,
            layers=layers,
            heads=heads,
            kv_heads=self._size(f"{at}.attention.head_count_kv", heads),
            head_size=size,
            rope_theta=self._get(f"{at}.rope.freq_base", 10_000.0),
            epsilon=self._require(f"{at}.attention.layer_norm_rms_epsilon"),
            # A Llama's file has the rows of q and k permuted, so that each pair lies together.
            interleaved=at == "llama",
        )

    def _get(self, key: str, default: Any = None) -> Any:
        field = self._reader.get_field(key)
        try:
            return default if field is None else field.contents()
        except UnicodeDecodeError:
            raise self._error(f"`{key}` is not UTF-8") from None

    def _require(self, key: str, *allowed: Any) -> Any:
        if (value := self._get(key)) is None:
            raise self._error(f"it has no `{key}`")
        if allowed and value not in allowed:
            choices = ", ".join(map(str, allowed))
            raise self._error(f"`{key}` is {value!r:.60}, and what runs here is {choices}")
        return value

    def _size(self, key: str, default: int | None = None) -> int:
        value = self._get(key, default)
        if not isinstance(value, int) or value < 1:
            raise self._error(f"`{key}` must be one number above 0, not {value!r:.60}")
        return value

    def _error(self, cause: str) -> sl.Error:
        return sl.Error(f"{self._path}: {cause}")


def _format(tensor: gguf.ReaderTensor) -> str:
    return tensor.tensor_type.name.lower()
