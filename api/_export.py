"""Exporting a library, for the command line and for the browser check."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ._generate import BUILTIN, as_user_error
from .codegen.export import files, model
from .codegen.export.cpp_names import RESERVED
from .codegen.export.filters import Filters, narrow
from .codegen.export.gather import Builtin, gather, retarget
from .codegen.generate import writing
from .runtime.errors import Error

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


def export(
    specs: Path | None,
    target: str,
    out: Path,
    *,
    ops: Collection[str] = (),
    filters: Filters | None = None,
    name: str = "kernels",
    depfile: Path | None = None,
) -> Report:
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or name in RESERVED:
        raise Error(f"`{name}` cannot name a C++ namespace\n  fix: use letters, digits and `_`")
    if name.lower().startswith("shaderloom"):
        raise Error(f"`{name}` could clash with the support headers\n  fix: choose another name")
    root = (specs or BUILTIN).resolve()
    # The depfile must spell the folder as the build tool does, links and all.
    named, out = out.absolute(), out.resolve()
    filters = filters or Filters(wgsl=target == "js")
    with as_user_error(), writing(root, out):
        folder = files.open_folder(out)
        if depfile:
            files.check_depfile(depfile, out)
        found = gather(root, COMMITTED, ops, filters.usable)
        library = narrow(found.library, found.wanted, filters)
        _check_left(library, found.wanted, ops)
        if filters.vulkan:
            library = retarget(library, filters.vulkan)
        contents = files.files(library, target, name)
        written, removed = files.write(folder, contents)
        if depfile:
            files.write_depfile(depfile, named, list(dict.fromkeys([root, BUILTIN])))
    size = sum(map(len, contents.values()))
    return Report(library, found.totals, found.wanted, size, written, removed)


def _check_left(library: model.Library, wanted: Collection[str], named: Collection[str]) -> None:
    left = {op.name for op in library.ops if op.name in wanted}
    lost = [name for name in named if name in wanted and name not in left]
    if lost or not left:
        what = ", ".join(f"`{name}`" for name in lost) or "any op"
        raise Error(
            f"no variant of {what} suits this target and these filters\n"
            "  fix: loosen them; `--to js` takes only kernels that have WGSL"
        )
