"""Bringing tables over from the cache folder, where the first release kept them."""

import contextlib
import hashlib
import warnings
from pathlib import Path

from shaderloom.runtime.cache_dir import cache_dir

from .folders import Where, default_folder, named_folder


def folder_of(where: Where) -> Path | None:
    """The folder of tables that a device is to use, or None for none."""
    if where is False:
        return None
    return named_folder(where) or _migrated(cache_dir() / "tuning", default_folder())


def _migrated(old: Path, new: Path) -> Path:
    """The new folder, once it has the old one's tables. Those stay, for older installations."""
    try:
        tables = [path for path in old.iterdir() if path.suffix == ".json" and path.is_file()]
    except OSError:
        return new
    for table in tables:
        try:
            _copy_once(table, new)
        except OSError as error:
            warnings.warn(
                f"{table}: this tuning table cannot be copied to {new} ({error.strerror}), so "
                "cleaning the cache would lose it: name a folder with SHADERLOOM_TUNING",
                RuntimeWarning,
                stacklevel=2,
            )
            if not new.is_dir():
                return old
    return new


def _copy_once(table: Path, folder: Path) -> None:
    """A receipt lies beside the table, so that a copy which the user deletes does not come back."""
    receipt = table.with_name(f".{table.name}.copied")
    digest = hashlib.sha256(table.read_bytes() + bytes(folder)).hexdigest().encode()
    if not receipt.is_file() or receipt.read_bytes() != digest:
        from .store import adopt  # its lock is slow to import

        adopt(table, folder)
        with contextlib.suppress(OSError):  # adopting it again does no harm
            receipt.write_bytes(digest)
