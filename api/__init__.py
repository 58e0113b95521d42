"""Write a compute kernel once; run it on Vulkan and WebGPU.

Names load on first use, so the generator works when the built-in library is missing or broken.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._check import check
    from ._generate import generate
    from ._onnx import load_onnx
    from ._quantize import quantize
    from ._shader import Shader
    from ._tune import tune
    from .generated import ops
    from .runtime.device import Device
    from .runtime.errors import Error
    from .runtime.graph.graph import Graph
    from .runtime.graph.nodes import Value
    from .runtime.graph.symbols import Symbol
    from .runtime.tensor import Tensor

__all__ = [
    "Device",
    "Error",
    "Graph",
    "Shader",
    "Symbol",
    "Tensor",
    "Value",
    "check",
    "generate",
    "load_onnx",
    "ops",
    "quantize",
    "tune",
]

_HOMES = {
    "Device": ".runtime.device",
    "Error": ".runtime.errors",
    "Graph": ".runtime.graph.graph",
    "Shader": "._shader",
    "Symbol": ".runtime.graph.symbols",
    "Tensor": ".runtime.tensor",
    "Value": ".runtime.graph.nodes",
    "check": "._check",
    "generate": "._generate",
    "load_onnx": "._onnx",
    "ops": ".generated",
    "quantize": "._quantize",
    "tune": "._tune",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shaderloom' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_HOMES[name], __name__), name)
        return value


def __dir__() -> list[str]:
    return __all__
