"""The backend of `torch.compile(model, backend="shaderloom")`, which PyTorch finds by entry point.

AOTAutograd turns each graph into one without side effects. `exporting` has PyTorch's exporter make
that ONNX, `running` loads and runs it, and `weights` tells when a weight has changed.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from shaderloom.runtime.errors import Error


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,  # it chooses among Inductor's settings, and means nothing here
) -> Callable[..., Any]:
    if lacking := [name for name in ("onnx", "onnxscript", "xxhash") if not find_spec(name)]:
        fix = "pip install 'shaderloom[torch]'"
        raise Error(f"the backend of torch.compile needs {' and '.join(lacking)}\n  fix: {fix}")
    from .running import Options, compile_graph

    return compile_graph(module, example_inputs, Options.parse(options or {}))
