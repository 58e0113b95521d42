"""Exporting a library, for the command line and for the browser check."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeVar, cast

from shaderloom.codegen import model
from shaderloom.codegen.emit.cpp.names import RESERVED
from shaderloom.codegen.package.export import files
from shaderloom.codegen.package.export.costs import bake_costs
from shaderloom.codegen.package.export.filters import Filters, narrow
from shaderloom.codegen.package.export.gather import Builtin, gather, retarget
from shaderloom.codegen.package.export.tuning import bake
from shaderloom.codegen.package.generate import writing
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.bypass import bypassed_wgsl
from shaderloom.runtime.errors import Error
from shaderloom.runtime.tuning import entries, fits
from shaderloom.runtime.tuning.entries import Entry, Unusable
from shaderloom.runtime.tuning.fits import Fit
from shaderloom.runtime.tuning.folders import COSTS, TABLE

from .generate import BUILTIN, as_user_error

if TYPE_CHECKING:
    from .export_needs import Needs

# In a checkout as in a wheel, the two folders lie side by side.
COMMITTED = Builtin(BUILTIN, BUILTIN.with_name("generated"))

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Report:
    library: model.Library
    totals: dict[str, int]  # each op's variants before any filter
    wanted: frozenset[str]
    size: int  # of all the files
    written: list[str]
    removed: list[str]
    stale: list[str]  # winners of tuning that have changed, gone or been filtered out
    fitted: list[str]  # the ops whose fitted costs are baked in
    stale_fits: list[str]  # the ops whose kernels have changed since their costs were fitted


def export(
    specs: Path | None,
    target: str,
    out: Path,
    *,
    ops: Collection[str] = (),
    filters: Filters | None = None,
    name: str = "kernels",
    depfile: Path | None = None,
    built: Path | None = None,
    tuning: Sequence[Path] = (),
    needs: "Needs | None" = None,
    vet: Callable[[model.Library], Collection[str]] | None = None,
) -> Report:
    """`built` is a package generated from `specs`, whose binaries spare compiling them.

    `vet` is shown what the filters keep, and names further variants to leave out.
    """
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or name in RESERVED:
        raise Error(f"`{name}` cannot name a C++ namespace\n  fix: use letters, digits and `_`")
    if name.lower().startswith("shaderloom"):
        raise Error(f"`{name}` could clash with the support headers\n  fix: choose another name")
    root = (specs or BUILTIN).resolve()
    # The depfile must spell the folder as the build tool does, links and all.
    named, out = out.absolute(), out.resolve()
    filters = filters or Filters(wgsl=target == "js")
    tables, cost_files = _tuning_files(tuning)
    tuned = [pair for path in tables for pair in _read(path, target, entries.read)]
    measured = [pair for path in cost_files for pair in _read(path, target, fits.read)]
    with as_user_error(), writing(root, out):
        folder = files.open_folder(out)
        if depfile:
            files.check_depfile(depfile, out)
        unshipped = {entry.variant or "" for _, entry in tuned if entry.stored}
        used = needs.calls.keys() if needs else ()
        found = gather(
            root, COMMITTED, ops, filters.usable, built, unshipped, used, spirv=target != "js"
        )
        ours = [pair for pair in tuned if pair[1].builtin == (pair[1].op in found.builtin)]
        library, stale = bake(found.library, [(e.op, e.key, _tuned(name, e)) for name, e in ours])
        unfit = vet(narrow(library, found.wanted, filters, needs)) if vet else ()

        def needed(op: model.OpInfo, variant: model.VariantInfo) -> bool:
            return variant.name not in unfit and (needs is None or needs(op, variant))

        library = narrow(library, found.wanted, filters, needed)
        library, fitted, stale_fits = _with_fits(library, measured, found.builtin)
        _check_left(library, found.wanted, used or ops)
        if filters.vulkan:
            library = retarget(library, filters.vulkan)
        library = _without_programs(library)
        contents = files.files(library, target, name)
        written, removed = files.write(folder, contents)
        if depfile:
            reads = [*found.reads, *tables, *cost_files, *(needs.sources if needs else ())]
            files.write_depfile(depfile, named, root, reads)
    size = sum(map(len, contents.values()))
    return Report(
        library=library,
        totals=found.totals,
        wanted=found.wanted,
        size=size,
        written=written,
        removed=removed,
        stale=stale,
        fitted=fitted,
        stale_fits=stale_fits,
    )


def _tuning_files(named: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The tables and the files of fitted costs. A table brings the costs that lie beside it."""
    tables = [path for path in named if not path.name.endswith(COSTS)]
    beside = (path.parent / (path.name.removesuffix(TABLE) + COSTS) for path in tables)
    costs = [*(path for path in named if path not in tables), *filter(Path.is_file, beside)]
    return tables, list(dict.fromkeys(costs))


def _without_programs(library: model.Library) -> model.Library:
    """An exported call has no program, so a browser need not compile the interpreter."""
    code = {
        name: replace(each, wgsl=each.wgsl and bypassed_wgsl(each.wgsl.encode()).decode())
        for name, each in library.code.items()
    }
    return replace(library, code=code)


def _with_fits(
    library: model.Library, measured: Sequence[tuple[str, Fit]], builtin: Collection[str]
) -> tuple[model.Library, list[str], list[str]]:
    """Also gives the ops whose costs were baked in, and those whose costs are stale."""
    ops, baked, stale = {op.name: op for op in library.ops}, set(), set()
    for device, fit in reversed(measured):  # the last to be baked is the first to be tested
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
            if fit.keys.get(name) == costs.key and (terms := fit.terms(costs.entry, costs.usual))
        }
        if current.keys() == own.keys():
            ops[fit.op] = bake_costs(ops[fit.op], device, current)
            baked.add(fit.op)
        else:
            stale.add(fit.op)
    return replace(library, ops=tuple(ops.values())), sorted(baked), sorted(stale)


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
    if device.backend != (backend := {"cpp": "vulkan", "js": "wgpu"}.get(target, device.backend)):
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


def _check_left(library: model.Library, wanted: Collection[str], named: Collection[str]) -> None:
    left = {op.name for op in library.ops if op.name in wanted}
    lost = [name for name in named if name in wanted and name not in left]
    if lost or not left:
        what = ", ".join(f"`{name}`" for name in lost) or "any op"
        raise Error(
            f"no variant of {what} suits this target and these filters\n"
            "  fix: loosen them; `--to js` takes only kernels that have WGSL"
        )
