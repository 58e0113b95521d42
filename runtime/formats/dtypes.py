"""The dtypes, one record each."""

from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class TexelFormat:
    """A texel of four equal channels, and what each API calls it."""

    kind: Literal["float", "sint", "uint"]
    bits: int  # of one channel

    @property
    def nbytes(self) -> int:
        return self.bits // 2

    @property
    def scalar(self) -> str:
        """The WGSL type that a shader reads and writes its channels as."""
        return {"float": "f32", "sint": "i32", "uint": "u32"}[self.kind]

    @property
    def webgpu(self) -> str:
        return f"rgba{self.bits}{self.kind}"

    @property
    def sample_type(self) -> str:
        """Its GPUTextureSampleType."""
        return "unfilterable-float" if self.kind == "float" else self.kind

    @property
    def vulkan(self) -> str:
        channels = "".join(f"{channel}{self.bits}" for channel in "RGBA")
        return f"VK_FORMAT_{channels}_{'SFLOAT' if self.kind == 'float' else self.kind.upper()}"

    @property
    def glsl(self) -> str:
        return f"rgba{self.bits}" + {"float": "f", "sint": "i", "uint": "ui"}[self.kind]


@dataclass(frozen=True)
class Dtype:
    """How one kind of element is held on the host, on the device and in a shader."""

    name: str
    kind: Literal["float", "integer", "bool"]
    nbytes: int  # on the device
    host: str  # its NumPy scalar type, which is imported on first use
    computed: str  # the WGSL type that accessors give and take
    # The WGSL type of a buffer's items. Where WGSL has none, elements are packed into 32-bit words.
    stored: str | None
    channel: Literal["float", "sint", "uint"]  # what a texture holds it as
    feature: str | None = None  # what a device needs to bind a buffer of it
    tolerance: float = 0.0  # the relative error that `check` allows
    # WGSL that converts between a `value` of the computed type and the `bits` that hold it, which
    # are the low ones of a u32. Both are needed if it is packed.
    decode: str = ""
    encode: tuple[str, ...] = ()

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        found: np.dtype[Any] = np.dtype(resolve_name(self.host))
        return found

    @cached_property
    def stored_numpy(self) -> np.dtype[Any]:
        """The NumPy type that has its bytes on the device."""
        return np.dtype(f"u{self.nbytes}") if self.kind == "bool" else self.numpy

    @cached_property
    def texel(self) -> TexelFormat:
        return TexelFormat(self.channel, 8 * self.nbytes)

    @property
    def packed(self) -> bool:
        return self.stored is None

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of one that is not a float."""
        if self.kind == "bool":
            return 0, 1
        count = 1 << 8 * self.nbytes
        return (-count // 2, count // 2 - 1) if self.channel == "sint" else (0, count - 1)


# Generated code numbers the dtypes in this order, so a new one goes last.
_RECORDS = (
    Dtype(
        "f32",
        kind="float",
        nbytes=4,
        host="numpy:float32",
        computed="f32",
        stored="f32",
        channel="float",
        tolerance=2e-5,
    ),
    Dtype(
        "f16",
        kind="float",
        nbytes=2,
        host="numpy:float16",
        computed="f32",
        stored="f16",
        channel="float",
        feature="f16",
        tolerance=2e-3,
    ),
    Dtype(
        "i32",
        kind="integer",
        nbytes=4,
        host="numpy:int32",
        computed="i32",
        stored="i32",
        channel="sint",
    ),
    Dtype(
        "bool",
        kind="bool",
        nbytes=4,
        host="numpy:bool_",
        computed="bool",
        stored="u32",
        channel="uint",
    ),
)
DTYPES = {dtype.name: dtype for dtype in _RECORDS}
#: The formats that a tensor's texture can have, by their names in WGSL.
TEXEL_FORMATS = {dtype.texel.webgpu: dtype.texel for dtype in _RECORDS}
