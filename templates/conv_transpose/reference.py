import numpy as np

from shaderloom.templates.epilogue import finish

Sizes = tuple[int, ...]


def conv_transpose2d(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
    activation: str,
    **activation_attrs: float,
) -> np.ndarray:
    batch, channels, *sizes = x.shape
    outputs, *taps = weight.shape[1:]
    copies = np.einsum(
        "ngchw,gcoij->ijngohw",
        x.reshape(batch, groups, channels // groups, *sizes),
        weight.reshape(groups, channels // groups, outputs, *taps),
    ).reshape(*taps, batch, groups * outputs, *sizes)
    spans = (np.array(sizes) - 1) * stride + 1
    height, width = spans + (np.array(taps) - 1) * dilation + output_padding
    y = np.zeros((batch, groups * outputs, height, width))
    for i, j in np.ndindex(*taps):
        corner = y[..., i * dilation[0] :, j * dilation[1] :]
        corner[..., : spans[0] : stride[0], : spans[1] : stride[1]] += copies[i, j]
    top, left, bottom, right = padding
    edge = max(0, -min(padding))
    y = np.pad(y, ((0, 0), (0, 0), (edge, edge), (edge, edge)))
    y = y[..., edge + top : edge + height - bottom, edge + left : edge + width - right]
    per_channel = None if bias is None else bias[:, None, None]
    return finish(y, per_channel, None, activation, **activation_attrs)
