import numpy as np

from shaderloom.templates.epilogue import finish


def conv2d(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    residual: np.ndarray | None = None,
    *,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    groups: int,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    top, left, bottom, right = padding
    x = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
    outputs, depth, *taps = weight.shape
    reach = [(size - 1) * step + 1 for size, step in zip(taps, dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    batch, _, height, width = windows.shape[:4]
    total = np.einsum(
        "ngchwij,gocij->ngohw",
        windows.reshape(batch, groups, depth, *windows.shape[2:]),
        weight.reshape(groups, outputs // groups, depth, *taps),
        optimize=True,
    ).reshape(batch, outputs, height, width)
    per_channel = None if bias is None else bias[:, None, None]
    return finish(total, per_channel, residual, activation, **activation_attrs)


def oihw_to_ohwi(x: np.ndarray, *, multiple: int) -> np.ndarray:
    return np.pad(x, ((0, 0), (0, -x.shape[1] % multiple), (0, 0), (0, 0))).transpose(0, 2, 3, 1)


def winograd_weights(x: np.ndarray, *, block: int, multiple: int) -> np.ndarray:
    spread = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    x = np.pad(x, ((0, -len(x) % block), (0, -x.shape[1] % multiple), (0, 0), (0, 0)))
    terms: np.ndarray = (spread @ x @ spread.T).reshape(len(x) // block, block, x.shape[1], 16)
    return terms.transpose(0, 2, 3, 1)
