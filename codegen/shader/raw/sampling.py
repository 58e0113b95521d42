"""Samplers and normalized texels, as functions of plain loads in either language.

A tensor may fill only part of its texture, and few devices can filter 32-bit floats. Loads give
the same result everywhere, and bounds checks cover them.
"""

from shaderloom.codegen.spec.schema import SamplerSpec

#: By the dtype that holds them, how 8-bit texels become floats and back. `V` is the type of four
#: floats, and `U` and `I` are those of four integers.
DECODE = {"u8": "({V}({0}) / 255.0)", "i8": "max({V}({0}) / 127.0, {V}(-1.0))"}
ENCODE = {
    "u8": "{U}(round(clamp({0}, {V}(0.0), {V}(1.0)) * 255.0))",
    "i8": "{I}(round(clamp({0}, {V}(-1.0), {V}(1.0)) * 127.0))",
}
_FOURS = {
    "wgsl": {"V": "vec4f", "U": "vec4u", "I": "vec4i"},
    "glsl": {"V": "vec4", "U": "uvec4", "I": "ivec4"},
}

# The texel that stands for `at`. Adding a half keeps an inexact division off the whole numbers.
_WRAPPED = "(at - {period} * {I}(floor(({F}(at) + 0.5) / {F}({period}))))"
_MIRRORED = _WRAPPED.replace("{period}", "(2 * size)")
_ADDRESSES = {
    "clamp_to_edge": "clamp(at, {I}(0), size - 1)",
    "clamp_to_border": "at",
    "repeat": _WRAPPED.replace("{period}", "size"),
    "mirror_repeat": f"min({_MIRRORED}, 2 * size - 1 - {_MIRRORED})",
}

_WGSL = {
    "texel": """fn {name}_texel(at: {I}) -> vec4f {{
  let size = {I}(textureDimensions({texture}));
  let inside = {address};
  if any(inside < {I}(0)) || any(inside >= size) {{ return vec4f(); }}
  return {load};
}}""",
    "nearest": """fn {name}(position: {F}, level: f32, offset: {I}) -> vec4f {{
  return {name}_texel({I}(floor(position * {F}(textureDimensions({texture})))) + offset);
}}""",
    "linear": """fn {name}(position: {F}, level: f32, offset: {I}) -> vec4f {{
  let scaled = position * {F}(textureDimensions({texture})) - 0.5;
  var sum = vec4f();
  for (var corner = 0; corner < {corners}; corner++) {{
    let far = vec3(corner & 1, (corner >> 1u) & 1, corner >> 2u).{lanes};
    let near = 1.0 - abs(fract(scaled) - {F}(far));
    sum += {weight} * {name}_texel({I}(floor(scaled)) + far + offset);
  }}
  return sum;
}}""",
}
_GLSL = {
    "texel": """{T} {name}_texel({texture} image, {I} at) {{
  {I} size = textureSize(image, 0);
  {I} inside = {address};
  if (any(lessThan(inside, {I}(0))) || any(greaterThanEqual(inside, size))) return {T}(0);
  return {load};
}}""",
    "nearest": """{T} {name}({texture} image, {F} position, float level, {I} offset) {{
  return {name}_texel(image, {I}(floor(position * {F}(textureSize(image, 0)))) + offset);
}}""",
    "linear": """vec4 {name}({texture} image, {F} position, float level, {I} offset) {{
  {F} scaled = position * {F}(textureSize(image, 0)) - 0.5;
  vec4 sum = vec4(0);
  for (int corner = 0; corner < {corners}; corner++) {{
    {I} far = ivec3(corner & 1, (corner >> 1) & 1, corner >> 2).{lanes};
    {F} near = 1.0 - abs(fract(scaled) - {F}(far));
    sum += {weight} * {name}_texel(image, {I}(floor(scaled)) + far + offset);
  }}
  return sum;
}}""",
    "plain": """{T} {name}({texture} image, {F} position, float level) {{
  return {name}(image, position, level, {I}(0));
}}
{T} {name}({texture} image, {F} position) {{ return {name}(image, position, 0.0); }}""",
}


def converted(forms: dict[str, str], dtype: str | None, texel: str, language: str) -> str:
    """A texel through `DECODE` or `ENCODE`. With no `dtype` it is not normalized, and stays."""
    return forms[dtype].format(texel, **_FOURS[language]) if dtype else texel


def in_wgsl(name: str, texture: str, sides: int, dtype: str | None, sampler: SamplerSpec) -> str:
    """A function that samples one texture, which is given by name."""
    load = converted(DECODE, dtype, f"textureLoad({texture}, inside, 0)", "wgsl")
    words = {"name": name, "texture": texture, "I": f"vec{sides}i", "F": f"vec{sides}f"}
    return _filled([_WGSL["texel"], _WGSL[sampler.filter]], words | {"load": load}, sides, sampler)


def in_glsl(name: str, prefix: str, sides: int, dtype: str | None, sampler: SamplerSpec) -> str:
    """The overloads of a function for one type of texture. `prefix` is "", "i" or "u"."""
    words = {
        "name": name,
        "texture": f"{prefix}texture{sides}D",
        "T": "vec4" if dtype else f"{prefix}vec4",
        "I": f"ivec{sides}",
        "F": f"vec{sides}",
        "load": converted(DECODE, dtype, "texelFetch(image, inside, 0)", "glsl"),
    }
    return _filled([_GLSL["texel"], _GLSL[sampler.filter], _GLSL["plain"]], words, sides, sampler)


def _filled(forms: list[str], words: dict[str, str], sides: int, sampler: SamplerSpec) -> str:
    lanes = "xyz"[:sides]
    return "\n".join(forms).format(
        **words,
        address=_ADDRESSES[sampler.address].format(**words),
        corners=1 << sides,
        lanes=lanes,
        weight=" * ".join(f"near.{lane}" for lane in lanes),
    )
