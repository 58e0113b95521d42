"""The stages in order: specs, signatures, variants, shaders and binaries."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from shaderloom.codegen.compilers import binaries, diagnostics
from shaderloom.codegen.compilers.binaries import Binary, Failure, Job
from shaderloom.codegen.errors import BuildError, Problem
from shaderloom.codegen.files import noting
from shaderloom.codegen.shader.jinja import Renderer
from shaderloom.codegen.shader.render import finish_steps, render_variant
from shaderloom.codegen.shader.source import Shader, Source
from shaderloom.codegen.spec import candidates, checks, signatures, specs, variants
from shaderloom.codegen.spec.signatures import Signature, collecting
from shaderloom.codegen.spec.variants import Variant

from . import output, shader_files
from .build_cache import OpRecord
from .built import Built

MAX_SOURCE = 100_000_000

Progress = Callable[[int, int], None]
Pick = Callable[[list[specs.Spec]], list[specs.Spec]]


@dataclass(frozen=True)
class RenderedLibrary:
    """A spec folder, expanded and rendered."""

    signatures: tuple[Signature, ...]
    rendered: tuple[tuple[Variant, tuple[Shader, ...]], ...]
    loaded: tuple[specs.Spec, ...]  # those that were not picked too
    records: dict[str, OpRecord]


def render(
    root: Path,
    builtin: Path | None,
    pick: Pick = list,
    kept: Mapping[str, OpRecord] = {},
    only: Collection[str] | None = None,
) -> RenderedLibrary:
    """Load, expand and render the specs that `pick` keeps, or raise with all that is wrong.

    `kept` has the library's ops that are built already, whose names are taken. `only` names the
    variants to render.
    """
    problems: list[Problem] = []
    sound: list[Signature] = []
    expanded: list[Variant] = []
    reads = defaultdict[str, set[str]](set)
    loaded = specs.load(root, builtin, problems)
    try:
        variants.check_count(loaded)
        for spec in pick(loaded):
            found: list[Problem] = []
            reads[spec.name] |= set(map(str, spec.files))
            with noting(reads[spec.name]):
                signature = signatures.analyse(spec, found)
            if not found:
                sound.append(signature)
                expanded += variants.expand(signature, found, only)
                found += checks.problems(signature)
                for name in spec.kernels:
                    with collecting(found):
                        candidates.further_values(signature, name)
            problems += found
        variants.check_names(expanded, (name for op in kept.values() for name in op.names))
    except BuildError as error:
        raise BuildError(*problems, *error.problems) from None
    rendered = tuple(_assemble(expanded, Renderer(root, builtin), reads, problems))
    if problems:
        raise BuildError(*problems)

    members = defaultdict[str, list[Variant]](list)
    for variant, _ in rendered:
        members[variant.signature.spec.name].append(variant)
    records = {
        op: OpRecord(sorted(files), len(members[op]), [n for v in members[op] for n in v.names])
        for op, files in reads.items()
    }
    return RenderedLibrary(tuple(sound), rendered, tuple(loaded), records)


def _assemble(
    expanded: list[Variant],
    renderer: Renderer,
    reads: Mapping[str, set[str]],
    problems: list[Problem],
) -> Iterator[tuple[Variant, tuple[Shader, ...]]]:
    failed: set[tuple[str, str]] = set()
    size = 0
    for variant in expanded:
        op = variant.signature.spec.name
        if (op, variant.kernel) in failed:
            continue
        try:
            with noting(reads[op]):
                variant, shaders = render_variant(variant, renderer)
        except BuildError as error:
            failed.add((op, variant.kernel))
            problems += error.problems
            continue
        size += sum(len(shader.source.glsl or shader.source.wgsl) for shader in shaders)
        if size > MAX_SOURCE:
            cause = f"the library's shaders are over the limit of {MAX_SOURCE} characters"
            problems.append(Problem(variant.place("kernels", variant.kernel), cause, "split it"))
            return
        yield variant, shaders


def compile_all(
    library: RenderedLibrary,
    folder: output.Folder | None = None,
    *,
    compile: bool = True,
    same_toolkit: bool = False,
    needs_spirv: Callable[[Source], bool] = lambda source: True,
    progress: Progress = lambda done, total: None,
) -> list[Built]:
    """Translate and compile what `folder` does not already hold.

    With `same_toolkit`, this toolkit wrote the folder, so the same WGSL would give the same GLSL.
    """
    owners = {s.source.name: (v, s) for v, steps in library.rendered for s in steps}
    done: dict[str, Binary] = {}
    last = shader_files.PreviousBuild(folder) if folder else None
    jobs = []
    for name, (variant, shader) in owners.items():
        previous = last.binary(variant.signature.spec.name, name) if last else None
        if same_toolkit and previous and previous.spirv and previous.wgsl == shader.source.wgsl:
            done[name] = previous
        else:
            jobs.append(Job(shader.source, previous, compile, needs_spirv(shader.source)))
    failures: dict[str, Failure] = {}
    for count, (name, result) in enumerate(binaries.build_all(jobs), 1):
        progress(count, len(jobs))
        if isinstance(result, Failure):
            failures[name] = result
        else:
            done[name] = result
    if failures:
        raise BuildError(
            *(diagnostics.problem(*owners[n], failures[n]) for n in owners if n in failures)
        )
    built, problems = [], list[Problem]()
    for variant, steps in library.rendered:
        results = tuple(done[shader.source.name] for shader in steps)
        with collecting(problems):
            codes = [binary.spirv for binary in results]
            built.append(Built(variant, finish_steps(variant, steps, codes), results))
    if problems:
        raise BuildError(*problems)
    return built
