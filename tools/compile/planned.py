"""Graphs to the description of a model: structures, the variants that they need, and weights."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.dispatcher import CONVERT, Dispatcher
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.movement import COPY
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.tools.export_tuning import Tuning

from . import weights
from .devices import Devices
from .methods import Drafted
from .ops import Ops
from .portable.records import Helpers, Kind, Model, Structure
from .rehearsal import Rehearsal
from .structures import Homes
from .variants import Variants


@dataclass(frozen=True)
class Planned:
    """In `model`, a request's `among` and the helpers' `scatters` are sets of keys."""

    model: Model
    ops: Ops
    variants: Variants
    weights: bytes


def plan_model(
    graphs: Mapping[str, Graph],
    shapes: Mapping[str, Sequence[Mapping[str, Any]]],
    state: Mapping[TensorData, str],
    devices: Devices,
    tuning: Tuning,
) -> Planned:
    """Its caller holds the device's lock."""
    context = next(iter(graphs.values())).device.context
    ops, homes = Ops(context.dispatcher), Homes()
    convert, copier = (ops.index(context.dispatcher.builtin, name) for name in (CONVERT, COPY))
    scatters = frozenset(variant.key for _, variant in ops.variants(copier) if variant.strided)
    helpers = Helpers(convert, copier, scatters)
    fast, covered = ([_host(context, ops, device) for device in each] for each in devices[:2])
    variants, drafts, structures = Variants(ops, helpers, devices.slack, tuning), [], []
    for name, graph in graphs.items():
        try:
            draft = Drafted(name, graph, shapes.get(name, ()), fast[0], ops, helpers, homes)
            structures.append(_with_variants(draft, variants, fast, covered))
        except Error as error:
            what = f"`{name}`" if len(graphs) > 1 else "the graph"
            raise Error(f"{what} cannot be exported: {error}") from None
        drafts.append(draft)

    every = [structure for own in structures for structure in own]
    seen = {key: _stored_packings(ops, packings) for key, packings in variants.packings.items()}
    operands, packings = weights.agreed_packings(every, seen)
    read = {-1 - code for structure in every for code in structure.blocks if code < 0}
    used = [h for h, place in homes.items() if place in read or isinstance(h, TensorData)]
    places = {homes[home]: place for place, home in enumerate(used)}
    tensors = [home for home in used if isinstance(home, TensorData)]
    names = {tensor: state.get(tensor, f"state.{n}") for n, tensor in enumerate(tensors)}
    file = weights.write(context, ops, used, {places[n]: p for n, p in packings.items()}, names)

    def settled(structure: Structure) -> Structure:
        blocks = (code if code >= 0 else -1 - places[-1 - code] for code in structure.blocks)
        kinds = (_packed(kind, operands, variants) for kind in structure.kinds)
        return structure._replace(kinds=tuple(kinds), blocks=tuple(blocks))

    pairs = zip(drafts, structures, strict=True)
    methods = tuple(draft.method(list(map(settled, own)), names) for draft, own in pairs)
    model = Model(weights.FORMAT, file.fingerprint, file.stored, methods, helpers)
    return Planned(model, ops, variants, file.data)


def with_variants(model: Model, allowed: Callable[[int, Collection[int]], Any]) -> Model:
    """The model, with each set of an op's keys replaced."""

    def kind_of(kind: Kind) -> Kind:
        among = allowed(kind.request.op, kind.request.among)
        return kind._replace(request=kind.request._replace(among=among))

    methods = [
        method._replace(
            structures=[s._replace(kinds=list(map(kind_of, s.kinds))) for s in method.structures]
        )
        for method in model.methods
    ]
    scatters = allowed(model.helpers.copier, model.helpers.scatters)
    return model._replace(methods=methods, helpers=model.helpers._replace(scatters=scatters))


def _host(context: Context, ops: Ops, device: Any) -> Rehearsal:
    own = context.dispatcher
    dispatcher = Dispatcher(device, own.builtin, own.extensions)
    dispatcher.fitted = own.fitted if device == context.info else None
    return Rehearsal(dispatcher, ops)


def _with_variants(
    draft: Drafted, variants: Variants, fast: Sequence[Rehearsal], covered: Sequence[Rehearsal]
) -> Sequence[Structure]:
    """The structures that a method needs, once their variants are noted."""
    hosts = [*fast, *covered]
    found = [variants.add_winners(draft, host, keep=host in fast) for host in hosts]
    if all(refusal for _, refusal in found[: len(fast)]):
        raise Error(found[0][1])
    if covered and (refusal := found[len(fast)][1]):
        name = covered[0].dispatcher.device.name
        warnings.warn(f"the model needs more than {name}: {refusal}", RuntimeWarning, stacklevel=2)
    needs_plain = not draft.is_static or any(plain for plain, _ in found)
    structures = draft.structures if needs_plain else draft.structures[:-1]
    for structure in structures:
        for host in reversed(hosts):  # what the weakest needs often serves the others
            variants.add_sure(draft, structure, host)
    return structures


def _stored_packings(ops: Ops, packings: set[Any]) -> set[Any]:
    """A prepack that is only a view leaves nothing to store."""
    return {None if each and ops.op(each[1][0]).view else each for each in packings}


def _packed(
    kind: Kind, operands: Mapping[tuple[int, int], weights.Packing], variants: Variants
) -> Kind:
    """A kind that reads its weights prepacked can run only on the variants that were tried."""
    reads, place = [], 0
    for given in kind.reads:
        packings = [operands.get((id(kind), place + item)) for item in range(len(given))]
        pairs = zip(given, packings, strict=True)
        reads.append(tuple(each._replace(packing=p and p[1]) for each, p in pairs))
        place += len(given)
    if not any(each.packing for given in reads for each in given):
        return kind
    request = kind.request._replace(among=frozenset(variants.tried[id(kind)]))
    return kind._replace(request=request, reads=tuple(reads))
