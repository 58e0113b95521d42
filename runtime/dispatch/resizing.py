"""Changing a tensor's shape or elements in place."""

from shaderloom.runtime.errors import OutOfMemory
from shaderloom.runtime.formats import Array, Form
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import Memory, Storage, fits

from .eager import Eager

#: The built-in op that crops a tensor, or pads it with zeros, to another shape.
_REFIT = "refit"


def resize(eager: Eager, memory: Memory, data: TensorData, form: Form, *, keep: bool) -> None:
    old = data.form
    if keep and form != old:
        kept = eager.convert(eager.builtin(_REFIT, data, form.shape), form.layout).storage
        storage = _room(memory, data, form)
        memory.copy(kept, storage, form)
    elif (storage := _room(memory, data, form)) is not data.storage and old.layout == "row_major":
        memory.copy(data.storage, storage, old)
    _become(memory, data, form, storage)


def write(memory: Memory, data: TensorData, array: Array, form: Form) -> None:
    storage = _room(memory, data, form)
    memory.write(storage, array, form)
    _become(memory, data, form, storage)


def _room(memory: Memory, data: TensorData, form: Form) -> Storage:
    """Storage that holds `form`: the tensor's own, if that does."""
    kind = data.storage.kind
    if fits(form, kind):
        return data.storage
    try:
        return memory.take(memory.grown(kind, form))
    except OutOfMemory:
        return memory.allocate(form)


def _become(memory: Memory, data: TensorData, form: Form, storage: Storage) -> None:
    if form != data.form or storage is not data.storage:
        memory.resizes += 1
    data.form, data.storage, data.variant = form, storage, None
