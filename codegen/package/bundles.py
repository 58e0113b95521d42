"""An op's shaders as two files, which is how the built-in library is committed.

`OP.sources` is JSON. Each source is cut into pieces of a few lines, and a piece that several
shaders share is stored once, under a digest of its text. The pieces that many ops have are in
`_shared.sources` instead. `OP.spirv` is a line of JSON, with each shader's block, offset and size,
followed by blocks of the distinct modules, compressed with xz. runtime/bundles.py reads one shader
at a time.
"""

import base64
import hashlib
import io
import json
import lzma
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from shaderloom.codegen.files import NOTE

FORMAT = 3
SOURCES, SPIRV = "sources", "spirv"  # the suffixes of the two files
SHARED = "_shared"  # in place of an op's name

_MANY = 4  # ops. Reading any source loads the shared pieces, so those are kept few.
_BLOCK = 1 << 20  # bytes. Neighbours are much alike, but a reader unpacks a whole block.
_LONG = 16  # lines. A longer paragraph seldom comes twice, so it is cut further.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, lzma.LZMAError)


class Sources(NamedTuple):
    shaders: Mapping[str, str]  # for each, the digests of its pieces, with spaces between
    pieces: Mapping[str, list[str]]  # the lines of each, in the order of first use


def cut_sources(sources: Mapping[str, str]) -> Sources:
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
    return Sources(shaders, pieces)


def pack_sources(ops: Mapping[str, Sources]) -> dict[str, bytes]:
    """The bundle of each op, and that of SHARED."""
    users = Counter(digest for sources in ops.values() for digest in sources.pieces)
    shared: dict[str, list[str]] = {}
    packed = {}
    for op, (shaders, pieces) in sorted(ops.items()):
        own = {digest: lines for digest, lines in pieces.items() if users[digest] < _MANY}
        shared |= {digest: lines for digest, lines in pieces.items() if digest not in own}
        packed[op] = _bundle(Sources(shaders, own))
    return packed | {SHARED: _bundle(Sources({}, shared))}


def _bundle(sources: Sources) -> bytes:
    """A line of the bundle for each line of source, so that a diff reads as one of shaders."""
    bundle = {"note": NOTE, "format": FORMAT, **sources._asdict()}
    return json.dumps(bundle, indent=0).encode() + b"\n"


def read_sources(bundle: bytes, shared: Sources | None = None) -> Sources:
    """An op's sources, given those of SHARED, or else those themselves. A damaged one has none."""
    try:
        stored = json.loads(bundle)
        shaders, pieces = stored["shaders"], dict(stored["pieces"])
        if shared:
            known = {**shared.pieces, **pieces}
            pieces = {digest: known[digest] for digest in " ".join(shaders.values()).split()}
        return Sources(shaders, pieces)
    except _DAMAGE:
        return Sources({}, {})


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


def unpack(sources: Sources, spirv: bytes) -> dict[str, bytes]:
    """Every file of an op's two bundles, by name. Damaged bundles have none."""
    files = {}
    try:
        pieces = {digest: "\n".join(lines) for digest, lines in sources.pieces.items()}
        for name, digests in sources.shaders.items():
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
