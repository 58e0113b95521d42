"""ONNX import: read a model, tidy its nodes, and record each one in a graph.

`table` says which ops there are, and the `ops_*` modules map them. Any other op runs by a `custom`
mapping, or by the function body in its `schemas`. `host` does shape arithmetic, `fusions` finds
what exporters decompose, and `precision` decides which values are f16.
"""

import os
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shaderloom.runtime.device import Device, Tensor
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import check_choice
from shaderloom.runtime.graph.graph import Graph
from shaderloom.runtime.graph.symbols import comparing_expressions

if TYPE_CHECKING:
    from onnx import ModelProto

    from .files import Deferred


def load_onnx(
    model: "str | os.PathLike[str] | ModelProto",
    device: Device,
    *,
    precision: str = "f32",
    ops: Mapping[str, Callable[..., Any]] | None = None,
    state: Mapping[str, Tensor] | None = None,
    seed: int | None = None,
) -> Graph:
    """An ONNX model as a graph. Its named and unnamed dimensions stay dynamic.

    Args:
        model: A file, or an `onnx.ModelProto`, which is left as it is.
        device: Where the graph runs.
        precision: "f32" keeps the model's own dtypes. "f16" runs its products, and the
            activations between them, in f16. Values that need range or exactness stay f32, and
            inputs and outputs keep their dtypes.
        ops: Your own functions for ops, by names such as "Relu" or "my.domain.Op". Each takes a
            node's inputs as values and its attributes by keyword, and returns its outputs.
        state: Device tensors for the past keys and values of GroupQueryAttention, by the inputs'
            names. Each run updates them in place, so they are neither fed nor returned.
        seed: Fixes the numbers that random ops give in the first run, the second and so on.
            Without it, they differ at each load.

    Raises:
        Error: The file cannot be read, or the model has unsupported parts, which are all listed.
    """
    return load_with_weights(
        model, device, {}, precision=precision, ops=ops, state=state, seed=seed
    )


def load_with_weights(
    model: object,
    device: Device,
    weights: Mapping[str, "Deferred"],
    label: str | None = None,
    *,
    precision: str,
    ops: Mapping[str, Callable[..., Any]] | None,
    state: Mapping[str, Tensor] | None = None,
    seed: int | None = None,
    widen: bool = False,
) -> Graph:
    """As `load_onnx`, with weights in place of some inputs. Errors call the model by the label.

    To `widen` is to use f32 wherever the model has f16.
    """
    _need_onnx()
    from .building import build
    from .custom import checked
    from .files import open_model
    from .model import read
    from .widening import widened

    check_choice("precision", precision, ("f32", "f16"))
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise Error(f"`seed` must be a whole number from 0 up, or None, and not {seed!r}")
    mappings = checked({} if ops is None else ops)
    proto, name, tensor = open_model(model)
    parsed = read(proto, label or name, tensor, mappings, weights)
    parsed = widened(parsed) if widen else parsed
    with comparing_expressions():
        return build(parsed, device, precision == "f16", {} if state is None else state, seed)


def external_files(model: Path) -> set[Path]:
    """The files that hold a model's external data."""
    _need_onnx()
    from .files import data_files

    return data_files(model)


def _need_onnx() -> None:
    if find_spec("onnx") is None:
        raise Error("loading a model needs the onnx package\n  fix: pip install 'shaderloom[onnx]'")
