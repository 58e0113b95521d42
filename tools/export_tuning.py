"""Tuning tables and fitted costs, and baking them into an export."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Self, TypeVar, cast

from shaderloom.codegen import model
from shaderloom.codegen.package.export.costs import bake_costs
from shaderloom.codegen.package.export.tuning import bake
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error
from shaderloom.runtime.tuning import entries, fits
from shaderloom.runtime.tuning.entries import Entry, Unusable, distance
from shaderloom.runtime.tuning.fits import Fit
from shaderloom.runtime.tuning.folders import COSTS, TABLE

#: For each host, the backend that runs as it does.
BACKENDS = {"js": "wgpu", "cpp": "vulkan"}

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Tuning:
    """Each entry and each fit comes with the name of the device that it was measured on."""

    files: Sequence[Path] = ()
    entries: Sequence[tuple[str, Entry]] = ()
    fits: Sequence[tuple[str, Fit]] = ()

    @classmethod
    def read(cls, named: Sequence[Path], target: str) -> Self:
        tables, costs = _tuning_files(named)
        tuned = [pair for path in tables for pair in _read(path, target, entries.read)]
        measured = [pair for path in costs for pair in _read(path, target, fits.read)]
        return cls([*tables, *costs], tuned, measured)

    @property
    def unshipped(self) -> set[str]:
        """The winners that only tuning builds."""
        return {entry.variant or "" for _, entry in self.entries if entry.stored}

    def near(self, op: str, sizes: Sequence[int], *, builtin: bool) -> list[int]:
        """The places of the entries that bear on a call with these input sizes."""
        return [
            place
            for place, (_, entry) in enumerate(self.entries)
            if (entry.builtin, entry.op, len(entry.sizes)) == (builtin, op, len(sizes))
            if distance(sorted(entry.sizes), sorted(sizes)) is not None
        ]

    def with_winners(
        self, library: model.Library, builtin: Collection[str]
    ) -> tuple[model.Library, list[str]]:
        """Also gives the winners that are stale. `builtin` has the names of the built-in ops."""
        ours = [pair for pair in self.entries if pair[1].builtin == (pair[1].op in builtin)]
        return bake(library, [(e.op, e.key, _tuned(device, e)) for device, e in ours])

    def with_costs(
        self, library: model.Library, builtin: Collection[str]
    ) -> tuple[model.Library, list[str], list[str]]:
        """Also gives the ops whose costs were baked in, and those whose costs are stale."""
        ops, baked, stale = {op.name: op for op in library.ops}, set(), set()
        for device, fit in reversed(self.fits):  # the last to be baked is the first to be tested
            own = {
                variant.name: variant.costs
                for variant in (ops[fit.op].variants if fit.op in ops else ())
                if variant.costs and not variant.tuned_only
                if fit.builtin == (fit.op in builtin and not variant.extension)
            }
            if not own or not fit.is_for(fit.op, own, builtin=fit.builtin):
                continue
            current = {
                name: terms
                for name, costs in own.items()
                if fit.keys.get(name) == costs.key
                and (terms := fit.terms(costs.entry, costs.usual))
            }
            if current.keys() == own.keys():
                ops[fit.op] = bake_costs(ops[fit.op], device, current)
                baked.add(fit.op)
            else:
                stale.add(fit.op)
        return replace(library, ops=tuple(ops.values())), sorted(baked), sorted(stale)


def _tuning_files(named: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The tables and the files of fitted costs. A table brings the costs that lie beside it."""
    tables = [path for path in named if not path.name.endswith(COSTS)]
    beside = (path.parent / (path.name.removesuffix(TABLE) + COSTS) for path in tables)
    costs = [*(path for path in named if path not in tables), *filter(Path.is_file, beside)]
    return tables, list(dict.fromkeys(costs))


def _read(
    path: Path, target: str, read: Callable[[Path, DeviceInfo], list[_Item]]
) -> list[tuple[str, _Item]]:
    """Each item, with the name of the device that it was measured on, which need not be here."""
    fix = "name a .json table that `shaderloom tune` wrote"
    try:
        device = SimpleNamespace(**json.loads(path.read_bytes())["device"])
        items = read(path, cast(DeviceInfo, device))
    except OSError as error:
        raise Error(f"{path}: it cannot be read ({error.strerror})\n  fix: {fix}") from None
    except (ValueError, TypeError, LookupError, RecursionError):
        raise Error(f"{path}: this is not a tuning table\n  fix: {fix}") from None
    except Unusable as reason:
        raise Error(f"{path}: {reason}\n  fix: {fix}") from None
    if device.backend != (backend := BACKENDS.get(target, device.backend)):
        cause = f"it was tuned on {device.backend}, and --to {target} runs as {backend} does"
        raise Error(f"{path}: {cause}\n  fix: run `shaderloom tune --backend {backend}`")
    return [(str(device.name), item) for item in items]


def _tuned(device: str, entry: Entry) -> model.Tuned:
    # A variadic input's items are `xs.0`, `xs.1` and so on, and a table may list them in any order.
    names = sorted(entry.inputs, key=lambda name: (len(name), name))
    forms = ((name.partition(".")[0], entry.inputs[name]) for name in names)
    tensors = tuple(model.Timed(name, form[0], form[1:]) for name, form in forms)
    return model.Tuned(
        device=device,
        layout=entry.layout,
        tensors=tensors,
        attrs=entry.attrs,
        default=entry.default,
        variant=entry.variant,
        workgroups=entry.workgroups,
    )
