"""The model to an export's files, and those to a folder and a depfile."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.emit import cpp, formats, js
from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.files import MANIFEST, MARK, files_under, spec_files, toolkit_files
from shaderloom.codegen.package import output

TARGETS = ("cpp", "js", "json")


def files(library: model.Library, target: str, name: str) -> dict[str, bytes]:
    """Every export has a manifest. That of `json` is the whole model, and the others list keys."""
    head: dict[str, Any] = {
        "note": f"{MARK}. Do not edit.",
        "format": model.FORMAT,
        "target": target,
    }
    found: dict[str, str | bytes] = {}
    if target == "json":
        head |= {"dtypes": formats.dtype_table(), "layouts": formats.layout_table()}
        ops: dict[str, Any] = {op.name: _portable(asdict(op)) for op in library.ops}
        for op in library.ops:
            for step in (step for variant in op.variants for step in variant.steps):
                code, stem = library.code[step.name], f"shaders/{op.name}/{step.name}"
                found |= {f"{stem}.glsl": code.glsl, f"{stem}.spv": code.spirv}
                found |= {f"{stem}.wgsl": code.wgsl} if code.wgsl else {}
    else:
        ops = {op.name: {v.name: v.key for v in op.variants} for op in library.ops}
        found |= cpp.files(library, name) if target == "cpp" else js.files(library)
    found[MANIFEST] = _lines(head | {"files": sorted(found), "ops": ops}, 4) + "\n"
    return {k: v.encode() if isinstance(v, str) else v for k, v in sorted(found.items())}


def _portable(value: Any) -> Any:
    """JSON has no infinity, so a default or a bound that is one becomes text."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_portable(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def _lines(value: Any, depth: int, margin: str = "") -> str:
    """JSON with a line for each variant, which keeps a diff short."""
    inner = margin + " "
    if depth and value and isinstance(value, dict):
        rows = [f"{json.dumps(k)}: {_lines(v, depth - 1, inner)}" for k, v in value.items()]
    elif depth and value and isinstance(value, list):
        rows = [_lines(item, depth - 1, inner) for item in value]
    else:
        return json.dumps(value, separators=(",", ":"))
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(rows) + f"\n{margin}{closing}"


def open_folder(out: Path) -> output.Folder:
    folder = output.Folder(out)
    folder.require_export()
    return folder


def write(folder: output.Folder, contents: Mapping[str, bytes]) -> tuple[list[str], list[str]]:
    """Gives the files that were written, and those that were removed."""
    changed, removed = folder.differences(contents)
    if changed or removed:
        folder.replace({name: contents[name] for name in changed}, removed)
    return changed, removed


def check_depfile(path: Path, out: Path) -> None:
    if path.resolve() == out or (path.resolve().is_relative_to(out) and path.suffix != ".d"):
        raise fail(Place(path), "a depfile here could replace part of the export", "end it in .d")
    if path.exists() and not (path.is_file() and _is_depfile(path)):
        cause = "this is not a depfile that shaderloom wrote"
        raise fail(Place(path), cause, "give --depfile a new name")


def _is_depfile(path: Path) -> bool:
    with path.open("rb") as file:
        first = file.readline(1 << 16).rstrip()
    return first.endswith(f"{MANIFEST}: \\".encode()) or path.stat().st_size == 0


def write_depfile(path: Path, out: Path, root: Path, reads: Iterable[Path]) -> None:
    """A rule for the manifest, which is touched so that the build tool sees it as up to date.

    Any spec could come to extend an op, and a new one changes only the time of its folder, so all
    of those are listed. So is the toolkit, as an upgrade may change the export.
    """
    folders = {p for file in files_under(root) for p in file.parents if p.is_relative_to(root)}
    sources = {file.absolute() for file in reads if file.suffix != ".py"}  # less the references
    listed = sorted({*folders, *sources, *spec_files(root)})
    listed += toolkit_files()
    rows = "".join(f" \\\n  {_escaped(source)}" for source in dict.fromkeys(listed))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(f"{_escaped(out / MANIFEST)}:{rows}\n"))
    os.utime(out / MANIFEST)


def _escaped(path: Path) -> str:
    return re.sub(r"[ #]", r"\\\g<0>", path.as_posix()).replace("$", "$$")
