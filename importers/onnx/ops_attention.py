"""Attention and rotary embedding."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any, Literal

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .heads import SWAP, as_past, each_element, extend, operands
from .matching import peeled
from .model import Node
from .table import Flag, maps
from .terms import Context, Rotation, Term, cast, expand, value_of


def attend(
    context: Context, q: Value, k: Value, v: Value, sizes: Sequence[Any] = (), **settings: Any
) -> Value:
    """Attention on [B, H, T, D], which runs on [B, T, H, D] where that saves permutes.

    `sizes` is the [B, H, T] that the operands broadcast to, if not their own.
    """
    heads_first = sum(x in context.permuted and context.undoes(x, SWAP) for x in (q, k, v)) < 2
    order = range(4) if heads_first else SWAP
    sizes = [*sizes, 1] if sizes else [1] * 4
    q = _broadcast(context.permute(q, order), [sizes[axis] for axis in order])
    sizes[2] = 1
    k, v = (_broadcast(context.permute(x, order), [sizes[a] for a in order]) for x in (k, v))
    return context.permute(ops.attention(q, k, v, heads_first=heads_first, **settings), order)


def _broadcast(x: Value, sizes: Sequence[Any]) -> Value:
    """`x` with those of its dynamic sizes that turn out to be 1 grown to `sizes`, at a resize."""
    pairs = zip(x.shape, sizes, strict=True)
    grown = [size if isinstance(own, Symbol) and size is not own else 1 for own, size in pairs]
    return x if all(size == 1 for size in grown) else expand(x, grown, 4)


def additive(context: Context, mask: Value, q: Value) -> Value:
    """A mask in a dtype that the op reads: that of `q`, or f32."""
    return mask if mask.dtype == q.dtype else context.cast(mask, "f32")


def _heads(x: Term, count: int | None, name: str) -> Value:
    """[B, H, T, D], from that or from [B, T, H * D]."""
    if x.rank == 4:
        if isinstance(x.shape[1], int) and count and count != x.shape[1]:
            raise Error(f"`{name}` is {count}, and `{x.name}` has {x.shape[1]} heads")
        return x.value
    if x.rank != 3 or not count:
        raise Error(f"`{x.name}` must have rank 4, or rank 3 with `{name}`")
    return split_heads(x.context, x.value, count)


def split_heads(context: Context, x: Value, count: Any) -> Value:
    """[B, H, T, D], from [B, T, H * D]."""
    if x in context.joined and context.joined[x].shape[1] == count:
        return context.joined[x]
    batch, tokens, width = x.shape
    return context.permute(ops.reshape(x, [batch, tokens, count, width // count]), SWAP)


def join_heads(context: Context, heads: Value) -> Value:
    """[B, T, H * D], from [B, H, T, D]."""
    y = ops.flatten(context.permute(heads, SWAP), start=2)
    context.joined[y] = heads
    return y


def _as_given(x: Term, y: Value) -> Value:
    return y if x.rank == 4 else join_heads(x.context, y)


@maps("Attention")
def _attention(
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: Literal[1, 10, 11, 16] = 1,  # f32 stands for f64, as it does after a Cast
    node: Node,
) -> list[Value]:
    context = query.context
    q = _heads(query, q_num_heads, "q_num_heads")
    k, v = (_heads(x, kv_num_heads, "kv_num_heads") for x in (key, value))
    if query.rank == key.rank == value.rank == 4 and len(node.outputs) == 1 and not past_key:
        q, k, v = operands(*(peeled(x, scales=False)[::2] for x in (query, key, value)))
    window = left_window_size, right_window_size
    settings: dict[str, Any] = {"causal": bool(is_causal), "window": window}
    if past_key and past_value and not lengths:
        q, k, v = extend(context, q, k, v, [as_past(past_key), as_past(past_value)])
        settings["offset"] = past_key.shape[2]
    elif past_key or past_value:
        raise Error("`past_key` and `past_value` go together, and without `nonpad_kv_seqlen`")
    elif lengths:
        settings |= {"position": lengths.value, "offset": -q.shape[2]}
    if mask and mask.dtype.kind == "b":
        settings["keep"] = mask.value
    added = additive(context, mask.unrounded, q) if mask and "keep" not in settings else None
    if scale == 0:  # which the op takes for its default
        q = ops.mul(q, 0.0)
    scoring: dict[str, Any] = {"mask": added, "scale": scale or 0.0, "softcap": softcap}
    y = attend(context, q, k, cast(v, q.dtype), **settings, **scoring)
    results = [_as_given(query, y), k, v]
    if len(node.outputs) > 3:
        weigh = partial(ops.attention, **settings)
        results.append(_scores(context, q, k, weigh, qk_matmul_output_mode, **scoring))
    return results


def _scores(
    context: Context, q: Value, k: Value, weigh: Callable[..., Value], stage: int, **scoring: Any
) -> Value:
    """The scores, which the fused op never stores: raw, capped, masked or after softmax."""
    (batch, heads, tokens, size), (_, groups, keys, _) = q.shape, k.shape
    # Attention to an identity matrix gives the weights themselves.
    ones = ops.expand(context.graph.weight(1.0, dtype=q.dtype), [batch, groups, keys, keys])
    identity = ops.trilu(ops.trilu(ones), upper=False)
    if stage == 3:
        return weigh(q, k, identity, **scoring)
    shared = ops.reshape(cast(q, "f32"), [batch, groups, heads // groups * tokens, size])
    scores = ops.matmul(shared, cast(k, "f32"), transpose_b=True)
    scores = ops.mul(
        ops.reshape(scores, [batch, heads, tokens, keys]), scoring["scale"] or size**-0.5
    )
    if stage > 0 and (cap := scoring["softcap"]):
        scores = ops.mul(ops.tanh(ops.div(scores, cap)), cap)
    if stage == 2:
        if (mask := scoring["mask"]) is not None:
            if mask.rank and mask.shape[-1] not in (1, keys):
                pads = [0] * (2 * mask.rank - 1) + [keys - mask.shape[-1]]
                mask = ops.sub(ops.pad(mask, pads), _past(mask, pads))
            scores = ops.add(scores, cast(mask, "f32"))
        visible = ops.greater(weigh(ops.mul(q, 0.0), k, identity), 0.0)
        scores = ops.where(visible, scores, -inf)
    return scores if context.uses else cast(scores, q.dtype)


def _past(mask: Value, pads: list[Any]) -> Value:
    """Infinity at the keys that a short mask does not reach, and 0 at the others."""
    covered = ops.pad(ops.equal(mask, mask), pads)
    return cast(ops.where(covered, 0.0, inf), mask.dtype)


@maps("RotaryEmbedding")
def _rotary_embedding(
    x: Term,
    cos: Term,
    sin: Term,
    position_ids: Term | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = _heads(x, num_heads, "num_heads")
    tables = cos.value, sin.value, value_of(position_ids)
    return _as_given(x, turn(x.context, heads, *tables, bool(interleaved), rotary_embedding_dim))


def turn(
    context: Context,
    x: Value,
    cos: Value,
    sin: Value,
    ids: Value | None,
    interleaved: bool,
    width: int = 0,
) -> Value:
    """Rotary embedding of the first `width` elements of [B, H, T, D], by tables for its pairs."""
    pairs = (width or x.shape[3]) // 2
    if cos.shape[-1] != pairs:
        end = context.graph.host(_pairs, cos.shape[-1], pairs)
        cos, sin = (context.once(_columns, table, end) for table in (cos, sin))
    op = partial(ops.rotary_embedding, interleaved=interleaved)
    if not context.undoes(x, SWAP):
        return op(x, cos, sin, ids)
    x = context.permute(x, SWAP)
    y = op(x, cos, sin, ids, heads_first=False)
    if ids is not None and cos.rank == 2:
        cos, sin = (context.once(_rows, table, ids) for table in (cos, sin))
    elif ids is not None or cos.rank != 3 or cos.shape[1] != x.shape[1]:
        return context.permute(y, SWAP)
    cos, sin = (each_element(context, table, interleaved) for table in (cos, sin))
    context.rotations[y] = Rotation(x, cos, sin, interleaved)
    return context.permute(y, SWAP)


def _columns(table: Value, end: Any) -> Value:
    return ops.slice(table, [0], [end], axes=[-1])


def _rows(table: Value, ids: Value) -> Value:
    return ops.checked_gather(table, ids)


def _pairs(width: int, pairs: int) -> int:
    if width < pairs:
        raise Error(f"the tables have {width} columns, and {pairs} pairs are to be turned")
    return pairs
