"""Naming a library: a folder of specs, a generated package, or by default the built-in one."""

import argparse
import atexit
import functools
import hashlib
import importlib.util
import itertools
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.files import MANIFEST, is_generated
from shaderloom.runtime.cache_dir import cache_dir
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Library

from .generate import BUILTIN, build

Named = str | os.PathLike[str] | ModuleType | None

_imports = itertools.count()


@dataclass(frozen=True)
class Source:
    """A generated package, and its specs where they are known."""

    package: ModuleType
    specs: Path | None

    @property
    def library(self) -> Library:
        found: Library = self.package.LIBRARY
        return found

    @property
    def extensions(self) -> list[ModuleType]:
        """What to give `Device` as its `libraries`."""
        return [self.package] if self.library.extends else []

    @property
    def ops(self) -> list[str]:
        """The ops that it defines or extends."""
        return sorted((*self.library.ops, *self.library.extends))

    def home(self, op: str) -> Library:
        """The library that defines an op: this one, or else the built-in one."""
        if op in self.library.ops:
            return self.library
        builtin = open_library(None).library
        if op not in builtin.ops:
            fix = suggest(op, (*self.ops, *builtin.ops))
            if self.library is builtin and not fix.startswith("did you mean"):
                fix = "for an op of your own, pass `--library DIR`; `shaderloom list` has the rest"
            raise Error(f"there is no op `{op}`\n  fix: {fix}")
        return builtin


def add_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--library`, whose value is for `open_library`."""
    summary = "a folder of specs, or a generated package (default: the built-in library)"
    parser.add_argument("-l", "--library", metavar="DIR", help=summary)


def open_library(named: Named) -> Source:
    """Import a library. A folder of specs is first built into the cache."""
    from shaderloom import generated

    if named is None or named is generated:
        return Source(generated, BUILTIN)
    if isinstance(named, ModuleType):
        if not isinstance(getattr(named, "LIBRARY", None), Library):
            raise Error(f"{named!r} is not a generated package")
        return Source(named, None)
    if not isinstance(named, str | os.PathLike):
        raise Error(f"a library is a folder or an imported package, not {named!r}")
    folder = Path(named).resolve()
    if folder in (BUILTIN, Path(generated.__file__).resolve().parent):
        return Source(generated, BUILTIN)
    if not folder.is_dir():
        raise Error(f"{named}: this is not a folder\n  fix: name a folder of specs or a package")
    if is_generated(folder / MANIFEST):
        return Source(_import(folder), None)
    name = hashlib.blake2b(os.fsencode(folder), digest_size=8).hexdigest()
    out = _builds_folder() / name
    if build(folder, out).written:
        # Python would take an edit within the same second, to the same length, for no edit.
        for stale in (out / "__pycache__", out / "registry" / "__pycache__"):
            shutil.rmtree(stale, ignore_errors=True)
    return Source(_import(out), folder)


def _builds_folder() -> Path:
    """Where spec folders are built: in the cache, or for this process alone if that is unusable."""
    folder = cache_dir() / "libraries"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return folder
    except OSError:
        return _temporary_folder()


@functools.cache
def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="shaderloom-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _import(folder: Path) -> ModuleType:
    """Import under a new name each time, so that a rebuilt package is read afresh."""
    name = f"_shaderloom_library_{next(_imports)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (ImportError, OSError, SyntaxError) as error:
        del sys.modules[name]
        fix = "run `shaderloom generate` again"
        raise Error(f"{folder}: the package cannot be imported: {error}\n  fix: {fix}") from None
    return module
