"""The model to an export's files, and those to a folder and a depfile."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shaderloom.codegen import model
from shaderloom.codegen.emit import cpp, formats, js, json
from shaderloom.codegen.emit.compiled import Compiled
from shaderloom.codegen.emit.cpp import whole as whole_cpp
from shaderloom.codegen.emit.js import whole as whole_js
from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.files import MANIFEST, NOTE, files_under, spec_files, toolkit_files
from shaderloom.codegen.package import output

TARGETS = ("cpp", "js", "json")


def files(library: model.Library, target: str, name: str) -> dict[str, bytes]:
    """Every export has a manifest. That of `json` is the whole model, and the others list keys."""
    head: dict[str, Any] = {}
    found: dict[str, str | bytes] = {}
    if target == "json":
        head |= {"dtypes": formats.dtype_table(), "layouts": formats.layout_table()}
        ops: dict[str, Any] = json.ops(library)
        found |= json.shader_files(library)
    else:
        ops = _keys(library)
        found |= cpp.files(library, name) if target == "cpp" else js.files(library)
    return _with_manifest(found, target, head, ops)


def model_files(compiled: Compiled, target: str, name: str, weights: bytes) -> dict[str, bytes]:
    code = (whole_cpp if target == "cpp" else whole_js).files(compiled, name)
    found: dict[str, str | bytes] = {**code, f"{name}.safetensors": weights}
    methods = {method.name: method._asdict() for method in compiled.methods}
    for ports in methods.values():
        del ports["name"]
        ports.update({kind: [port._asdict() for port in each] for kind, each in ports.items()})
    return _with_manifest(found, target, {"methods": methods}, _keys(compiled.library))


def _keys(library: model.Library) -> dict[str, Any]:
    return {op.name: {v.name: v.key for v in op.variants} for op in library.ops}


def _with_manifest(
    found: dict[str, str | bytes], target: str, more: dict[str, Any], ops: dict[str, Any]
) -> dict[str, bytes]:
    head = {"note": NOTE, "format": model.FORMAT, "target": target, **more}
    found[MANIFEST] = json.text(head | {"files": sorted(found), "ops": ops}) + "\n"
    return {k: v.encode() if isinstance(v, str) else v for k, v in sorted(found.items())}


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


def write_depfile(
    path: Path, out: Path, root: Path, reads: Iterable[Path], modules: Iterable[Path] = ()
) -> None:
    """A rule for the manifest, which is touched so that the build tool sees it as up to date.

    Any spec could come to extend an op, and a new one changes only the time of its folder, so all
    of those are listed. So is the toolkit, as an upgrade may change the export. `modules` are
    the Python files that built its graphs.
    """
    folders = {p for file in files_under(root) for p in file.parents if p.is_relative_to(root)}
    sources = {file.absolute() for file in reads if file.suffix != ".py"}  # less the references
    listed = sorted({*folders, *sources, *modules, *spec_files(root)})
    listed += toolkit_files()
    rows = "".join(f" \\\n  {_escaped(source)}" for source in dict.fromkeys(listed))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(f"{_escaped(out / MANIFEST)}:{rows}\n"))
    os.utime(out / MANIFEST)


def _escaped(path: Path) -> str:
    return re.sub(r"[ #]", r"\\\g<0>", path.as_posix()).replace("$", "$$")
