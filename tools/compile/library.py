"""The ops of a compiled model, with the variants that it carries, as the generator's model."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from shaderloom.codegen import model
from shaderloom.codegen.package import stored_ops
from shaderloom.codegen.package.export.gather import gather
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Library, Variant
from shaderloom.tools.export import COMMITTED

from .ops import Ops


def library_of(
    ops: Ops,
    kept: Mapping[int, Collection[int]],
    builtin: Library,
    unshipped: Collection[str],
    *,
    spirv: bool,
) -> model.Library:
    """Its ops are in the order of `ops`. `unshipped` names variants that only tuning builds."""
    carried: list[list[tuple[Library, Variant]]] = []
    for index, _ in enumerate(ops.entries):  # which grows, by the ops that these prepack with
        carried.append([pair for pair in ops.variants(index) if pair[1].key in kept.get(index, ())])
        for owner, variant in carried[-1]:
            for how in variant.prepack:
                ops.helper(owner, how.op)
    shipped = {v.name for own in carried for owner, v in own if owner is builtin}
    used = {name for library, name in ops.entries if library is builtin}
    found = gather(
        COMMITTED.specs, COMMITTED, unshipped=unshipped, used=used, spirv=spirv, only=shipped
    ).library
    homes, code = {op.name: op for op in found.ops}, dict(found.code)
    # A user's op may have a built-in one's name.
    names = [
        f"{name}_{index}" if library is not builtin and name in (n for _, n in others) else name
        for index, (library, name) in enumerate(ops.entries)
        for others in [ops.entries[:index] + ops.entries[index + 1 :]]
    ]
    infos, stored = [], cache(_stored)
    for index, (library, name) in enumerate(ops.entries):
        op = homes[name] if library is builtin else replace(stored(library, name), variants=())
        variants = list(op.variants)
        for owner in dict.fromkeys(owner for owner, _ in carried[index] if owner is not builtin):
            own = {v.name: v for each, v in carried[index] if each is owner}
            for info in (v for v in stored(owner, name).variants if v.name in own):
                steps = _steps(owner, name, own[info.name], info, code, spirv=spirv)
                packs = (replace(p, op=names[ops.helper(owner, p.op)]) for p in info.prepack)
                extension = owner is not library
                variants.append(replace(info, steps=steps, prepack=(*packs,), extension=extension))
        keys = {int(each.key, 16) for each in variants}
        if stale := [each.name for _, each in carried[index] if each.key not in keys]:
            cause = f"`{stale[0]}` has changed since its package was generated or imported"
            raise Error(f"{cause}\n  fix: run `shaderloom generate`, and then your program, again")
        infos.append(replace(op, name=names[index], variants=tuple(variants)))
    return model.Library(tuple(infos), code)


def _stored(library: Library, op: str) -> model.OpInfo:
    return stored_ops.read(Path(library.folder).parent, op)


def _steps(
    owner: Library,
    op: str,
    variant: Variant,
    info: model.VariantInfo,
    code: dict[str, model.Code],
    *,
    spirv: bool,
) -> tuple[model.StepInfo, ...]:
    """A user's steps under names that are free, with their code added to `code`."""
    steps = []
    for step, described in zip(variant.steps, info.steps, strict=True):
        name = f"{step.name}_{len(code)}" if step.name in code else step.name
        data = owner.shader(op, step, "spv" if spirv else "wgsl").read_bytes()
        code[name] = model.Code(None, "", data) if spirv else model.Code(data.decode(), "", b"")
        steps.append(replace(described, name=name))
    return tuple(steps)
