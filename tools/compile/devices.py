"""The devices that a model is compiled for."""

from dataclasses import replace
from typing import NamedTuple

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.tools.check.absent.exports import for_target
from shaderloom.tools.profiles import Profile, load_profile, profile_names, read_profile

#: The least that each target runs on.
_WEAKEST = {"js": ("webgpu", "webgpu_compat"), "cpp": ("vulkan_minimum",)}
_FEWEST_BINDINGS = 8  # Vulkan allows 4, which is too few for many ops
#: The GPUs whose winners go into a JavaScript module, which must stay small.
_BROWSERS = ("apple_m1", "h100", "intel_iris_xe")
_BROWSER_SLACK = 1.1


class Devices(NamedTuple):
    """Structures are laid out for the first of those that are `fast`."""

    fast: list[DeviceInfo]  # the model has the variants that win on these
    covered: list[DeviceInfo]  # and some that are right on these
    slack: float = 1  # how many times a winner's cost another may have, and stand in for it


def devices_for(target: str, own: DeviceInfo, named: Profile | None, *, f16: bool) -> Devices:
    """`f16` says that the model needs that feature, so the devices that matter have it."""
    if named:
        return Devices([for_target(named, target, None).device], [])
    weakest = [load_profile(name) for name in _WEAKEST[target]]
    if target == "js":
        # A browser tells neither the kind of GPU nor its size.
        found = (for_target(read_profile(name), target, None).device for name in _BROWSERS)
        fast = [replace(device, kind="other", multiprocessors=16) for device in found]
        fast.append(weakest[0])
    else:
        weakest = [replace(weakest[0], max_bindings=_FEWEST_BINDINGS)]
        fast = [d for d in map(load_profile, profile_names()) if d.backend == "vulkan"]
        fast.sort(key=lambda device: -device.multiprocessors)
        fast = [device for device in fast if device.max_bindings >= _FEWEST_BINDINGS]
        if own.backend == "vulkan":
            fast.insert(len(fast) if own.kind == "cpu" else 0, own)
    weakest.append(replace(weakest[0], kind="cpu", vendor="google", multiprocessors=4))
    added = {"f16"} if f16 else set()
    fast, weakest = (
        [replace(d, features=d.features | added) for d in own] for own in (fast, weakest)
    )
    return Devices(fast, weakest, _BROWSER_SLACK if target == "js" else 1)
