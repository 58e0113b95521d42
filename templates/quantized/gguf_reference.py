"""GGUF's block formats. Each function takes bytes [blocks, size], and gives weights [blocks, n]."""

import numpy as np

from shaderloom.templates.blocks import BlockFormat


def _half(blocks: np.ndarray, at: int) -> np.ndarray:
    return np.ascontiguousarray(blocks[:, at : at + 2]).view("<f2").astype(np.float64)


def _fields(data: np.ndarray, bits: int, span: int) -> np.ndarray:
    """For each `span` bytes, the lowest `bits` bits of each, then the next `bits`, and so on."""
    spans = data.astype(np.int64).reshape(len(data), -1, 1, span)
    shifts = np.arange(0, 8, bits).reshape(-1, 1)
    return np.asarray((spans >> shifts) % 2**bits).reshape(len(data), -1)


def _q4_0(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(_half(blocks, 0) * (_fields(blocks[:, 2:], 4, 16) - 8))


def _q5_0(blocks: np.ndarray) -> np.ndarray:
    codes = _fields(blocks[:, 6:], 4, 16) + 16 * _fields(blocks[:, 2:6], 1, 1)
    return np.asarray(_half(blocks, 0) * (codes - 16))


def _q8_0(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(_half(blocks, 0) * blocks[:, 2:].astype(np.int8))


def _scaled_by_runs(blocks: np.ndarray, codes: np.ndarray) -> np.ndarray:
    first, second, shared = np.split(blocks[:, 4:16], 3, axis=1)
    scales = np.hstack([first % 64, shared % 16 + first // 64 * 16]) * _half(blocks, 0)
    minima = np.hstack([second % 64, shared // 16 + second // 64 * 16]) * _half(blocks, 2)
    return np.asarray(codes * scales.repeat(32, axis=1) - minima.repeat(32, axis=1))


def _q4_k(blocks: np.ndarray) -> np.ndarray:
    return _scaled_by_runs(blocks, _fields(blocks[:, 16:], 4, 32))


def _q5_k(blocks: np.ndarray) -> np.ndarray:
    codes = _fields(blocks[:, 48:], 4, 32) + 16 * _fields(blocks[:, 16:48], 1, 32)
    return _scaled_by_runs(blocks, codes)


def _q6_k(blocks: np.ndarray) -> np.ndarray:
    codes = _fields(blocks[:, :128], 4, 64) + 16 * _fields(blocks[:, 128:192], 2, 32)
    scales = blocks[:, 192:208].astype(np.int8) * _half(blocks, 208)
    return np.asarray((codes - 32) * scales.repeat(16, axis=1))


q4_0 = BlockFormat(_q4_0, block_size=32, block_bytes=18, halves=[0])
q5_0 = BlockFormat(_q5_0, block_size=32, block_bytes=22, halves=[0])
q8_0 = BlockFormat(_q8_0, block_size=32, block_bytes=34, halves=[0])
q4_k = BlockFormat(_q4_k, block_size=256, block_bytes=144, halves=[0, 2])
q5_k = BlockFormat(_q5_k, block_size=256, block_bytes=176, halves=[0, 2])
q6_k = BlockFormat(_q6_k, block_size=256, block_bytes=210, halves=[208])
FORMATS = {"q4_0": q4_0, "q5_0": q5_0, "q8_0": q8_0, "q4_k": q4_k, "q5_k": q5_k, "q6_k": q6_k}

matmul_q4_0, dequantize_q4_0, valid_q4_0 = q4_0.matmul, q4_0.dequantize, q4_0.valid
matmul_q5_0, dequantize_q5_0, valid_q5_0 = q5_0.matmul, q5_0.dequantize, q5_0.valid
matmul_q8_0, dequantize_q8_0, valid_q8_0 = q8_0.matmul, q8_0.dequantize, q8_0.valid
matmul_q4_k, dequantize_q4_k, valid_q4_k = q4_k.matmul, q4_k.dequantize, q4_k.valid
matmul_q5_k, dequantize_q5_k, valid_q5_k = q5_k.matmul, q5_k.dequantize, q5_k.valid
matmul_q6_k, dequantize_q6_k, valid_q6_k = q6_k.matmul, q6_k.dequantize, q6_k.valid

normed_matmul_q4_0 = q4_0.normed_matmul
normed_matmul_q5_0 = q5_0.normed_matmul
normed_matmul_q8_0 = q8_0.normed_matmul
normed_matmul_q4_k = q4_k.normed_matmul
normed_matmul_q5_k = q5_k.normed_matmul
normed_matmul_q6_k = q6_k.normed_matmul
