"""A Llama-style decoder as two graphs, prefill and decode, that share weights and a cache."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

import shaderloom as sl
from shaderloom import ops

PRECISIONS = ("f32", "f16", "int4")
EMBEDDING = "model.embed_tokens.weight"

# A few channels of the residual stream come near the end of f16's range. The stream is only ever
# added to and normalised, so it is kept this many times smaller, which changes no result.
HEADROOM = 8


# The settings of a config.json that must have these values, if it has them at all.
FIXED_SETTINGS = {
    "attention_bias": False,
    "mlp_bias": False,
    "partial_rotary_factor": 1,
    "quantization_config": None,
    "rope_interleaved": False,
    "sliding_window": None,
}


@dataclass(frozen=True)
class RopeScaling:
    """Llama 3's way to a longer context: slow pairs turn `factor` times slower still."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: int

    def apply(self, frequencies: np.ndarray) -> np.ndarray:
        turns = frequencies * self.original_max_position_embeddings / (2 * np.pi)
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        return frequencies * (kept + (1 - kept) / self.factor)


def read_rope(path: Path, found: Mapping[str, Any]) -> tuple[float, RopeScaling | None]:
    """The base and the scaling. Older configs have `rope_scaling`, and newer `rope_parameters`."""
    rope = {"rope_theta": found["rope_theta"]} if "rope_theta" in found else {}
    for section in ("rope_scaling", "rope_parameters"):
        for name, value in (found.get(section) or {}).items():
            if rope.setdefault("rope_type" if name == "type" else name, value) != value:
                raise sl.Error(f"{path}: it has two values for `{name}`: remove one")
    theta, kind = rope.pop("rope_theta", 10_000.0), rope.pop("rope_type", "default")
    if rope.get("partial_rotary_factor") == 1:
        del rope["partial_rotary_factor"]
    where = f"{path}: in `rope_scaling` or `rope_parameters`,"
    if kind not in ("default", "llama3"):
        raise sl.Error(f"{where} the type is {kind}, and only default and llama3 run here")
    names = {field.name for field in fields(RopeScaling)} if kind == "llama3" else set()
    if rope.keys() != names:
        wanted, given = (", ".join(sorted(each)) or "nothing" for each in (names, rope))
        raise sl.Error(f"{where} the type {kind} takes {wanted}, and is given {given}")
    return theta, RopeScaling(**rope) if names else None


@dataclass(frozen=True)
class Config:
    """A model's sizes. The defaults are those of SmolLM2-135M."""

    vocabulary: int = 49152
    width: int = 576
    hidden: int = 1536
    layers: int = 30
    heads: int = 9
    kv_heads: int = 3
    head_size: int = 64
    rope_theta: float = 100_000.0
    epsilon: float = 1e-5
    rope_scaling: RopeScaling | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a Hugging Face config.json."""
        found = json.loads(path.read_text("utf-8"))
        unsupported = [
            n for n, value in FIXED_SETTINGS.items() if found.get(n) not in (None, value)
        ]
        for name, wanted in (("model_type", "llama"), ("hidden_act", "silu")):
            if found.get(name) != wanted:
                unsupported.append(name)
        if unsupported:
            raise sl.Error(f"{path}: only a plain Llama runs here; see {', '.join(unsupported)}")
        heads = found["num_attention_heads"]
        theta, scaling = read_rope(path, found)
        return cls(
            vocabulary=found["vocab_size"],
            width=found["hidden_size"],
            hidden=found["intermediate_size"],
            layers=found["num_hidden_layers"],
            heads=heads,
            kv_heads=found.get("num_key_value_heads", heads),
            head_size=found.get("head_dim") or found["hidden_size"] // heads,
            rope_theta=theta,
            epsilon=found["rms_norm_eps"],
            rope_scaling=scaling,
        )


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """Every tensor in a folder's safetensors files."""
    from safetensors import SafetensorError, deserialize

    weights = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            tensors = deserialize(path.read_bytes())
        except SafetensorError as error:
            raise sl.Error(f"{path}: {error}. Download it again.") from None
        for name, tensor in tensors:
            stored = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}.get(tensor["dtype"])
            if stored is None:
                raise sl.Error(f"{path}: {name} is {tensor['dtype']}, not F32, F16 or BF16")
            array = np.frombuffer(tensor["data"], stored)
            if tensor["dtype"] == "BF16":  # the upper half of an f32
                array = (array.astype(np.uint32) << 16).view(np.float32)
            weights[name] = array.reshape(tensor["shape"])
    if EMBEDDING not in weights:
        raise sl.Error(f"{folder}: no .safetensors file there holds {EMBEDDING}")
    return weights


def random_weights(config: Config, seed: int = 0) -> dict[str, np.ndarray]:
    """Weights of the right names and shapes, for tests and benchmarks."""
    rng = np.random.default_rng(seed)
    width, queries = config.width, config.heads * config.head_size
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (config.kv_heads * config.head_size, width),
        "self_attn.v_proj": (config.kv_heads * config.head_size, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (config.hidden, width),
        "mlp.up_proj": (config.hidden, width),
        "mlp.down_proj": (width, config.hidden),
    }
    shapes = {EMBEDDING: (config.vocabulary, width), "model.norm.weight": (width,)}
    for index in range(config.layers):
        shapes |= {f"model.layers.{index}.{name}.weight": shape for name, shape in layer.items()}

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        uniform = rng.random(shape, np.float32)
        return uniform + 0.5 if len(shape) == 1 else (uniform - 0.5) * float(5 / width**0.5)

    return {name: draw(shape) for name, shape in shapes.items()}


class Matrix:
    """A weight [N, K], as floats or packed. One that is too large to bind is cut between rows."""

    def __init__(self, parts: Sequence[np.ndarray], bits: int | None, most_bytes: int) -> None:
        """`parts` is the weight alone or, with `bits`, what `sl.quantize` gives."""
        self._bits = bits
        self._rows = max((most_bytes - 16) // parts[0][0].nbytes, 1)
        self._shards = [
            [part[first : first + self._rows] for part in parts]
            for first in range(0, len(parts[0]), self._rows)
        ]

    def apply(self, graph: sl.Graph, x: sl.Value) -> sl.Value:
        """x @ weight.T"""
        products = []
        for shard in self._shards:
            parts = [graph.weight(part) for part in shard]
            if self._bits:
                products.append(ops.quantized_matmul(x, *parts, bits=self._bits))
            else:
                products.append(ops.matmul(x, parts[0], transpose_b=True))
        return ops.concat(products, axis=-1) if len(products) > 1 else products[0]

    def look_up(self, graph: sl.Graph, rows: sl.Value) -> sl.Value:
        """weight[rows]"""

        def from_shard(shard: list[np.ndarray], within: sl.Value) -> sl.Value:
            parts = [graph.weight(part) for part in shard]
            if not self._bits:
                return ops.gather(parts[0], within)
            if len(self._shards) > 1:  # a row of another shard would be out of range
                within = ops.mod(within, len(shard[0]))
            return ops.dequantize(*parts, indices=within, bits=self._bits)

        found = from_shard(self._shards[0], rows)
        for shard in self._shards[1:]:
            rows = ops.sub(rows, self._rows)
            found = ops.where(
                ops.unsqueeze(ops.less(rows, 0), [-1]), found, from_shard(shard, rows)
            )
        return found


@dataclass(frozen=True)
class Layer:
    attention_norm: np.ndarray
    qkv: Matrix
    out: Matrix
    mlp_norm: np.ndarray
    gate_up: Matrix
    down: Matrix


@dataclass(frozen=True)
class Parameters:
    """A model's weights in the form that its graphs read."""

    embedding: Matrix
    layers: list[Layer]
    norm: np.ndarray
    head: Matrix


def _prepare(
    config: Config, weights: Mapping[str, np.ndarray], precision: str, most_bytes: int
) -> Parameters:
    dtype = np.float32 if precision == "f32" else np.float16

    def array(*names: str, by: float = 1) -> np.ndarray:
        if missing := [name for name in names if f"{name}.weight" not in weights]:
            raise sl.Error(f"the model has no {missing[0]}.weight: check its files and its config")
        return (np.concatenate([weights[f"{name}.weight"] for name in names]) * by).astype(dtype)

    def matrix(*names: str, by: float = 1, bits: int = 4) -> Matrix:
        weight = array(*names, by=by)
        if precision == "int4":
            return Matrix(sl.quantize(weight, bits=bits), bits, most_bytes)
        return Matrix([weight], None, most_bytes)

    layers = [
        Layer(
            array(f"{at}.input_layernorm"),
            matrix(*(f"{at}.self_attn.{name}_proj" for name in "qkv")),
            matrix(f"{at}.self_attn.o_proj", by=1 / HEADROOM),
            array(f"{at}.post_attention_layernorm"),
            matrix(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj"),
            matrix(f"{at}.mlp.down_proj", by=1 / HEADROOM),
        )
        for at in (f"model.layers.{index}" for index in range(config.layers))
    ]
    # Errors in these two reach the logits directly, so they keep 8 bits.
    embedding = matrix("model.embed_tokens", bits=8)
    head = matrix("lm_head", bits=8) if "lm_head.weight" in weights else embedding
    return Parameters(embedding, layers, array("model.norm"), head)


class Llama:
    """One sequence, continued greedily.

    Args:
        weights: By their Hugging Face names. Without `lm_head.weight`, the embedding serves for it.
            Or `Parameters` that are already in this precision.
        precision: "f32", "f16", or "int4" for packed weights with f16 activations.
        capacity: The most tokens that the cache holds.
        binding_bytes: The size past which a matrix is cut up. By default, the device's limit.
    """

    def __init__(
        self,
        device: sl.Device,
        config: Config,
        weights: Mapping[str, np.ndarray] | Parameters,
        *,
        precision: str = "f16",
        capacity: int = 2048,
        binding_bytes: int | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise sl.Error(f"the precision must be one of {', '.join(PRECISIONS)}")
        if capacity < 1:
            raise sl.Error(f"the capacity must be 1 or more, not {capacity}")
        self.config, self.capacity = config, capacity
        self.length = 0  # the tokens in the cache; lower it to forget the latest
        dtype = np.float32 if precision == "f32" else np.float16
        empty = np.zeros((1, capacity, config.kv_heads, config.head_size), dtype)
        self._caches = [(device.tensor(empty), device.tensor(empty)) for _ in range(config.layers)]
        pairs = config.head_size // 2
        frequencies = config.rope_theta ** (-np.arange(pairs) / pairs)
        if config.rope_scaling:
            frequencies = config.rope_scaling.apply(frequencies)
        angles = np.outer(np.arange(capacity), frequencies)
        self._tables = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)

        most_bytes = binding_bytes or device.info.max_binding_bytes
        if not isinstance(weights, Parameters):
            weights = _prepare(config, weights, precision, most_bytes)
        self.prefill = self._build(sl.Graph(device), weights, "T")
        self.decode = self._build(sl.Graph(device), weights, 1)

    def step(self, tokens: Sequence[int]) -> int:
        """Add tokens to the sequence, and give the likeliest one to follow."""
        if not 0 < len(tokens) <= (room := self.capacity - self.length):
            raise sl.Error(f"the cache has room for {room} more tokens, not {len(tokens)}")
        if min(tokens) < 0 or max(tokens) >= self.config.vocabulary:
            raise sl.Error(f"tokens must be from 0 to {self.config.vocabulary - 1}")
        graph = self.decode if len(tokens) == 1 else self.prefill
        feeds = {"tokens": [tokens], "position": [self.length]}
        following = graph.run({name: np.array(each, np.int32) for name, each in feeds.items()})
        self.length += len(tokens)
        return int(following["token"].item())

    def generate(self, tokens: Sequence[int]) -> Iterator[int]:
        """What follows these tokens, until the cache is full. The latest is not yet in it."""
        yield (token := self.step(tokens))
        while self.length < self.capacity:
            yield (token := self.step([token]))

    def _build(self, graph: sl.Graph, parameters: Parameters, count: int | str) -> sl.Graph:
        config = self.config
        tokens = graph.input("tokens", (1, count), "i32")
        # As a tensor, the position changes nothing that is encoded.
        position = graph.input("position", (1,), "i32")
        length = tokens.shape[1]
        cos, sin = map(graph.weight, self._tables)

        def norm(x: sl.Value, scale: np.ndarray) -> sl.Value:
            return ops.rms_norm(x, graph.weight(scale), epsilon=config.epsilon / HEADROOM**2)

        x = ops.mul(parameters.embedding.look_up(graph, tokens), 1 / HEADROOM)
        for layer, cache in zip(parameters.layers, self._caches, strict=True):
            k, v = map(graph.state, cache)
            qkv = layer.qkv.apply(graph, norm(x, layer.attention_norm))
            qkv = ops.reshape(qkv, (1, length, -1, config.head_size))
            q = ops.rotary_qkv(qkv, cos, sin, k, v, position)
            mixed = ops.attention(q, k, v, position=position, heads_first=False, causal=True)
            # The graph fuses each of these sums into its product.
            x = ops.add(layer.out.apply(graph, ops.reshape(mixed, (1, length, -1))), x)
            gated = ops.swiglu(layer.gate_up.apply(graph, norm(x, layer.mlp_norm)))
            x = ops.add(layer.down.apply(graph, gated), x)
        if count != 1:
            x = ops.slice(x, [length - 1], [length], axes=[1])
        graph.output("token", ops.argmax(parameters.head.apply(graph, norm(x, parameters.norm))))
        return graph
