"""Pipeline layouts, each with a stock of descriptor sets that are used again and again."""

from collections import Counter
from contextlib import ExitStack

from .api import NULL, CData, array, ffi, lib, new, vk
from .device import Device
from .resources import BUFFER_DESCRIPTOR

_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_SETS_PER_POOL = 64

#: The number and descriptor type of each binding, in the order in which descriptors are given.
Bindings = tuple[tuple[int, int], ...]


class Layout:
    """A descriptor set is held as a pointer to its handle. Append it to `spare` when done."""

    def __init__(self, device: Device, bindings: Bindings, push_bytes: int) -> None:
        self._device = device
        self._bindings = bindings
        self._set_arrays: list[CData] = []
        self.spare: list[CData] = []
        self.descriptor_bytes = len(bindings) * BUFFER_DESCRIPTOR.size
        self._cleanup = ExitStack()
        try:
            self._set_layout = self._create_set_layout()
            self.handle = self._create(
                "PipelineLayout",
                setLayoutCount=1,
                pSetLayouts=array("VkDescriptorSetLayout", [self._set_layout]),
                pushConstantRangeCount=1 if push_bytes else 0,
                pPushConstantRanges=array("VkPushConstantRange", [(_COMPUTE, 0, push_bytes)]),
            )
            self._template = self._create_template() if bindings else None
        except BaseException:
            self.close()
            raise

    def take_set(self, descriptors: bytes) -> CData:
        """A set that holds `descriptors`: one packed descriptor for each binding."""
        if not self.spare:
            self._add_pool()
        pointer = self.spare.pop()
        if self._template is not None:
            device = self._device.handle
            lib.vkUpdateDescriptorSetWithTemplate(device, pointer[0], self._template, descriptors)
        return pointer

    def close(self) -> None:
        self._cleanup.close()

    def _create(self, kind: str, **fields: object) -> CData:
        handle = self._device.create(kind, **fields)
        self._cleanup.callback(self._device.destroy, kind, handle)
        return handle

    def _create_set_layout(self) -> CData:
        bindings = [(number, kind, 1, _COMPUTE, NULL) for number, kind in self._bindings]
        return self._create(
            "DescriptorSetLayout",
            bindingCount=len(bindings),
            pBindings=array("VkDescriptorSetLayoutBinding", bindings),
        )

    def _create_template(self) -> CData:
        entries = [
            {
                "dstBinding": number,
                "descriptorCount": 1,
                "descriptorType": kind,
                "offset": index * BUFFER_DESCRIPTOR.size,
                "stride": BUFFER_DESCRIPTOR.size,
            }
            for index, (number, kind) in enumerate(self._bindings)
        ]
        return self._create(
            "DescriptorUpdateTemplate",
            descriptorUpdateEntryCount=len(entries),
            pDescriptorUpdateEntries=array("VkDescriptorUpdateTemplateEntry", entries),
            templateType=vk.VK_DESCRIPTOR_UPDATE_TEMPLATE_TYPE_DESCRIPTOR_SET,
            descriptorSetLayout=self._set_layout,
        )

    def _add_pool(self) -> None:
        counts = Counter(kind for _, kind in self._bindings)
        sizes = [(kind, count * _SETS_PER_POOL) for kind, count in counts.items()]
        pool = self._create(
            "DescriptorPool",
            maxSets=_SETS_PER_POOL,
            poolSizeCount=len(sizes),
            pPoolSizes=array("VkDescriptorPoolSize", sizes),
        )
        info = new(
            "VkDescriptorSetAllocateInfo",
            descriptorPool=pool,
            descriptorSetCount=_SETS_PER_POOL,
            pSetLayouts=array("VkDescriptorSetLayout", [self._set_layout] * _SETS_PER_POOL),
        )
        sets = ffi.new("VkDescriptorSet[]", _SETS_PER_POOL)
        result = lib.vkAllocateDescriptorSets(self._device.handle, info, sets)
        self._device.check(result, "allocate descriptor sets")
        self._set_arrays.append(sets)
        self.spare += [sets + index for index in range(_SETS_PER_POOL)]
