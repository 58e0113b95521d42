"""The dtypes, one record each."""

from dataclasses import dataclass, replace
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
    # are the low ones of a u32. Both are needed if it is narrower than that.
    decode: str = ""
    encode: tuple[str, ...] = ()
    channel_bits: int = 0  # where a texture holds it in more bits than a buffer does

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        found: np.dtype[Any] = np.dtype(resolve_name(self.host))
        return found

    @cached_property
    def texel(self) -> TexelFormat:
        return TexelFormat(self.channel, self.channel_bits or 8 * self.nbytes)

    @cached_property
    def channel_numpy(self) -> np.dtype[Any]:
        """The NumPy type that has its bytes in a texture."""
        return np.dtype(f"uint{self.channel_bits}") if self.channel_bits else self.numpy

    @cached_property
    def as_bits(self) -> "Dtype":
        """How a kernel that only moves it sees it. Packed elements are not converted."""
        if not self.packed:
            return self
        return replace(
            self, computed="u32", decode="bits", encode=(f"return value & {self.mask};",)
        )

    @property
    def packed(self) -> bool:
        return self.stored is None

    @property
    def mask(self) -> str:
        """The WGSL for as many low bits as it has."""
        return f"0x{'ff' * self.nbytes}u"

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
        decode="unpack2x16float(bits).x",
        encode=(
            "// Rounded to nearest even on the bits, as a driver may fold its own conversion away.",
            "let bits = bitcast<u32>(value);",
            "let size = bits & 0x7fffffffu;",
            "let normal = min((size - 0x37fff001u + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);",
            "let tiny = u32(round(bitcast<f32>(min(size, 0x38800000u)) * 16777216.0));",
            "let number = select(normal, tiny, size < 0x38800000u);",
            "return select(number, 0x7e00u, size > 0x7f800000u) | ((bits >> 16u) & 0x8000u);",
        ),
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
        nbytes=1,
        host="numpy:bool_",
        computed="bool",
        stored=None,
        channel="uint",
        decode="bits != 0u",
        encode=("return u32(value);",),
        channel_bits=32,
    ),
    Dtype(
        "bf16",
        kind="float",
        nbytes=2,
        host="ml_dtypes:bfloat16",
        computed="f32",
        stored=None,
        channel="uint",
        tolerance=1.6e-2,
        decode="bitcast<f32>(bits << 16u)",
        encode=(
            "// The high half of an f32, rounded to nearest even. A NaN stays a NaN.",
            "let bits = bitcast<u32>(value);",
            "let nearest = (bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u;",
            "let nan = (bits >> 16u) | select(0u, 0x40u, (bits & 0x7f0000u) == 0u);",
            "return select(nearest, nan, (bits & 0x7fffffffu) > 0x7f800000u);",
        ),
    ),
    Dtype(
        "i8",
        kind="integer",
        nbytes=1,
        host="numpy:int8",
        computed="i32",
        stored=None,
        channel="sint",
        decode="bitcast<i32>(bits << 24u) >> 24u",
        encode=("return bitcast<u32>(value) & 0xffu;",),
    ),
    Dtype(
        "u8",
        kind="integer",
        nbytes=1,
        host="numpy:uint8",
        computed="i32",
        stored=None,
        channel="uint",
        decode="i32(bits)",
        encode=("return bitcast<u32>(value) & 0xffu;",),
    ),
    Dtype(
        "u32",
        kind="integer",
        nbytes=4,
        host="numpy:uint32",
        computed="u32",
        stored="u32",
        channel="uint",
    ),
)
DTYPES = {dtype.name: dtype for dtype in _RECORDS}
#: A bool that fills a 32-bit word, as it does in a texture, for atomics, and for a raw shader.
BOOL_WORD = replace(DTYPES["bool"], nbytes=4, stored="u32")
#: The formats that a tensor's texture can have, by their names in WGSL.
TEXEL_FORMATS = {dtype.texel.webgpu: dtype.texel for dtype in _RECORDS}


def same_width(a: str, b: str) -> bool:
    return DTYPES[a].nbytes == DTYPES[b].nbytes
