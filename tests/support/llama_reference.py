"""Llama in plain NumPy and float64, from its Hugging Face weights. It shares no code with ours."""

import numpy as np


def llama3_frequency(frequency, scaling):
    wavelength, context = 2 * np.pi / frequency, scaling["original_max_position_embeddings"]
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    if wavelength < context / high:
        return frequency
    slowed = frequency / scaling["factor"]
    if wavelength > context / low:
        return slowed
    return slowed + (frequency - slowed) * (context / wavelength - low) / (high - low)


def logits(config, weights, tokens):
    """The logits after each token, with no cache. `config` is a Hugging Face config.json."""
    count, heads = len(tokens), config["num_attention_heads"]
    size = config.get("head_dim") or config["hidden_size"] // heads
    frequencies = 1 / config["rope_theta"] ** (np.arange(0, size, 2) / size)
    if scaling := config.get("rope_scaling"):
        frequencies = np.array([llama3_frequency(each, scaling) for each in frequencies])
    turns = np.exp(1j * np.arange(count)[:, None] * frequencies)
    future = np.triu(np.full((count, count), -np.inf), 1)

    def linear(name, x):
        return x @ weights[f"{name}.weight"].astype(float).T + weights.get(f"{name}.bias", 0)

    def normed(name, x):
        spread = np.sqrt(np.mean(x**2, axis=-1, keepdims=True) + config["rms_norm_eps"])
        return x / spread * weights[f"{name}.weight"]

    def split(x):
        return x.reshape(count, -1, size).transpose(1, 0, 2)

    def turned(x):
        return (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns

    x = weights["model.embed_tokens.weight"][tokens].astype(float)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        h = normed(f"{layer}.input_layernorm", x)
        q, k, v = (split(linear(f"{layer}.self_attn.{name}_proj", h)) for name in "qkv")
        if f"{layer}.self_attn.q_norm.weight" in weights:
            q, k = normed(f"{layer}.self_attn.q_norm", q), normed(f"{layer}.self_attn.k_norm", k)
        mixed = []
        for head in range(heads):
            shared = head * len(k) // heads
            scores = (turned(q[head]) @ turned(k[shared]).conj().T).real / np.sqrt(size) + future
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            mixed.append(odds / odds.sum(axis=1, keepdims=True) @ v[shared])
        x = x + linear(f"{layer}.self_attn.o_proj", np.hstack(mixed))
        h = normed(f"{layer}.post_attention_layernorm", x)
        gate, up = (linear(f"{layer}.mlp.{name}_proj", h) for name in ("gate", "up"))
        x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return linear(head, normed("model.norm", x))


def following(config, weights, prompt, reply):
    """The logits that chose each token of a reply.

    If their largest are the reply, then by induction it is also the reference's greedy one.
    """
    return logits(config, weights, [*prompt, *reply[:-1]])[len(prompt) - 1 :]
