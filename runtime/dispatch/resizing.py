"""Changing a tensor's shape or elements in place.

A tensor whose shape changes stops sharing storage with its views, or with its base. It never shows
what its storage held before: the elements that it gains are zero.
"""

from shaderloom.runtime.errors import OutOfMemory
from shaderloom.runtime.formats import Array, Form
from shaderloom.runtime.interrupts import to_completion
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import Memory, Storage, fits

from .eager import Eager

#: The built-in op that crops a tensor, or pads it with zeros, to another shape.
_REFIT = "refit"
#: The one that repeats a number, and the bytes from which that is quicker than an upload.
_FILL, _FILL_BYTES = "expand", 1 << 20


def zeros(eager: Eager, memory: Memory, form: Form, room: Form) -> TensorData:
    """A new tensor, in storage that holds `room`."""
    storage, words = memory.allocate(room), -(-form.nbytes // 4)
    if form.extent is None and _FILL_BYTES <= form.nbytes <= memory.backend.info.max_binding_bytes:
        word = Form((), "i32", "row_major")
        whole = TensorData(word._replace(shape=(words,)), storage)
        eager.builtin(_FILL, zeros(eager, memory, word, word), (words,), out=whole)
    else:
        memory.zero(storage, form, start=0)
    return TensorData(form, storage)


def resize(eager: Eager, memory: Memory, data: TensorData, form: Form, *, keep: bool) -> None:
    if form == data.form:
        return
    source, kept = data.storage, None
    if keep:
        source = eager.convert(eager.builtin(_REFIT, data, form.shape), form.layout).storage
        kept = form
    elif form.extent is None and data.form.extent is None:
        kept = min(form, data.form, key=lambda each: each.nbytes)
    storage = _room(memory, data, form)

    def change() -> None:
        if kept is not None and source is not storage:
            memory.copy(source, storage, kept)
        memory.zero(storage, form, start=0 if kept is None else kept.nbytes)
        _become(memory, data, form, storage)

    to_completion(change)


def write(memory: Memory, data: TensorData, array: Array, form: Form) -> None:
    storage = _room(memory, data, form)

    def change() -> None:
        memory.write(storage, array, form)
        _become(memory, data, form, storage)

    to_completion(change)


def _room(memory: Memory, data: TensorData, form: Form) -> Storage:
    """Storage that holds `form`: the tensor's own, if that does and no other tensor would mind."""
    kind = data.storage.kind
    if not fits(form, kind):
        kind = memory.grown(kind, form)
    elif form == data.form or not data.shared:
        return data.storage
    try:
        return memory.take(kind)
    except OutOfMemory:
        return memory.allocate(form)


def _become(memory: Memory, data: TensorData, form: Form, storage: Storage) -> None:
    if form != data.form or storage is not data.storage:
        memory.resizes += 1
    data.form, data.storage, data.variant = form, storage, None
