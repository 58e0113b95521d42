"""LSTM, GRU and RNN. One product takes the input of every step, and one call the steps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value
from shaderloom.runtime.graph.symbols import Symbol

from .model import Node
from .ops_indexing import filled
from .table import Flag, maps
from .terms import Term, cast

Layer = Callable[..., tuple[Value, Value]]

#: For each op, its gates, and the default for each of its activations.
_KINDS = {
    "LSTM": (4, {"gate": "Sigmoid", "candidate": "Tanh", "output": "Tanh"}),
    "GRU": (3, {"gate": "Sigmoid", "candidate": "Tanh"}),
    "RNN": (1, {"candidate": "Tanh"}),
}
_ROLES = ("gate", "candidate", "output")
#: Our word for each activation, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "affine": ("affine", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "relu": ("relu", ()),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "sigmoid": ("sigmoid", ()),
    "softplus": ("softplus", ()),
    "softsign": ("softsign", ()),
    "tanh": ("tanh", ()),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
}


@maps(*_KINDS)
def _recurrent(
    x: Term,
    weights: Term,
    recurrence: Term,
    biases: Term | None = None,
    lengths: Term | None = None,
    hidden: Term | None = None,
    cell: Term | None = None,
    peepholes: Term | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
    linear_before_reset: int = 0,
    node: Node,
) -> list[Value]:
    context, (gates, _), size = x.context, _KINDS[node.op], recurrence.shape[-1]
    directions = 2 if direction == "bidirectional" else 1
    if hidden_size not in (None, size) and not isinstance(size, Symbol):
        raise Error(f"`hidden_size` is {hidden_size}, and the weights are for {size}")
    if clip is not None and not clip > 0:
        raise Error("`clip` must be above 0")

    def time_first(value: Value) -> Value:
        return context.permute(value, [1, 0, 2]) if layout else value

    source = time_first(x.value)
    steps, batch = source.shape[:2]
    # The operands that have a part for each direction, along their first axis.
    parts = {"recurrence": recurrence.value}
    inputs = ops.matmul(source, ops.flatten(weights.value, end=1), transpose_b=True)
    if biases:
        halves = ops.reshape(biases.value, [directions, 2, gates * size])
        bias = ops.sum(halves, axes=[1])
        if linear_before_reset:  # the last of the hidden values' biases is reset with its product
            parts["bias"] = ops.slice(biases.value, [5 * size], [6 * size], axes=[1])
            early = ops.pad(ops.slice(biases.value, [0], [5 * size], axes=[1]), [0, 0, 0, size])
            bias = ops.sum(ops.reshape(early, halves.shape), axes=[1])
        inputs = ops.add(inputs, ops.flatten(bias))
    inputs = ops.reshape(inputs, [steps, batch, directions, gates * size])
    if peepholes:
        parts["peepholes"] = ops.reshape(peepholes.value, [directions, 3, size])

    given = [hidden, cell] if node.op == "LSTM" else [hidden]
    initial = None
    if any(given):
        zeros = partial(filled, context, 0, "f32", [directions, batch, size])
        states = [time_first(cast(each.unrounded, "f32")) if each else zeros() for each in given]
        stacked = [ops.unsqueeze(each, [0]) for each in states]
        initial = ops.concat(stacked) if len(stacked) > 1 else stacked[0]

    layers: dict[str, Layer] = {
        "LSTM": partial(ops.lstm, coupled=bool(input_forget)),
        "GRU": partial(ops.gru, reset_after=bool(linear_before_reset)),
        "RNN": ops.rnn,
    }
    layer = partial(layers[node.op], clip=clip or 0.0, lengths=lengths and lengths.value)
    settings = _settings(node.op, directions, activations, activation_alpha, activation_beta)
    if settings[0] == settings[-1]:
        settings = settings[:1]

    def run(index: int) -> tuple[Value, Value]:
        def own(value: Value, axis: int) -> Value:
            whole = len(settings) == 1
            return value if whole else ops.slice(value, [index], [index + 1], axes=[axis])

        return layer(
            own(inputs, 2),
            initial=initial and own(initial, 1),
            reverse=direction == "reverse" or index == 1,
            **{name: own(value, 0) for name, value in parts.items()},
            **settings[index],
        )

    results = zip(*map(run, range(len(settings))), strict=True)
    y, last = (ops.concat(list(each), axis=1) if each[1:] else each[0] for each in results)
    finals = (ops.squeeze(ops.slice(last, [i], [i + 1]), axes=[0]) for i in range(len(given)))
    return [
        context.permute(y, [2, 0, 1, 3]) if layout else y,
        *(time_first(cast(each, y.dtype)) for each in finals),
    ]


def _settings(
    op: str, directions: int, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[dict[str, Any]]:
    """The attrs of each direction's activations. Each takes the next parameters that it needs."""
    roles = _KINDS[op][1]
    names = names or [*roles.values()] * directions
    if len(names) not in (len(roles) * directions, len(roles) * 2):
        raise Error(f"`activations` must name {len(roles)} for each direction")
    pending, parameters = iter(names), {"alpha": iter(alphas), "beta": iter(betas)}
    settings: list[dict[str, Any]] = [
        {"alpha": [1.0] * 3, "beta": [0.0] * 3} for _ in range(directions)
    ]
    for attrs in settings:
        for role, name in zip(roles, pending, strict=False):
            if name.lower() not in _ACTIVATIONS:
                raise Error(f"the activation {name} is not supported")
            attrs[role], defaults = _ACTIVATIONS[name.lower()]
            for (parameter, values), default in zip(parameters.items(), defaults, strict=False):
                attrs[parameter][_ROLES.index(role)] = next(values, default)
    return settings
