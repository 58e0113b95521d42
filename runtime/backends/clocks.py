"""Keeping NVIDIA's server cards at full speed.

Such a card falls to idle clocks between short Vulkan jobs, unless some process has a CUDA context
open on it. A helper process holds one. This process never loads CUDA, so it can still fork, set
`CUDA_VISIBLE_DEVICES` or import PyTorch as it likes, and it does not wait for the helper to start.
"""

import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

from .protocol import DeviceInfo

PROGRAM = Path(__file__).with_name("cuda_context.py")
#: These cards raise their clocks for Vulkan by themselves, and CUDA would slow their memory.
_DESKTOP_BRANDS = ("GeForce", "Quadro", "RTX", "TITAN")
_START_SECONDS = 5


def idles(info: DeviceInfo) -> bool:
    """Whether a device is one of the cards that need it."""
    desktop = any(brand in info.name for brand in _DESKTOP_BRANDS) and "Server" not in info.name
    return info.vendor == "nvidia" and info.kind == "discrete" and not desktop


class ClockHold:
    """A helper for one card. It ends when this object is dropped, or when this process does."""

    def __init__(self, name: str, uuid: str) -> None:
        self._helper = subprocess.Popen(
            [sys.executable, "-I", "-S", PROGRAM, name, uuid],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "CUDA_DEVICE_MAX_CONNECTIONS": "1"},
            start_new_session=True,  # out of reach of Ctrl-C, which the program may survive
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._settled = False
        weakref.finalize(self, _end, self._helper, os.getpid()).atexit = False

    def wait(self) -> None:
        """Return once the clocks are held, or it is known that they will not be."""
        if not self._settled and self._helper.stdout:
            self._settled = True
            reader = threading.Thread(target=self._helper.stdout.read, daemon=True)
            reader.start()
            reader.join(_START_SECONDS)

    def disown(self) -> None:
        """Close this process's ends of the pipes."""
        _close_pipes(self._helper)


def _close_pipes(helper: "subprocess.Popen[bytes]") -> None:
    for pipe in (helper.stdin, helper.stdout):
        if pipe:
            pipe.close()


def _end(helper: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        helper.kill()
        helper.wait()
    _close_pipes(helper)


_holds = weakref.WeakValueDictionary[tuple[str, str], ClockHold]()


def hold(name: str, uuid: str) -> ClockHold | None:
    """The hold that all of this process's devices on a card share, if a helper can be started."""
    # In a frozen or embedding program, `sys.executable` is that program and not an interpreter.
    if getattr(sys, "frozen", False) or not Path(sys.executable or "").name.startswith("py"):
        return None
    if (found := _holds.get((name, uuid))) is None:
        try:
            found = _holds[name, uuid] = ClockHold(name, uuid)
        except OSError:
            return None
    return found


def _disown_all() -> None:
    """A forked child's copy of a pipe would keep the helper alive after the parent is gone."""
    for held in list(_holds.values()):
        held.disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
