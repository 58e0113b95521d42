"""The weights and the state of a compiled model, as a safetensors file."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from shaderloom.runtime import formats
from shaderloom.runtime.context import Context
from shaderloom.runtime.formats import Array, Form
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.weights import ConstantTensor, Recipe, WeightSource

from .ops import Ops
from .portable.records import Stored, Structure

#: The version of a compiled model's description, and of its weights.
FORMAT = 1

#: The form under which a weight is read, and the op, attrs and layout that prepack it.
Packing = tuple[Form, tuple[int, tuple[Any, ...], str]]


class File(NamedTuple):
    stored: tuple[Stored, ...]
    fingerprint: str
    data: bytes


def agreed_packings(
    structures: Iterable[Structure], seen: Mapping[tuple[int, int], set[Any]]
) -> tuple[dict[tuple[int, int], Packing], dict[int, Packing]]:
    """What to prepack now: the operands of kinds, by id and place, and the weights that they read.

    Every variant of every call that reads a weight must want the same of it.
    """
    readers: dict[int, set[tuple[int, int]]] = defaultdict(set)
    for structure in structures:
        for kind, *blocks in structure.calls:
            for place, block in enumerate(blocks):
                readers[structure.blocks[block]].add((id(structure.kinds[kind]), place))
        for block in structure.results:
            readers[structure.blocks[block]].add((0, 0))
    operands = {key: min(packings) for key, packings in seen.items() if len(packings) == 1}
    operands = {key: packing for key, packing in operands.items() if packing}
    while mixed := [
        key
        for keys in readers.values()
        if len({operands.get(key) for key in keys}) > 1
        for key in keys & operands.keys()
    ]:
        operands = {key: packing for key, packing in operands.items() if key not in mixed}
    weights = {-1 - code: operands.get(min(keys)) for code, keys in readers.items() if code < 0}
    return operands, {place: packing for place, packing in weights.items() if packing}


def write(
    context: Context,
    ops: Ops,
    homes: Sequence[ConstantTensor | TensorData],
    packings: Mapping[int, Packing],
    names: Mapping[TensorData, str],
) -> File:
    """Each tensor is stored as the device holds it, so a host only copies bytes."""
    homes = list(homes)
    layouts = {place: packing[2] for place, (_, packing) in packings.items()}
    for place, (form, (op, attrs, _)) in packings.items():
        homes[place] = _prepacked(context, homes[place], form, ops, op, attrs)
    hold = context.weights.hold()
    context.weights.place((h for h in homes if isinstance(h, ConstantTensor) and h.recipe), hold)
    stored, arrays, digest = [], {}, hashlib.sha256()
    for place, home in enumerate(homes):
        state = isinstance(home, TensorData)
        name = names[home] if isinstance(home, TensorData) else f"weight.{place}"
        form = home.form._replace(layout=layouts.get(place, home.form.layout))
        data = formats.pack(_elements(context, home), form)[: form.nbytes]
        data = data if data.any() or not state else data[:0]
        if data.size:
            words = data.view(formats.stored_type(form))
            arrays[name] = words.reshape(form.shape) if form.layout == "row_major" else words
        entry = Stored(
            name, form.dtype, form.layout, form.shape, state, data.size, zlib.crc32(data.data)
        )
        digest.update(repr(entry).encode())
        stored.append(entry)
    fingerprint = digest.hexdigest()[:32]
    # One key, as the library writes several in any order.
    metadata = {"shaderloom": f"{FORMAT} {fingerprint}"}
    return File(tuple(stored), fingerprint, safetensors.numpy.save(arrays, metadata))


def _prepacked(
    context: Context, weight: Any, form: Form, ops: Ops, index: int, attrs: tuple[Any, ...]
) -> ConstantTensor:
    (library, name), (first, *others) = ops.entries[index], ops.op(index).inputs
    choice = context.dispatcher.choose(library, name, [form, *[None] * len(others)], attrs)
    inputs = {first.name: WeightSource(weight, form), **{each.name: None for each in others}}
    return context.weights.derive((library, name, form, attrs), Recipe(choice, inputs, 0))


def _elements(context: Context, home: ConstantTensor | TensorData) -> Array:
    if home.storage:
        return context.memory.read(home.storage, home.form)
    assert isinstance(home, ConstantTensor)
    return np.asarray(home.array)
