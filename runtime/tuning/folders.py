"""Where tuning tables are kept."""

import os
import re
import warnings
import zlib
from pathlib import Path
from typing import Literal

import platformdirs

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.errors import Error

#: The folder, beside the tables, of the winners that no library ships.
STORE = "variants"

Where = str | os.PathLike[str] | Literal[False] | None


def default_folder() -> Path:
    """Tables take long to make, so they are data, which outlasts a cleaning of the cache."""
    return platformdirs.user_data_path("shaderloom", appauthor=False) / "tuning"


def named_folder(where: Where) -> Path | None:
    """The folder that a device or the environment names, if either does."""
    if not isinstance(where, str | os.PathLike | None):
        raise Error(f"`tuning` is a folder, or False for none, not {where!r}")
    chosen = where or os.environ.get("SHADERLOOM_TUNING")
    return Path(chosen).expanduser().absolute() if chosen else None


def table_path(folder: Path, device: DeviceInfo) -> Path:
    name = re.sub(r"[^a-z0-9]+", "-", device.name.lower()).strip("-")[:80]
    return folder / f"{device.backend}-{name}-{zlib.crc32(device.driver.encode()):08x}.json"


def find_table(folder: Path, device: DeviceInfo) -> Path | None:
    path = table_path(folder, device)
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return None
    except OSError as error:
        warn(folder, f"it cannot be read ({error.strerror})", "name a folder of tables")
        return None
    if path.name not in names:
        device_part = slice(-len("-00000000.json"))
        for name in names:
            if name[device_part] == path.name[device_part]:
                warn(folder / name, "it was tuned on another driver")
                break
        return None
    return path


def warn(path: Path, cause: str, fix: str = "run `shaderloom tune` again") -> None:
    warnings.warn(f"{path}: tuning is bypassed, as {cause}: {fix}", RuntimeWarning, stacklevel=2)
