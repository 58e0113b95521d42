"""Words of WGSL and of its extensions that a shader may not use, each named for what it is."""

from .errors import WgslError

_PLAIN_TEXTURE = "use a `texture_2d` or a `texture_3d`"
_BY_LEVEL = "use `textureSampleLevel` or `textureLoad`"
_IN_GLSL = "write this shader in GLSL, for Vulkan"

#: The words, what they are, and what to do.
_TABLE = (
    ("sampler", "a sampler, which only a raw shader can have", "use `textureLoad`"),
    ("textureSampleLevel", "for a raw shader's samplers", "use `textureLoad`"),
    ("sampler_comparison", "a sampler for depth textures, which no tensor is", "use a `sampler`"),
    ("texture_1d texture_storage_1d", "a 1D texture, which no tensor is", _PLAIN_TEXTURE),
    (
        "texture_2d_array texture_storage_2d_array texture_cube texture_cube_array",
        "a texture of several layers, which no tensor is",
        _PLAIN_TEXTURE,
    ),
    (
        "texture_depth_2d texture_depth_2d_array texture_depth_cube texture_depth_cube_array",
        "a depth texture, which no tensor is",
        _PLAIN_TEXTURE,
    ),
    (
        "texture_multisampled_2d texture_depth_multisampled_2d",
        "a multisampled texture, which no tensor is",
        _PLAIN_TEXTURE,
    ),
    ("texture_external", "a frame of video, which no tensor is", _PLAIN_TEXTURE),
    (
        "textureBarrier subgroupBarrier textureNumLevels",
        "only run by wgpu, in an `sl.Shader`",
        "do without it",
    ),
    ("binding_array", "an array of bindings", "declare each by itself"),
    (
        "textureSample textureSampleBias textureSampleCompare dpdx dpdy fwidth",
        "for fragment shaders",
        _BY_LEVEL,
    ),
    (
        "textureGather textureGatherCompare textureSampleGrad textureSampleCompareLevel "
        "textureSampleBaseClampToEdge",
        "a way of sampling that is not supported",
        _BY_LEVEL,
    ),
    ("i8 u8 i16 u16 i64 u64 f64", "a width of number that WebGPU lacks", _IN_GLSL),
    (
        "chromium_experimental_subgroup_matrix subgroup_matrix_left subgroup_matrix_right "
        "subgroup_matrix_result",
        "part of Chromium's experimental subgroup matrices, which wgpu lacks",
        "use cooperative matrices in GLSL, for Vulkan",
    ),
)
_REFUSED = {word: (what, fix) for words, what, fix in _TABLE for word in words.split()}


def refusal(word: str, line: int = 0) -> WgslError | None:
    if word not in _REFUSED:
        return None
    what, fix = _REFUSED[word]
    return WgslError(f"`{word}` is {what}", fix, line)
