"""What a package lacks because it was built with no shaderc. Its manifest tells."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from shaderloom.codegen.files import MANIFEST


class LeftOut(NamedTuple):
    """The names of the shaders that have no SPIR-V."""

    wgsl: tuple[str, ...] = ()  # these run on wgpu
    glsl: tuple[str, ...] = ()  # and these nowhere

    @property
    def shaders(self) -> tuple[str, ...]:
        return self.wgsl + self.glsl


def find(files: Collection[str], records: Mapping[str, Mapping[str, Any]]) -> LeftOut:
    paths = sorted(PurePosixPath(name) for name, row in records.items() if row["spirv"] is None)
    wgsl = [path.stem for path in paths if str(path.with_suffix(".wgsl")) in files]
    return LeftOut(tuple(wgsl), tuple(path.stem for path in paths if path.stem not in wgsl))


def read(package: Path) -> LeftOut:
    """Nothing, if there is no package there or its manifest is damaged."""
    try:
        manifest = json.loads((package / MANIFEST).read_bytes())
        return find(manifest["files"], manifest["binaries"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return LeftOut()
