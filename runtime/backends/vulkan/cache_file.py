"""A pipeline cache on disk. Drivers trust what they are given, so it is checked here first."""

import contextlib
import hashlib
import os
import struct
import uuid
import warnings
import zlib
from pathlib import Path

from shaderloom.runtime.cache_dir import cache_dir

MAX_BYTES = 32 << 20
MAX_FILES = 8  # each driver update leaves one behind

_MAGIC = b"SLVKPIPE"
_VERSION = 1
# The magic, the version, a digest of the device and driver, and the data's length and CRC-32.
_HEADER = struct.Struct("<8sI16sQI")


class CacheFile:
    """The file of the device and driver that `identity` names."""

    def __init__(self, identity: bytes) -> None:
        self._owner = hashlib.sha256(identity).digest()[:16]
        self.path = cache_dir() / "vulkan" / f"{self._owner.hex()}.pipelines"

    def load(self) -> bytes:
        """The data that was saved, or none. A file that cannot be trusted is removed."""
        try:
            with self.path.open("rb") as file:
                header = file.read(_HEADER.size)
                data = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES + 1))
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError as error:
            self._warn(f"cannot be read ({error.strerror}), so pipelines are built afresh")
            return b""
        if header == self._header(data):
            return data
        self.remove()
        self._warn("is damaged, or from another device or version, so it is being rebuilt")
        return b""

    def save(self, data: bytes) -> None:
        """Replace the file in one step, so that no reader sees a part of it."""
        partial = self.path.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(self._header(data) + data)
            partial.replace(self.path)
        except OSError as error:
            self._warn(f"cannot be written ({error.strerror}), so pipelines are not kept")
        else:
            _prune(self.path.parent)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()

    def _header(self, data: bytes) -> bytes:
        return _HEADER.pack(_MAGIC, _VERSION, self._owner, len(data), zlib.crc32(data))

    def _warn(self, problem: str) -> None:
        warnings.warn(f"The Vulkan pipeline cache {self.path} {problem}.", stacklevel=2)


def _prune(folder: Path) -> None:
    with contextlib.suppress(OSError):  # another process may be pruning too
        files = [path for path in folder.iterdir() if path.suffix in (".pipelines", ".partial")]
        files.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
        for path in files[MAX_FILES:]:
            path.unlink()
