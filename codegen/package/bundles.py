"""An op's shaders as two files, which is how the built-in library is committed.

`OP.sources` is JSON. Each source is cut into pieces of a few lines, and a piece that several
shaders share is stored once, under a digest of its text. `OP.spirv` is a line of JSON, with each
shader's block, offset and size, followed by blocks of the distinct modules, compressed with xz.
runtime/bundles.py reads one shader at a time.
"""

import base64
import hashlib
import io
import json
import lzma
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from shaderloom.codegen.files import NOTE

FORMAT = 2
SOURCES, SPIRV = "sources", "spirv"  # the suffixes of the two files

_BLOCK = 1 << 20  # bytes. Neighbours are much alike, but a reader unpacks a whole block.
_LONG = 16  # lines. A longer paragraph seldom comes twice, so it is cut further.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, lzma.LZMAError)


def pack_sources(sources: Mapping[str, str]) -> bytes:
    """A line of the bundle for each line of source, so that a diff reads as one of shaders."""
    pieces: dict[str, list[str]] = {}
    shaders = {}
    for name, text in sorted(sources.items()):
        digests = []
        for lines in _cut(text):
            raw = hashlib.blake2b("\n".join(lines).encode(), digest_size=6).digest()
            digest = base64.b64encode(raw).decode()
            pieces.setdefault(digest, lines)
            digests.append(digest)
        shaders[name] = " ".join(digests)
    bundle = {"note": NOTE, "format": FORMAT, "shaders": shaders, "pieces": pieces}
    return json.dumps(bundle, indent=0).encode() + b"\n"


def _cut(text: str) -> Iterator[list[str]]:
    """The cuts follow from the lines' own text, so shaders that are alike are cut alike."""
    for number, paragraph in enumerate(text.split("\n\n")):
        lines, piece = paragraph.split("\n"), [""] if number else []
        for line in lines:
            if len(lines) > _LONG and len(piece) > 2 and zlib.crc32(line.encode()) % 8 == 0:
                yield piece
                piece = []
            piece.append(line)
        yield piece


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
        pieces = {digest: "\n".join(lines) for digest, lines in bundle["pieces"].items()}
        for name, digests in bundle["shaders"].items():
            files[name] = "\n".join(pieces[digest] for digest in digests.split()).encode()
        return files | _modules(spirv)
    except _DAMAGE:
        return {}


def _modules(spirv: bytes) -> dict[str, bytes]:
    file = io.BytesIO(spirv)
    header = json.loads(file.readline())
    if header["format"] != FORMAT:
        raise ValueError(header["format"])
    blocks = [lzma.decompress(file.read(size)) for size in header["blocks"]]
    return {name: blocks[n][at : at + size] for name, (n, at, size) in header["shaders"].items()}
