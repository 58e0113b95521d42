"""Writing tables: whole or not at all, and with no loss when two write at once."""

import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from shaderloom.runtime.backends.protocol import DeviceInfo

from . import entries, fits
from .entries import Entry
from .fits import Fit
from .folders import COSTS, STORE, table_path

_Item = TypeVar("_Item")


def save(
    folder: Path,
    device: DeviceInfo,
    measured: Sequence[Entry] = (),
    unmeasured: Sequence[Entry] = (),
    variant: Path | None = None,
) -> bool:
    """Merge entries into the table, and copy a winner's folder beside it. False if that fails.

    An `unmeasured` entry does not replace one for the same call.
    """
    path = table_path(folder, device)

    def merge() -> str:
        present = _present(path, device, entries.read)
        merged = {(entry.family, entry.sizes): entry for entry in present}
        for entry in unmeasured:
            merged.setdefault((entry.family, entry.sizes), entry)
        merged |= {(entry.family, entry.sizes): entry for entry in measured}
        if variant:
            _keep(variant, folder / STORE)
        ordered = sorted(merged.values(), key=lambda entry: (entry.op, entry.sizes))
        return entries.text_of(ordered, device)

    return _update(path, merge)


def save_fits(folder: Path, device: DeviceInfo, fitted: Sequence[Fit]) -> bool:
    """Replace the costs of these ops, and keep those of the others. False if that fails."""
    path = table_path(folder, device, COSTS)

    def merge() -> str:
        kept = [
            old
            for old in _present(path, device, fits.read)
            if not any(old.is_for(new.op, new.keys, builtin=new.builtin) for new in fitted)
        ]
        return fits.text_of(sorted([*kept, *fitted], key=lambda fit: fit.op), device)

    return _update(path, merge)


def _update(path: Path, merge: Callable[[], str]) -> bool:
    """Replace a file with the text that `merge` gives, which runs under the folder's lock."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):
            if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
                return _unsaved(path, "it is read-only")
            _write(path, merge().encode())
    except entries.Newer as reason:
        return _unsaved(path, str(reason))
    except OSError as error:
        return _unsaved(path, f"it cannot be written ({error.strerror or error})")
    return True


def adopt(table: Path, folder: Path) -> None:
    """Copy a table from elsewhere, with its stored winners. Entries that are here already stay.

    Raises:
        OSError: The table cannot be read, or the folder written.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        for variant in (table.parent / STORE).glob("*"):
            if variant.is_dir():
                _keep(variant, folder / STORE)
        path = folder / table.name
        if not path.exists():
            _write(path, table.read_bytes())
            return
        try:
            (owner, present), (other, added) = entries.load(path), entries.load(table)
        except entries.Unusable:
            return
        merged = {(entry.family, entry.sizes): entry for entry in present}
        for entry in added if other == owner else ():
            own = merged.get((entry.family, entry.sizes))
            if own is None or (own.default_us is None and own.variant is None):  # never measured
                merged[entry.family, entry.sizes] = entry
        _write(path, entries.dumps(merged.values(), owner).encode())


def _present(
    path: Path, device: DeviceInfo, read: Callable[[Path, DeviceInfo], list[_Item]]
) -> list[_Item]:
    try:
        return read(path, device) if path.exists() else []
    except entries.Newer:
        raise
    except entries.Unusable:
        path.replace(path.with_suffix(".old"))  # it may hold edits that are worth mending
        return []


def _keep(source: Path, store: Path) -> None:
    target = store / source.name
    if target != source:
        target.mkdir(parents=True, exist_ok=True)
        for file in source.iterdir():
            if file.is_file():
                _write(target / file.name, file.read_bytes())


def _write(path: Path, data: bytes) -> None:
    """The lock is held, so one staging name does for every writer."""
    staged = path.with_name(f".{path.name}.new")
    try:
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _unsaved(path: Path, cause: str) -> bool:
    fix = "name another folder with SHADERLOOM_TUNING"
    warnings.warn(f"{path}: tuning is not saved, as {cause}: {fix}", RuntimeWarning, stacklevel=2)
    return False
