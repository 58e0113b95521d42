"""Inputs that the user binds to device tensors, which each run then updates in place."""

from collections.abc import Mapping

import numpy as np

from shaderloom.runtime.device import Tensor
from shaderloom.runtime.errors import Error

from .model import Model, Node
from .terms import Context, Term


def bind_state(context: Context, model: Model, state: object) -> dict[str, Term]:
    """A term for each input that `state` names."""
    if not isinstance(state, Mapping):
        raise Error(f"`state` maps the names of inputs to device tensors, not {state!r:.60}")
    ports = {port.name: port for port in model.inputs}
    terms: dict[str, Term] = {}
    for name, tensor in state.items():
        where = f"{model.label}: `{name}` cannot be state"
        if name not in ports:
            raise Error(
                f"{where}: the model has no such input\n  fix: name its past keys and values"
            )
        readers = [node for node in model.nodes if name in node.inputs and node.op != "Shape"]
        if len(readers) != 1 or not _updates(readers[0], name, state):
            raise Error(
                f"{where}: only the past keys and values that one GroupQueryAttention alone reads "
                "are updated in place, and the two go together"
                "\n  fix: feed each run the device tensors that the run before it gave"
            )
        if not isinstance(tensor, Tensor) or tensor.dtype not in ("f32", "f16"):
            raise Error(f"{where}: give it an f32 or f16 device tensor, not {tensor!r:.60}")
        if any(tensor is state[other] for other in terms):
            raise Error(f"{where}: its tensor is another input's too\n  fix: give each its own")
        port = ports[name]
        try:
            value = context.graph.state(tensor, port.shape)
        except Error as error:
            raise Error(f"{where}: {error}") from None
        terms[name] = Term(context, name, np.dtype(port.dtype or "f4"), device=value)
    return terms


def _updates(node: Node, name: str, state: Mapping[str, Tensor]) -> bool:
    caches = node.inputs[3:5]
    known = node.op == "com.microsoft.GroupQueryAttention" and not node.mapping
    return known and name in caches and node.inputs.count(name) == 1 and set(caches) <= state.keys()
