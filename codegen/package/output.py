"""A generated package on disk: what is there, which files are ours, and replacing them whole."""

import ctypes
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shaderloom.codegen.errors import Place, fail
from shaderloom.codegen.files import MANIFEST, MARK, is_generated

FORMAT = 1

_OF_AN_OP = re.compile(r"registry/([A-Za-z]\w*)\.py|shaders/(\w+)/\w+\.(?:wgsl|glsl|spv)")
# One of these is enough to know a folder by, as a merge or an edit may have damaged the others.
_LANDMARKS = {MANIFEST, "__init__.py", "registry/__init__.py"}


def op_of(name: str) -> str | None:
    """The op that a package's file belongs to, if any."""
    found = _OF_AN_OP.fullmatch(name)
    return found and (found[1] or found[2])


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def manifest(binaries: Mapping[str, Mapping[str, Any]]) -> bytes:
    """The record of each SPIR-V file: its digest, and that of the GLSL which it was built from."""
    rows = ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(binaries.items()))
    head = f'"note": "{MARK}. Do not edit.", "format": {FORMAT}'
    return f'{{{head}, "binaries": {{\n{rows}\n}}}}\n'.encode()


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
        self.binaries = self._recorded()
        self.ours = {name for name in self.names if self._is_ours(name)}
        if not self.ours & _LANDMARKS and any(n[0] != "." for n in self.names):
            cause = "this folder holds files that shaderloom did not generate"
            raise fail(Place(path), cause, "give -o a new or empty folder")

    def require_package(self) -> None:
        if MANIFEST in self.ours and b'"target":' in (self.read(MANIFEST) or b"")[:200]:
            raise fail(Place(self.path), "this is an export", "give -o a folder of its own")

    def _recorded(self) -> dict[str, Any]:
        try:
            recorded = json.loads((self.path / MANIFEST).read_bytes())
            newer, binaries = recorded["format"] > FORMAT, dict(recorded["binaries"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}
        if newer:
            raise fail(Place(self.path), "a newer shaderloom generated this", "upgrade shaderloom")
        return binaries

    def _is_ours(self, name: str) -> bool:
        stem, _, suffix = name.rpartition(".")
        if suffix in ("glsl", "wgsl", "spv") and f"{stem}.spv" in self.binaries:
            return True
        return is_generated(self.path / (f"{stem}.glsl" if suffix == "spv" else name))

    def read(self, name: str) -> bytes | None:
        """A file's bytes. Text that a checkout has given CRLF line ends reads as it was written."""
        if name not in self.names:
            return None
        data = (self.path / name).read_bytes()
        return data if name.endswith(".spv") else data.replace(b"\r\n", b"\n")

    def differences(self, files: Mapping[str, bytes | None]) -> tuple[list[str], list[str]]:
        """The files to write, and those to remove. None stands for bytes that must be made anew."""
        changed = [name for name, data in files.items() if data is None or self.read(name) != data]
        return changed, sorted(self.ours - files.keys())

    def replace(self, files: Mapping[str, bytes], removed: list[str]) -> None:
        """Stage the new folder beside the old, sharing its unchanged files, and swap the two."""
        stage = self._stage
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
