"""The ops of `searches` as PyTorch does them, in the manner of `torch_forms`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Form = Callable[..., Any]


def _scatter(call: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    op = torch.index_add if call.reduction == "add" else torch.index_copy
    return op(x, call.axis, indices, updates)


def _scatter_elements(call: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    op: Form = torch.scatter_add if call.reduction == "add" else torch.scatter
    result: Tensor = op(x, call.axis, indices, updates)
    return result


def _last_wins(call: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """PyTorch lets any of several updates to one place win."""
    if indices.shape != updates.shape:
        indices = indices.view(-1, *[1] * (x.ndim - 1 - call.axis)).expand(updates.shape)
    if call.reduction == "add":
        return x.scatter_add(call.axis, indices, updates)
    numbers = torch.arange(updates.numel(), device=x.device).view(updates.shape)
    winners = torch.full_like(x, -1, dtype=torch.int64)
    winners.scatter_reduce_(call.axis, indices, numbers, "amax")
    return torch.where(winners < 0, x, updates.flatten()[winners])


def _stable_topk(call: Any, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(part[..., : call.k] for part in (x + 0).sort(descending=True, stable=True))


def _grid_sample(call: Any, x: Tensor, places: Tensor) -> Tensor:
    return functional.grid_sample(x, places, f"bi{call.mode}", align_corners=False)


def _max_pool_indices(call: Any, x: Tensor) -> Tensor:
    indices: Tensor = functional.max_pool2d_with_indices(
        x[:, :, 0], call.window[1:], call.stride[1:]
    )[1]
    return indices


def _flat_indices(call: Any, x: Tensor) -> Tensor:
    planes = torch.arange(call.N * call.C, device=x.device).view(call.N, call.C, 1, 1)
    return _max_pool_indices(call, x) + planes * call.H * call.W


def _dft(call: Any, x: Tensor) -> Any:
    signal = torch.view_as_complex(x)
    return torch.fft.irfft(signal) if call.inverse else torch.view_as_real(torch.fft.fft(signal))


def _stft(call: Any, x: Tensor, window: Tensor) -> Tensor:
    frames = x[..., 0].unfold(-1, call.length, call.step)
    return torch.view_as_real(torch.fft.rfft(frames * window))


def _layer(kind: Form) -> Form:
    """cuDNN cannot start from the input's product, so it gets a very narrow input."""

    def prepare(call: Any, x: Tensor, *_: Tensor | None) -> list[Any]:
        layer = kind(8, call.H, bidirectional=call.D == 2, device=x.device, dtype=x.dtype)
        return [layer.eval(), x[:, :, 0, :8].contiguous()]

    return prepare


def _long_indices(_: Any, x: Tensor, indices: Tensor, *rest: Tensor) -> list[Tensor]:
    return [x, indices.long(), *rest]


_LAYERS = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "rnn": torch.nn.RNN}
FORMS: dict[str, Form] = {
    "topk": lambda call, x: x.topk(call.k),
    "nonzero": lambda _, x: x.flatten().nonzero_static(size=x.numel()),
    "gather_elements": lambda call, x, indices: x.gather(call.axis, indices),
    "scatter": _scatter,
    "scatter_elements": _scatter_elements,
    "grid_sample": _grid_sample,
    "max_pool_indices": _max_pool_indices,
    "col2im": lambda call, x: functional.fold(
        x.flatten(1, 2), call.size[1:], call.window[1:], stride=call.stride[1:]
    ),
    "dft": _dft,
    "stft": _stft,
    "random_uniform": lambda call, state: torch.rand(call.shape, device=state.device),
    "random_normal": lambda call, state: torch.randn(call.shape, device=state.device),
    **dict.fromkeys(_LAYERS, lambda _, layer, x: layer(x)),
}
PREPARATIONS: dict[str, Form] = {
    **dict.fromkeys(["gather_elements", "scatter", "scatter_elements"], _long_indices),
    **{name: _layer(kind) for name, kind in _LAYERS.items()},
    "grid_sample": lambda _, x, places: [x, places.to(x.dtype)],
}
#: Where the timed form does not give our results, one that does, or None for the NumPy reference.
ANSWERS: dict[str, Form | None] = {
    "topk": _stable_topk,
    "scatter": _last_wins,
    "scatter_elements": _last_wins,
    "max_pool_indices": _flat_indices,
    **dict.fromkeys([*_LAYERS, "nonzero", "random_uniform", "random_normal"]),
}
