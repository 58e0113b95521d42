"""The models' ONNX graphs with their feeds, and ONNX Runtime's results for them on the CPU."""

from functools import cache
from typing import Any

import numpy as np

from .cases import Model, draw
from .measure import verify


@cache
def proto(name: str) -> Any:
    from . import onnx_models

    return getattr(onnx_models, name)()


def feeds(model: Model) -> dict[str, np.ndarray]:
    if model.name == "resnet50":
        return {"x": draw("f32", model.batch, 3, 224, 224)}
    ids = np.random.default_rng(0).integers(0, 30_000, (model.batch, 128))
    every = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return {given.name: every[given.name] for given in proto(model.name).graph.input}


@cache
def _expected(name: str, batch: int) -> np.ndarray:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        proto(name).SerializeToString(), providers=["CPUExecutionProvider"]
    )
    given = {key: value[-1:] for key, value in feeds(Model(name, "f32", batch)).items()}
    return np.asarray(session.run(None, given)[0])


def check(who: str, model: Model, result: np.ndarray) -> None:
    """Compare the last item of the batch."""
    tolerance = 1e-3 if model.dtype == "f32" else 2e-2
    verify(who, result[-1:], _expected(model.name, model.batch), tolerance)
