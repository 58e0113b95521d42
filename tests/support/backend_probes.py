"""Small shaders in both languages, and helpers that run them straight on a backend."""

import gc
import os
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from needs import need

from shaderloom.codegen.compilers import shaderc
from shaderloom.runtime.backends.protocol import Command, PipelineSource, Slot

ADAPTER = os.environ.get("SHADERLOOM_ADAPTER", "0")
ADAPTER = int(ADAPTER) if ADAPTER.isdecimal() else ADAPTER

# y[i] = x[i] * FACTOR + amount, for i below count. Binding 2 is never used.
AXPY = {
    "wgpu": """
        struct Params { count: u32, amount: u32 }
        @group(0) @binding(0) var<storage, read> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> y: array<u32>;
        @group(0) @binding(3) var<uniform> params: Params;
        @id(7) override FACTOR: u32 = 1u;
        @compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
            if id.x < params.count { y[id.x] = x[id.x] * FACTOR + params.amount; }
        }""",
    "vulkan": """
        layout(local_size_x = 4) in;
        layout(binding = 0) readonly buffer X { uint x[]; };
        layout(binding = 1) buffer Y { uint y[]; };
        layout(binding = 3) uniform Params { uint count; uint amount; };
        layout(constant_id = 7) const uint FACTOR = 1u;
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i < count) y[i] = x[i] * FACTOR + amount;
        }""",
}
AXPY_SLOTS = (Slot(0, False, False, "i32"), Slot(1, False, True, "i32"))

DOUBLE_TEXELS = {
    "wgpu": """
        @group(0) @binding(0) var x: texture_3d<{scalar}>;
        @group(0) @binding(1) var y: texture_storage_3d<{format}, write>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
            textureStore(y, id, textureLoad(x, id, 0) * 2);
        }}""",
    "vulkan": """
        #extension GL_EXT_samplerless_texture_functions : require
        layout(local_size_x = 1) in;
        layout(binding = 0) uniform {prefix}texture3D x;
        layout(binding = 1, {qualifier}) writeonly uniform {prefix}image3D y;
        void main() {{
            ivec3 id = ivec3(gl_GlobalInvocationID);
            imageStore(y, id, texelFetch(x, id, 0) * 2);
        }}""",
}
TEXELS = {
    "f32": (np.float32, "f32", "rgba32float", "", "rgba32f"),
    "f16": (np.float16, "f32", "rgba16float", "", "rgba16f"),
    "i32": (np.int32, "i32", "rgba32sint", "i", "rgba32i"),
    "bool": (np.uint32, "u32", "rgba32uint", "u", "rgba32ui"),
}

COUNT_LANES = {
    "wgpu": """enable f16;
        enable subgroups;
        @group(0) @binding(0) var<storage, read_write> y: array<f16>;
        @compute @workgroup_size(128) fn main(@builtin(local_invocation_index) i: u32) {
            y[i] = f16(subgroupAdd(1u));
        }""",
    "vulkan": """
        #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
        #extension GL_EXT_shader_16bit_storage : require
        #extension GL_KHR_shader_subgroup_arithmetic : require
        layout(local_size_x = 128) in;
        layout(binding = 0) buffer Y { float16_t y[]; };
        void main() { y[gl_LocalInvocationIndex] = float16_t(subgroupAdd(1u)); }""",
}


def build(backend, texts, slots, **fields):
    text = texts[backend.info.backend]
    if backend.info.backend == "wgpu":
        code = text.encode()
    else:
        need("shaderc")
        code = shaderc.compile_glsl("#version 450\n" + text)
    key = hash((text, str(fields))) % 2**64
    source = PipelineSource("probe", key, code, slots, None, 0, (), (1, 1, 1), frozenset())
    return backend.create_pipeline(replace(source, **fields))


def build_axpy(backend, texts=AXPY, slots=AXPY_SLOTS, **fields):
    defaults = {"params_binding": 3, "params_bytes": 8, "workgroup": (4, 1, 1)}
    return build(backend, texts, slots, **(defaults | fields))


def add(pipeline, x, y, count, amount, barrier=True):
    grid = (-(-count // 4), 1, 1)
    return Command(pipeline, (x, y), struct.pack("<II", count, amount), grid, barrier)


def raw(array):
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def upload(backend, values):
    data = raw(np.asarray(values, np.uint32))
    buffer = backend.create_buffer(-(-data.nbytes // 16) * 16)
    backend.write(buffer, data)
    return buffer


def download(backend, buffer, count=4):
    return backend.read(buffer, 4 * count).view(np.uint32).tolist()


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
