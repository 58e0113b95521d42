"""`shaderloom init --from SHADER`."""

import argparse
import os
import shlex
from pathlib import Path

from shaderloom.codegen.shader.raw.text import RawText
from shaderloom.runtime.errors import Error
from shaderloom.tools import skeleton
from shaderloom.tools.raw_program import read_shader, settings_of

from . import schema


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    text = read_shader(Path(os.path.abspath(args.shader)))
    defines = {
        name: value if equals else "1"
        for name, equals, value in (d.partition("=") for d in args.defines)
    }
    settings = settings_of(text, args.entry, defines, {})
    sources = _sources(text, Path(os.path.abspath(folder)))
    name = f"{skeleton.op_name(text)}.yaml"
    spec = skeleton.spec(text, settings, sources[text.path])
    try:
        files = {name: spec.encode(), **{to: path.read_bytes() for path, to in sources.items()}}
        # A folder may hold several shaders, which share their includes.
        there = [to for to in files if os.path.lexists(folder / to)]
        if taken := [to for to in there if to == name or (folder / to).read_bytes() != files[to]]:
            raise Error(f"{folder} already has {', '.join(taken)}\n  fix: name a new folder")
        files = {to: data for to, data in files.items() if to not in there}
        if not os.path.lexists(folder / "spec.schema.json"):
            files["spec.schema.json"] = schema.text().encode()
        for to, data in files.items():
            (folder / to).parent.mkdir(parents=True, exist_ok=True)
            (folder / to).write_bytes(data)
    except OSError as error:
        raise Error(f"{error.filename}: {error.strerror}") from None
    print(f"{folder}: wrote {', '.join(files)}")
    package = "my_package" if folder.resolve() == Path("my_kernels").resolve() else "my_kernels"
    print(f"next:\n  settle each TODO in {folder / name}")
    print(f"  shaderloom generate {shlex.quote(str(folder))} -o {package}")
    return 0


def _sources(text: RawText, folder: Path) -> dict[Path, str]:
    """Where in the folder the shader and each of its includes belong."""
    paths = sorted({text.path, *text.includes})
    inside = all(path.is_relative_to(folder) for path in paths)
    top = folder if inside else Path(os.path.commonpath([path.parent for path in paths]))
    places = {path: path.relative_to(top).as_posix() for path in paths}
    if not {"wgsl", "glsl", "comp"} & set(text.path.name.split(".")[1:]):
        places[text.path] += f".{text.language}"
    return places
