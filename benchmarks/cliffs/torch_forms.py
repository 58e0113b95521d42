"""Each op as PyTorch does it. A form takes the call's attrs and dimensions, then its tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shaderloom.templates.quantized import gguf_reference
from shaderloom.templates.quantized.reference import dequantize_nbits

from . import torch_searches

Form = Callable[..., Tensor]

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i32": torch.int32,
    "u32": torch.uint32,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
_SAME_NAME = """
    abs add ceil cos div erf exp floor fmod greater greater_equal less less_equal log logical_and
    logical_not logical_or maximum minimum mul neg not_equal pow reciprocal relu round rsqrt sigmoid
    sin sqrt sub tanh where acos acosh asin asinh atan atanh cosh expm1 log1p sinh tan
"""


def _plain(function: Form) -> Form:
    return lambda _, *tensors: function(*tensors)


def _copied(view: Tensor) -> Tensor:
    return view.clone(memory_format=torch.contiguous_format)


def _reduction(function: Form) -> Form:
    return lambda call, x: function(x, list(call.axes) or list(range(x.ndim)))


def _slice(call: Any, x: Tensor) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(call.axes, call.starts, call.ends, call.steps, strict=True):
        index[axis] = slice(*bounds)
    return _copied(x[tuple(index)])


def _pad(call: Any, x: Tensor) -> Tensor:
    pads = [call.pads[side + axis] for axis in reversed(range(x.ndim)) for side in (0, x.ndim)]
    if call.mode == "constant":
        return functional.pad(x, pads, value=call.value)
    mode = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[call.mode]
    return functional.pad(x, pads[:4], mode)


def _resize(call: Any, x: Tensor) -> Tensor:
    mode = {"nearest": "nearest-exact", "linear": "bilinear", "cubic": "bicubic"}[call.mode]
    return functional.interpolate(x, tuple(call.size), mode=mode, antialias=bool(call.antialias))


def _to_layout(call: Any, x: Tensor) -> Tensor:
    last = call.to == "channels_last"
    return x.clone(memory_format=torch.channels_last if last else torch.contiguous_format)


def _attention(
    call: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, keep: Tensor | None, *_: None
) -> Tensor:
    shared = q.shape[1] != k.shape[1]
    return functional.scaled_dot_product_attention(
        q, k, v, keep if mask is None else mask, is_causal=bool(call.causal), enable_gqa=shared
    )


def _matmul_integer(_: Any, a: Tensor, b: Tensor) -> Tensor:
    """PyTorch's own needs over 16 rows and sides that are multiples of 8, so others are padded."""
    rows, depth = a.shape
    if rows <= 16 or depth % 8:
        a = functional.pad(a, (0, -depth % 8, 0, max(17 - rows, 0)))
    if depth % 8:
        b = functional.pad(b.mT, (0, -depth % 8)).mT
    return torch._int_mm(a, b)[:rows]


def _swiglu(_: Any, x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return functional.silu(gate) * up


# `prod` is left out, since PyTorch spends seconds compiling it for each shape.
FORMS: dict[str, Form] = {
    **{name: _plain(getattr(torch, name)) for name in _SAME_NAME.split()},
    "equal": _plain(torch.eq),
    "floor_div": _plain(torch.floor_divide),
    "mod": _plain(torch.remainder),
    "gelu": _plain(functional.gelu),
    "softplus": _plain(functional.softplus),
    "silu": _plain(functional.silu),
    "leaky_relu": _plain(functional.leaky_relu),
    "hard_swish": _plain(functional.hardswish),
    "hard_sigmoid": _plain(functional.hardsigmoid),
    "clip": lambda call, x: x.clamp(call.low, call.high),
    "cast": lambda call, x: x.to(DTYPES[call.to]),
    "swiglu": _swiglu,
    "sum": _reduction(lambda x, axes: x.sum(axes, dtype=x.dtype)),
    "vector_norm": _reduction(lambda x, axes: torch.linalg.vector_norm(x, dim=axes)),
    "cumprod": lambda call, x: x.cumprod(call.axis, dtype=x.dtype),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "argmax": lambda call, x: x.argmax(call.axis),
    "argmin": lambda call, x: x.argmin(call.axis),
    "cumsum": lambda call, x: x.cumsum(call.axis, dtype=x.dtype),
    "softmax": lambda call, x: x.softmax(call.axis),
    "log_softmax": lambda call, x: x.log_softmax(call.axis),
    "layer_norm": lambda _, x, scale, bias: functional.layer_norm(x, x.shape[-1:], scale, bias),
    "rms_norm": lambda call, x, scale, _: functional.rms_norm(x, x.shape[-1:], scale, call.epsilon),
    "group_norm": lambda call, x, scale, bias: functional.group_norm(x, call.groups, scale, bias),
    "instance_norm": lambda _, x, scale, bias: functional.instance_norm(x, weight=scale, bias=bias),
    "max_pool2d": lambda call, x: functional.max_pool2d(
        x, call.window, call.stride, call.padding[:2]
    ),
    "avg_pool2d": lambda call, x: functional.avg_pool2d(
        x, call.window, call.stride, call.padding[:2], count_include_pad=False
    ),
    "resize": _resize,
    "to_layout": _to_layout,
    "permute": lambda call, x: _copied(x.permute(call.axes)),
    "slice": _slice,
    "expand": lambda call, x: _copied(x.expand(np.broadcast_shapes(x.shape, call.shape))),
    "as_strided": lambda call, x: _copied(x.as_strided(call.shape, call.steps, call.offset)),
    "concat": lambda call, tensors: torch.cat(tensors, call.axis),
    "gather": lambda call, x, indices: x.index_select(call.axis, indices),
    "pad": _pad,
    "trilu": lambda call, x: x.triu(call.k) if call.upper else x.tril(call.k),
    "oihw_to_ohwi": lambda _, x: _copied(x.permute(0, 2, 3, 1)),
    "matmul": lambda call, a, b, *_: a @ (b.mT if call.transpose_b else b),
    "quantized_matmul": lambda _, a, weight: a @ weight.mT,
    "matmul_nbits": lambda _, a, weight: a @ weight.mT,
    "matmul_integer": _matmul_integer,
    "conv2d": lambda call, x, weight, *_: torch.conv2d(
        x, weight, None, call.stride, call.padding[:2], call.dilation, call.groups
    ),
    "scaled_conv2d": lambda _, x, scale, weight, shift, *__: torch.conv2d(
        torch.addcmul(shift, x, scale).relu_(), weight
    ),
    "conv1d": lambda call, x, weight, *_: torch.conv1d(
        x, weight, None, call.stride, call.padding[0], call.dilation, call.groups
    ),
    "conv3d": lambda call, x, weight, *_: torch.conv3d(
        x, weight, None, call.stride, call.padding[:3], call.dilation, call.groups
    ),
    "conv_transpose2d": lambda call, x, weight, *_: torch.conv_transpose2d(
        x, weight, None, call.stride, call.padding[:2], groups=call.groups
    ),
    "attention": _attention,
    **torch_searches.FORMS,
}
# PyTorch does not check for overflow, so its plain ops stand in.
FORMS |= {f"checked_{name}": form for name, form in FORMS.items()}
FORMS["checked_div"] = lambda _, a, b: a.div(b, rounding_mode="trunc")
FORMS["checked_cast"] = lambda _, x: x.int()


def _unpacked(call: Any, a: Tensor, words: Tensor, scales: Tensor, *_: None) -> list[Tensor]:
    shifts = torch.arange(0, 32, call.bits, dtype=torch.int32, device=words.device)
    codes = (words[..., None] >> shifts & 2**call.bits - 1) - 2 ** (call.bits - 1)
    return [a, (codes.reshape(*scales.shape, -1) * scales[..., None]).flatten(1)]


def _decoded(decode: Callable[..., np.ndarray]) -> Callable[..., list[Tensor]]:
    """PyTorch multiplies by the floats that a packed weight stands for."""

    def prepare(call: Any, a: Tensor, *parts: Tensor | None) -> list[Tensor]:
        arrays = [None if part is None else part.cpu().numpy() for part in parts]
        return [a, torch.from_numpy(decode(call, *arrays)).to(a)]

    return prepare


def _gguf_decoder(name: str) -> Callable[..., np.ndarray]:
    return lambda _, blocks, *rest: gguf_reference.FORMATS[name].dequantize(blocks)


def _filters_last(_: Any, x: Tensor, weight: Tensor, *rest: None) -> list[Tensor]:
    return [x, weight.contiguous(memory_format=torch.channels_last)]


#: What is done to a form's tensors once, outside the timing.
PREPARATIONS: dict[str, Callable[..., list[Tensor]]] = {
    "quantized_matmul": _unpacked,
    **torch_searches.PREPARATIONS,
    "conv2d": _filters_last,
    "conv_transpose2d": _filters_last,
    "matmul_nbits": _decoded(lambda call, *parts: dequantize_nbits(*parts[:3], bits=call.bits)),
    "matmul_integer": lambda _, a, b, *zeros: [a, b.mT.contiguous().mT],
}
for _name in gguf_reference.FORMATS:
    PREPARATIONS[f"matmul_{_name}"] = _decoded(_gguf_decoder(_name))
    FORMS[f"matmul_{_name}"] = FORMS["quantized_matmul"]
