"""The device features that a shader needs, from the capabilities that its SPIR-V declares."""

import struct
from collections.abc import Iterator

from .grammar import Opcode

FLOAT16, INT16, INT8, IMAGE_QUERY = 9, 22, 39, 50
_STORAGE_16, _MEMORY_MODEL, _ADDRESSES = (4433, 4434), (5345, 5346), 5347

#: Matrix, Shader, StorageImageExtendedFormats and ImageQuery, which every Vulkan device has.
_ALWAYS = {0, 1, 49, IMAGE_QUERY}
_FEATURES = {
    FLOAT16: "f16",
    10: "f64",
    **dict.fromkeys((INT8, 4448, 4449), "int8"),
    INT16: "int16",
    11: "int64",
    12: "int64_atomics",
    6033: "f32_atomics",
    **dict.fromkeys(range(6016, 6020), "dot_product"),
    **dict.fromkeys((61, 62, 63, 64, 65, 66, 68), "subgroups"),
    67: "clustered_subgroups",
    **dict.fromkeys(_MEMORY_MODEL, "memory_model"),
    6022: "cooperative_matrix",
    **dict.fromkeys((5430, 5431, 5432, 5433, 5434, 5439), "cooperative_matrix2"),
}
#: Some that no feature stands for: what the specification calls each, and a word of its GLSL.
_REFUSED = {
    18: ("Groups", "GL_AMD_shader_ballot"),
    55: ("StorageImageReadWithoutFormat", "imageLoad"),
    56: ("StorageImageWriteWithoutFormat", "imageStore"),
    **dict.fromkeys((4212, 4213), ("Float8EXT", "GL_EXT_float_e4m3")),
    4229: ("for 4-bit floats", "GL_EXT_float_e2m1"),
    4423: ("SubgroupBallotKHR", "GL_ARB_shader_ballot"),
    4431: ("SubgroupVoteKHR", "GL_ARB_shader_group_vote"),
    5055: ("ShaderClockKHR", "GL_ARB_shader_clock"),
    **dict.fromkeys((5116, 5117, 5118), ("BFloat16TypeKHR", "GL_EXT_bfloat16")),
    5301: ("ShaderNonUniform", "nonuniformEXT"),
    _ADDRESSES: ("PhysicalStorageBufferAddresses", "buffer_reference"),
    5357: ("CooperativeMatrixNV", "GL_NV_cooperative_matrix"),
    5612: ("AtomicFloat32MinMaxEXT", "GL_EXT_shader_atomic_float2"),
    6026: ("GroupNonUniformRotateKHR", "GL_KHR_shader_subgroup_rotate"),
    6034: ("AtomicFloat64AddEXT", "atomicAdd"),
}


class UnknownCapability(Exception):
    """The shader needs what no device is asked for. `word` may be found in its text."""

    fix = "do without it; docs/extending.md lists the features that a shader may use"

    def __init__(self, number: int) -> None:
        super().__init__(number)
        name, self.word = _REFUSED.get(number, (f"number {number}", "extension"))
        self.cause = (
            f"the shader needs the SPIR-V capability {name}, which shaderloom never enables"
        )


def features(code: bytes) -> frozenset[str]:
    """Raises `UnknownCapability`."""
    numbers = set(_declared(code)) - _ALWAYS
    found = {_FEATURES[number] for number in numbers if number in _FEATURES}
    if numbers.intersection(_STORAGE_16) and "int16" not in found:  # either feature brings it
        found.add("f16")
    if "cooperative_matrix" in found:
        found.discard("memory_model")
    if "cooperative_matrix2" in found:  # its block loads pass pointers into the buffer
        numbers.discard(_ADDRESSES)
    if unknown := numbers.difference(_FEATURES, _STORAGE_16):
        raise UnknownCapability(min(unknown))
    return frozenset(found)


def _declared(code: bytes) -> Iterator[int]:
    """They are the first instructions, of two words each."""
    for at in range(20, len(code) - 7, 8):
        first, number = struct.unpack_from("<2I", code, at)
        if first & 0xFFFF != Opcode.CAPABILITY:
            return
        yield number
