"""The references for a block format's ops, made from one function that decodes blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .epilogue import finish
from .matvec.reference import normed_matmul


@dataclass(frozen=True)
class BlockFormat:
    """A block format in NumPy.

    Args:
        decode: Takes the `uint8` bytes [blocks, block_bytes], and gives [blocks, block_size].
        halves: Where in a block its f16 scales start. Random bytes there could be NaN or huge.
    """

    decode: Callable[[np.ndarray], np.ndarray]
    block_size: int
    block_bytes: int
    halves: Sequence[int] = ()

    def dequantize(
        self, weight: np.ndarray, indices: np.ndarray | None = None, *, dtype: str = "f32"
    ) -> np.ndarray:
        shape = (*weight.shape[:-1], weight.shape[-1] // self.block_bytes * self.block_size)
        blocks = weight.astype(np.uint8).reshape(-1, self.block_bytes)
        values = self.decode(blocks).reshape(shape) if blocks.size else np.zeros(shape)
        return values if indices is None else values[indices]

    def matmul(
        self,
        a: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray | None = None,
        residual: np.ndarray | None = None,
        *,
        activation: str = "none",
        **activation_attrs: float,
    ) -> np.ndarray:
        product = a @ self.dequantize(weight).T
        return finish(product, bias, residual, activation, **activation_attrs)

    def normed_matmul(
        self,
        a: np.ndarray,
        norm_scale: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray | None = None,
        **attrs: Any,
    ) -> np.ndarray:
        matrix = self.dequantize(weight)
        return normed_matmul(a, norm_scale, matrix, bias, **attrs)

    def valid(self, weight: np.ndarray) -> np.ndarray:
        """Random bytes, with each scale's exponent set so that it is from 2**-12 to 2**-10."""
        blocks = weight.reshape(-1, self.block_bytes).copy()
        for start in self.halves:
            high = blocks[:, start + 1]
            blocks[:, start + 1] = (high & 0x80) + (high & 0x07) + 0x0C
        return blocks.reshape(weight.shape)
