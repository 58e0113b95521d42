"""The reference for what the products do last. common/activations.yaml lists the activations."""

import inspect

import numpy as np

from .elementwise import reference


def finish(
    total: np.ndarray,
    bias: np.ndarray | None,
    residual: np.ndarray | None,
    activation: str,
    **attrs: float,
) -> np.ndarray:
    """Apply the elementwise reference that `activation` names, with those `attrs` that it takes."""
    v = total + (0 if bias is None else bias) + (0 if residual is None else residual)
    if activation == "none":
        return np.asarray(v)
    function = getattr(reference, activation)
    if isinstance(function, np.ufunc | np.vectorize):
        return np.asarray(function(v))
    known = {"approximate": "none", **attrs}
    wanted = inspect.signature(function).parameters
    return np.asarray(function(v, **{name: known[name] for name in known if name in wanted}))
