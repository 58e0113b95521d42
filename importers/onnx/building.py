"""A whole model as a graph, or one error that lists all that stands in the way."""

import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import MAX_RANK
from shaderloom.runtime.graph.graph import Graph

from . import host, table
from .caches import bind_state
from .model import Model, Port
from .recording import declare, fault_of, prepare, record
from .terms import INT64, Blocked, BranchRanks, Context, Dtype, Term
from .uses import find_uses

__all__ = ["build", "table"]

_NAMED = 3  # how many nodes an error names for each fault

# Importing these fills the table.
for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if _module.name.startswith("ops_"):
        importlib.import_module(f".{_module.name}", __package__)


def build(model: Model, device: Device, half: bool, state: object, seed: int | None) -> Graph:
    """Where branches differ in rank and later ops need one, each branch's is tried in turn."""
    errors: list[str] = []
    for branch in (None, 0, 1):
        graph, ranks = Graph(device), BranchRanks(branch)
        seeds = np.random.SeedSequence(seed)
        context = Context(graph, None, host.read_back, seeds=seeds, branch_ranks=ranks)
        try:
            _record(context, model, half, state)
        except BaseException:
            graph.close()
            raise
        if not context.faults:
            return graph
        graph.close()
        lines = (_line(fault, list(places)) for fault, places in context.faults.items())
        errors.append("\n  ".join([f"{model.label} cannot be loaded:", *lines]))
        if not ranks.differ:
            break
    raise Error(min(errors, key=lambda text: text.count("\n")))


def _record(context: Context, model: Model, half: bool, state: object) -> None:
    model = prepare(context, model)
    if half:
        context.uses = find_uses(model)
    bound = bind_state(context, model, state)
    inputs = {port.name: bound.get(port.name) or _input(context, port) for port in model.inputs}
    results = zip(model.outputs, record(context, model, inputs), strict=True)
    dtypes = {port.name: _output(context, port, term) for (port, _), term in results}
    widened = {name: dtype for name, dtype in dtypes.items() if dtype.itemsize == 8}
    if widened:
        context.graph._finish = partial(_widen, widened)


def _input(context: Context, port: Port) -> Term:
    try:
        if port.dtype == np.float64 and port.shape:
            raise Error("float64 tensors are not supported")
        return declare(context, port)
    except Error as error:
        fault = context.report(f"input: {error}", port.name)
        return Term(context, port.name, port.dtype or INT64, fault=fault)


def _output(context: Context, port: Port, term: Term) -> np.dtype[Any]:
    dtype = port.dtype or term.dtype
    if term.device is not None and term.device._state:
        return dtype  # the user holds it already
    try:
        stored = context.stored(dtype)
        if not term.fault and dtype.kind != term.dtype.kind:
            raise Error(f"it is declared as {dtype}, but is {term.dtype}")
        if not term.fault and term.members is None and (term.known_rank or 0) > MAX_RANK:
            context.graph._unflat[port.name] = tuple(term.shape)
            term = Term(context, term.name, term.dtype, device=term.flat)
        if port.name not in context.graph.outputs:  # a model may list one twice
            context.graph.output(port.name, term.stored_as(stored))
    except (Blocked, Error) as error:
        context.report(*fault_of(error, "output", port.name))
    return dtype


def _line(fault: str, places: Sequence[str]) -> str:
    named = ", ".join(f"`{place}`" for place in places[:_NAMED])
    more = f" and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
    return f"{fault} (at {named}{more})"


def _widen(widened: Mapping[str, Dtype], results: dict[str, Any]) -> None:
    """Give a run's 64-bit outputs in their own dtypes."""
    for name, dtype in widened.items():
        if isinstance(results[name], np.ndarray):
            results[name] = results[name].astype(dtype)
