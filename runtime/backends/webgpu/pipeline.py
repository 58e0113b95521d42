"""Compute pipelines, and the bind groups that go with them."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from shaderloom.runtime.backends.protocol import Extent, PipelineSource, Slot
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES

from .native import Device, Handle, Text, ffi, lib, round_up
from .resources import Buffer, Storage, Texture, texture_format

_SAMPLE_TYPES = {
    "float": lib.WGPUTextureSampleType_UnfilterableFloat,
    "sint": lib.WGPUTextureSampleType_Sint,
    "uint": lib.WGPUTextureSampleType_Uint,
}

_MAIN = Text(b"main")
_serials = itertools.count()


class WgpuPipeline:
    """A pipeline with an explicit layout, so that a shader need not use all that it is given."""

    def __init__(self, device: Device, source: PipelineSource, checked: bool) -> None:
        self.source = source
        self.serial = next(_serials)
        self._device = device
        self._doing = f"build {source.label}"
        self._most_groups = device.limits.maxComputeWorkgroupsPerDimension
        pushed = source.params_binding is None
        #: The size of the params, in whichever of the two ways they travel.
        self.uniform_bytes = 0 if pushed else round_up(source.params_bytes, 16)
        self.immediate_bytes = round_up(source.params_bytes, 4) if pushed else 0
        if self.immediate_bytes and lib.WGPUNativeFeature_Immediates not in device.features:
            raise Error(f"{source.label} needs push constants, which this adapter lacks")

        self._group_layout = self._create_group_layout()
        try:
            self.handle = self._create_pipeline(checked)
        except BaseException:
            lib.wgpuBindGroupLayoutRelease(self._group_layout)
            raise

    def check(self, params: bytes, grid: Extent) -> None:
        """Refuse now what wgpu would refuse only when the batch is encoded."""
        most = self._most_groups
        if max(grid) > most:
            raise Error(
                f"{self.source.label}: the grid {grid} is past the limit of {most:,} a side"
            )
        if len(params) > self.uniform_bytes + self.immediate_bytes:
            expected = self.source.params_bytes
            raise Error(f"{self.source.label} takes {expected} bytes of params, not {len(params)}")

    def immediates(self, params: bytes) -> bytes:
        """The params, if they travel as push constants."""
        return params.ljust(self.immediate_bytes, b"\0") if self.immediate_bytes else b""

    def bind(self, resources: Sequence[Storage], params: Buffer) -> Handle:
        """A new bind group. Where the params lie in their buffer is said at each dispatch."""
        most = self._device.limits.maxStorageBufferBindingSize // 16 * 16
        entries = [
            {"binding": slot.binding, "textureView": resource.view}
            if isinstance(resource, Texture)
            else {
                "binding": slot.binding,
                "buffer": resource.handle,
                "size": min(resource.nbytes, most),
            }
            for slot, resource in zip(self.source.slots, resources, strict=True)
        ]
        if self.uniform_bytes:
            binding = self.source.params_binding
            entries.append(
                {"binding": binding, "buffer": params.handle, "size": self.uniform_bytes}
            )
        array = ffi.new("WGPUBindGroupEntry[]", entries)
        descriptor = {"layout": self._group_layout, "entryCount": len(array), "entries": array}
        return self._device.create("BindGroup", descriptor, f"bind {self.source.label}")

    def releaser(self) -> Callable[[], None]:
        """What frees it once this object is gone. wgpu itself waits for submitted work."""
        return partial(_release, self.handle, self._group_layout)

    def _create_group_layout(self) -> Handle:
        entries = [{"binding": slot.binding, **_slot_type(slot)} for slot in self.source.slots]
        if self.uniform_bytes:
            uniform = {
                "type": lib.WGPUBufferBindingType_Uniform,
                "hasDynamicOffset": True,
                "minBindingSize": self.uniform_bytes,
            }
            entries.append({"binding": self.source.params_binding, "buffer": uniform})
        visible = [{"visibility": lib.WGPUShaderStage_Compute, **entry} for entry in entries]
        array = ffi.new("WGPUBindGroupLayoutEntry[]", visible)
        descriptor = {"entryCount": len(array), "entries": array}
        return self._device.create("BindGroupLayout", descriptor, self._doing)

    def _create_pipeline(self, checked: bool) -> Handle:
        groups = ffi.new("WGPUBindGroupLayout[]", [self._group_layout])
        keys = [Text(b"%d" % constant.id) for constant in self.source.constants]
        constants = ffi.new("WGPUConstantEntry[]", len(keys))
        for entry, key, constant in zip(constants, keys, self.source.constants, strict=True):
            entry.key, entry.value = key.view, float(constant.value)

        with ExitStack() as cleanup:
            module = self._create_module(checked)
            cleanup.callback(lib.wgpuShaderModuleRelease, module)
            descriptor = {
                "bindGroupLayoutCount": 1,
                "bindGroupLayouts": groups,
                "immediateSize": self.immediate_bytes,
            }
            layout = self._device.create("PipelineLayout", descriptor, self._doing)
            cleanup.callback(lib.wgpuPipelineLayoutRelease, layout)
            stage = {
                "module": module,
                "entryPoint": _MAIN.view,
                "constantCount": len(constants),
                "constants": constants,
            }
            descriptor = {"layout": layout, "compute": stage}
            return self._device.create("ComputePipeline", descriptor, self._doing)

    def _create_module(self, checked: bool) -> Handle:
        """Unless `checked`, trust the shader as Vulkan does: no index clamps or loop counters."""
        code = Text(_without_subgroups(self.source.code))
        wgsl = ffi.new("WGPUShaderSourceWGSL *", {"code": code.view})
        wgsl.chain.sType = lib.WGPUSType_ShaderSourceWGSL
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", [ffi.addressof(wgsl, "chain")])
        if checked:
            return lib.wgpuDeviceCreateShaderModule(self._device.handle, descriptor)
        return lib.wgpuDeviceCreateShaderModuleTrusted(self._device.handle, descriptor, 0)


def _without_subgroups(code: bytes) -> bytes:
    """Browsers require `enable subgroups;` and wgpu refuses it. Lines keep their numbers."""
    statements = code.split(b";")
    for index, statement in enumerate(statements):
        before, keyword, listed = statement.rpartition(b"enable")
        names = set(listed.replace(b",", b" ").split())
        if keyword and names - {b"f16"} == {b"subgroups"}:
            kept = b"enable f16;" if b"f16" in names else b""
            statements[index] = before + kept + b"\n" * listed.count(b"\n")
        elif index < len(statements) - 1:
            statements[index] += b";"
    return b"".join(statements)


def _release(pipeline: Handle, group_layout: Handle) -> None:
    lib.wgpuComputePipelineRelease(pipeline)
    lib.wgpuBindGroupLayoutRelease(group_layout)


def _slot_type(slot: Slot) -> dict[str, Any]:
    if not slot.texture:
        if slot.writable:
            return {"buffer": {"type": lib.WGPUBufferBindingType_Storage}}
        return {"buffer": {"type": lib.WGPUBufferBindingType_ReadOnlyStorage}}
    view = {"viewDimension": getattr(lib, f"WGPUTextureViewDimension_{slot.dimensions}D")}
    if slot.writable:
        access, texels = lib.WGPUStorageTextureAccess_WriteOnly, texture_format(slot.dtype)
        return {"storageTexture": {"access": access, "format": texels, **view}}
    return {"texture": {"sampleType": _SAMPLE_TYPES[DTYPES[slot.dtype].texel.kind], **view}}
