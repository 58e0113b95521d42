"""Rewrites of the node list, which need no shapes."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from shaderloom.runtime.formats import Array
from shaderloom.runtime.graph.symbols import freeze

from .files import Deferred, contents
from .model import NEWEST_OPSET, SHORT, Model, Node
from .ordering import schedule, sort_topologically
from .packing import pack_products

#: Two of these differ, although they read the same.
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")
_ORDINARY = 128


def tidy(model: Model) -> Model:
    for rewrite in (
        sort_topologically,
        _merge_repeats,
        _fold_transposes,
        _name_batch_norms,
        _fold_batch_norms,
        pack_products,
        _prune,
        schedule,
    ):
        model = rewrite(model)
    return model


def _merge_repeats(model: Model) -> Model:
    """Drop identities, and nodes that repeat another, as each layer's copy of a mask does."""
    first: dict[Hashable, list[str]] = {}
    alias: dict[str, str] = {}
    for name, array in model.constants.items():
        if not isinstance(array, Deferred) and array.size <= SHORT:
            alias[name] = first.setdefault(freeze(array), [name])[0]
    nodes = []
    for node in model.nodes:
        node = replace(node, inputs=[alias.get(name, name) for name in node.inputs])
        asked = [bool(name) for name in node.outputs]
        key = freeze((node.op, node.inputs, sorted(node.attrs.items()), asked))
        if node.faults or node.mapping or node.op.startswith(_RANDOM):
            same = node.outputs
        else:
            same = node.inputs if node.op == "Identity" else first.setdefault(key, node.outputs)
        if same is node.outputs:
            nodes.append(node)
        else:
            alias.update(zip(node.outputs, same, strict=False))
    outputs = [(port, alias.get(name, name)) for port, name in model.outputs]
    return replace(model, nodes=nodes, outputs=outputs)


def _fold_transposes(model: Model) -> Model:
    """A weight's transpose becomes a weight, which later rewrites can see."""
    constants, nodes = dict(model.constants), []
    for node in model.nodes:
        weight = (
            constants.get(node.inputs[0]) if node.op == "Transpose" and not node.faults else None
        )
        if weight is not None and len(weight.shape) == 2 and node.attrs.get("perm") == (1, 0):
            constants[node.outputs[0]] = Deferred(weight.shape[::-1], partial(_transposed, weight))
        else:
            nodes.append(node)
    return replace(model, constants=constants, nodes=nodes)


def _transposed(weight: Array | Deferred) -> Array:
    return contents(weight).T


def _name_batch_norms(model: Model) -> Model:
    """A conv times a vector, plus a vector, is how a frozen batch norm is exported."""
    constants = dict(model.constants)
    readers = Counter(name for node in model.nodes for name in node.inputs)
    readers.update(name for _, name in model.outputs)
    makers = {name: node for node in model.nodes for name in node.outputs}

    def step(node: Node | None, op: str) -> tuple[Node, Array | Deferred] | None:
        """The node that this one alone reads, and the constant that it combines that with."""
        if node and node.op == op and not node.faults:
            for name, other in (node.inputs, node.inputs[::-1]):
                if name in makers and readers[name] == 1 and other in constants:
                    return makers[name], constants[other]
        return None

    norms: dict[Node, Node] = {}
    for node in model.nodes:
        if not (added := step(node, "Add")) or not (scaled := step(added[0], "Mul")):
            continue
        conv = scaled[0]
        if conv.op != "Conv" or conv.faults or conv.inputs[1] not in constants:
            continue
        filters = constants[conv.inputs[1]].shape
        vector = (*filters[:1], *[1] * (len(filters) - 2))
        if any(each.shape not in (vector, (1, *vector)) for each in (scaled[1], added[1])):
            continue
        scale, shift = (contents(each).ravel() for each in (scaled[1], added[1]))
        # Larger or smaller ones decide where `precision="f16"` keeps f32, so they stay apart.
        if 1 / _ORDINARY <= np.abs(scale).max(initial=0) <= _ORDINARY >= np.abs(shift).max():
            arrays = scale, shift, np.zeros_like(scale), np.ones_like(scale)
            vectors = {f"{node.outputs[0]} ({i})": array for i, array in enumerate(arrays)}
            constants |= vectors
            inputs, attrs = [*conv.outputs, *vectors], {"epsilon": 0.0}
            norms[node] = Node(
                "BatchNormalization", inputs, node.outputs, attrs, node.label, NEWEST_OPSET
            )
    if not norms:
        return model
    return _prune(replace(model, constants=constants, nodes=[norms.get(n, n) for n in model.nodes]))


def _fold_batch_norms(model: Model) -> Model:
    """A batch norm that alone reads a conv becomes part of its weight and bias."""
    constants = dict(model.constants)
    readers = Counter(name for node in model.nodes for name in node.inputs)
    readers.update(name for _, name in model.outputs)
    nodes = {name: node for node in model.nodes for name in node.outputs}
    folds: dict[Node, Node] = {}
    for norm in model.nodes:
        if norm.op != "BatchNormalization" or norm.faults or len(norm.outputs) > 1:
            continue
        conv = nodes.get(norm.inputs[0])
        if not conv or conv.op != "Conv" or conv.faults or readers[norm.inputs[0]] > 1:
            continue
        names = conv.inputs[1:] + norm.inputs[1:]
        if norm.attrs.get("training_mode") or not all(name in constants for name in names):
            continue
        weight, *vectors = (constants[name] for name in names)
        if any(vector.shape != weight.shape[:1] for vector in vectors):
            continue
        *bias, scale, shift, mean, variance = (contents(v).astype(np.float64) for v in vectors)
        with np.errstate(all="ignore"):
            scale = scale / np.sqrt(variance + norm.attrs.get("epsilon", 1e-5))
            scaled = _scaled_filters(weight, scale)
            shift = (shift + (sum(bias) - mean) * scale).astype(scaled.dtype)
        if not np.isfinite(scaled).all() or not np.isfinite(shift).all():
            continue  # an infinite weight would make NaN of every zero that it meets
        folded: dict[str, Array | Deferred] = {
            f"{norm.outputs[0]} (weight)": Deferred(
                weight.shape, partial(_scaled_filters, weight, scale)
            ),
            f"{norm.outputs[0]} (bias)": shift,
        }
        constants |= folded
        inputs = [conv.inputs[0], *folded]
        folds[norm] = nodes[norm.outputs[0]] = replace(conv, inputs=inputs, outputs=norm.outputs)
    return replace(model, constants=constants, nodes=[folds.get(n, n) for n in model.nodes])


def _scaled_filters(weight: Array | Deferred, scale: Array) -> Array:
    filters = contents(weight)
    factors = scale.astype(np.float32).reshape(-1, *[1] * (filters.ndim - 1))
    return np.asarray(filters * factors, filters.dtype)


def _prune(model: Model) -> Model:
    needed = {name for _, name in model.outputs}
    kept: list[Node] = []
    for node in reversed(model.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(filter(None, node.inputs))
    constants = {name: array for name, array in model.constants.items() if name in needed}
    return replace(model, constants=constants, nodes=kept[::-1])
