"""A package's shaders: a file for each or a pair of bundles for each op, and their records."""

import hashlib
from collections.abc import Mapping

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


def files(
    op: str, binaries: Mapping[str, Binary], folder: Folder, *, bundled: bool
) -> dict[str, bytes | None]:
    """The files of an op's shaders. One that needs SPIR-V which was not compiled is None."""
    sources = {f"{name}.glsl": binary.glsl for name, binary in binaries.items()}
    sources |= {f"{name}.wgsl": binary.wgsl for name, binary in binaries.items() if binary.wgsl}
    modules = {f"{name}.spv": binary.spirv for name, binary in binaries.items()}
    if not bundled:
        loose = modules | {name: text.encode() for name, text in sources.items()}
        return {f"shaders/{op}/{name}": data for name, data in loose.items()}
    if not binaries:
        return {}
    compiled = {name: module for name, module in modules.items() if module is not None}
    complete = len(compiled) == len(modules)
    spirv = f"shaders/{op}.{bundles.SPIRV}"
    return {
        f"shaders/{op}.{bundles.SOURCES}": bundles.pack_sources(sources),
        spirv: bundles.pack_spirv(compiled, folder.read(spirv)) if complete else None,
    }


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

    def _read(self, op: str, name: str) -> bytes | None:
        if op not in self._unpacked:
            sources = self._folder.read(f"shaders/{op}.{bundles.SOURCES}")
            spirv = self._folder.read(f"shaders/{op}.{bundles.SPIRV}")
            self._unpacked[op] = bundles.unpack(sources, spirv) if sources and spirv else {}
        return self._unpacked[op].get(name) or self._folder.read(f"shaders/{op}/{name}")
