"""wgpu-native's C interface, and a device whose errors become exceptions."""

import threading
from collections.abc import Callable
from typing import Any

from wgpu.backends import wgpu_native

from shaderloom.runtime.errors import Error, OutOfMemory

__all__ = ["Device", "Handle", "Text", "ffi", "lib", "read_text", "round_up"]

#: A cffi pointer to an object or a struct.
Handle = Any

# The C types that this backend names. Any other works too, but is slow to name the first time.
_TYPES = """
    WGPUAdapterInfo *, WGPUAdapter[], WGPUBindGroupDescriptor *, WGPUBindGroupEntry[],
    WGPUBindGroupLayoutDescriptor *, WGPUBindGroupLayoutEntry[], WGPUBindGroupLayout[],
    WGPUBufferDescriptor *, WGPUBufferMapCallback, WGPUBufferMapCallbackInfo *, WGPUCommandBuffer[],
    WGPUComputePassDescriptor *, WGPUComputePipelineDescriptor *, WGPUConstantEntry[],
    WGPUDeviceDescriptor *, WGPUDeviceLostCallback, WGPUExtent3D *, WGPUFeatureName[],
    WGPUInstanceDescriptor *, WGPUInstanceExtras *, WGPULimits *, WGPUPassTimestampWrites *,
    WGPUPipelineLayoutDescriptor *, WGPUQuerySetDescriptor *, WGPURequestDeviceCallback,
    WGPUShaderModuleDescriptor *, WGPUShaderSourceWGSL *, WGPUSubmissionIndex *,
    WGPUTexelCopyBufferInfo *, WGPUTexelCopyBufferLayout *, WGPUTexelCopyTextureInfo *,
    WGPUTextureDescriptor *, WGPUUncapturedErrorCallback, char[], uint32_t[], void(int)
"""


class _Ffi:
    """wgpu's `ffi`, which parses all its typedefs again for each type that is new to it.

    That takes tens of milliseconds, so the types are parsed together, as one function's parameters.
    """

    def __init__(self, ffi: Any, names: list[str]) -> None:
        self._ffi = ffi
        self.NULL, self.addressof, self.buffer = ffi.NULL, ffi.addressof, ffi.buffer
        self.from_buffer, self.string = ffi.from_buffer, ffi.string
        # A parameter that is an array decays, so it goes in as a pointer to the array.
        listed = ", ".join(name.replace("[]", "(*)[]") for name in names)
        parsed = zip(names, ffi.typeof(f"void(*)({listed})").args, strict=True)
        self.types = {name: kind.item if "[]" in name else kind for name, kind in parsed}

    def new(self, name: str, value: Any = None) -> Handle:
        return self._ffi.new(self.types.get(name, name), value)

    def cast(self, name: str, value: Any) -> Handle:
        return self._ffi.cast(self.types.get(name, name), value)

    def callback(self, name: str, function: Callable[..., Any]) -> Handle:
        return self._ffi.callback(self.types.get(name, name), function)


ffi = _Ffi(wgpu_native.ffi, [name.strip() for name in _TYPES.split(",")])
lib: Any = wgpu_native.lib


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def read_text(view: Handle) -> str:
    return str(ffi.string(view.data, view.length), "utf-8", "replace") if view.data else ""


class Text:
    """The fields of a `WGPUStringView`, valid while this object lives."""

    def __init__(self, text: bytes) -> None:
        self.view = (ffi.new("char[]", text), len(text))


class _Reported(threading.local):
    """Pipelines are built in several threads, and each must see the errors of its own calls."""

    def __init__(self) -> None:
        self.errors: list[tuple[int, str]] = []


class Device:
    """A device and the errors that it has reported, which arrive during the call at fault."""

    def __init__(self, adapter: Handle, features: list[int], limits: Handle) -> None:
        self.limits = limits
        self.features = features
        self._reported = _Reported()
        #: Why the device can no longer be used, once that is so.
        self.gone = ""
        self.lost = False
        self._callbacks = (
            ffi.callback("WGPUUncapturedErrorCallback", self._on_error),
            ffi.callback("WGPUDeviceLostCallback", self._on_lost),
        )
        self.handle = self._request(adapter)

    @property
    def errors(self) -> list[tuple[int, str]]:
        return self._reported.errors

    def check(self, doing: str) -> None:
        """Raise whatever has gone wrong since the last check."""
        if self.gone:
            raise Error(self.gone)
        if not self.errors:
            return
        kind, report = self.errors[0]
        self.errors.clear()
        # The causes follow a heading and the name of the C function.
        lines = [line.strip() for line in report.splitlines() if line.strip()]
        headings = ("Validation Error", "Caused by:", "In wgpu")
        message = f"wgpu could not {doing}: " + "\n  ".join(
            line for line in lines if not line.startswith(headings)
        )
        if kind == lib.WGPUErrorType_OutOfMemory or "Not enough memory" in report:
            raise OutOfMemory(message)
        raise Error(message)

    def create(self, kind: str, descriptor: dict[str, Any], doing: str) -> Handle:
        """Call `wgpuDeviceCreate<kind>`. A failure still yields an object, which is released."""
        self.check(doing)
        struct = ffi.new(f"WGPU{kind}Descriptor *", descriptor)
        handle = getattr(lib, f"wgpuDeviceCreate{kind}")(self.handle, struct)
        if self.errors or self.gone:
            getattr(lib, f"wgpu{kind}Release")(handle)
            self.check(doing)
        return handle

    def close(self) -> None:
        self.gone = "the device is closed"
        # Releasing polls, and polling a lost device aborts the process.
        if not self.lost:
            lib.wgpuDeviceRelease(self.handle)

    def _request(self, adapter: Handle) -> Handle:
        replies = []

        def on_reply(status: int, device: Handle, message: Handle, *_: Handle) -> None:
            replies.append((status, device, read_text(message)))

        callback = ffi.callback("WGPURequestDeviceCallback", on_reply)
        features = ffi.new("WGPUFeatureName[]", self.features)
        mode = lib.WGPUCallbackMode_AllowSpontaneous
        descriptor = {
            "requiredFeatureCount": len(features),
            "requiredFeatures": features,
            "requiredLimits": self.limits,
            "uncapturedErrorCallbackInfo": {"callback": self._callbacks[0]},
            "deviceLostCallbackInfo": {"mode": mode, "callback": self._callbacks[1]},
        }
        # wgpu-native replies before it returns.
        lib.wgpuAdapterRequestDevice(
            adapter,
            ffi.new("WGPUDeviceDescriptor *", descriptor),
            {"mode": mode, "callback": callback},
        )
        status, device, message = replies[0]
        if status != lib.WGPURequestDeviceStatus_Success:
            raise Error(f"wgpu could not open the device: {' '.join(message.split())}")
        return device

    def _on_error(self, device: Handle, kind: int, message: Handle, *_: Handle) -> None:
        self.errors.append((kind, read_text(message)))

    def _on_lost(self, device: Handle, reason: int, message: Handle, *_: Handle) -> None:
        cause = " ".join(read_text(message).split())
        self.lost = True
        self.gone = self.gone or f"the device was lost ({cause}): open a new one"
