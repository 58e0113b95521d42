"""WGSL's types and constants, as values and layouts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shaderloom.codegen.sanitizer.memory import Layout, number_layout, vector_layout
from shaderloom.codegen.sanitizer.values import Value
from shaderloom.codegen.wgsl import types as t
from shaderloom.codegen.wgsl.types import Type
from shaderloom.codegen.wgsl.values import Data

_DTYPES = {"bool": "?", "i32": "i4", "u32": "u4", "f32": "f4", "f16": "f2"}


def dtype_of(scalar: str) -> np.dtype[Any]:
    return np.dtype(_DTYPES[t.DEFAULTS.get(scalar, scalar)])


def constant(type_: Type, data: Data, scalar: str = "") -> Value:
    """An abstract constant takes on `scalar`, if there is one."""
    if type_.members:
        return list(map(constant, type_.members.values(), data))
    if not type_.plain:
        return [constant(type_.element, part, scalar) for part in data]
    own = scalar if scalar and type_.scalar in t.DEFAULTS else type_.scalar
    return np.array(data).astype(dtype_of(own))[..., None]


def zero(type_: Type) -> Value:
    if type_.members:
        return list(map(zero, type_.members.values()))
    if not type_.plain:
        return [zero(type_.element)] * type_.count
    return np.zeros((type_.count, 1) if type_.inner else 1, dtype_of(type_.scalar))


def layout_of(type_: Type, override: Callable[[str], int]) -> Layout:
    """`override` gives the length of an array, from the GLSL name of the override that sets it."""
    if type_.members:
        offsets, members = type_.offsets, type_.members.items()
        parts = tuple((name, offsets[name], layout_of(each, override)) for name, each in members)
        return Layout(type_.size, members=parts)
    if type_.kind in ("scalar", "atomic"):
        return number_layout(dtype_of(type_.element.scalar))
    element = layout_of(type_.element, override)
    if type_.kind == "vector":
        return vector_layout(element, type_.count, indivisible=True)
    count = override(type_.override) if type_.overridden else type_.count
    stride = t.round_up(type_.element.size, type_.element.align)
    return Layout(count * stride, element=element, count=count, stride=stride)
