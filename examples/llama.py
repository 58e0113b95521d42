"""A Llama-style decoder as two graphs, prefill and decode, that share weights and a cache."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import shaderloom as sl
from shaderloom import ops

PRECISIONS = ("f32", "f16", "int4")
EMBEDDING = "model.embed_tokens.weight"

# A few channels of the residual stream come near the end of f16's range. The stream is only ever
# added to and normalised, so it is kept this many times smaller, which changes no result. A packed
# weight cannot be scaled, so what goes into the two products that add to the stream is smaller.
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
    interleaved: bool = False  # a rotated pair is two neighbours, not one from each half of a head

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


def weight_shapes(config: Config, *, optional: bool = False) -> dict[str, tuple[int, ...]]:
    """The weights that a model must have and, with `optional`, those that it may have too."""
    width, size = config.width, config.head_size
    rows = {"q": config.heads * size, "k": config.kv_heads * size, "v": config.kv_heads * size}
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (width,),
        **{f"self_attn.{name}_proj.weight": (count, width) for name, count in rows.items()},
        "self_attn.o_proj.weight": (width, rows["q"]),
        "post_attention_layernorm.weight": (width,),
        "mlp.gate_proj.weight": (config.hidden, width),
        "mlp.up_proj.weight": (config.hidden, width),
        "mlp.down_proj.weight": (width, config.hidden),
    }
    shapes = {EMBEDDING: (config.vocabulary, width), "model.norm.weight": (width,)}
    if optional:  # Qwen 2 has the biases, and Qwen 3 the norms
        layer |= {f"self_attn.{name}_proj.bias": (count,) for name, count in rows.items()}
        layer |= {f"self_attn.{name}_norm.weight": (size,) for name in "qk"}
        shapes |= {"lm_head.weight": shapes[EMBEDDING], "rope_freqs.weight": (size // 2,)}
    for index in range(config.layers):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def random_weights(config: Config, seed: int = 0) -> dict[str, np.ndarray]:
    """Weights of the right names and shapes, for tests and benchmarks."""
    rng = np.random.default_rng(seed)

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        uniform = rng.random(shape, np.float32)
        return uniform + 0.5 if len(shape) == 1 else (uniform - 0.5) * float(5 / config.width**0.5)

    return {name: draw(shape) for name, shape in weight_shapes(config).items()}


class Rows(NamedTuple):
    """Rows of a weight in one format: "float", "int4" or "int8", or one of GGUF's, as "q4_k"."""

    format: str
    parts: Sequence[np.ndarray]  # the floats, what `sl.quantize` gives, or the bytes of the blocks

    def multiply(self, graph: sl.Graph, x: sl.Value, bias: sl.Value | None) -> sl.Value:
        parts = [graph.weight(part, dtype=self._dtype) for part in self.parts]
        if self.format == "float":
            return ops.matmul(x, parts[0], bias, transpose_b=True)
        if self.format.startswith("int"):
            return ops.quantized_matmul(x, *parts, bias=bias, bits=self._bits)
        product: sl.Value = getattr(ops, f"matmul_{self.format}")(x, parts[0], bias)
        return product

    def look_up(self, graph: sl.Graph, rows: sl.Value, dtype: str) -> sl.Value:
        parts = [graph.weight(part, dtype=self._dtype) for part in self.parts]
        if self.format == "float":
            return ops.gather(parts[0], rows)
        if self.format.startswith("int"):
            return ops.dequantize(*parts, indices=rows, bits=self._bits)
        found: sl.Value = getattr(ops, f"dequantize_{self.format}")(parts[0], rows, dtype=dtype)
        return found

    @property
    def _bits(self) -> int:
        return int(self.format.removeprefix("int"))

    @property
    def _dtype(self) -> str | None:
        return "u8" if self.format.startswith("q") else None


class Matrix:
    """A weight [N, K]. It is cut between rows where its format changes, or to fit a binding."""

    def __init__(self, stacked: Sequence[Rows], most_bytes: int) -> None:
        self._shards = []
        for name, alike in groupby(stacked, lambda rows: rows.format):
            columns = zip(*(rows.parts for rows in alike), strict=True)
            parts = [np.concatenate(each) if len(each) > 1 else each[0] for each in columns]
            count = max((most_bytes - 128) // parts[0][0].nbytes, 1)
            for first in range(0, len(parts[0]), count):
                self._shards.append(Rows(name, [part[first : first + count] for part in parts]))

    def apply(self, graph: sl.Graph, x: sl.Value, bias: np.ndarray | None = None) -> sl.Value:
        """x @ weight.T + bias"""
        products, first = [], 0
        for shard in self._shards:
            last = first + len(shard.parts[0])
            added = None if bias is None else graph.weight(bias[first:last])
            products.append(shard.multiply(graph, x, added))
            first = last
        return ops.concat(products, axis=-1) if len(products) > 1 else products[0]

    def look_up(self, graph: sl.Graph, rows: sl.Value, dtype: str) -> sl.Value:
        """weight[rows]"""
        if len(self._shards) == 1:
            return self._shards[0].look_up(graph, rows, dtype)
        found = None
        for shard in self._shards:
            count = len(shard.parts[0])  # a row of another shard would be out of range
            here = shard.look_up(graph, ops.mod(rows, count), dtype)
            earlier = ops.unsqueeze(ops.less(rows, 0), [-1])
            found = here if found is None else ops.where(earlier, found, here)
            rows = ops.sub(rows, count)
        assert found is not None
        return found


@dataclass(frozen=True)
class Layer:
    attention_norm: np.ndarray
    qkv: Matrix
    out: Matrix
    mlp_norm: np.ndarray
    gate_up: Matrix
    down: Matrix
    qkv_bias: np.ndarray | None = None
    head_norms: np.ndarray | None = None  # [heads, head size], of which the values' are not used


@dataclass(frozen=True)
class Parameters:
    """A model's weights in the form that its graphs read."""

    embedding: Matrix
    layers: list[Layer]
    norm: np.ndarray
    head: Matrix
    slowing: np.ndarray | float = 1.0  # what divides the frequency of each rotated pair


def _prepare(
    config: Config, weights: Mapping[str, Any], precision: str, most_bytes: int
) -> Parameters:
    if missing := [name for name in weight_shapes(config) if name not in weights]:
        raise sl.Error(f"the model has no {missing[0]}: check its files and its config")
    dtype = np.float32 if precision == "f32" else np.float16

    def rows(weight: np.ndarray | Rows, bits: int) -> Rows:
        if isinstance(weight, Rows):
            return weight
        floats = weight.astype(dtype, copy=False)
        if precision == "int4":
            return Rows(f"int{bits}", sl.quantize(floats, bits=bits))
        return Rows("float", [floats])

    def matrix(*names: str, bits: int = 4) -> Matrix:
        return Matrix([rows(weights[f"{name}.weight"], bits) for name in names], most_bytes)

    def smaller(*names: str) -> np.ndarray | None:
        if missing := [name for name in names if name not in weights]:
            if len(missing) < len(names):
                raise sl.Error(f"the model has no {missing[0]}: check its files")
            return None
        return (np.concatenate([weights[name] for name in names]) / HEADROOM).astype(dtype)

    def layer(at: str) -> Layer:
        projections = [f"{at}.self_attn.{name}_proj" for name in "qkv"]
        q_norm, k_norm = (f"{at}.self_attn.{name}_norm.weight" for name in "qk")
        norms = smaller(*[q_norm] * config.heads, *[k_norm] * 2 * config.kv_heads)
        return Layer(
            attention_norm=(weights[f"{at}.input_layernorm.weight"] / HEADROOM).astype(dtype),
            qkv=matrix(*projections),
            out=matrix(f"{at}.self_attn.o_proj"),
            mlp_norm=weights[f"{at}.post_attention_layernorm.weight"].astype(dtype),
            gate_up=matrix(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj"),
            down=matrix(f"{at}.mlp.down_proj"),
            qkv_bias=smaller(*(f"{name}.bias" for name in projections)),
            head_norms=None if norms is None else norms.reshape(-1, config.head_size),
        )

    layers = [layer(f"model.layers.{index}") for index in range(config.layers)]
    # Errors in these two reach the logits directly, so they keep 8 bits.
    embedding = matrix("model.embed_tokens", bits=8)
    head = matrix("lm_head", bits=8) if "lm_head.weight" in weights else embedding
    norm = weights["model.norm.weight"].astype(dtype)
    return Parameters(embedding, layers, norm, head, weights.get("rope_freqs.weight", 1.0))


class Llama:
    """One sequence of tokens, and the model that continues it.

    Args:
        weights: Arrays or packed `Rows`, named as in `weight_shapes`. Without `lm_head.weight`, the
            embedding serves for it. Or `Parameters` that are already in this precision.
        precision: "f32", "f16", or "int4" for packed weights with f16 activations.
        capacity: The most tokens that the cache holds.
        binding_bytes: The size past which a matrix is cut up. By default, the device's limit.
    """

    def __init__(
        self,
        device: sl.Device,
        config: Config,
        weights: Mapping[str, np.ndarray | Rows] | Parameters,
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
        most_bytes = binding_bytes or device.info.max_binding_bytes
        if not isinstance(weights, Parameters):
            weights = _prepare(config, weights, precision, most_bytes)
        dtype = np.float32 if precision == "f32" else np.float16
        empty = np.zeros((1, capacity, config.kv_heads, config.head_size), dtype)
        self._caches = [(device.tensor(empty), device.tensor(empty)) for _ in range(config.layers)]
        pairs = config.head_size // 2
        frequencies = config.rope_theta ** (-np.arange(pairs) / pairs)
        if config.rope_scaling:
            frequencies = config.rope_scaling.apply(frequencies)
        angles = np.outer(np.arange(capacity), frequencies / weights.slowing)
        self._tables = np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)
        self._logits: dict[sl.Graph, sl.Value] = {}
        self.prefill = self._build(sl.Graph(device), weights, "T")
        self.decode = self._build(sl.Graph(device), weights, 1)

    def step(self, tokens: Sequence[int]) -> int:
        """Add tokens to the sequence, and give the likeliest one to follow."""
        return int(self._run(tokens, with_logits=False)["token"].item())

    def logits(self, tokens: Sequence[int]) -> np.ndarray:
        """Add tokens to the sequence, and give the logit of each one that could follow."""
        return self._run(tokens, with_logits=True)["logits"].reshape(-1).astype(np.float32)

    def generate(
        self, tokens: Sequence[int], choose: Callable[[np.ndarray], int] | None = None
    ) -> Iterator[int]:
        """What follows these tokens, until the cache is full. The latest is not yet in it.

        `choose` picks each token by the logits. Without it, the device picks the likeliest.
        """
        while True:
            yield (token := choose(self.logits(tokens)) if choose else self.step(tokens))
            if self.length == self.capacity:
                return
            tokens = [token]

    def _run(self, tokens: Sequence[int], *, with_logits: bool) -> dict[str, np.ndarray]:
        if not 0 < len(tokens) <= (room := self.capacity - self.length):
            raise sl.Error(f"the cache has room for {room} more tokens, not {len(tokens)}")
        if min(tokens) < 0 or max(tokens) >= self.config.vocabulary:
            raise sl.Error(f"tokens must be from 0 to {self.config.vocabulary - 1}")
        graph = self.decode if len(tokens) == 1 else self.prefill
        feeds = {
            "tokens": np.array([tokens], np.int32),
            "position": np.array([self.length], np.int32),
        }
        results = graph.run(feeds, read={"logits": self._logits[graph]} if with_logits else None)
        self.length += len(tokens)
        return results

    def _build(self, graph: sl.Graph, parameters: Parameters, count: int | str) -> sl.Graph:
        config = self.config
        tokens = graph.input("tokens", (1, count), "i32")
        # As a tensor, the position changes nothing that is encoded.
        position = graph.input("position", (1,), "i32")
        length = tokens.shape[1]
        cos, sin = map(graph.weight, self._tables)
        # The stream, and with it the queries, keys and values, are smaller by HEADROOM.
        epsilon, scale = config.epsilon / HEADROOM**2, HEADROOM**2 / config.head_size**0.5

        def norm(x: sl.Value, weight: np.ndarray) -> sl.Value:
            return ops.rms_norm(x, graph.weight(weight), epsilon=epsilon)

        x = ops.mul(parameters.embedding.look_up(graph, tokens, cos.dtype), 1 / HEADROOM)
        for layer, cache in zip(parameters.layers, self._caches, strict=True):
            k, v = map(graph.state, cache)
            qkv = layer.qkv.apply(graph, norm(x, layer.attention_norm), layer.qkv_bias)
            qkv = ops.reshape(qkv, (1, length, -1, config.head_size))
            if layer.head_norms is not None:
                is_value = np.arange(len(layer.head_norms)) >= config.heads + config.kv_heads
                normed = ops.mul(ops.rms_norm(qkv, epsilon=epsilon), graph.weight(layer.head_norms))
                qkv = ops.where(graph.weight(is_value[:, None]), qkv, normed)
            q = ops.rotary_qkv(qkv, cos, sin, k, v, position, interleaved=config.interleaved)
            mixed = ops.attention(
                q, k, v, position=position, heads_first=False, causal=True, scale=scale
            )
            # The graph fuses each of these sums into its product.
            x = ops.add(layer.out.apply(graph, ops.reshape(mixed, (1, length, -1))), x)
            gate_up = layer.gate_up.apply(graph, norm(x, layer.mlp_norm))
            x = ops.add(layer.down.apply(graph, ops.swiglu(gate_up, scale=1 / HEADROOM)), x)
        if count != 1:
            x = ops.slice(x, [length - 1], [length], axes=[1])
        self._logits[graph] = parameters.head.apply(graph, norm(x, parameters.norm))
        graph.output("token", ops.argmax(self._logits[graph]))
        return graph
