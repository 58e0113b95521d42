"""How to get a GPU driver on this system."""

import os
import platform
import sys

# Each installs the Vulkan loader, Mesa's drivers for AMD and Intel, and its driver for the CPU.
_BY_DISTRIBUTION = {
    "debian": ("apt-get update", "apt-get install -y libvulkan1 mesa-vulkan-drivers"),
    "fedora": ("dnf install -y vulkan-loader mesa-vulkan-drivers",),
    "arch": ("pacman -S --needed vulkan-icd-loader vulkan-swrast vulkan-intel vulkan-radeon",),
    "suse": ("zypper install -y libvulkan1 libvulkan_lvp libvulkan_intel libvulkan_radeon",),
    "alpine": ("apk add vulkan-loader mesa-vulkan-swrast mesa-vulkan-intel mesa-vulkan-ati",),
}
_ALIASES = {"ubuntu": "debian", "rhel": "fedora"}
_ANYWHERE = "conda install -c conda-forge libvulkan-loader mesa-lavapipe"


def driver_fix() -> str:
    if sys.platform == "darwin":
        return "use the wgpu backend, which runs on Metal, or for Vulkan `brew install molten-vk`"
    if sys.platform == "win32":
        return "install your GPU maker's current driver"
    return f"run `{_command()}`, or for an NVIDIA GPU install its own driver"


def _command() -> str:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return _ANYWHERE
    for name in f"{release['ID']} {release.get('ID_LIKE', '')}".split():
        if commands := _BY_DISTRIBUTION.get(_ALIASES.get(name, name)):
            prefix = "sudo " if os.geteuid() else ""
            return " && ".join(prefix + command for command in commands)
    return _ANYWHERE
