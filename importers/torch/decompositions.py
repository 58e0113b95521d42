"""Rewrites of ATen ops before they are exported.

The exporter has no ONNX form of the fast paths that `nn.MultiheadAttention` and
`nn.TransformerEncoderLayer` take in inference, and it misreads a few other calls. Those are
decomposed. A decomposition that gives `NotImplemented` leaves its call as it is.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import pi, prod
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional

from shaderloom.runtime.errors import Error

aten = torch.ops.aten

_FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default
_VIEWS = (aten.view.default, aten._unsafe_view.default)
_PRODUCTS = (aten.addmm.default, aten.mm.default)
#: The exporter takes these to use running statistics, even where they use the batch's.
_BATCH_STATISTICS = [
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._batch_norm_with_update,
    aten._batch_norm_with_update_functional,
]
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


def _grouped_attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **named: Any) -> Any:
    if key.shape[1] == query.shape[1]:
        return NotImplemented
    group = query.shape[1] // key.shape[1]
    key, value = (x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (key, value))
    return _FLASH(query, key, value, *args, **named)


def _pool_with_divisor(
    pool: Any,
    axes: int,
    x: Tensor,
    window: list[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is None:
        return NotImplemented
    if ceil_mode:
        raise Error(f"{pool}: `divisor_override` with `ceil_mode` is not supported")
    area = prod(window * (axes // len(window)))
    return pool(x, window, stride, padding) * (area / divisor_override)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporter's form gives -pi for pi, and 0 for NaN and where both are infinite."""
    dtype = (y / x).dtype
    y, x = y.to(dtype), x.to(dtype)
    slope = torch.where(y.abs() == x.abs(), (y != 0).to(dtype), (y / x).abs())
    angle = torch.where((x < 0) | (1 / x < 0), pi - slope.atan(), slope.atan())
    return torch.where((y < 0) | (1 / y < 0), -angle, angle)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.atan2.default: _atan2,
    _FLASH: _grouped_attention,
    aten.avg_pool2d.default: partial(_pool_with_divisor, aten.avg_pool2d, 2),
    aten.avg_pool3d.default: partial(_pool_with_divisor, aten.avg_pool3d, 3),
    **get_decompositions(_BATCH_STATISTICS),
}


def rewrite(module: GraphModule) -> None:
    _restore_linears(module.graph)
    _zero_masked_rows(module.graph)
    module.graph.eliminate_dead_code()
    module.recompile()


def _zero_masked_rows(graph: Graph) -> None:
    """Attention gives 0 for a query that may see no key, where the exporter's form gives NaN."""
    for call in graph.find_nodes(op="call_function", target=_FLASH):
        masked = call.kwargs.get("attn_mask") is not None
        for result in [user for user in call.users if masked and user.args[1] == 0]:
            readers = list(result.users)
            with graph.inserting_before(result.next):
                hidden = graph.call_function(aten.isnan.default, (result,))
                safe = graph.call_function(aten.where.ScalarSelf, (hidden, 0.0, result))
            safe.meta["val"] = result.meta["val"]
            for reader in readers:
                reader.replace_input_with(result, safe)


def _restore_linears(graph: Graph) -> None:
    """Undo the views that AOTAutograd puts around a linear layer, which would hinder fusion."""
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
