"""The extensions and helper functions that a shader turns out to need."""

from functools import cache
from string import Template

from . import types as t
from .names import OWN
from .respelling import Respellings
from .types import Type
from .values import Value, call

# Each is the result type, the parameters and the lines of a helper. $T is the type that it is made
# for, and $I, $U, $F and $B are that shape in int, uint, float and bool.
_SAFE_SCALAR = "int safe = mix(b, 1, b == 0 || a == 1 << 31 && b == -1);"
_SAFE_VECTOR = """$U overflows = $U(equal(a, $T(1 << 31))) & $U(equal(b, $T(-1)));
  $T safe = mix(b, $T(1), $B($U(equal(b, $T(0))) | overflows));"""
_BIT_RANGE = "uint start = min(offset, 32u), width = min(count, 32u - start);"
_BYTES = "uvec4(0u, 8u, 16u, 24u)"
_HELPERS = {
    "div": ("$T", "$T a, $T b", "$SAFE", "return a / safe;"),
    "rem": ("$T", "$T a, $T b", "$SAFE", "return a - a / safe * safe;"),
    "remBy": ("$T", "$T a, $T b", "return a - a / b * b;"),
    "fmod": ("$T", "$T a, $T b", "return a - b * trunc(a / b);"),
    "dot": ("$S", "$T a, $T b", "$T p = a * b;", "return $SUM;"),
    "extractBits": (
        *("$T", "$T e, uint offset, uint count", _BIT_RANGE),
        "return bitfieldExtract(e, int(start), int(width));",
    ),
    "insertBits": (
        *("$T", "$T e, $T bits, uint offset, uint count", _BIT_RANGE),
        "return bitfieldInsert(e, bits, int(start), int(width));",
    ),
    "quantizeToF16": (  # by bits, as NVIDIA's compiler drops a conversion to f16 and back
        *("$T", "$T e", "$U bits = floatBitsToUint(e);"),
        "$T near = uintBitsToFloat((bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu);",
        "$T tiny = roundEven(e * 16777216.0) / 16777216.0;",
        "$T huge = e * uintBitsToFloat(0x7f800000u);",
        "$U size = bits >> 12 & 0x7ffffu;",
        "return mix(mix(tiny, near, $B(size / 0x38800u)), huge, $B(size / 0x477ffu));",
    ),
    "smoothstep": (  # GLSL's is undefined for edges in falling order
        *("$T", "$T low, $T high, $T x"),
        "$T t = clamp((x - low) / (high - low), $T(0), $T(1));",
        "return t * t * ($T(3) - $T(2) * t);",
    ),
    "pack4x8": (
        *("uint", "$T e", f"uvec4 b = (uvec4(e) & 255u) << {_BYTES};"),
        "return b.x | b.y | b.z | b.w;",
    ),
    "unpack4x8": ("$T", "$S e", f"return $T(e) << (24u - {_BYTES}) >> 24;"),
    "packHalves": ("uvec2", "$T e", "return uvec2(packFloat2x16(e.xy), packFloat2x16(e.zw));"),
    "unpackHalves": ("$T", "uvec2 e", "return $T(unpackFloat2x16(e.x), unpackFloat2x16(e.y));"),
    "frexp": ("$R", "$T e", "$R r;", "r.fract_ = frexp(e, r.exp_);", "return r;"),
    "modf": ("$R", "$T e", "$R r;", "r.fract_ = modf(e, r.whole);", "return r;"),
    "exchanged": ("$R", "$T old, $T expected", "return $R(old, old == expected);"),
}


class Support:
    def __init__(self, *, subset: bool = True) -> None:
        self.subset = subset  # refuse what GLSL cannot express; else the GLSL is of no use
        self.extensions: set[str] = set()
        self.helpers: dict[str, None] = {}  # their text, in the order of first use
        self.declarations: list[str] = []  # at module scope, each after those that it uses
        self.zeros: dict[str, str] = {}  # the function that makes the zero of a large type
        self.coherent = False  # invocations pass data to each other through storage buffers
        self.integer_dot = False  # the device has SPV_KHR_integer_dot_product
        self.respellings = Respellings()
        self._serial = 0

    def fresh(self, stem: str) -> str:
        self._serial += 1
        return f"{OWN}{stem}{self._serial}"

    def helper(self, name: str, made_for: Type, result: Type, *arguments: Value) -> Value:
        self.helpers[_helper_text(name, made_for)] = None
        return call(result, OWN + name, *arguments)


def result_name(helper: str, type_: Type) -> str:
    """The struct that a helper returns."""
    return f"{OWN}{helper}_{type_.base}"


@cache
def _helper_text(name: str, type_: Type) -> str:
    result, parameters, *body = _HELPERS[name]
    parameters = "const " + parameters.replace(", ", ", const ")  # so arguments are read in order
    lines = [f"{result} {OWN}{name}({parameters}) {{", *(f"  {line}" for line in body), "}"]
    text = "\n".join(lines).replace("$SAFE", _SAFE_VECTOR if type_.inner else _SAFE_SCALAR)
    lanes = [f".{lane}" for lane in "xyzw"[: type_.count]] if type_.inner else [""]
    return Template(text).substitute(
        spellings(type_),
        R=result_name(name, type_),
        SUM=" + ".join(f"p{lane}" for lane in lanes),
    )


@cache
def spellings(type_: Type) -> dict[str, str]:
    scalars = {"I": "i32", "U": "u32", "F": "f32", "B": "bool"}
    kin = {letter: t.vector(scalar, type_.count).base for letter, scalar in scalars.items()}
    return {"T": type_.base, "S": type_.element.base, **kin}
