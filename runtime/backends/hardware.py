"""Facts about hardware that both backends need and neither API states."""

# PCI vendor ids, and those that Khronos gives to vendors without one.
_VENDORS = {
    0x1002: "amd",
    0x1010: "imagination",
    0x1022: "amd",
    0x106B: "apple",
    0x10DE: "nvidia",
    0x13B5: "arm",
    0x1AE0: "google",
    0x5143: "qualcomm",
    0x8086: "intel",
    0x10005: "mesa",
}

_MULTIPROCESSORS = {"discrete": 64, "integrated": 16, "cpu": 4}


def vendor_name(vendor_id: int) -> str:
    """The name that specs compare `device.vendor` with."""
    return _VENDORS.get(vendor_id, "other")


def estimate_multiprocessors(kind: str) -> int:
    """A typical count for a kind of device. It steers the choice of kernel, never correctness."""
    return _MULTIPROCESSORS.get(kind, 16)
