"""An op's shaders as two files, which is how the built-in library is committed.

`OP.sources` is JSON. Each source is cut at its blank lines, and a paragraph that several shaders
share is stored once, under a digest of its text. `OP.spirv` is a line of JSON, with each shader's
offset and size, followed by the distinct modules. Their words are in LEB128, which halves them.

No compressor is involved, so the bytes are the same on every machine, and git stores an edit as a
small delta. runtime/bundles.py reads one shader at a time.
"""

import hashlib
import json
import re
import struct
from collections.abc import Mapping
from functools import lru_cache

from shaderloom.codegen.files import NOTE

FORMAT = 1
SOURCES, SPIRV = "sources", "spirv"  # the suffixes of the two files

_WORD = re.compile(rb"[\x80-\xff]*[\x00-\x7f]")


def pack_sources(sources: Mapping[str, str]) -> bytes:
    """A line of the bundle for each line of source, so that a diff reads as one of shaders."""
    paragraphs: dict[str, list[str]] = {}
    shaders = {}
    for name, text in sorted(sources.items()):
        digests = []
        for paragraph in text.split("\n\n"):
            digest = hashlib.blake2b(paragraph.encode(), digest_size=6).hexdigest()
            paragraphs.setdefault(digest, paragraph.split("\n"))
            digests.append(digest)
        shaders[name] = " ".join(digests)
    bundle = {"note": NOTE, "format": FORMAT, "shaders": shaders, "paragraphs": paragraphs}
    return json.dumps(bundle, indent=0).encode() + b"\n"


def pack_spirv(modules: Mapping[str, bytes]) -> bytes:
    spans: dict[bytes, tuple[int, int]] = {}
    body = bytearray()
    for _, module in sorted(modules.items()):
        if module not in spans:
            packed = b"".join(map(_encoded, struct.unpack(f"<{len(module) // 4}I", module)))
            spans[module] = (len(body), len(packed))
            body += packed
    shaders = {name: spans[module] for name, module in sorted(modules.items())}
    header = json.dumps({"note": NOTE, "format": FORMAT, "shaders": shaders})
    return header.encode() + b"\n" + body


def unpack(sources: bytes, spirv: bytes) -> dict[str, bytes]:
    """Every file of an op's two bundles, by name. Damaged bundles have none."""
    files = {}
    try:
        bundle = json.loads(sources)
        paragraphs = {digest: "\n".join(lines) for digest, lines in bundle["paragraphs"].items()}
        for name, digests in bundle["shaders"].items():
            files[name] = "\n\n".join(paragraphs[digest] for digest in digests.split()).encode()
        header, _, body = spirv.partition(b"\n")
        for name, (offset, size) in json.loads(header)["shaders"].items():
            words = _WORD.findall(body, offset, offset + size)
            files[name] = b"".join(map(_decoded, words))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return {}
    return files


@lru_cache(1 << 16)
def _encoded(word: int) -> bytes:
    return bytes([word]) if word < 0x80 else bytes([word & 0x7F | 0x80]) + _encoded(word >> 7)


@lru_cache(1 << 16)
def _decoded(data: bytes) -> bytes:
    word = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(data))
    return word.to_bytes(4, "little")
