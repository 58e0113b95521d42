"""The model as JSON, which docs/manifest.md explains, with a file for each shader."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from shaderloom.codegen import model

from .sharing import shared

# A field keeps the name that it had when format 1 was published.
_PUBLISHED_NAMES = {(model.VariantInfo, "reads"): "heeds"}
# A host needs only the rules, which hold the costs too and give every constant its value.
_UNPUBLISHED: set[tuple[type, str]] = {(model.VariantInfo, "costs"), (model.StepInfo, "later")}
# Only a graph's planner makes views.
_UNPUBLISHED |= {(model.VariantInfo, "strided"), (model.OpInfo, "movement")}
_UNPUBLISHED |= {(model.OpInfo, "on_images")}
# Only compiling asks which variants serve every shape.
_UNPUBLISHED |= {(model.StepInfo, "sized_by_call")}
# And only a graph makes programs.
_UNPUBLISHED |= {(model.VariantInfo, "runs_program")}
_UNPUBLISHED |= {(model.OpInfo, "elementwise"), (model.OpInfo, "program")}
_UNPUBLISHED |= {(model.InputInfo, "internal"), (model.AttrInfo, "internal")}


def ops(library: model.Library) -> dict[str, Any]:
    return {op.name: _plain(shared(op)) for op in library.ops}


def shader_files(library: model.Library) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}
    for op in library.ops:
        for step in (step for variant in op.variants for step in variant.steps):
            code, stem = library.code[step.name], f"shaders/{op.name}/{step.name}"
            files |= {f"{stem}.glsl": code.glsl, f"{stem}.spv": code.spirv}
            if code.wgsl:
                files[f"{stem}.wgsl"] = code.wgsl
    return files


def _plain(value: Any) -> Any:
    """JSON has no infinity, so a default or a bound that is one becomes text."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if is_dataclass(value):
        kind: Any = type(value)
        names = (field.name for field in fields(value) if (kind, field.name) not in _UNPUBLISHED)
        return {_PUBLISHED_NAMES.get((kind, n), n): _plain(getattr(value, n)) for n in names}
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def text(value: Any, depth: int = 4, margin: str = "") -> str:
    """JSON with a line for each variant, which keeps a diff short."""
    inner = margin + " "
    if depth and value and isinstance(value, dict):
        rows = [f"{json.dumps(k)}: {text(v, depth - 1, inner)}" for k, v in value.items()]
    elif depth and value and isinstance(value, list):
        rows = [text(item, depth - 1, inner) for item in value]
    else:
        return json.dumps(value, separators=(",", ":"))
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(rows) + f"\n{margin}{closing}"
