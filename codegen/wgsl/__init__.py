"""WGSL to Vulkan GLSL, for the compute subset that docs/wgsl-subset.md describes.

Text becomes tokens (`lexer`), then a tree (`parser`). One walk over the tree (`module`,
`statements`, `expressions`) infers the types, folds the constants and writes the GLSL.

The types also serve two rewrites of the WGSL itself, which edit its tokens (`editing`):
`respelling` works around wgpu, and `bounds` keeps a user's shader within its tensors. Before any
of that, `rewrites` bring a raw shader within the subset.
"""

from .bounds import contain
from .editing import Editor
from .errors import WgslError
from .module import Translation, respell, translate
from .names import RESERVED, glsl_name

__all__ = [
    "RESERVED",
    "Editor",
    "Translation",
    "WgslError",
    "contain",
    "glsl_name",
    "respell",
    "translate",
]
