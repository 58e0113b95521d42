"""A note in the cache of what the last build read and wrote. Losing it costs only time."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.codegen.files import MAX_FILE_BYTES, files_under, toolkit_files

_FORMAT = 2


class OpRecord(NamedTuple):
    """What went into one op's files, and the names that its variants and shaders took."""

    reads: list[str]
    variants: int
    names: list[str]


class BuildCache:
    def __init__(self, path: Path, root: Path, builtin: Path | None, out: Path) -> None:
        self._path, self._out = path, out
        folders = dict.fromkeys([root, builtin] if builtin else [root])
        self._inputs = _digests(str(file) for folder in folders for file in files_under(folder))
        toolkit = _digests(map(str, toolkit_files()))
        self._toolkit = _digest(ascii(toolkit).encode())
        self._listing = _digest(ascii([root, builtin, *self._inputs]).encode())
        try:
            last = json.loads(path.read_bytes())
            #: Whether this toolkit wrote the output, and nothing has touched it since.
            self.trusted = self._state().items() <= last.items()
            ops = {name: OpRecord(*record) for name, record in last["ops"].items()}
            # A template may also read a file that the listing passes over, such as a hidden one.
            self._inputs |= _digests(last["inputs"].keys() - self._inputs.keys())
            changed = {
                file for file, text in self._inputs.items() if last["inputs"].get(file) != text
            }
            # A file that comes or goes can change what another's name stands for.
            usable = self.trusted and last["listing"] == self._listing
            #: The files edited since, and the ops that read none of them.
            self.changed = changed if usable else set(self._inputs)
            self.current = {
                n: op for n, op in ops.items() if usable and changed.isdisjoint(op.reads)
            }
            self._variants = sum(op.variants for op in ops.values()) if usable else None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            self.forget()

    def forget(self) -> None:
        """Vouch for nothing."""
        self.trusted, self._variants = False, None
        self.changed, self.current = set(self._inputs), {}

    def unchanged(self) -> int | None:
        """The number of variants, if nothing has changed since the last build."""
        return None if self.changed else self._variants

    def save(self, ops: Mapping[str, OpRecord]) -> None:
        unlisted = {file for record in ops.values() for file in record.reads} - self._inputs.keys()
        inputs = self._inputs | _digests(unlisted)
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            state = self._state() | {"listing": self._listing, "inputs": inputs, "ops": ops}
            self._path.write_text(json.dumps(state))

    def _state(self) -> dict[str, Any]:
        entries = []
        for folder, children, names in os.walk(self._out):
            children[:] = sorted(set(children) - {"__pycache__"})
            for name in sorted(names):
                status = os.lstat(f"{folder}/{name}")
                entries.append((name, status.st_size, status.st_mtime_ns, status.st_ino))
        outputs = _digest(ascii(entries).encode())
        return {"format": _FORMAT, "toolkit": self._toolkit, "outputs": outputs}


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _digests(files: Iterable[str]) -> dict[str, str]:
    """Of each file's contents, or "" for one that cannot be a spec or a template."""
    found = {}
    for name in files:
        found[name], file = "", Path(name)
        with contextlib.suppress(OSError):
            if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
                found[name] = _digest(file.read_bytes())
    return found
