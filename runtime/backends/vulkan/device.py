"""The logical device, and whether it can still be used."""

from collections.abc import Mapping
from typing import Any

from shaderloom.runtime.errors import Error

from . import features
from .adapter import HOST_MEMORY, Adapter
from .api import NULL, CData, array, c_strings, chain, check, ffi, lib, new, result_name, vk

_PORTABILITY = "VK_KHR_portability_subset"


class Device:
    """A device with one queue. `failure` says why it refuses work, and is empty until it does."""

    def __init__(self, adapter: Adapter, *, robust: bool, more: Mapping[str, CData] = {}) -> None:
        """`more` has further extensions to enable, each with the struct of its features."""
        self.adapter = adapter
        self.failure = ""
        enabled = adapter.enabled if robust else adapter.enabled - {"robustBufferAccess"}
        structs, extensions = features.enabling(enabled, adapter.api_version)
        structs += more.values()
        extensions += more
        extensions += [name for name in (_PORTABILITY, HOST_MEMORY) if name in adapter.extensions]
        info = new(
            "VkDeviceCreateInfo",
            pNext=chain(structs),
            queueCreateInfoCount=1,
            pQueueCreateInfos=new(
                "VkDeviceQueueCreateInfo",
                queueFamilyIndex=adapter.queue_family,
                queueCount=1,
                pQueuePriorities=array("float", [1.0]),
            ),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=c_strings(extensions),
        )
        handle = ffi.new("VkDevice *")
        check(lib.vkCreateDevice(adapter.handle, info, NULL, handle), f"open {adapter.info.name}")
        self.handle = handle[0]

    def ensure_usable(self) -> None:
        if self.failure:
            raise Error(self.failure)

    def check(self, result: int, action: str) -> None:
        """Raise if `result` is an error code, and remember a lost device."""
        if result == vk.VK_ERROR_DEVICE_LOST:
            raise self.lose(result, action)
        check(result, action)

    def lose(self, result: int, action: str) -> Error:
        """Refuse all further work, because some that was queued will never be done."""
        self.failure = (
            f"Vulkan: {self.adapter.info.name} was lost while trying to {action} "
            f"({result_name(result)}). A shader may have run too long or left its buffers. "
            "Open a new device."
        )
        return Error(self.failure)

    def create(self, kind: str, **fields: Any) -> CData:
        """The handle from `vkCreate<kind>`, given the fields of its create info."""
        handle = ffi.new(f"Vk{kind} *")
        info = new(f"Vk{kind}CreateInfo", **fields)
        result = getattr(lib, f"vkCreate{kind}")(self.handle, info, NULL, handle)
        self.check(result, f"create a Vk{kind}")
        return handle[0]

    def function(self, name: str) -> CData:
        """A function of an extension, which the loader does not export."""
        return ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(self.handle, name.encode()))

    def destroy(self, kind: str, handle: CData) -> None:
        getattr(lib, f"vkDestroy{kind}")(self.handle, handle, NULL)

    def close(self) -> None:
        lib.vkDestroyDevice(self.handle, NULL)
