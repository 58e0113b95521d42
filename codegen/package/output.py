"""An output folder, of a package or an export: what is there, and replacing it in one step."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.files import MANIFEST, NOTE, is_generated

from .listing import listed

FORMAT = 2

_OF_AN_OP = re.compile(r"(?:registry/(?:_costs_)?|shaders/)([A-Za-z]\w*)[./].+")
_BINARY = (".spv", ".spirv", ".safetensors")
# One of these is enough to know a folder by, as a merge or an edit may have damaged the others.
_LANDMARKS = {MANIFEST, "__init__.py", "registry/__init__.py"}


def op_of(name: str) -> str | None:
    """The op that a package's file belongs to, if any."""
    found = _OF_AN_OP.fullmatch(name)
    return found and found[1]


def manifest(files: Iterable[str], binaries: Mapping[str, Mapping[str, Any]]) -> bytes:
    """A package's manifest: its other files, and the record of each shader's SPIR-V."""
    names = json.dumps(sorted(files), indent=0)
    rows = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(binaries.items()))
    head = f'"note": "{NOTE}", "format": {FORMAT}'
    return f'{{{head}, "files": {names}, "binaries": {{\n{rows}\n}}}}\n'.encode()


class Folder:
    """The output folder as it was found."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stage = path.with_name(f".{path.name}.shaderloom-new")
        self._aside = path.with_name(f".{path.name}.shaderloom-old")
        if self._aside.is_dir() and not path.exists():
            self._aside.rename(path)
        if path.exists() and not path.is_dir():
            raise fail(Place(path), "this is a file", "give -o a folder")
        self.names = {
            file.relative_to(path).as_posix()
            for file in path.rglob("*")
            if file.is_file() and "__pycache__" not in file.parts
        }
        known = any(is_generated(path / name) for name in _LANDMARKS)
        if not known and any(name[0] != "." for name in self.names):
            cause = "this folder holds files that shaderloom did not generate"
            raise fail(Place(path), cause, "give -o a new or empty folder")
        #: The files that its manifest lists. There are none if the manifest is missing or damaged.
        self.ours: set[str] = set()
        self.binaries: dict[str, Any] = {}
        self._is_export = False
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            self._read_manifest()

    def _read_manifest(self) -> None:
        recorded = json.loads(self.read(MANIFEST) or b"")
        if recorded["format"] > FORMAT:
            raise fail(Place(self.path), "a newer shaderloom generated this", "upgrade shaderloom")
        self._is_export = "target" in recorded
        self.ours = self.names & listed(self.path, recorded)
        self.binaries = dict(recorded.get("binaries", {}))

    def require_package(self) -> None:
        if self._is_export:
            raise fail(Place(self.path), "this is an export", "give -o a folder of its own")

    def require_export(self) -> None:
        if not self._is_export and is_generated(self.path / "__init__.py"):
            cause = "this is a generated Python package"
            raise fail(Place(self.path), cause, "give -o a folder of its own")

    def _may_replace(self, name: str) -> bool:
        if self.ours:
            return name in self.ours
        # With no manifest to go by, a file must say for itself that it is generated.
        witness = name.removesuffix(".spv") + ".glsl" if name.endswith(".spv") else name
        return name == MANIFEST or is_generated(self.path / witness)

    def read(self, name: str) -> bytes | None:
        """A file's bytes. Text that a checkout has given CRLF line ends reads as it was written."""
        if name not in self.names:
            return None
        data = (self.path / name).read_bytes()
        return data if name.endswith(_BINARY) else data.replace(b"\r\n", b"\n")

    def differences(self, files: Mapping[str, bytes | None]) -> tuple[list[str], list[str]]:
        """The files to write, and those to remove. None stands for bytes that must be made anew."""
        changed = [name for name, data in files.items() if data is None or self.read(name) != data]
        return changed, sorted(self.ours - files.keys())

    def replace(self, files: Mapping[str, bytes], removed: list[str]) -> None:
        """Stage the new folder beside the old, sharing its unchanged files, and swap the two."""
        stage = self._stage
        for name in sorted(self.names & files.keys()):
            if not self._may_replace(name):
                cause = "shaderloom did not write this, and has a file of the same name to write"
                raise fail(Place(self.path / name), cause, "move it, or give -o another folder")
        for parent in {parent for name in files for parent in Path(name).parents[:-1]}:
            if (self.path / parent).is_symlink():
                cause = "this is a link, and writing through it would leave the output folder"
                raise fail(Place(self.path / parent), cause, "remove it")
        for leftover in (stage, self._aside):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            if self.path.exists():
                caches = shutil.ignore_patterns("__pycache__")
                shutil.copytree(self.path, stage, True, caches, copy_function=_share)
            for name in (*removed, *files):
                (stage / name).unlink(missing_ok=True)
            for name, data in files.items():
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_bytes(data)
            for folder in {(stage / name).parent for name in removed}:
                if not any(folder.iterdir()):
                    folder.rmdir()
            self._swap()
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def _swap(self) -> None:
        if not self.path.exists():
            self._stage.rename(self.path)
        elif not _exchange(self._stage, self.path):
            self.path.rename(self._aside)
            self._stage.rename(self.path)
            shutil.rmtree(self._aside, ignore_errors=True)


def _share(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    if sys.platform == "win32":
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    here, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(here, first, here, second, swap) == 0)
    return hasattr(libc, "renamex_np") and bool(libc.renamex_np(first, second, swap) == 0)
