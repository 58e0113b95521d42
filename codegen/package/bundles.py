"""An op's shaders as two files, which is how the built-in library is committed.

`OP.sources` is JSON. Each source is cut at its blank lines, and a paragraph that several shaders
share is stored once, under a digest of its text. `OP.spirv` is a line of JSON, with each shader's
block, offset and size, followed by blocks of the distinct modules, each compressed with xz.
runtime/bundles.py reads one shader at a time.
"""

import base64
import hashlib
import io
import json
import lzma
from collections.abc import Mapping
from contextlib import suppress

from shaderloom.codegen.files import NOTE

FORMAT = 1
SOURCES, SPIRV = "sources", "spirv"  # the suffixes of the two files

_BLOCK = 1 << 20  # bytes. Neighbours are much alike, but a reader unpacks a whole block.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, lzma.LZMAError)


def pack_sources(sources: Mapping[str, str]) -> bytes:
    """A line of the bundle for each line of source, so that a diff reads as one of shaders."""
    paragraphs: dict[str, list[str]] = {}
    shaders = {}
    for name, text in sorted(sources.items()):
        digests = []
        for paragraph in text.split("\n\n"):
            raw = hashlib.blake2b(paragraph.encode(), digest_size=6).digest()
            digest = base64.b64encode(raw).decode()
            paragraphs.setdefault(digest, paragraph.split("\n"))
            digests.append(digest)
        shaders[name] = " ".join(digests)
    bundle = {"note": NOTE, "format": FORMAT, "shaders": shaders, "paragraphs": paragraphs}
    return json.dumps(bundle, indent=0).encode() + b"\n"


def pack_spirv(modules: Mapping[str, bytes], previous: bytes | None = None) -> bytes:
    """Builds of xz may differ in their output, so a `previous` bundle of these modules stands."""
    with suppress(*_DAMAGE):
        if previous and _modules(previous) == modules:
            return previous
    spans: dict[bytes, tuple[int, int, int]] = {}
    blocks = [bytearray()]
    for _, module in sorted(modules.items()):
        if module not in spans:
            if len(blocks[-1]) >= _BLOCK:
                blocks.append(bytearray())
            spans[module] = (len(blocks) - 1, len(blocks[-1]), len(module))
            blocks[-1] += module
    packed = [lzma.compress(block, preset=6) for block in blocks]
    header = {
        "note": NOTE,
        "format": FORMAT,
        "blocks": list(map(len, packed)),
        "shaders": {name: spans[module] for name, module in sorted(modules.items())},
    }
    return b"".join([json.dumps(header).encode(), b"\n", *packed])


def unpack(sources: bytes, spirv: bytes) -> dict[str, bytes]:
    """Every file of an op's two bundles, by name. Damaged bundles have none."""
    files = {}
    try:
        bundle = json.loads(sources)
        paragraphs = {digest: "\n".join(lines) for digest, lines in bundle["paragraphs"].items()}
        for name, digests in bundle["shaders"].items():
            files[name] = "\n\n".join(paragraphs[digest] for digest in digests.split()).encode()
        return files | _modules(spirv)
    except _DAMAGE:
        return {}


def _modules(spirv: bytes) -> dict[str, bytes]:
    file = io.BytesIO(spirv)
    header = json.loads(file.readline())
    blocks = [lzma.decompress(file.read(size)) for size in header["blocks"]]
    return {name: blocks[n][at : at + size] for name, (n, at, size) in header["shaders"].items()}
