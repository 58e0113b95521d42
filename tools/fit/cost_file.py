"""Writing fitted costs as a library's devices/NAME/costs.toml."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shaderloom.codegen.spec import costs
from shaderloom.codegen.spec.costs import DeviceCosts
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error
from shaderloom.runtime.tuning.fits import Fit


def open_file(path: Path, device: DeviceInfo) -> DeviceCosts:
    """The file as it is, or else an empty one that applies to devices of this name."""
    if path.suffix != ".toml" or path.is_dir():
        raise Error(f"{path}: this is no .toml file\n  fix: name SPECS/devices/NAME/costs.toml")
    if path.exists():
        return costs.read(path)
    return DeviceCosts(path, f"device.name == {device.name!r}", default=False, entries={})


def write_file(old: DeviceCosts, fits: Sequence[Fit]) -> None:
    """Replace the entries of these ops, and keep the file's settings and its other ops."""
    refitted = {fit.op for fit in fits}
    entries = {entry: terms for entry, terms in old.entries.items() if entry[0] not in refitted}
    for fit in fits:
        for entry, terms in fit.costs.items():
            kernel, _, label = entry.partition(".")
            entries[fit.op, kernel, label] = dict(terms)
    try:
        old.path.parent.mkdir(parents=True, exist_ok=True)
        old.path.write_text(replace(old, entries=entries).text(), "utf-8")
    except OSError as error:
        raise Error(f"{old.path}: it cannot be written ({error.strerror})") from None
