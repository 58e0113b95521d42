"""Which variants a graph could use, on whatever device it is shipped to."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shaderloom.codegen import model
from shaderloom.importers.onnx import load_onnx
from shaderloom.runtime.device import Device
from shaderloom.runtime.dispatch.calls import bind_shapes, check_attr
from shaderloom.runtime.dispatch.operands import mapped
from shaderloom.runtime.formats import Form
from shaderloom.runtime.graph.fusion import fuse_by_rules
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.nodes import Node
from shaderloom.runtime.graph.symbols import symbols_in
from shaderloom.runtime.registry_v1 import Env, Variant

from .foresight import UNDECIDED, fixed_dims, verdict


@dataclass
class Needs:
    sources: Sequence[Path] = ()  # the files that the graph came from
    #: For each op, each distinct call's dtypes and the variants that are surely wrong for it.
    calls: dict[str, set[tuple[frozenset[tuple[str, str]], frozenset[str]]]] = field(
        default_factory=dict
    )

    def __call__(self, op: model.OpInfo, variant: model.VariantInfo) -> bool:
        return any(
            variant.name not in wrong and all(variant.serves(k, v) for k, v in dtypes)
            for dtypes, wrong in self.calls.get(op.name, ())
        )


def needs_of_model(path: Path, precision: str) -> Needs:
    """The model is only recorded, never run, so any adapter will do."""
    with (
        Device(adapter=0, tuning=False) as device,
        load_onnx(path, device, precision=precision) as graph,
    ):
        return needs_of(graph, [path])


def needs_of(graph: Graph, sources: Sequence[Path] = ()) -> Needs:
    """The host may fuse calls as a graph does, or not, so both forms count."""
    context, nodes = graph.device.context, list[Node]()
    with context.session():
        outlines = list(graph._outlines())
    for each in outlines:
        outputs, builtin = each.outputs.values(), context.dispatcher.builtin
        fused = fuse_by_rules(each.nodes, outputs, builtin, _holds_now)
        nodes += [*each.nodes, *fused]
    needs = Needs(sources)
    for node in dict.fromkeys(nodes):
        env = _known(node)
        variants: Sequence[Variant] = node.library.variants(node.op.name)
        wrong = frozenset(variant.name for variant in variants if verdict(variant, env) is False)
        needs.calls.setdefault(node.op.name, set()).add((frozenset(node.dtypes.items()), wrong))
    return needs


def _holds_now(test: object, *shapes: object) -> bool:
    """A fusion that depends on dynamic sizes is taken to happen."""
    return bool(symbols_in(shapes) or (callable(test) and test(*shapes)))


def _known(node: Node) -> Env:
    """The spec's names, as far as they are the same at every run."""
    op, env = node.op, Env()
    names = vars(env)
    for attr, value in zip(op.attrs, node.attrs, strict=False):
        if not symbols_in(value):
            names[attr.name] = check_attr(attr, value)
    forms = [mapped(lambda v: Form(v.shape, v.dtype, "row_major"), g) for g in node.inputs]
    with contextlib.suppress(*UNDECIDED):
        if not symbols_in(forms):
            bind_shapes(op, forms, names)
            op.derive(env)
            return env
    for operand, given in zip(op.inputs, forms, strict=True):
        names[f"has_{operand.name}"] = given is not None
        if isinstance(given, Form) and isinstance(given.shape, tuple):
            names.update(fixed_dims(operand, given.shape))
    return env
