"""What a driver's compiler says of a pipeline: its registers, its spills and the like."""

from shaderloom.runtime.backends.protocol import PipelineSource
from shaderloom.runtime.errors import Error

from .api import CData, ffi, lib, listed, new, structure_type, text, vk
from .device import Device
from .instance import shared_instance
from .pipeline_cache import PipelineCache
from .pipelines import Pipelines
from .queue import Queue

_EXTENSION = "VK_KHR_pipeline_executable_properties"
_STATISTIC = "VkPipelineExecutableStatisticKHR"
#: The member of a statistic's value, by its VkPipelineExecutableStatisticFormatKHR.
_MEMBERS = ("b32", "i64", "u64", "f64")


class Compiler:
    """The first adapter, opened only to build pipelines.

    It submits nothing and is never closed, as a wait on a driver with no hardware may not return.
    """

    def __init__(self) -> None:
        adapter = shared_instance().adapters[0]
        if _EXTENSION not in adapter.extensions:
            raise Error(f"Vulkan: {adapter.info.name} gives no statistics: it lacks {_EXTENSION}.")
        self.info = adapter.info
        name = "VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR"
        wanted = {_EXTENSION: new(name, pipelineExecutableInfo=1)}
        self._device = device = Device(adapter, robust=False, more=wanted)
        self._pipelines = Pipelines(device, PipelineCache(device), Queue(device))

    def statistics(self, source: PipelineSource) -> dict[str, float]:
        """By the driver's own names."""
        flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR
        pipeline = self._pipelines.create(source, flags)
        which = new("VkPipelineExecutableInfoKHR", pipeline=pipeline.handle, executableIndex=0)
        get = self._function("vkGetPipelineExecutableStatisticsKHR")
        blank = structure_type(_STATISTIC)
        items, count = listed(get, _STATISTIC, self._device.handle, which, sType=blank)
        return {
            text(item.name): getattr(item.value, _MEMBERS[item.format]) for item in items[0:count]
        }

    def _function(self, name: str) -> CData:
        return ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(self._device.handle, name.encode()))
