"""What a spec, or an `sl.Shader`, says of how a raw shader is to be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from shaderloom.codegen.spec.schema import SamplerSpec

#: Where a push-constant block goes. As a uniform it runs in browsers, and a recorded graph can
#: change it.
PUSH_BINDING = 63


@dataclass(frozen=True, kw_only=True)
class Settings:
    entry: str | None = None
    defines: Mapping[str, str] = field(default_factory=dict)
    samplers: Mapping[str, SamplerSpec] = field(default_factory=dict)
    #: The dtype of a texture's tensor, where it is known, by the texture's name and binding.
    dtype_of: Callable[[str, int | None], str | None] = lambda name, binding: None


def unset_sampler(name: str) -> tuple[str, str]:
    """The cause and the fix, for a sampler that is used and that `samplers` leaves out."""
    cause = f"`{name}` is a sampler, and nothing says how it filters"
    return cause, f"add it to `samplers`, as `{name}: linear` or `{name}: nearest`"
