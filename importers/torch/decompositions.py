"""Rewrites of ATen ops before they are exported.

In inference, `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` take fast paths that the
exporter has no ONNX form of, so those are decomposed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional

aten = torch.ops.aten

_VIEWS = (aten.view.default, aten._unsafe_view.default)
_PRODUCTS = (aten.addmm.default, aten.mm.default)
_PADDING = 1  # the type of a mask that has a row of keys for each sequence


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*p).unflatten(-1, (heads, -1)).transpose(1, 2) for p in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    scale_1: Tensor,
    shift_1: Tensor,
    scale_2: Tensor,
    shift_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(x, x, x, width, heads, *weights, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, up_weight, up_bias)
        return functional.linear(
            functional.gelu(x) if use_gelu else x.relu(), down_weight, down_bias
        )

    for block, scale, shift in ((attend, scale_1, shift_1), (feed_forward, scale_2, shift_2)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, epsilon)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}


def restore_linears(module: GraphModule) -> None:
    """Undo the views that AOTAutograd puts around a linear layer, which would hinder fusion."""
    graph = module.graph
    for view in list(graph.nodes):
        if view.target not in _VIEWS or view.args[0].target not in _PRODUCTS:
            continue
        product = view.args[0]
        *bias, rows, turned = product.args
        if product.kwargs or rows.target not in _VIEWS or turned.target is not aten.t.default:
            continue
        x, weight = rows.args[0], turned.args[0]
        shape, inner, outer = (each.meta["val"].shape for each in (x, rows, view))
        same = sym_eq((shape[:-1], shape[-1:]), (outer[:-1], inner[-1:]))
        if statically_known_true(same) and all(each.meta["val"].ndim == 1 for each in bias):
            view.target, view.args = aten.linear.default, (x, weight, *bias)
    graph.eliminate_dead_code()
    module.recompile()
