"""The tensors that a call's `out` names, and which of them its kernel can write directly."""

from collections.abc import Sequence

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import same_bytes
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.tensors.memory import Storage

from .calls import Call
from .launches import Choice
from .operands import flat

Targets = Sequence[TensorData | None]

_PADDED_TO = 16  # a kernel may write a buffer up to a multiple of so many bytes


def check(call: Call, out: Targets) -> None:
    if not out:
        return
    names = [name for name, _ in call.op.outputs]
    if len(out) != len(names):
        raise Error(f"{call}: `out` takes one item for each of {', '.join(names)}, not {len(out)}")
    for name, (shape, dtype), target in zip(names, call.outputs, out, strict=True):
        if target and (target.form.shape, target.form.dtype) != (shape, dtype):
            raise Error(
                f"{call}: `{name}` is {dtype}{list(shape)}, so `out` cannot be {target}: "
                "give a tensor of that dtype and shape"
            )
    storages = [target.storage for target in out if target]
    if len(set(storages)) < len(storages):
        raise Error(f"{call}: two items of `out` share their storage: give each result its own")


def direct(
    choice: Choice, inputs: Sequence[TensorData | list[TensorData] | None], out: Targets
) -> dict[str, Storage]:
    """By output, the storage of each target that is not read, and lies as the variant writes it."""
    read = {given.storage for given in flat(inputs)}
    found = {}
    for (name, _), form, target in zip(choice.call.op.outputs, choice.outputs, out, strict=True):
        if target is None or target.storage in read:
            continue
        # What follows a view may be elements of its base.
        spills = target.shared and form.nbytes % _PADDED_TO
        if not spills and same_bytes(form.shape, form.layout, target.form.layout):
            found[name] = target.storage
    return found
