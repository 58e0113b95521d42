"""A variant with its compiled shaders, and the digests that identify it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from shaderloom.codegen.compilers.binaries import Binary
from shaderloom.codegen.shader.source import Shader
from shaderloom.codegen.spec.variants import Variant


@dataclass(frozen=True)
class Built:
    variant: Variant
    shaders: tuple[Shader, ...]
    binaries: tuple[Binary, ...]
    sibling: int = 0  # for a candidate of tuning, the basis of a variant that is shipped

    @cached_property
    def key(self) -> int:
        return key_of(self.variant.name, self.binaries)

    @property
    def requires(self) -> tuple[str, ...]:
        return tuple(sorted({name for shader in self.shaders for name in shader.requires}))

    @property
    def basis(self) -> int:
        """A digest of the source and rules that this variant shares with those not shipped."""
        model, op = self.variant.model, self.variant.signature.spec.op
        if self.sibling or not model.tune.keys() - {"workgroup"}:
            return self.sibling
        kernel = model.model_dump_json(
            exclude={"axes", "check", "doc", "score", "tune"}, exclude_defaults=True
        )
        names = {"inputs", "outputs", "attrs", "values", "assertions"}
        text = f"{self.key}{kernel}{op.model_dump_json(include=names, exclude_defaults=True)}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def key_of(name: str, binaries: Iterable[Binary]) -> int:
    """64 bits of a digest of a name and the final source in every language."""
    texts = [name, *(text for binary in binaries for text in (binary.wgsl or "", binary.glsl))]
    return int.from_bytes(hashlib.blake2b("\0".join(texts).encode(), digest_size=8).digest())
