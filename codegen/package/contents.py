"""The files of a generated Python package."""

from collections.abc import Collection, Sequence

from shaderloom.codegen.emit.python import functions, registry
from shaderloom.codegen.files import MANIFEST
from shaderloom.codegen.instrument import written as debugging
from shaderloom.codegen.spec.signatures import Signature, analyse

from . import left_out, output, shader_files, stored_ops
from .built import Built
from .describe import describe
from .stages import RenderedLibrary


def package(
    library: RenderedLibrary,
    built: Sequence[Built],
    folder: output.Folder,
    kept: Collection[str],
    *,
    bundled: bool,
    partial: bool,
) -> dict[str, bytes | None]:
    """The package's shared files, and those of the ops that were rendered.

    A binary that was not compiled is None, or in a `partial` package is left out. The ops in `kept`
    stay as `folder` has them.
    """
    homes: dict[str, Signature] = {}  # an op's definition if it is here, or else an extension
    for signature in sorted(library.signatures, key=lambda signature: signature.spec.extends):
        homes.setdefault(signature.spec.name, signature)
    members: dict[str, list[Built]] = {name: [] for name in homes}
    for item in built:
        members[item.variant.signature.spec.name].append(item)

    ops = {name: describe(home, members[name]) for name, home in homes.items()}
    own = {spec.name: spec for spec in library.loaded if not spec.extends}
    extended = {spec.name for spec in library.loaded} - own.keys()
    costed = {
        spec.name
        for spec in library.loaded
        if any(kernel.costs.micros or kernel.costs.counts for kernel in spec.kernels.values())
    }
    callable_ops = sorted(name for name, spec in own.items() if spec.public)
    public = [ops.get(name) or describe(analyse(own[name], []), ()) for name in callable_ops]
    texts = {
        "__init__.py": functions.package_module(),
        "py.typed": registry.banner(),
        "ops.py": functions.ops_module(public),
    }
    for name, op in ops.items():
        texts[f"registry/{name}.py"] = registry.op_module(op, variants_only=name in extended)
        if not bundled:  # the built-in library comes with its specs
            texts[stored_ops.file_of(name)] = stored_ops.text(op)
        if name in costed:
            texts[f"registry/_costs_{name}.py"] = registry.costs_module(op)

    files: dict[str, bytes | None] = {name: text.encode() for name, text in texts.items()}
    records = {name: row for name, row in folder.binaries.items() if output.op_of(name) in kept}
    shaders = {}
    for name, items in members.items():
        pairs = (pair for item in items for pair in zip(item.shaders, item.binaries, strict=True))
        shaders[name] = {shader.source.name: binary for shader, binary in pairs}
        for item in items:
            for written in (each for each in item.shaders if debugging.is_kept(each.source)):
                path = f"shaders/{name}/{written.source.name}.{debugging.SUFFIX}"
                files[path] = debugging.of(written, item.variant.signature.spec.root).to_json()
        for shader, binary in shaders[name].items():
            records[shader_files.spirv_name(name, shader)] = shader_files.record(binary)
    files |= shader_files.bundled(shaders, folder, kept) if bundled else shader_files.loose(shaders)
    if partial:
        files = {name: data for name, data in files.items() if data is not None}
    index = "registry/__init__.py"
    names = {index, *files, *(name for name in folder.ours if output.op_of(name) in kept)}
    missing = left_out.find(names, records) if partial else left_out.LeftOut()
    files[index] = registry.index_module(
        callable_ops,
        sorted(extended),
        sorted(costed),
        patterns=[pattern for name in sorted(own) for pattern in own[name].patterns],
        chain=next((name for name, spec in own.items() if not spec.public), None),
        bundled=bundled,
        without_spirv=missing.shaders,
        prefers_wgpu=bool(missing.wgsl),
    ).encode()
    return dict(sorted(files.items())) | {MANIFEST: output.manifest(names, records)}
