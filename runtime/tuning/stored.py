"""A variant that no library ships, in a folder that is named by the digest of its files."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from shaderloom.runtime.registry_v1 import Variant

RULES = "rules.py"


def digest(files: Mapping[str, bytes]) -> str:
    state = hashlib.blake2b(digest_size=10)
    for name, data in sorted(files.items()):
        # A checkout may have changed the line ends of what is text.
        data = data if name.endswith(".spv") else data.replace(b"\r\n", b"\n")
        state.update(f"{name}\0{len(data)}\0".encode() + data)
    return state.hexdigest()


def files_of(folder: Path) -> dict[str, bytes] | None:
    """The files, or None if they are gone or are not as they were written."""
    try:
        paths = [path for path in folder.iterdir() if path.name[0] != "."]
        files = {path.name: path.read_bytes() for path in paths}
    except OSError:
        return None
    return files if RULES in files and digest(files) == folder.name else None


def load(folder: Path) -> Variant | None:
    if (files := files_of(folder)) is None:
        return None
    names: dict[str, Any] = {}
    try:
        exec(compile(files[RULES], folder / RULES, "exec"), names)
    except (AttributeError, ImportError, TypeError):  # rules of a later registry format
        return None
    variant: Variant = names["VARIANTS"][0]
    return replace(variant, steps=tuple(replace(s, folder=str(folder)) for s in variant.steps))
