"""Scoring variants by a device's own costs, in place of the usual ones in the registry."""

from dataclasses import replace
from functools import partial
from typing import Protocol

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.registry_v1 import Costs, Env, Library, Variant


class Fitted(Protocol):
    """Costs that were measured on this device."""

    def costs(self, library: Library, op: str, *, builtin: bool) -> Costs | None: ...


def shipped_costs(library: Library, op: str, device: DeviceInfo) -> Costs | None:
    """The costs that a library has for a device, or None if they are the usual ones."""
    env = Env()
    env.device = device
    return next((costs for applies, costs in library.device_costs(op) if applies(env)), None)


def rescored(library: Library, op: str, costs: Costs) -> tuple[Variant, ...]:
    estimates = library.cost_model(op).estimates
    # Variants that compete share one function, by which a ranking knows them.
    groups = {
        each.scores: partial(each.scores, costs) for each in estimates.values() if each.scores
    }
    variants = []
    for variant in library.variants(op):
        estimate = estimates[variant.name]
        scores = groups[estimate.scores] if estimate.scores else None
        variants.append(replace(variant, score=partial(estimate.score, costs), scores=scores))
    return tuple(variants)
