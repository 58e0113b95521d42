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
#: How the names of a device's table and of its fitted costs end.
TABLE, COSTS = ".json", ".costs.json"
TUNE_AGAIN, FIT_AGAIN = "run `shaderloom tune` again", "run `shaderloom tune --fit` again"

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


def table_path(folder: Path, device: DeviceInfo, suffix: str = TABLE) -> Path:
    name = re.sub(r"[^a-z0-9]+", "-", device.name.lower()).strip("-")[:80]
    return folder / f"{device.backend}-{name}-{zlib.crc32(device.driver.encode()):08x}{suffix}"


def find_tables(folder: Path, device: DeviceInfo) -> dict[str, Path]:
    """Those of a device's table and fitted costs that exist, by their suffix."""
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return {}
    except OSError as error:
        warn(folder, f"it cannot be read ({error.strerror})", "name a folder of tables")
        return {}
    found = {}
    for suffix, fix in ((TABLE, TUNE_AGAIN), (COSTS, FIT_AGAIN)):
        path, device_part = table_path(folder, device, suffix), slice(-len(f"-00000000{suffix}"))
        if path.name in names:
            found[suffix] = path
            continue
        for name in names:
            if name.endswith(suffix) and name[device_part] == path.name[device_part]:
                warn(folder / name, "it was tuned on another driver", fix)
                break
    return found


def warn(path: Path, cause: str, fix: str = TUNE_AGAIN) -> None:
    warnings.warn(f"{path}: tuning is bypassed, as {cause}: {fix}", RuntimeWarning, stacklevel=2)
