"""Exporting a library, for the command line and for the browser check."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from shaderloom.codegen import model
from shaderloom.codegen.emit.cpp.names import RESERVED
from shaderloom.codegen.package.export import files
from shaderloom.codegen.package.export.filters import Filters, narrow
from shaderloom.codegen.package.export.gather import Builtin, gather, retarget
from shaderloom.codegen.package.export.graphs import for_calls
from shaderloom.codegen.package.generate import writing
from shaderloom.runtime.errors import Error

from .export_tuning import Tuning
from .generate import BUILTIN, as_user_error
from .interpreters import without_interpreters

if TYPE_CHECKING:
    from .export_needs import Needs

# In a checkout as in a wheel, the two folders lie side by side.
COMMITTED = Builtin(BUILTIN, BUILTIN.with_name("generated"))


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


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or name in RESERVED:
        raise Error(f"`{name}` cannot name a C++ namespace\n  fix: use letters, digits and `_`")
    if name.lower().startswith("shaderloom"):
        raise Error(f"`{name}` could clash with the support headers\n  fix: choose another name")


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
    check_name(name)
    root = (specs or BUILTIN).resolve()
    # The depfile must spell the folder as the build tool does, links and all.
    named, out = out.absolute(), out.resolve()
    filters = filters or Filters(wgsl=target == "js")
    tables = Tuning.read(tuning, target)
    with as_user_error(), writing(root, out):
        folder = files.open_folder(out)
        if depfile:
            files.check_depfile(depfile, out)
        used = needs.calls.keys() if needs else ()
        unshipped, spirv = tables.unshipped, target != "js"
        found = gather(root, COMMITTED, ops, filters.usable, built, unshipped, used, spirv=spirv)
        library, stale = tables.with_winners(found.library, found.builtin)
        unfit = vet(narrow(library, found.wanted, filters, needs)) if vet else ()

        def needed(op: model.OpInfo, variant: model.VariantInfo) -> bool:
            return variant.name not in unfit and (needs is None or needs(op, variant))

        library = narrow(library, found.wanted, filters, needed)
        library, fitted, stale_fits = tables.with_costs(library, found.builtin)
        _check_left(library, found.wanted, used or ops)
        if filters.vulkan:
            library = retarget(library, filters.vulkan)
        library = without_interpreters(library, spirv=False)
        library = replace(library, ops=tuple(map(for_calls, library.ops)))
        contents = files.files(library, target, name)
        written, removed = files.write(folder, contents)
        if depfile:
            reads = [*found.reads, *tables.files, *(needs.sources if needs else ())]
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


def _check_left(library: model.Library, wanted: Collection[str], named: Collection[str]) -> None:
    left = {op.name for op in library.ops if op.name in wanted}
    lost = [name for name in named if name in wanted and name not in left]
    if lost or not left:
        what = ", ".join(f"`{name}`" for name in lost) or "any op"
        raise Error(
            f"no variant of {what} suits this target and these filters\n"
            "  fix: loosen them; `--to js` takes only kernels that have WGSL"
        )
