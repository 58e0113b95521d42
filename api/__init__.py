"""Write a compute kernel once; run it on Vulkan and WebGPU.

Names load on first use, so the generator works when the built-in library is missing or broken.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .runtime import debugging as _debugging
from .runtime import exporting as _exporting

if TYPE_CHECKING:
    from .generated import ops
    from .importers.onnx import load_onnx
    from .runtime.device import Device, Tensor
    from .runtime.errors import Error
    from .runtime.graph.graph import Graph
    from .runtime.graph.nodes import Value
    from .runtime.graph.symbols import Symbol
    from .tools.check import check
    from .tools.compile import export
    from .tools.fit import fit_costs
    from .tools.generate import generate
    from .tools.quantize import quantize
    from .tools.shader import Shader
    from .tools.tune import tune

__all__ = [
    "Device",
    "Error",
    "Graph",
    "Shader",
    "Symbol",
    "Tensor",
    "Value",
    "check",
    "export",
    "fit_costs",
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
    "Shader": ".tools.shader",
    "Symbol": ".runtime.graph.symbols",
    "Tensor": ".runtime.device",
    "Value": ".runtime.graph.nodes",
    "check": ".tools.check",
    "export": ".tools.compile",
    "fit_costs": ".tools.fit",
    "generate": ".tools.generate",
    "load_onnx": ".importers.onnx",
    "ops": ".generated",
    "quantize": ".tools.quantize",
    "tune": ".tools.tune",
}

_debugging.FACTORIES.append(lambda: import_module(".tools.debug", __name__).Debugger())
_exporting.FACTORIES.append(lambda: import_module(".tools.compile", __name__).export)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'shaderloom' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_HOMES[name], __name__), name)
        return value


def __dir__() -> list[str]:
    return __all__
