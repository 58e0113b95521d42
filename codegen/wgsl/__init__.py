"""WGSL to Vulkan GLSL, for the compute subset that docs/wgsl-subset.md describes.

Text becomes tokens (`lexer`), then a tree (`parser`). One walk over the tree (`module`,
`statements`, `expressions`) infers the types, folds the constants and writes the GLSL.
"""

from .errors import WgslError
from .module import Translation, translate
from .names import RESERVED, glsl_name

__all__ = ["RESERVED", "Translation", "WgslError", "glsl_name", "translate"]
