"""The wgpu backend.

It calls wgpu-native through the cffi bindings that the `wgpu` package ships. That package's own
classes cost several times as much for a dispatch, and hide which calls abort the process.
"""

from collections.abc import Iterator
from itertools import islice

from shaderloom.runtime.backends.protocol import Backend, DeviceInfo

from .adapter import find_adapters
from .backend import WgpuBackend


def adapters() -> Iterator[DeviceInfo]:
    """Best first, with OpenGL last."""
    return (adapter.info for adapter in find_adapters())


def open_adapter(index: int, *, validate: bool) -> Backend:
    """wgpu always validates calls. With `validate` it also bounds shaders' indices and loops."""
    return WgpuBackend(next(islice(find_adapters(), index, None)), validate)
