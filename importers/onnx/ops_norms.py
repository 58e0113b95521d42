"""Softmax and the norms."""

from dataclasses import replace
from math import prod
from typing import Literal

from shaderloom.generated import ops
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.nodes import Value

from .model import Node
from .table import Flag, Precision, maps
from .terms import Context, Norm, Term, as_image, cast


@maps("Softmax", "LogSoftmax")
def _softmax(x: Term, *, axis: int | None = None, node: Node) -> Value:
    op = ops.softmax if node.op == "Softmax" else ops.log_softmax
    if node.version >= 13:
        return op(x.value, axis=-1 if axis is None else axis)
    # Before opset 13, a row was all the axes from `axis` on.
    first = x.axis(1 if axis is None else axis)
    if first == x.rank - 1:
        return op(x.value)
    return ops.reshape(op(ops.flatten(x.value, start=first)), x.shape)


def normalize(context: Context, norm: Norm) -> Value:
    """Record a norm, which `absorb` can add to."""
    result = norm.record()
    context.norms[result] = norm
    return result


def absorb(x: Value, other: Term, *, shift: bool) -> Value | None:
    """If `x` is a norm that can itself multiply by `other`, or add it, the norm that does."""
    context = other.context
    norm = context.norms.get(x)
    if norm is None or other.known_rank is None or (norm.scale is not None and not shift):
        return None
    covered = x.shape[norm.axis :]
    if norm.groups:
        covered = (covered[0], *[1] * (len(covered) - 1))
    fitting = (1,) * (other.rank + norm.axis) + covered
    if other.shape != fitting or other.rank > len(x.shape):
        return None
    if x.dtype == "f16" and context.stored(other.dtype) == "f32":
        return None
    operand = ops.flatten(other.stored_as(x.dtype)) if norm.groups else other.stored_as(x.dtype)
    if shift:
        return norm.record(operand)
    return normalize(context, replace(norm, scale=operand))


def _affine(x: Value, scale: Term, bias: Term | None = None) -> Value:
    scaled = absorb(x, scale, shift=False)
    if scaled is None:
        scaled = ops.mul(cast(x, scale.value.dtype), scale.value)
    if bias is None:
        return scaled
    shifted = absorb(scaled, bias, shift=True)
    return ops.add(scaled, bias.value) if shifted is None else shifted


@maps("LayerNormalization")
def _layer_norm(
    x: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Precision = 1,
    node: Node,
) -> list[Value]:
    axis = x.axis(axis) - x.rank
    y = _affine(normalize(x.context, Norm(ops.layer_norm, x.value, axis, epsilon)), scale, bias)
    if len(node.outputs) == 1:
        return [y]
    mean, variance = _moments(x.value, list(range(axis, 0)))
    stored = "f16" if stash_type == 10 else "f32"
    return [y, cast(mean, stored), cast(ops.rsqrt(ops.add(variance, epsilon)), stored)]


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    x = cast(x, "f32")
    mean = ops.mean(x, axes=axes, keepdims=True)
    centered = ops.sub(x, mean)
    return mean, ops.mean(ops.mul(centered, centered), axes=axes, keepdims=True)


@maps("RMSNormalization")
def _rms_norm(
    x: Term, scale: Term, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Precision = 1
) -> Value:
    axis = x.axis(axis) - x.rank
    return _affine(normalize(x.context, Norm(ops.rms_norm, x.value, axis, epsilon)), scale)


@maps("LpNormalization")
def _lp_norm(x: Term, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    wide = x.stored_as("f32")
    total = ops.sum(ops.abs(wide) if p == 1 else ops.mul(wide, wide), axes=[axis], keepdims=True)
    quotient = ops.div(wide, total if p == 1 else ops.sqrt(total))
    return cast(ops.where(ops.equal(total, 0.0), 0.0, quotient), x.value.dtype)


@maps("GroupNormalization")
def _group_norm(
    x: Term,
    scale: Term,
    bias: Term,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Precision = 1,
    node: Node,
) -> Value:
    vectors = [scale.value, bias.value]
    if node.version < 21 and scale.shape != x.shape[1:2]:  # they held a value for each group
        shape = [num_groups, x.shape[1] // num_groups]
        vectors = [ops.flatten(ops.expand(ops.unsqueeze(v, [1]), shape)) for v in vectors]
    return as_image(ops.group_norm, x.value, num_groups, *vectors, epsilon=epsilon)


@maps("InstanceNormalization")
def _instance_norm(x: Term, scale: Term, bias: Term, *, epsilon: float = 1e-5) -> Value:
    return as_image(ops.instance_norm, x.value, scale.value, bias.value, epsilon=epsilon)


@maps("BatchNormalization")
def _batch_norm(
    x: Term,
    *vectors: Term,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: Flag = 0,
    node: Node,
) -> list[Value]:
    """Arithmetic on the vectors is in f32, and the graph does it once if they are weights."""
    if len(node.outputs) > 1 and not training_mode:
        raise Error("its statistics are outputs only with `training_mode`, from opset 14")
    shape = [prod(vectors[0].shape), *[1] * (x.rank - 2)]
    scale, bias, mean, variance = (ops.reshape(term.stored_as("f32"), shape) for term in vectors)
    running = []
    if training_mode:
        before = mean, variance
        mean, variance = _moments(x.value, [0, *range(2, x.rank)])
        for old, new in zip(before, (mean, variance), strict=True):
            blend = ops.add(ops.mul(old, momentum), ops.mul(new, 1 - momentum))
            running.append(cast(ops.flatten(blend), x.context.stored(vectors[2].dtype)))
    factor = ops.div(scale, ops.sqrt(ops.add(variance, epsilon)))
    shift = ops.sub(bias, ops.mul(mean, factor))
    dtype = x.value.dtype
    return [ops.add(ops.mul(x.value, cast(factor, dtype)), cast(shift, dtype)), *running]
