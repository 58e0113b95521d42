"""An op's shaders as two files, which is how the built-in library is committed.

`OP.sources` is JSON. Each source is cut at its blank lines, and a paragraph that several shaders
share is stored once, under a digest of its text. `OP.spirv` is a line of JSON, with each shader's
offset and size, followed by the distinct modules. Each is compressed by itself, so that git
stores an edit as a small delta, and runtime/bundles.py reads one shader at a time.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from contextlib import suppress

from shaderloom.codegen.files import NOTE

FORMAT = 1
SOURCES, SPIRV = "sources", "spirv"  # the suffixes of the two files

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, zlib.error)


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


def pack_spirv(modules: Mapping[str, bytes], previous: bytes | None = None) -> bytes:
    """Builds of zlib differ in their output, so a `previous` bundle of these modules stands."""
    with suppress(*_DAMAGE):
        if previous and _modules(previous) == modules:
            return previous
    spans: dict[bytes, tuple[int, int]] = {}
    body = bytearray()
    for _, module in sorted(modules.items()):
        if module not in spans:
            packed = zlib.compress(module)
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
        return files | _modules(spirv)
    except _DAMAGE:
        return {}


def _modules(spirv: bytes) -> dict[str, bytes]:
    header, _, body = spirv.partition(b"\n")
    spans = json.loads(header)["shaders"].items()
    return {name: zlib.decompress(body[offset : offset + size]) for name, (offset, size) in spans}
