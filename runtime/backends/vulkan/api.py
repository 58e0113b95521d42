"""The raw Vulkan calls, and what makes them safe to use: structs, lists and result codes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shaderloom.runtime.errors import Error, OutOfMemory

try:
    import vulkan
except OSError as error:
    raise Error(
        "Vulkan: the loader is not installed. Install libvulkan1 (Debian, Ubuntu), "
        "libvulkan-loader (conda-forge), your GPU's driver (Windows) or the Vulkan SDK (macOS, "
        "with the folder of libvulkan.dylib in DYLD_LIBRARY_PATH)."
    ) from error

vk: Any = vulkan
ffi: Any = vulkan.ffi
lib: Any = vulkan.lib
NULL: Any = ffi.NULL

#: A cffi value: a handle, or a pointer to structs.
CData = Any

# Flags of Vulkan 1.2 and 1.3 that the `vulkan` package leaves out.
MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 0x2
BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20000
STAGE_REQUIRE_FULL_SUBGROUPS_BIT = 0x2

_OUT_OF_MEMORY = {
    vk.VK_ERROR_OUT_OF_HOST_MEMORY,
    vk.VK_ERROR_OUT_OF_DEVICE_MEMORY,
    vk.VK_ERROR_OUT_OF_POOL_MEMORY,
    vk.VK_ERROR_MEMORY_MAP_FAILED,
    vk.VK_ERROR_TOO_MANY_OBJECTS,
    vk.VK_ERROR_FRAGMENTED_POOL,
}


def version(major: int, minor: int) -> int:
    return major << 22 | minor << 12


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def result_name(result: int) -> str:
    return str(ffi.string(ffi.cast("VkResult", result)))


def check(result: int, action: str) -> None:
    """Raise if `result` is an error code. `action` completes "could not ..."."""
    if result in _OUT_OF_MEMORY:
        raise out_of_memory(action, result_name(result))
    if result < 0:
        raise Error(f"Vulkan: the driver could not {action} ({result_name(result)}).")


def out_of_memory(action: str, cause: str) -> OutOfMemory:
    return OutOfMemory(
        f"Vulkan: not enough memory to {action} ({cause}). Free some tensors or use smaller ones."
    )


@functools.cache
def structure_type(name: str) -> int:
    return int(getattr(vk, name)().sType)


def new(name: str, **fields: Any) -> CData:
    """A pointer to a struct with its `sType` set. It keeps alive whatever its fields point to."""
    pointer = ffi.new(f"{name} *", {"sType": structure_type(name), **fields})
    return ffi.gc(pointer, lambda _: fields)


def array(name: str, items: Sequence[Any]) -> CData:
    """A C array of handles, numbers or dicts. It keeps alive whatever its items point to."""
    return ffi.gc(ffi.new(f"{name}[]", list(items)), lambda _: items)


def c_string(value: str) -> CData:
    return ffi.new("char[]", value.encode())


def c_strings(values: Sequence[str]) -> CData:
    return array("char *", [c_string(value) for value in values])


def text(characters: CData) -> str:
    return str(ffi.string(characters).decode(errors="replace"))


def address(handle: CData) -> int:
    return int(ffi.cast("uint64_t", handle))


def chain(structs: Sequence[CData]) -> CData:
    """Link structs through `pNext` and give the first. The caller keeps them alive."""
    head = NULL
    for struct in reversed(structs):
        ffi.cast("VkBaseOutStructure *", struct).pNext = ffi.cast("VkBaseOutStructure *", head)
        head = struct
    return head


def listed(
    call: Callable[..., int | None], name: str, *args: Any, **blank: Any
) -> tuple[CData, int]:
    """The array and count from a call that is made twice: to count, then to fill."""
    count = ffi.new("uint32_t *")
    while True:
        check(call(*args, count, NULL) or 0, f"count its {name}")
        items = ffi.new(f"{name}[]", [blank] * count[0] if blank else count[0])
        result = call(*args, count, items) or 0
        check(result, f"list its {name}")
        if result != vk.VK_INCOMPLETE:
            return items, count[0]


def extension_names(call: Callable[..., int], *args: Any) -> set[str]:
    items, count = listed(call, "VkExtensionProperties", *args)
    return {text(items[i].extensionName) for i in range(count)}


def instance_function(instance: CData, name: str) -> CData:
    """A function that the loader does not export. It is null where the instance lacks it."""
    return ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(instance, name.encode()))
