"""A package's shaders: a file for each or a pair of bundles for each op, and their records."""

import hashlib
from collections.abc import Collection, Mapping
from functools import cached_property

from shaderloom.codegen.compilers.binaries import Binary
from shaderloom.codegen.workgroup_memory import WorkgroupMemory

from . import bundles
from .output import Folder


def spirv_name(op: str, shader: str) -> str:
    """Where a shader's SPIR-V is if it has a file. The manifest knows the shader by this name."""
    return f"shaders/{op}/{shader}.spv"


def record(binary: Binary) -> dict[str, object]:
    """What lets a later build trust the SPIR-V, and so do without a compiler."""
    sized = {"workgroup_sizes": list(binary.memory.sized)} if binary.memory.sized else {}
    return {
        "source": _digest(f"{binary.wgsl or ''}\0{binary.glsl}".encode()),
        "spirv": _digest(binary.spirv) if binary.spirv else None,
        "workgroup_bytes": binary.memory.fixed,
        **sized,
    }


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def loose(ops: Mapping[str, Mapping[str, Binary]]) -> dict[str, bytes | None]:
    """A file for each shader of each op. One that needs SPIR-V which was not compiled is None."""
    files: dict[str, bytes | None] = {}
    for op, binaries in ops.items():
        texts = _texts(binaries).items()
        files |= {spirv_name(op, name): binary.spirv for name, binary in binaries.items()}
        files |= {f"shaders/{op}/{name}": text.encode() for name, text in texts}
    return files


def bundled(
    ops: Mapping[str, Mapping[str, Binary]], folder: Folder, kept: Collection[str]
) -> dict[str, bytes | None]:
    """The same as bundles. They share pieces of source with the `kept` ops that `folder` has."""
    files: dict[str, bytes | None] = {}
    previous = PreviousBuild(folder)
    sources = {op: found for op in kept if (found := previous.sources(op)).shaders}
    for op, binaries in ops.items():
        if binaries:
            sources[op] = bundles.cut_sources(_texts(binaries))
            modules = {f"{name}.spv": each.spirv for name, each in binaries.items() if each.spirv}
            name, complete = _bundle_name(op, bundles.SPIRV), len(modules) == len(binaries)
            files[name] = bundles.pack_spirv(modules, folder.read(name)) if complete else None
    packed = bundles.pack_sources(sources).items()
    return files | {_bundle_name(op, bundles.SOURCES): bundle for op, bundle in packed}


def _texts(binaries: Mapping[str, Binary]) -> dict[str, str]:
    texts = {f"{name}.glsl": binary.glsl for name, binary in binaries.items()}
    return texts | {f"{name}.wgsl": each.wgsl for name, each in binaries.items() if each.wgsl}


def _bundle_name(op: str, suffix: str) -> str:
    return f"shaders/{op}.{suffix}"


class PreviousBuild:
    """The shaders that a package holds already."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._unpacked: dict[str, dict[str, bytes]] = {}

    def binary(self, op: str, shader: str) -> Binary | None:
        """None unless its files are still as the manifest recorded them."""
        recorded = self._folder.binaries.get(spirv_name(op, shader))
        if not isinstance(recorded, dict):
            return None
        wgsl, glsl, spirv = (self._read(op, f"{shader}.{end}") for end in ("wgsl", "glsl", "spv"))
        if glsl is None:
            return None
        binary = Binary(
            wgsl=wgsl.decode(errors="replace") if wgsl else None,
            glsl=glsl.decode(errors="replace"),
            spirv=spirv,
            memory=WorkgroupMemory(
                recorded.get("workgroup_bytes", 0), tuple(recorded.get("workgroup_sizes", ()))
            ),
        )
        return binary if record(binary) == recorded else None

    def sources(self, op: str) -> bundles.Sources:
        return bundles.read_sources(self._bundle(op, bundles.SOURCES), self._shared)

    @cached_property
    def _shared(self) -> bundles.Sources:
        return bundles.read_sources(self._bundle(bundles.SHARED, bundles.SOURCES))

    def _bundle(self, op: str, suffix: str) -> bytes:
        return self._folder.read(_bundle_name(op, suffix)) or b""

    def _read(self, op: str, name: str) -> bytes | None:
        if op not in self._unpacked:
            self._unpacked[op] = bundles.unpack(self.sources(op), self._bundle(op, bundles.SPIRV))
        return self._unpacked[op].get(name) or self._folder.read(f"shaders/{op}/{name}")
