"""GGUF files written from Hugging Face weights, laid out as llama.cpp expects them."""

import gguf
import numpy as np
from llama_reference import llama3_frequency

from shaderloom.templates.quantized.gguf_reference import FORMATS

NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    **{f"self_attn.{name}_norm": f"attn_{name}_norm" for name in "qk"},
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def packed(weight, kind, rng):
    """The bytes of a matrix. `gguf` cannot round to a K format, so those are random blocks."""
    if not kind.name.endswith("_K"):
        return gguf.quantize(weight, kind)
    layout = FORMATS[kind.name.lower()]
    shape = gguf.quant_shape_to_byte_shape(weight.shape, kind)
    blocks = layout.valid(rng.integers(0, 256, shape, np.uint8)).reshape(-1, layout.block_bytes)
    scales = blocks[:, layout.halves[0] :][:, : 2 * len(layout.halves)].view(np.float16)
    scales[:] = scales[:, :1] * ([0.2, 1.5] if len(layout.halves) == 2 else 0.05)  # centred
    return blocks.reshape(shape)


def write(path, architecture, config, weights, metadata, format_of=lambda name: "F16"):
    """`config` is a config.json. Returns the weights as the file has rounded them."""
    heads, rng = config["num_attention_heads"], np.random.default_rng(0)
    size = config.get("head_dim") or config["hidden_size"] // heads
    sizes = {
        "block_count": config["num_hidden_layers"],
        "context_length": 2048,
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": heads,
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": size,
        "attention.value_length": size,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
    }
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in ({f"{architecture}.{k}": v for k, v in sizes.items()} | metadata).items():
        if value is not None:
            whole = type(value) is int
            kind = gguf.GGUFValueType.UINT32 if whole else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    if scaling := config.get("rope_scaling"):
        plain = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
        factors = [each / llama3_frequency(each, scaling) for each in plain]
        writer.add_tensor("rope_freqs.weight", np.float32(factors))
    rounded = {}
    for name, weight in weights.items():
        stored = name
        for old, new in NAMES.items():
            stored = stored.replace(old, new)
        order = np.arange(len(weight))
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            order = order.reshape(-1, 2, size // 2).swapaxes(1, 2).ravel()
        kind = gguf.GGMLQuantizationType[format_of(stored) if weight.ndim == 2 else "F32"]
        data = packed(weight[order].astype(np.float32), kind, rng)
        writer.add_tensor(stored, data, raw_dtype=kind)
        rounded[name] = gguf.dequantize(data, kind)[np.argsort(order)]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return rounded


def vocabulary(pre, tokens, merges, controls, user_defined=()):
    """The metadata of a byte-level tokenizer."""
    kinds = dict.fromkeys(controls, 3) | dict.fromkeys(user_defined, 4)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [kinds.get(token, 1) for token in tokens],
        "tokenizer.ggml.merges": merges,
    }
