"""Weights in GGUF's block formats."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import numpy_dtype
from .recording import converted
from .table import maps
from .terms import Term


@maps("DequantizePacked")
def _dequantize_packed(
    x: Term,
    *,
    format: Literal["gguf:q4_0", "gguf:q5_0", "gguf:q8_0", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k"],
    output_dtype: Literal[1, 10, 16] = 1,
    shape: Sequence[int],
) -> Term:
    context, dtype = x.context, np.dtype(numpy_dtype(output_dtype))
    name = format.removeprefix("gguf:")
    stored = "f16" if dtype == np.float16 else "f32"

    def decoded(indices: Value | None = None) -> Value:
        rows: Value = getattr(ops, f"dequantize_{name}")(blocks, indices, dtype=stored)
        if type(rows.shape[-1]) is int and rows.shape[-1] != shape[-1]:
            raise Error(f"its bytes make rows of {rows.shape[-1]}, and `shape` is {list(shape)}")
        rows._constant = False  # or the graph would compute it once, and keep the floats
        return rows

    if not prod(shape):
        y = context.graph.weight(np.zeros(shape), dtype=stored)
    else:
        blocks = ops.reshape(x.value, [prod(shape[:-1]), -1])
        y = ops.reshape(decoded(), shape)
        if len(shape) == 2:
            context.tables[y] = decoded
            context.linears[y] = partial(getattr(ops, f"matmul_{name}"), weight=blocks)
    return converted(
        Term(context, "", np.dtype("f2" if stored == "f16" else "f4"), device=y), dtype
    )
