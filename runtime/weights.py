"""A device's constants, each held once: weights by content, and what is computed from them alone.

A constant lives while some graph can reach it, and is on the device while some graph holds it.
So a weight that is only read prepacked waits on the host, in case another variant wants it.
"""

import hashlib
import itertools
import weakref
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from . import formats
from .dispatch.eager import Eager
from .dispatch.launches import Choice
from .dispatch.operands import flat, mapped
from .dispatch.pipelines import Pipelines
from .dispatch.threads import parallel_map
from .formats import DTYPES, Array, Form
from .tensors.data import TensorData
from .tensors.memory import Memory, Storage

#: A weight of several times this size is converted and hashed in parts, each on its own core.
_PART_BYTES = 1 << 20


class ConstantTensor:
    __slots__ = ("__weakref__", "array", "form", "recipe", "serial", "storage")
    _serials = itertools.count()

    def __init__(self, form: Form, recipe: "Recipe | None" = None) -> None:
        self.form, self.recipe = form, recipe
        self.serial = next(self._serials)
        self.storage: Storage | None = None
        self.array: Array | None = None  # a weight's elements, while it is off the device


class WeightSource(NamedTuple):
    """A constant as one op reads it, which may be under another shape."""

    constant: ConstantTensor
    form: Form


class Recipe(NamedTuple):
    choice: Choice
    inputs: Mapping[str, WeightSource | list[WeightSource] | None]
    output: int


class Hold:
    """Keeps constants on the device, until it is cleared or dropped."""

    def __init__(self) -> None:
        self.constants: set[ConstantTensor] = set()

    def clear(self) -> None:
        self.constants = set()


class Weights:
    """Its caller holds the device's lock."""

    def __init__(self, memory: Memory, eager: Eager, pipelines: Pipelines) -> None:
        self._memory, self._eager, self._pipelines = memory, eager, pipelines
        self._known: weakref.WeakValueDictionary[Hashable, ConstantTensor] = (
            weakref.WeakValueDictionary()
        )
        self._holds: weakref.WeakSet[Hold] = weakref.WeakSet()

    @property
    def nbytes(self) -> int:
        self.collect()
        return sum(constant.form.nbytes for constant in self._known.values() if constant.storage)

    def hold(self) -> Hold:
        self._holds.add(hold := Hold())
        return hold

    def add(self, array: Array, dtype: str, hold: Hold) -> ConstantTensor:
        """The constant with these elements. A new one goes to the device at once."""
        form = Form(array.shape, dtype, "row_major")
        array = array if array.flags.c_contiguous else array.copy()
        key = (dtype, _digest(array))
        if (constant := self._known.get(key)) is None:
            constant = ConstantTensor(form)
            self._upload(constant, array)
            self._known[key] = constant
        hold.constants.add(constant)
        return constant

    def derive(self, call: Hashable, recipe: Recipe) -> ConstantTensor:
        """The result of an op on constants. `call` tells the op and its attrs from all others."""
        form = formats.plain(recipe.choice.outputs[recipe.output])
        serials = tuple(source.constant.serial for source in flat(recipe.inputs.values()))
        key = (call, recipe.output, form.layout, serials)
        if (constant := self._known.get(key)) is None:
            constant = self._known[key] = ConstantTensor(form, recipe)
        return constant

    def place(self, constants: Iterable[ConstantTensor], hold: Hold) -> None:
        """Put constants on the device, computing those that are not there."""
        wanted = list(constants)
        hold.constants.update(wanted)
        held = self._held()  # any other leaves the device as soon as its last reader has run
        missing = {constant for constant in wanted if not constant.storage}
        last_reader: dict[ConstantTensor, int] = {}
        stack = list(missing)
        while stack:
            reader = stack.pop()
            for source in _sources(reader):
                last_reader[source] = max(last_reader.get(source, 0), reader.serial)
                if not source.storage and source not in missing:
                    missing.add(source)
                    stack.append(source)
        try:
            self._pipelines.build_all(each.recipe.choice for each in missing if each.recipe)
            # A constant is newer than its sources.
            for constant in sorted(missing, key=lambda constant: constant.serial):
                if constant.recipe:
                    self._compute(constant, constant.recipe)
                    sources = _sources(constant)
                    self._evict((s for s in sources if last_reader[s] == constant.serial), held)
                elif constant in held:
                    self._restore(constant)
                    constant.array = None
        finally:
            self._evict(list(self._known.values()), held)
            if missing:
                self._memory.trim()

    def collect(self) -> None:
        """Take off the device what no graph holds any more."""
        self._evict(list(self._known.values()), self._held())

    def _held(self) -> set[ConstantTensor]:
        return set().union(*(hold.constants for hold in self._holds))

    def _evict(self, constants: Iterable[ConstantTensor], held: set[ConstantTensor]) -> None:
        for constant in constants:
            if constant.storage and constant not in held:
                if not constant.recipe and constant.array is None:
                    constant.array = self._memory.read(
                        constant.storage, constant.form, raise_faults=False
                    )
                constant.storage = None

    def _upload(self, constant: ConstantTensor, array: Array) -> None:
        storage = self._memory.allocate(constant.form)
        self._memory.write(storage, array, constant.form)
        constant.storage = storage

    def _restore(self, constant: ConstantTensor) -> Storage:
        if not constant.storage and constant.array is not None:
            self._upload(constant, constant.array)
        assert constant.storage
        return constant.storage

    def _compute(self, constant: ConstantTensor, recipe: Recipe) -> None:
        def tensor(source: WeightSource) -> TensorData:
            return TensorData(source.form, self._restore(source.constant))

        inputs = {name: mapped(tensor, given) for name, given in recipe.inputs.items()}
        with self._memory.faults.confirmed():
            outputs = self._eager.run(recipe.choice, inputs)
        constant.storage = outputs[recipe.output].storage
        for given in flat(inputs.values()):
            given.storage.derived.clear()  # the op will not run again


def as_weight(data: npt.ArrayLike, dtype: str | None) -> tuple[Array, str]:
    """As `formats.as_array`. NumPy narrows floats one at a time, which is most of a load in f16."""
    if type(data) is not np.ndarray or data.nbytes < 2 * _PART_BYTES or dtype is None:
        return formats.as_array(data, dtype)
    formats.check_choice("dtype", dtype, DTYPES)
    if data.dtype == DTYPES[dtype].numpy:
        return formats.as_array(data, dtype)
    formats.check_shape(data.shape)
    source, result = data.reshape(-1), np.empty(data.size, DTYPES[dtype].numpy)

    def convert(part: slice) -> None:
        result[part] = formats.as_array(source[part], dtype)[0]

    parallel_map(convert, _parts(source))
    return result.reshape(data.shape), dtype


def _digest(array: Array) -> bytes:
    data = array.reshape(-1).view("u1")
    each = parallel_map if data.size > 2 * _PART_BYTES else map
    digests = each(lambda part: hashlib.sha256(data[part].data).digest(), _parts(data))
    return hashlib.sha256(b"".join(digests)).digest()


def _parts(items: Array) -> list[slice]:
    step = _PART_BYTES // items.itemsize
    return [slice(start, start + step) for start in range(0, items.size, step)]


def _sources(constant: ConstantTensor) -> list[ConstantTensor]:
    recipe = constant.recipe
    return [source.constant for source in flat(recipe.inputs.values())] if recipe else []
