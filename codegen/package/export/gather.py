"""A folder of specs to the model, with the built-in ops that it extends or relies on."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from itertools import starmap
from pathlib import Path

from shaderloom.codegen import model
from shaderloom.codegen.compilers import binaries, shaderc
from shaderloom.codegen.compilers.errors import CompileError, ToolMissing
from shaderloom.codegen.errors import fail, suggest
from shaderloom.codegen.package import output, stages
from shaderloom.codegen.package.built import Built
from shaderloom.codegen.package.describe import describe
from shaderloom.codegen.shader.jinja import Renderer
from shaderloom.codegen.shader.render import render_variant
from shaderloom.codegen.shader.source import Shader, Source
from shaderloom.codegen.spec import candidates
from shaderloom.codegen.spec.axes import label
from shaderloom.codegen.spec.signatures import Signature
from shaderloom.codegen.spec.specs import Spec
from shaderloom.codegen.spec.variants import Variant, expand_one


@dataclass(frozen=True)
class Builtin:
    """The built-in library's specs, and the package whose binaries spare compiling them."""

    specs: Path
    package: Path


@dataclass(frozen=True)
class Gathered:
    library: model.Library
    wanted: frozenset[str]  # the other ops are there to serve these
    totals: dict[str, int]  # each op's variants, usable or not
    builtin: frozenset[str]  # the ops that the built-in library defines
    reads: frozenset[Path]  # the specs, templates and includes


def gather(
    root: Path,
    builtin: Builtin,
    patterns: Collection[str] = (),
    usable: Callable[[Shader], bool] = lambda shader: True,
    package: Path | None = None,
    unshipped: Collection[str] = (),
    used: Collection[str] = (),
    *,
    spirv: bool = True,
    only: Collection[str] | None = None,
) -> Gathered:
    """The ops that match `patterns`, or else all. A shader that is not `usable` is not compiled.

    `package` may hold the folder's binaries. `unshipped` names variants that only tuning builds.
    `used` takes the place of `patterns`, with ops of either library. Without `spirv`, a shader
    that is written in WGSL needs no shaderc. `only` names the folder's variants to keep.
    """
    wanted: set[str] = set()

    def pick(specs: list[Spec]) -> list[Spec]:
        wanted.update(used or _matching(patterns, {spec.name for spec in specs if spec.public}))
        return _with_helpers(wanted | {model.CONVERT} if root == builtin.specs else wanted, specs)

    def needs_spirv(source: Source) -> bool:
        return spirv or not source.is_wgsl or not shaderc.is_absent()

    own = stages.render(root, builtin.specs, pick, only=only)
    defined = {s.spec.name for s in own.signatures if not s.spec.extends}
    parts = [(own, builtin.package if root == builtin.specs else package)]
    if root != builtin.specs:
        specs = [signature.spec for signature in own.signatures]
        names = wanted | {spec.name for spec in specs} | _prepacks(specs)
        rest = _render_builtin(builtin.specs, frozenset(names - defined | {model.CONVERT}))
        parts.append((rest, builtin.package))

    homes: dict[str, Signature] = {}
    members: dict[str, list[Built]] = {}
    totals: dict[str, int] = {}
    for library, previous in parts:
        for signature in (s for s in library.signatures if not s.spec.extends):
            if (twin := homes.setdefault(signature.spec.name, signature)) is not signature:
                cause = f"the export needs the built-in `{signature.spec.name}`, and this hides it"
                raise fail(twin.spec.document.place("op"), cause, "rename your op")
        rendered = (*library.rendered, *_candidates(library, unshipped, builtin.specs))
        for variant, _ in rendered:
            totals[variant.signature.spec.name] = totals.get(variant.signature.spec.name, 0) + 1
        kept = tuple(item for item in rendered if all(map(usable, item[1])))
        folder = output.Folder(previous) if previous else None
        chosen = replace(library, rendered=kept)
        for built in stages.compile_all(chosen, folder, same_toolkit=True, needs_spirv=needs_spirv):
            members.setdefault(built.variant.signature.spec.name, []).append(built)

    ops = tuple(describe(homes[name], members.get(name, ())) for name in sorted(homes))
    code = {}
    for built in (built for found in members.values() for built in found):
        for shader, binary in zip(built.shaders, built.binaries, strict=True):
            if shader.source.name in code:
                cause = f"the built-in library has a variant `{shader.source.name}` too"
                raise fail(None, cause, "rename your kernel")
            code[shader.source.name] = model.Code(binary.wgsl, binary.glsl, binary.spirv or b"")
    shipped = frozenset(name for name, home in homes.items() if home.spec.root == builtin.specs)
    records = (op for library, _ in parts for op in library.records.values())
    reads = frozenset(Path(file) for op in records for file in op.reads)
    return Gathered(model.Library(ops, code), frozenset(wanted), totals, shipped, reads)


@lru_cache(maxsize=8)
def _render_builtin(root: Path, names: frozenset[str]) -> stages.RenderedLibrary:
    return stages.render(root, root, partial(_with_helpers, set(names)))


def _candidates(
    library: stages.RenderedLibrary, names: Collection[str], builtin: Path
) -> Iterator[tuple[Variant, tuple[Shader, ...]]]:
    for signature in library.signatures:
        op = signature.spec.name
        if not any(name.startswith(f"{op}_") for name in names):
            continue
        renderer = Renderer(signature.spec.root, builtin)
        for kernel, axes in candidates.combinations(signature):
            named = "_".join([op, kernel, *starmap(label, axes.items())]) in names
            if named and (variant := expand_one(signature, kernel, axes)):
                yield render_variant(variant, renderer)


def _matching(patterns: Collection[str], names: set[str]) -> set[str]:
    found = set() if patterns else names
    for pattern in patterns:
        if not (matches := {name for name in names if fnmatchcase(name, pattern)}):
            raise fail(None, f"no op of the library matches `{pattern}`", suggest(pattern, names))
        found |= matches
    return found


def _prepacks(specs: Iterable[Spec]) -> set[str]:
    kernels = (kernel for spec in specs for kernel in spec.kernels.values())
    return {how.op for kernel in kernels for how in kernel.prepack.values()}


def _with_helpers(names: set[str], specs: list[Spec]) -> list[Spec]:
    """The specs of some ops, and of those that they prepack with."""
    picked = [spec for spec in specs if spec.name in names]
    more = _prepacks(picked) - names
    return _with_helpers(names | more, specs) if more else picked


def retarget(library: model.Library, vulkan: str) -> model.Library:
    """Compile again the shaders that were built for another version of Vulkan."""
    code = dict(library.code)
    for step in library.steps():
        if step.vulkan == vulkan:
            continue
        try:
            spirv = binaries.compile_glsl(code[step.name].glsl, vulkan, trusted=True)
        except ToolMissing as missing:
            cause = f"building {step.name} for Vulkan {vulkan} needs {missing.tool}"
            raise fail(None, cause, missing.fix) from None
        except CompileError as error:
            raise fail(None, f"{step.name} does not build for Vulkan {vulkan}: {error}") from None
        code[step.name] = replace(code[step.name], spirv=spirv)

    def moved(variant: model.VariantInfo) -> model.VariantInfo:
        return replace(variant, steps=tuple(replace(s, vulkan=vulkan) for s in variant.steps))

    ops = (replace(op, variants=tuple(map(moved, op.variants))) for op in library.ops)
    return model.Library(tuple(ops), code)
