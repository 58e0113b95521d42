"""ONNX Runtime's own attention and rotary ops."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .heads import as_past, each_element, extend
from .model import Node
from .ops_attention import additive, attend, join_heads, split_heads, turn
from .table import Flag, maps
from .terms import INT64, Context, Term, cast, value_of

_FILTER = -10000.0  # what a padding mask adds to the scores that it hides, by default


def _refuse(**inputs: Any) -> None:
    if given := [f"`{name}`" for name, term in inputs.items() if term]:
        raise Error(f"the input {' and '.join(given)} is not supported")


def _columns(x: Value, widths: Sequence[Any]) -> list[Value]:
    bounds = pairwise(accumulate(widths, initial=0))
    return [ops.slice(x, [start], [end], axes=[-1]) for start, end in bounds]


def _counting(context: Context, count: Any) -> Value:
    return context.upload(context.graph.host(np.arange, count), INT64, (count,))


def _places(context: Context, start: Value, tokens: Any) -> Value:
    """[B, T]: each token's place, from that of the first."""
    return ops.add(ops.reshape(start, [-1, 1]), _counting(context, tokens))


@maps("com.microsoft.RotaryEmbedding")
def _rotary_embedding(
    x: Term,
    position_ids: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Value:
    context, heads, ids = x.context, x.value, position_ids.value
    if x.rank == 3:
        heads = split_heads(context, heads, num_heads or x.shape[2] // (2 * cos.shape[-1]))
    if position_ids.rank < 2:
        ids = context.once(_places, context, ids, heads.shape[2])
    y = turn(context, heads, cos.value, sin.value, ids, bool(interleaved), rotary_embedding_dim)
    return join_heads(context, y) if x.rank == 3 else y


@maps("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    query: Term,
    key: Term | None,
    value: Term | None,
    past_key: Term | None,
    past_value: Term | None,
    last_places: Term,
    total: Term,
    cos: Term | None = None,
    sin: Term | None = None,
    position_ids: Term | None = None,
    attention_bias: Term | None = None,
    *others: Term | None,
    causal: Literal[1] = 1,
    do_rotary: Flag = 0,
    k_quant_type: Literal["NONE"] = "NONE",
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    qk_output: Literal[0] = 0,
    rotary_interleaved: Flag = 0,
    scale: float = 0.0,
    sliding_window_cache: Literal[0] = 0,
    smooth_softmax: Literal[-1, 0] = 0,
    softcap: float = 0.0,
    v_quant_type: Literal["NONE"] = "NONE",
) -> list[Value]:
    names = "head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"
    _refuse(**dict(zip(names, others, strict=False)))
    if bool(key) != bool(value) or bool(past_key) != bool(past_value):
        raise Error("keys and values go together, whether new or past")
    context, counts = query.context, (num_heads, kv_num_heads, kv_num_heads)
    past = [term for term in (past_key, past_value) if term]
    caches = [term.unrounded for term in past if term.unrounded._state]
    dtype = caches[0].dtype if caches else query.value.dtype
    parts = [term.stored_as(dtype) for term in (query, key, value) if term]
    if not key:
        parts = _columns(parts[0], [query.shape[2] // sum(counts) * count for count in counts])
    q, k, v = (split_heads(context, *pair) for pair in zip(parts, counts, strict=True))
    tokens = q.shape[2]
    position = context.once(_first_places, last_places.value, tokens)
    settings: dict[str, Any] = {}
    if do_rotary:
        if not cos or not sin:
            raise Error("`do_rotary` needs `cos_cache` and `sin_cache`")
        ids = context.once(_places, context, position, tokens)
        if position_ids:
            ids = context.once(_given_places, context, position_ids.value, total.item)
        settings["interleaved"] = interleaved = bool(rotary_interleaved)
        for name, table in (("cos", cos), ("sin", sin)):
            rows = context.once(ops.checked_gather, table.stored_as(dtype), ids)
            settings[name] = each_element(context, rows, interleaved)
    if caches:
        q, k, v = extend(context, q, k, v, (), **settings)
        ops.append_kv(k, v, caches[0], caches[1], position)
        k, v = caches
    else:
        length = context.size(max, total.item, past[0].shape[2] if past else 0)
        settings |= {"position": position, "length": length}
        q, k, v = extend(context, q, k, v, [*map(as_past, past)], **settings)
    mask = additive(context, attention_bias.unrounded, q) if attention_bias else None
    window = local_window_size - 1 if local_window_size > 0 else -1, -1
    scoring: dict[str, Any] = {"scale": scale, "softcap": softcap, "window": window}
    y = ops.attention(q, k, v, mask, position=position, causal=True, **scoring)
    return [join_heads(context, y), k, v]


def _given_places(context: Context, ids: Value, total: Any) -> Value:
    """A first prompt counts on from its first id, and ignores the others."""
    tokens = ids.shape[1]
    is_first = context.graph.tensor(context.graph.host(np.equal, tokens, total), "bool", ())
    return ops.where(is_first, _places(context, ops.slice(ids, [0, 0], [1, 1]), tokens), ids)


def _first_places(last: Value, tokens: Any) -> Value:
    """Where each batch's new tokens start. A prompt that is padded on the right starts at 0."""
    return ops.maximum(ops.sub(ops.flatten(last), tokens - 1), 0)


@maps("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    padding: Term | None = None,
    attention_bias: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    past_sequence_length: Term | None = None,
    cache_indirection: Term | None = None,
    *,
    mask_filter_value: float = _FILTER,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Flag = 0,
) -> list[Value]:
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    context, parts = query.context, []
    for term in filter(None, (query, key, value)):
        if term.rank == 5:  # [B, T, H, 2 or 3, D]
            each = (ops.slice(term.value, [i], [i + 1], axes=[3]) for i in range(term.shape[3]))
            parts += [ops.flatten(part, start=2) for part in each]
        else:
            parts.append(term.value)
    if len(parts) != 3 or bool(past_key) != bool(past_value):
        raise Error("it needs queries, keys and values, and either both pasts or neither")
    if bias:
        width = parts[0].shape[2]
        biases = _columns(bias.value, [width, width, bias.shape[0] - 2 * width])
        # Keys and values that are split into heads already have had their bias.
        parts = [x if x.rank == 4 else ops.add(x, b) for x, b in zip(parts, biases, strict=True)]
    heads = [x if x.rank == 4 else split_heads(context, x, num_heads) for x in parts]
    past = [as_past(term) for term in (past_key, past_value) if term]
    masks = padding, attention_bias
    return _attend(context, heads, past, masks, mask_filter_value, scale, unidirectional)


@maps("com.microsoft.Attention")
def _attention(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    padding: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    past_sequence_length: Term | None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _FILTER,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    node: Node,
) -> list[Value]:
    _refuse(past_sequence_length=past_sequence_length)
    context, qkv = x.context, ops.matmul(x.value, weights.value, value_of(bias))
    parts = _columns(qkv, qkv_hidden_sizes or [weights.shape[1] // 3] * 3)
    heads = [split_heads(context, part, num_heads) for part in parts]
    halves = [ops.slice(past.value, [i], [i + 1]) for i in range(2)] if past else []
    caches, masks = [ops.squeeze(half, axes=[0]) for half in halves], (padding, attention_bias)
    y, *present = _attend(context, heads, caches, masks, mask_filter_value, scale, unidirectional)
    if len(node.outputs) == 1:
        return [y]
    return [y, ops.concat([ops.unsqueeze(each, [0]) for each in present])]


def _attend(
    context: Context,
    heads: Sequence[Value],
    past: Sequence[Value],
    masks: tuple[Term | None, Term | None],
    hidden: float,
    scale: float,
    unidirectional: int,
) -> list[Value]:
    """The result as [B, T, H * E], and all the keys and values."""
    q, k, v = extend(context, heads[0], heads[1], heads[2], past) if past else heads
    padding, bias = masks
    mask = additive(context, bias.unrounded, q) if bias else None
    if padding:
        added = context.once(_padding, context, padding.value, q.shape[0], k.shape[2], hidden)
        mask = added if mask is None else ops.add(added, cast(mask, "f32"))
    settings: dict[str, Any] = {"mask": mask, "scale": scale}
    if unidirectional:
        before = past[0].shape[2] if past else 0
        offset = context.size(_causal_offset, q.shape[2], k.shape[2], before)
        settings |= {"causal": True, "offset": offset}
    return [join_heads(context, attend(context, q, k, v, **settings)), k, v]


def _causal_offset(tokens: int, keys: int, past: int) -> int:
    """A lone query sees every key."""
    return keys if tokens == 1 else past


def _padding(context: Context, mask: Value, batch: Any, keys: Any, hidden: float) -> Value:
    """What is added to the scores, from a flag for each key or from where each batch's keys end."""
    if mask.rank in (2, 3):
        keep = ops.greater(ops.unsqueeze(mask, [1, 2] if mask.rank == 2 else [1]), 0)
    elif mask.rank == 1:
        # The ends may be followed by as many starts.
        padded = ops.pad(mask, [0, context.size(_missing_starts, mask.shape[0], batch)])
        bounds = ops.reshape(padded, [2, batch, 1, 1, 1])
        end, start = (ops.squeeze(ops.slice(bounds, [i], [i + 1]), axes=[0]) for i in range(2))
        places = _counting(context, keys)
        keep = ops.logical_and(ops.less(places, end), ops.greater_equal(places, start))
    else:
        raise Error(f"a padding mask of rank {mask.rank} is not supported, only 1, 2 or 3")
    return ops.where(keep, 0.0, hidden)


def _missing_starts(length: int, batch: int) -> int:
    if length not in (batch, 2 * batch):
        raise Error(f"a padding mask for {batch} batches must hold that many ends, or starts too")
    return 2 * batch - length
