"""The words that each language keeps for itself."""

import re
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESERVED = _words("""
    alias break case const const_assert continue continuing default diagnostic discard else enable
    false fn for if let loop override requires return struct switch true var while

    NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become
    cast catch class co_await co_return co_yield coherent column_major common compile
    compile_fragment concept const_cast consteval constexpr constinit crate debugger decltype delete
    demote demote_to_helper do dynamic_cast enum explicit export extends extern external fallthrough
    filter final finally friend from fxgroup get goto groupshared highp impl implements import
    inline instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut
    mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent
    noperspective null nullptr of operator package packoffset partition pass patch pixelfragment
    precise precision premerge priv protected pub public readonly ref regardless register
    reinterpret_cast require resource restrict self set shared sizeof smooth snorm static
    static_assert static_cast std subroutine super target template this thread_local throw trait try
    type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual
    volatile wgsl where with writeonly yield
""")

_GLSL_WORDS = _words("""
    VULKAN active asm atomic_uint attribute bool break buffer case cast centroid class coherent
    common const continue coopmat coopvecNV default devicecoherent discard do double else enum
    extern external false fcoopmatNV filter fixed flat float for goto half highp icoopmatNV if in
    inline inout input int interface invariant layout long lowp main mediump namespace noinline
    nonprivate nontemporal noperspective out output packed partition patch precise precision public
    queuefamilycoherent readonly resource restrict return sample sampler shadercallcoherent shared
    short sizeof smooth static struct subgroupcoherent subroutine superp switch template this true
    typedef ucoopmatNV uint uniform union unsigned using varying vector void volatile while
    workgroupcoherent writeonly

    abs absoluteDifference acos acosh addSaturate all allInvocations allInvocationsEqual any
    anyInvocation asin asinh atan atanh average averageRounded barrier bitCount ceil clamp
    controlBarrier cos cosh countLeadingZeros countTrailingZeros cross degrees determinant distance
    dot equal exp exp2 faceforward findLSB findMSB floor fma fract frexp ftransform fwidth
    greaterThan greaterThanEqual groupMemoryBarrier imulExtended inverse inversesqrt isinf isnan
    ldexp length lessThan lessThanEqual log log2 matrixCompMult max max3 mid3 min min3 mix mod modf
    multiply32x16 noise1 noise2 noise3 noise4 normalize not notEqual outerProduct pow radians
    reflect refract round roundEven sign sin sinh smoothstep sqrt step subtractSaturate tan tanh
    texture transpose trunc uaddCarry umulExtended usubBorrow
""")

_GLSL_FAMILIES = re.compile(
    r"""
      (?:[bdfhiu]|[fiu](?:8|16|32|64)|bf16|fe\dm\d)?(?:vec[234]|mat[234](?:x[234])?)
    | (?:u?int|b?float)(?:8|16|32|64|e\dm\d)_t
    | (?:[iu]|[iu]64|f16)?(?:sampler|texture|image|subpass)[A-Z123]\w*
    | (?:texel|subgroup|atomic|bitfield|memoryBarrier|coopMat|coopVec|rayQuery|dFd|fwidth)[A-Zxy]\w*
    | (?:un)?pack(?:(?:[SU]norm|Half|Double|Float|Int|Uint)\dx\d+|8|16|32|64)
    | \w+BitsTo[A-Z]\w+
    | \w+[a-z\d](?:EXT|KHR|NV|AMD|ARB|ARM|QCOM)
    """,
    re.VERBOSE,
)

#: What the translator adds to a shader has a name that starts with this.
OWN = "wgsl_"


@lru_cache(maxsize=4096)
def glsl_name(name: str) -> str:
    """What a WGSL name is called in the output: unchanged, unless GLSL reserves it."""
    if not name.isascii():
        name = "".join(c if c.isascii() else f"u{ord(c):04x}" for c in name)
    name = re.sub(r"(?<=_)_", "0", name)
    if name.startswith(("gl_", "GL_", "spirv_", OWN)):
        return "x" + name
    if name in _GLSL_WORDS or _GLSL_FAMILIES.fullmatch(name):
        return name + ("0" if name.endswith("_") else "_")
    return name
