"""Reading one shader from an op's bundles, which codegen/package/bundles.py writes and explains."""

import errno
import json
import lzma
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

FORMAT = 3
_SHARED = "_shared.sources"
_DAMAGED = "is damaged, or is of another version"
_DAMAGE = ValueError, LookupError, TypeError, lzma.LZMAError


@dataclass(frozen=True)
class BundledFile:
    """A shader in a bundle. It is read as a `Path` is, and raises `OSError` as one does."""

    folder: Path
    op: str
    name: str

    def __str__(self) -> str:
        return f"{self.bundle} ({self.name})"

    @property
    def bundle(self) -> Path:
        return self.folder / f"{self.op}.{'spirv' if self.name.endswith('.spv') else 'sources'}"

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def read_bytes(self) -> bytes:
        try:
            return self._spirv() if self.name.endswith(".spv") else self._source()
        except _DAMAGE:
            raise self._unreadable(f"the bundle {_DAMAGED}") from None

    def _unreadable(self, cause: str) -> OSError:
        return FileNotFoundError(errno.ENOENT, cause, str(self))

    def _source(self) -> bytes:
        own = _sources(self.bundle)
        try:
            shared = _sources(self.folder / _SHARED)
        except (OSError, *_DAMAGE):
            raise self._unreadable(f"{_SHARED} beside it is missing, {_DAMAGED}") from None
        digests = own["shaders"][self.name].split()
        pieces = (own["pieces"].get(digest) or shared["pieces"][digest] for digest in digests)
        return "\n".join(line for piece in pieces for line in piece).encode()

    def _spirv(self) -> bytes:
        with self.bundle.open("rb") as file:
            header = _versioned(file.readline())
            block, offset, size = header["shaders"][self.name]
            file.seek(sum(header["blocks"][:block]), 1)
            return _unpacked(file.read(header["blocks"][block]))[offset : offset + size]


@lru_cache(4)
def _unpacked(block: bytes) -> bytes:
    return lzma.decompress(block)


def _sources(path: Path) -> Any:
    return _parsed(path, path.stat().st_mtime_ns)


@lru_cache(8)
def _parsed(path: Path, modified: int) -> Any:
    return _versioned(path.read_bytes())


def _versioned(text: bytes) -> Any:
    bundle = json.loads(text)
    if bundle["format"] != FORMAT:
        raise ValueError(bundle["format"])
    return bundle
