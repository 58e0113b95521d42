"""Random ops. Each node has a generator's state on the device, which every run advances."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node, numpy_dtype
from .ops_indexing import filled
from .table import Precision, maps
from .terms import Context, Dtype, Term, cast


def _state(context: Context, seed: float | None) -> Value:
    """A node's own seed fixes its numbers. The others follow from the seed of the model."""
    source = context.seeds.spawn(1)[0]
    if seed is not None:
        source = np.random.SeedSequence(int(np.float32(seed).view(np.uint32)))
    words = np.append(source.generate_state(2), np.uint32(0))
    return context.graph.state(context.graph.device.tensor(words, dtype="u32"))


def _result(context: Context, value: Value, code: int | None, like: Term | None = None) -> Term:
    dtype: Dtype = like.dtype if like and code is None else np.dtype(numpy_dtype(code or 1))
    return Term(context, "", dtype, device=cast(value, context.stored(dtype)))


@maps("RandomNormal", "RandomNormalLike")
def _random_normal(
    like: Term | None = None,
    *,
    dtype: Precision | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Sequence[int] = (),
    context: Context,
) -> Term:
    sizes = like.shape if like else shape
    noise = ops.random_normal(_state(context, seed), sizes, mean=mean, scale=scale)
    return _result(context, noise, dtype, like)


@maps("RandomUniform", "RandomUniformLike")
def _random_uniform(
    like: Term | None = None,
    *,
    dtype: Precision | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Sequence[int] = (),
    context: Context,
) -> Term:
    sizes = like.shape if like else shape
    noise = ops.random_uniform(_state(context, seed), sizes, low=low, high=high)
    return _result(context, noise, dtype, like)


@maps("Bernoulli")
def _bernoulli(chances: Term, *, dtype: int | None = None, seed: float | None = None) -> Term:
    noise = ops.random_uniform(_state(chances.context, seed), chances.shape)
    return _result(chances.context, ops.less(noise, cast(chances.unrounded, "f32")), dtype, chances)


@maps("Multinomial")
def _multinomial(
    logits: Term, *, dtype: Literal[6, 7] = 6, sample_size: int = 1, seed: float | None = None
) -> Term:
    """A sample is the first class whose running total passes a uniform share of the whole."""
    context, (batch, classes) = logits.context, logits.shape
    totals = ops.cumsum(ops.softmax(cast(logits.unrounded, "f32")))
    whole = ops.slice(totals, [-1], [classes], axes=[1])
    drawn = ops.mul(ops.random_uniform(_state(context, seed), [batch, sample_size]), whole)
    beyond = ops.greater(ops.unsqueeze(totals, [1]), ops.unsqueeze(drawn, [2]))
    return _result(context, ops.argmax(cast(beyond, "i32")), dtype)


@maps("Dropout")
def _dropout(
    x: Term,
    ratio: Term | None = None,
    training: Term | None = None,
    *,
    seed: int | None = None,
    node: Node,
) -> list[Value | Term]:
    context = x.context
    keep: Any = 1
    if training:
        keep = context.graph.host(_keep_all, training.item, ratio.item if ratio else 0.5)
    if training and not isinstance(keep, int):  # each run must pass that test
        ones = ops.expand(context.graph.tensor(keep, "bool", ()), x.shape)
        return [ops.where(ones, x.value, x.value), ones]
    mask = filled(context, 1, "bool" if node.version >= 10 else x.value.dtype, x.shape)
    return [x, mask]


def _keep_all(training: bool, ratio: float) -> int:
    if training and ratio:
        raise Error("Dropout in training mode is not supported")
    return 1
