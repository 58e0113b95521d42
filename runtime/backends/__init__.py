"""Choosing and opening a backend. Each is imported only when it is asked for."""

import importlib
import os
import threading
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Protocol, cast

from shaderloom.runtime.drivers import driver_fix
from shaderloom.runtime.errors import Error

from . import clocks
from .protocol import Backend, DeviceInfo

#: The backends in order of preference, and their modules.
BACKENDS = {"vulkan": "vulkan", "wgpu": "webgpu"}

FORKED = (
    "GPU drivers do not survive a fork: start this process with multiprocessing's "
    '"spawn" method, or fork before the first sl.Device'
)

# A driver's threads stay behind in the parent, so in a child even a new device would hang.
_first_use: dict[str, int] = {}
# Taken, and never given back, by the one caller that warns.
_software_warning = threading.Lock()


class _Module(Protocol):
    def adapters(self) -> Iterable[DeviceInfo]: ...

    def open_adapter(self, index: int, *, validate: bool) -> Backend: ...


def list_adapters(name: str) -> list[DeviceInfo]:
    """A backend's adapters, best first. Raises `Error` if the backend itself cannot load."""
    return list(_load(name).adapters())


def open_backend(
    name: str | None, *, adapter: int | str | None = None, validate: bool = False
) -> Backend:
    """Open an adapter, given by its index or part of its name, or else the best one."""
    return open_adapter(*choose_adapter(name, adapter), validate=validate)


def open_adapter(index: int, info: DeviceInfo, *, validate: bool) -> Backend:
    return _load(info.backend).open_adapter(index, validate=validate)


def hold_clocks(index: int, info: DeviceInfo) -> clocks.ClockHold | None:
    """Keep an adapter's card at full speed while the result lives, if the card needs that."""
    if not clocks.idles(info):
        return None
    twins = [i for i, other in enumerate(list_adapters(info.backend)) if other.name == info.name]
    if len(twins) == 1:
        return clocks.hold(info.name, "")
    # wgpu gives no UUID, but it lists the cards in Vulkan's order.
    from . import vulkan

    try:
        uuids = vulkan.uuids(info.name)
    except Error:
        return None
    return clocks.hold(info.name, uuids[twins.index(index)]) if len(uuids) == len(twins) else None


def choose_adapter(name: str | None, adapter: int | str | None) -> tuple[int, DeviceInfo]:
    """The adapter that `open_backend` would open, and its index among those of its backend."""
    if adapter is None and (default := os.environ.get("SHADERLOOM_ADAPTER")):
        adapter = int(default) if default.isdecimal() else default
    if isinstance(adapter, bool) or not isinstance(adapter, int | str | None):
        raise Error(f"adapter must be an index or part of a name, not {adapter!r}")
    if name is not None:
        _check_name(name)
    index, info = _choose(list(BACKENDS) if name is None else [name], adapter)
    if adapter is None and info.kind == "cpu" and _software_warning.acquire(blocking=False):
        warnings.warn(
            f"no GPU was found, so shaders run slowly on the CPU, through {info.name}. "
            "To choose it and silence this, pass adapter=0 or set SHADERLOOM_ADAPTER=0",
            RuntimeWarning,
            stacklevel=3,
        )
    return index, info


def _choose(names: list[str], adapter: int | str | None) -> tuple[int, DeviceInfo]:
    _refuse_fork()
    seen: list[tuple[int, DeviceInfo]] = []
    causes = []
    for name in names:
        try:
            # Looking further than need be can load more drivers. The default is a backend's first.
            found = islice(_load(name).adapters(), 1 if adapter is None else None)
            for index, info in enumerate(found):
                if _matches(adapter, index, info):
                    return index, info
                seen.append((index, info))
        except Error as error:
            causes.append(f"\n  {name}: {error}")
    if not seen:
        raise Error(f"no {' or '.join(names)} device was found: {driver_fix()}{''.join(causes)}")
    if adapter is None:
        return seen[0]
    choices = "".join(f"\n  {info.backend} {index}: {info.name}" for index, info in seen)
    raise Error(f"no adapter matches {adapter!r}; give an index or part of a name:{choices}")


def _matches(adapter: int | str | None, index: int, info: DeviceInfo) -> bool:
    if adapter is None:
        return info.kind != "cpu"
    if isinstance(adapter, str):
        return adapter.casefold() in info.name.casefold()
    return adapter == index


def _refuse_fork() -> None:
    if _first_use.setdefault("process", os.getpid()) != os.getpid():
        raise Error(FORKED)


def _check_name(name: str) -> None:
    if not isinstance(name, str) or name not in BACKENDS:
        raise Error(f"unknown backend {name!r}: use {' or '.join(map(repr, BACKENDS))}")


def _load(name: str) -> _Module:
    _check_name(name)
    _refuse_fork()
    try:
        return cast(_Module, importlib.import_module(f"{__name__}.{BACKENDS[name]}"))
    except (ImportError, OSError, RuntimeError) as error:
        raise Error(f"the {name} backend cannot load: {error}") from None
