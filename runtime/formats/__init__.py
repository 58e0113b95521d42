"""Dtypes and layouts: how a tensor's elements lie in a buffer or a texture.

Each is one record, in `dtypes` or `layouts`, and the rest of the toolkit derives from those. The
generator imports this package too, so it depends on no other part of the runtime.
"""

from .dtypes import BOOL_WORD, DTYPES, TEXEL_FORMATS, Dtype, TexelFormat, same_width
from .forms import (
    EMPTY_ARRAY,
    MAX_ELEMENTS,
    MAX_RANK,
    Form,
    TextureType,
    as_shape,
    check_choice,
    check_shape,
    plain,
    same_bytes,
    settle,
    too_large,
)
from .host import (
    Array,
    Bytes,
    as_array,
    host_array,
    kind_of,
    natural_dtype,
    pack,
    stored_type,
    unpack,
)
from .layouts import AXES, BUFFERS, LAYOUTS, TEXTURE_LIMITS, TEXTURES, Extent, Layout, Shape, nchw

__all__ = [
    "AXES",
    "BOOL_WORD",
    "BUFFERS",
    "DTYPES",
    "EMPTY_ARRAY",
    "LAYOUTS",
    "MAX_ELEMENTS",
    "MAX_RANK",
    "TEXEL_FORMATS",
    "TEXTURES",
    "TEXTURE_LIMITS",
    "Array",
    "Bytes",
    "Dtype",
    "Extent",
    "Form",
    "Layout",
    "Shape",
    "TexelFormat",
    "TextureType",
    "as_array",
    "as_shape",
    "check_choice",
    "check_shape",
    "host_array",
    "kind_of",
    "natural_dtype",
    "nchw",
    "pack",
    "plain",
    "same_bytes",
    "same_width",
    "settle",
    "stored_type",
    "too_large",
    "unpack",
]
