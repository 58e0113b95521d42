"""Compute pipelines: building them, and binding one with its resources."""

import struct
import threading
import weakref
from collections.abc import Sequence
from functools import partial

from shaderloom.runtime.backends.protocol import Constant, Extent, PipelineSource, Slot
from shaderloom.runtime.errors import Error

from .adapter import Adapter
from .api import (
    NULL,
    STAGE_REQUIRE_FULL_SUBGROUPS_BIT,
    CData,
    array,
    c_string,
    ffi,
    lib,
    new,
    round_up,
    version,
    vk,
)
from .device import Device
from .layouts import Bindings, Layout
from .pipeline_cache import PipelineCache
from .queue import Queue
from .resources import Resource

MAX_PARAMS_BYTES = 65536
_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_BIND_POINT = vk.VK_PIPELINE_BIND_POINT_COMPUTE
_SPIRV_MAGIC = 0x07230203
_MATRICES = {"cooperative_matrix", "cooperative_matrix2"}


class Pipeline:
    """Its params take `uniform_bytes` of a uniform buffer, or `push_bytes` of push constants."""

    def __init__(
        self, source: PipelineSource, handle: CData, layout: Layout, max_grid: Extent
    ) -> None:
        self.source = source
        self.handle = handle
        self.layout = layout
        self.uniform_bytes, self.push_bytes = _params_sizes(source)
        self._max_grid = max_grid

    def check(self, params: bytes, grid: Extent) -> None:
        """Refuse what would be undefined behaviour in the driver."""
        if len(params) > self.uniform_bytes + self.push_bytes:
            raise Error(
                f"Vulkan: {self.source.label} takes {self.source.params_bytes} bytes of params, "
                f"not {len(params)}."
            )
        x, y, z = grid
        max_x, max_y, max_z = self._max_grid
        if not (0 <= x <= max_x and 0 <= y <= max_y and 0 <= z <= max_z):
            raise Error(
                f"Vulkan: {self.source.label} cannot run {grid} workgroups: the limit is "
                f"{self._max_grid}. Give each workgroup more to do."
            )

    def descriptor_set(self, resources: Sequence[Resource], uniform: bytes) -> CData:
        """A set from the layout's stock. `uniform` is the descriptor of the params, if any."""
        descriptors = b"".join([resource.descriptor for resource in resources]) + uniform
        if len(descriptors) != self.layout.descriptor_bytes:
            raise Error(
                f"Vulkan: {self.source.label} needs {len(self.source.slots)} resources, "
                "none of them destroyed."
            )
        return self.layout.take_set(descriptors)

    def bind(self, commands: CData, descriptor_set: CData, params: bytes) -> None:
        layout = self.layout.handle
        lib.vkCmdBindPipeline(commands, _BIND_POINT, self.handle)
        lib.vkCmdBindDescriptorSets(commands, _BIND_POINT, layout, 0, 1, descriptor_set, 0, NULL)
        if size := self.push_bytes:
            lib.vkCmdPushConstants(commands, layout, _COMPUTE, 0, size, params.ljust(size, b"\0"))


class Pipelines:
    """Every pipeline of a device. Those with the same bindings share a layout."""

    def __init__(self, device: Device, cache: PipelineCache, queue: Queue) -> None:
        self._device = device
        self._cache = cache
        self._queue = queue
        self._layouts: dict[tuple[Bindings, int], Layout] = {}
        self._handles: dict[weakref.ref[Pipeline], CData] = {}
        self._lock = threading.Lock()  # several threads may build at once

    def create(self, source: PipelineSource, flags: int = 0) -> Pipeline:
        device, adapter = self._device, self._device.adapter
        if problem := _code_problem(source.code, adapter) or _device_problem(source, adapter):
            raise Error(f"Vulkan: {source.label} cannot run on {adapter.info.name}: {problem}.")
        with self._lock:
            layout, cache = self._layout(source), self._cache.for_build()
        max_grid = tuple(adapter.limits.maxComputeWorkGroupCount)
        pipeline = Pipeline(source, NULL, layout, max_grid)
        words = ffi.new("uint32_t[]", len(source.code) // 4)  # a copy, to be sure of its alignment
        ffi.memmove(words, source.code, len(source.code))
        module = device.create("ShaderModule", codeSize=len(source.code), pCode=words)
        handle = ffi.new("VkPipeline *")
        try:
            stage = _stage(source, module, adapter)
            info = new(
                "VkComputePipelineCreateInfo",
                flags=flags,
                stage=stage[0],
                layout=layout.handle,
                basePipelineIndex=-1,
            )
            result = lib.vkCreateComputePipelines(device.handle, cache, 1, info, NULL, handle)
        finally:
            # Building is slow, so this is where Ctrl-C tends to land.
            if handle[0]:
                pipeline.handle = self._handles[weakref.ref(pipeline)] = handle[0]
            device.destroy("ShaderModule", module)
        device.check(result, f"build the pipeline of {source.label}")
        return pipeline

    def close(self) -> None:
        for handle in self._handles.values():
            self._device.destroy("Pipeline", handle)
        for layout in self._layouts.values():
            layout.close()

    def destroy_dropped(self) -> None:
        """This uses the queue, so it is not for the threads that build."""
        for dropped in [reference for reference in list(self._handles) if reference() is None]:
            self._queue.defer(partial(self._device.destroy, "Pipeline", self._handles.pop(dropped)))

    def _layout(self, source: PipelineSource) -> Layout:
        uniform_bytes, push_bytes = _params_sizes(source)
        bindings = [(slot.binding, _descriptor_type(slot)) for slot in source.slots]
        if uniform_bytes and source.params_binding is not None:
            bindings.append((source.params_binding, vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER))
        key = (tuple(bindings), push_bytes)
        if key not in self._layouts:
            self._layouts[key] = Layout(self._device, *key)
        return self._layouts[key]


def _params_sizes(source: PipelineSource) -> tuple[int, int]:
    if source.params_binding is None:
        return 0, round_up(source.params_bytes, 4)
    return round_up(source.params_bytes, 16), 0


def _descriptor_type(slot: Slot) -> int:
    if not slot.texture:
        return int(vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER)
    if slot.writable:
        return int(vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE)
    return int(vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE)


def _code_problem(code: bytes, adapter: Adapter) -> str:
    if len(code) < 20 or len(code) % 4 or struct.unpack_from("=I", code)[0] != _SPIRV_MAGIC:
        return "its code is not SPIR-V; generate it again"
    minor = struct.unpack_from("=I", code, 4)[0] >> 8 & 0xFF
    api = adapter.api_version
    newest = 6 if api >= version(1, 3) else 5 if api >= version(1, 2) else 3
    if minor > newest:
        return f"it is SPIR-V 1.{minor} and the driver reads up to 1.{newest}; update the driver"
    return ""


def _device_problem(source: PipelineSource, adapter: Adapter) -> str:
    info, limits = adapter.info, adapter.limits
    if missing := source.requires - info.features:
        return f"it requires {', '.join(sorted(missing))}"
    x, y, z = source.workgroup
    sides = zip(source.workgroup, info.max_workgroup_size, strict=True)
    if x * y * z > info.max_workgroup_threads or any(side > most for side, most in sides):
        return (
            f"its workgroup {source.workgroup} is over the limit of {info.max_workgroup_size} "
            f"and {info.max_workgroup_threads} threads"
        )
    lanes = _lanes(source, adapter)
    if source.requires & _MATRICES and x % lanes:
        return f"its workgroup's width, {x}, is not a multiple of {lanes} lanes"
    if len(exact := source.requires & adapter.lanes_of.keys()) > 1:
        return f"it cannot have both {' and '.join(sorted(exact))}"
    if exact and 0 < (most := _most_pinned(lanes, adapter)) < x * y * z:
        return f"with {lanes} lanes, a workgroup may have only {most} threads"
    if (buffers := sum(not slot.texture for slot in source.slots)) > info.max_bindings:
        return f"it binds {buffers} buffers and the limit is {info.max_bindings}"
    for writable, most in (
        (True, limits.maxPerStageDescriptorStorageImages),
        (False, limits.maxPerStageDescriptorSampledImages),
    ):
        if (count := sum(s.texture and s.writable == writable for s in source.slots)) > most:
            verb = "writes" if writable else "reads"
            return f"it {verb} {count} textures and the limit is {most}"
    if (count := len(source.slots) + 1) > limits.maxPerStageResources:
        return f"it has {count} bindings and the limit is {limits.maxPerStageResources}"
    room = min(limits.maxUniformBufferRange, MAX_PARAMS_BYTES)
    if source.params_binding is None:
        room = limits.maxPushConstantsSize
    if source.params_bytes > room:
        return f"its params take {source.params_bytes} bytes and the limit is {room}"
    return ""


def _lanes(source: PipelineSource, adapter: Adapter) -> int:
    required = (size for name, size in adapter.lanes_of.items() if name in source.requires)
    return next(required, adapter.info.subgroup_size)


def _most_pinned(lanes: int, adapter: Adapter) -> int:
    """The largest workgroup whose subgroups can be given this size."""
    return adapter.max_pinned_threads // adapter.info.subgroup_size * lanes


def _stage(source: PipelineSource, module: CData, adapter: Adapter) -> CData:
    flags, pinned = 0, NULL
    if source.requires & {"subgroups", *_MATRICES, *adapter.lanes_of}:
        x, y, z = source.workgroup
        lanes = _lanes(source, adapter)
        if x * y * z <= _most_pinned(lanes, adapter):
            name = "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo"
            pinned = new(name, requiredSubgroupSize=lanes)
        if "computeFullSubgroups" in adapter.enabled and x % lanes == 0:
            flags = STAGE_REQUIRE_FULL_SUBGROUPS_BIT
    return new(
        "VkPipelineShaderStageCreateInfo",
        pNext=pinned,
        flags=flags,
        stage=_COMPUTE,
        module=module,
        pName=c_string("main"),
        pSpecializationInfo=_specialization(source.constants) if source.constants else NULL,
    )


def _specialization(constants: Sequence[Constant]) -> CData:
    entries = [(constant.id, 4 * index, 4) for index, constant in enumerate(constants)]
    fields = {
        "mapEntryCount": len(entries),
        "pMapEntries": array("VkSpecializationMapEntry", entries),
        "dataSize": 4 * len(entries),
        "pData": ffi.new("char[]", b"".join(map(_packed, constants))),
    }
    return array("VkSpecializationInfo", [fields])


def _packed(constant: Constant) -> bytes:
    if constant.type == "f32":
        return struct.pack("=f", constant.value)
    if constant.type == "bool":
        return struct.pack("=I", bool(constant.value))
    return struct.pack("=i" if constant.type == "i32" else "=I", int(constant.value))
