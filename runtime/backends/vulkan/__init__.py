"""The Vulkan backend. Importing it does not need Vulkan; calling it does."""

from shaderloom.runtime.backends.protocol import Backend, DeviceInfo


def adapters() -> list[DeviceInfo]:
    """The devices that can run our shaders, best first. Opens none of them."""
    from .instance import shared_instance

    return [adapter.info for adapter in shared_instance().adapters]


def uuids(name: str) -> list[str]:
    """The UUID, in hex, of each of `adapters()` that has this name."""
    from .instance import shared_instance

    return [adapter.uuid() for adapter in shared_instance().adapters if adapter.info.name == name]


def open_adapter(index: int, *, validate: bool) -> Backend:
    """Open `adapters()[index]`. With `validate`, the Khronos layer watches every call."""
    from .backend import VulkanBackend

    return VulkanBackend(index, validate=validate)
