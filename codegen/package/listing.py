"""Which files of an output folder the toolkit wrote. It replaces or deletes no others.

A manifest lists them under `files`. Those of shaderloom 0.1 had no such list, but each names its
ops and shaders, from which the files follow.
"""

import ast
import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shaderloom.codegen.files import MANIFEST, is_generated

# The files that 0.1 wrote whatever the library held.
_PACKAGE = ("__init__.py", "ops.py", "py.typed", "registry/__init__.py")
_CPP = (
    "shaderloom.hpp",
    *(f"shaderloom_{n}.hpp" for n in ("calls", "choice", "plans", "rules", "tables", "tuning")),
)
_JS = (
    *("index.js", "index.d.ts", "package.json", "types.d.ts", "webgpu.js", "webgpu.d.ts"),
    *(f"dispatch/{name}.js" for name in ("calls", "choice", "plans", "rules", "tuning")),
)


def listed(folder: Path, manifest: Mapping[str, Any]) -> set[str]:
    """Raises what Python's operators do on a malformed manifest."""
    if "files" in manifest:
        return {MANIFEST, *manifest["files"]}
    implied = {None: _of_package, "cpp": _of_cpp, "js": _of_js, "json": _of_json}
    return {MANIFEST, *implied[manifest.get("target")](folder, manifest)}


def _of_package(folder: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    yield from _PACKAGE
    for binary in manifest["binaries"]:
        stem = binary.removesuffix(".spv")
        yield from (binary, f"{stem}.glsl", f"registry/{binary.split('/')[1]}.py")
        if is_generated(folder / f"{stem}.wgsl"):  # a GLSL kernel has none
            yield f"{stem}.wgsl"
    # An op that is a view has no shaders, and only the registry's index names it.
    with contextlib.suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse((folder / "registry/__init__.py").read_bytes())):
            if isinstance(node, ast.keyword) and node.arg in ("ops", "extends"):
                yield from (f"registry/{op}.py" for op in ast.literal_eval(node.value))


def _of_cpp(folder: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    yield from _CPP
    # The export's name is in its header's include guard, which a renamed copy does not match.
    for header in filter(is_generated, folder.glob("*.hpp")):
        if f"#ifndef SHADERLOOM_EXPORT_{header.stem}_HPP".encode() in header.read_bytes():
            yield from (header.name, f"{header.stem}.cpp", f"{header.stem}_spirv.cpp")


def _of_js(folder: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    yield from _JS
    for op in manifest["ops"]:
        yield from (f"ops/{op}.js", f"ops/{op}.d.ts")


def _of_json(folder: Path, manifest: Mapping[str, Any]) -> Iterator[str]:
    for name, op in manifest["ops"].items():
        for step in (step for variant in op["variants"] for step in variant["steps"]):
            suffixes = ("spv", "glsl", "wgsl") if step["wgsl"] else ("spv", "glsl")
            yield from (f"shaders/{name}/{step['name']}.{suffix}" for suffix in suffixes)
