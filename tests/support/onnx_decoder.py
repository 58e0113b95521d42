"""A Llama as ONNX, in the steps that PyTorch's exporter writes for it."""

import runpy
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

Writer = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "onnx_models.py")["Writer"]


def decoder(config, weights):
    """From "input_ids" and "position_ids" to "logits". The arguments are examples/llama.py's."""
    node, size = Writer(seed=0), config.head_size

    def to_float(x):
        return node("Cast", x, to=TensorProto.FLOAT)

    def linear(name, x):
        return node("MatMul", x, weights[f"{name}.weight"].T)

    def norm(name, x):
        x = to_float(x)
        mean = node("ReduceMean", node("Pow", x, 2.0), axes=[-1])
        x = node("Mul", x, node("Div", 1.0, node("Sqrt", node("Add", mean, config.epsilon))))
        return node("Mul", weights[f"{name}.weight"], to_float(x))

    def heads(x, count):
        return node("Transpose", node("Reshape", x, [0, 0, count, size]), perm=[0, 2, 1, 3])

    def turn(x):
        low, high = (node("Slice", x, [at], [at + size // 2], [3]) for at in (0, size // 2))
        turned = node("Concat", node("Neg", high), low, axis=3)
        return node("Add", node("Mul", x, cos), node("Mul", turned, sin))

    def share(x):
        return node("Gather", x, np.arange(config.heads) * config.kv_heads // config.heads, axis=1)

    frequencies = config.rope_theta ** (-np.arange(0, size, 2) / size)
    places = to_float(node("Unsqueeze", "position_ids", [1]))
    angles = node("Transpose", node("MatMul", frequencies[None, :, None], places), perm=[0, 2, 1])
    angles = node("Concat", angles, angles, axis=2)
    cos, sin = (node("Unsqueeze", to_float(node(op, angles)), [1]) for op in ("Cos", "Sin"))
    keys, queries = (node("Unsqueeze", "position_ids", axes) for axes in ([1, 2], [1, 3]))
    mask = node("Where", node("Greater", keys, queries), np.finfo(np.float32).min, 0.0)

    x = node("Gather", weights["model.embed_tokens.weight"], "input_ids")
    for index in range(config.layers):
        at = f"model.layers.{index}"
        h = norm(f"{at}.input_layernorm", x)
        q = turn(heads(linear(f"{at}.self_attn.q_proj", h), config.heads))
        k = share(turn(heads(linear(f"{at}.self_attn.k_proj", h), config.kv_heads)))
        v = share(heads(linear(f"{at}.self_attn.v_proj", h), config.kv_heads))
        scores = node("Mul", node("MatMul", q, node("Transpose", k, perm=[0, 1, 3, 2])), size**-0.5)
        odds = to_float(node("Softmax", node("Add", scores, mask), axis=-1))
        h = node("Transpose", node("MatMul", odds, v), perm=[0, 2, 1, 3])
        h = node("Reshape", h, [0, 0, config.heads * size])
        x = node("Add", x, linear(f"{at}.self_attn.o_proj", h))
        h = norm(f"{at}.post_attention_layernorm", x)
        gate, up = (linear(f"{at}.mlp.{name}_proj", h) for name in ("gate", "up"))
        h = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x = node("Add", x, linear(f"{at}.mlp.down_proj", h))
    linear("model.embed_tokens", norm("model.norm", x))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
        for name in ("input_ids", "position_ids")
    ]
    return node.model(inputs, "logits", ["batch", "tokens", config.vocabulary])


def decoder_feeds(tokens, start):
    return {"input_ids": np.array([tokens]), "position_ids": start + np.arange(len(tokens))[None]}
