"""The cooperative matrix products of f16 into f32 that a device has."""

import ctypes
from collections.abc import Sequence
from typing import Any

from .api import NULL, CData, check, ffi, instance_function, lib, listed, new, structure_type, vk

_FIXED = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
_FLEXIBLE = b"vkGetPhysicalDeviceCooperativeMatrixFlexibleDimensionsPropertiesNV"
_PRODUCT_TYPE, _LIMITS_TYPE = 1000593001, 1000593002

# What `cooperative_matrix2` promises a shader: the threads, and its tiles' steps and longest side.
_THREADS = (128, 256)
_STEPS = (32, 32, 32)
_LONGEST = 256


def _struct(name: str, words: str) -> Any:
    """A struct of 32-bit words that the `vulkan` package predates."""
    header = [("sType", ctypes.c_uint32), ("pNext", ctypes.c_void_p)]
    fields = header + [(word, ctypes.c_uint32) for word in words.split()]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


Product = _struct("Product", "m n k AType BType CType ResultType saturating scope threads")
Limits = _struct("Limits", "threads side reserved_memory")


def subgroup_shapes(instance: CData, physical: CData) -> list[tuple[int, int, int]]:
    """The M, N and K of each of a subgroup's products."""
    name = "VkCooperativeMatrixPropertiesKHR"
    call = instance_function(instance, _FIXED)
    products, count = listed(call, name, physical, sType=structure_type(name))
    return [
        (product.MSize, product.NSize, product.KSize)
        for product in products[0:count]
        if _widens(product, vk.VK_SCOPE_SUBGROUP_KHR)
    ]


def multiplies_bytes(instance: CData, physical: CData) -> bool:
    """Whether a subgroup multiplies 16 x 32 by 32 x 16 signed bytes into i32."""
    name = "VkCooperativeMatrixPropertiesKHR"
    call = instance_function(instance, _FIXED)
    products, count = listed(call, name, physical, sType=structure_type(name))
    return any(
        (product.MSize, product.NSize, product.KSize) == (16, 16, 32)
        and product.AType == product.BType == vk.VK_COMPONENT_TYPE_SINT8_KHR
        and product.CType == product.ResultType == vk.VK_COMPONENT_TYPE_SINT32_KHR
        and product.scope == vk.VK_SCOPE_SUBGROUP_KHR
        and not product.saturatingAccumulation
        for product in products[0:count]
    )


def flexible(instance: CData, physical: CData) -> tuple[Any, Sequence[Any]]:
    """The `Limits` and each `Product` of a device with VK_NV_cooperative_matrix2."""
    limits = Limits(_LIMITS_TYPE)
    head = new("VkPhysicalDeviceProperties2", pNext=ffi.cast("void *", ctypes.addressof(limits)))
    lib.vkGetPhysicalDeviceProperties2(physical, head)
    # The two queries differ only in the struct that they fill.
    call = ffi.cast(f"PFN_{_FIXED}", lib.vkGetInstanceProcAddr(instance, _FLEXIBLE))
    count = ffi.new("uint32_t *")
    check(call(physical, count, NULL), "count its matrix products")
    products = (Product * count[0])(*[(_PRODUCT_TYPE,)] * count[0])
    pointer = ffi.cast("VkCooperativeMatrixPropertiesKHR *", ctypes.addressof(products))
    check(call(physical, count, pointer), "list its matrix products")
    return limits, products[: count[0]]


def serves_workgroups(limits: Any, products: Sequence[Any]) -> bool:
    """The extension's features say nothing of which tiles a workgroup may multiply."""
    served = {
        product.threads
        for product in products
        if _widens(product, vk.VK_SCOPE_WORKGROUP_KHR)
        and _STEPS[0] % product.m == _STEPS[1] % product.n == _STEPS[2] % product.k == 0
    }
    return (
        served.issuperset(_THREADS) and limits.threads >= _THREADS[-1] and limits.side >= _LONGEST
    )


def _widens(product: Any, scope: int) -> bool:
    return bool(
        product.AType == product.BType == vk.VK_COMPONENT_TYPE_FLOAT16_KHR
        and product.CType == product.ResultType == vk.VK_COMPONENT_TYPE_FLOAT32_KHR
        and product.scope == scope
    )
