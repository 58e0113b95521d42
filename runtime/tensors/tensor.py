"""An array on a device."""

from collections.abc import Sequence
from operator import le
from typing import TYPE_CHECKING, Any

import numpy.typing as npt

from shaderloom.runtime import formats
from shaderloom.runtime.errors import Error, OutOfMemory
from shaderloom.runtime.formats import Array, Form
from shaderloom.runtime.registry_v1 import Library, Shape

from .memory import Storage, fits

if TYPE_CHECKING:
    from shaderloom.runtime.device import Device

#: The built-in op that crops a tensor, or pads it with zeros, to another shape.
_REFIT = "refit"


class Tensor:
    """An array on a device. `Device.tensor` and the ops make them."""

    __slots__ = ("__weakref__", "_device", "_form", "_max_shape", "_storage", "_variant")

    def __init__(self, device: "Device", form: Form, storage: Storage) -> None:
        self._device, self._form, self._storage = device, form, storage
        self._variant: tuple[str, int] | None = None
        self._max_shape: Shape | None = None

    @property
    def device(self) -> "Device":
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._form.shape

    @property
    def dtype(self) -> str:
        return self._form.dtype

    @property
    def layout(self) -> str:
        return self._form.layout

    @property
    def variant(self) -> str | None:
        """The name of the variant that computed this tensor, if one did."""
        return self._variant[0] if self._variant else None

    @property
    def key(self) -> int | None:
        """That variant's 64-bit key."""
        return self._variant[1] if self._variant else None

    def numpy(self) -> Array:
        """Wait for the tensor, and copy it into a new row-major array."""
        with self._device._session():
            return self._device._memory.read(self._storage, self._form)

    def resize(self, shape: Sequence[int], *, keep: bool = False) -> None:
        """Change the shape in place. Storage that is too small is replaced, growing geometrically.

        Args:
            shape: The new shape.
            keep: Keep each element at its indices, and make the new ones zero. Without it nothing
                moves: a row-major tensor keeps its flat contents, and all else is unspecified.
        """
        device, old = self._device, self._form
        form = self._resized(formats.as_shape(shape))
        with device._session():
            if keep and form != old:
                if len(form.shape) != len(old.shape):
                    raise Error(f"{self} cannot keep its elements at the rank of {form.shape}")
                builtin = device._dispatcher.builtin
                (moved,) = device._eager.call(builtin, _REFIT, (self,), (form.shape,))
                kept = device._eager.convert(moved, form.layout)._storage
                storage = self._room(form)
                device._memory.copy(kept, storage, form)
            elif (storage := self._room(form)) is not self._storage and old.layout == "row_major":
                device._memory.copy(self._storage, storage, old)
            self._become(form, storage)

    def write(self, data: npt.ArrayLike) -> None:
        """Replace the elements with an array's, and take its shape."""
        array, _ = formats.as_array(data, self.dtype)
        form = self._resized(array.shape)
        with self._device._session():
            storage = self._room(form)
            self._device._memory.write(storage, array, form)
            self._become(form, storage)

    def _resized(self, shape: Shape) -> Form:
        if self._max_shape is not None:
            check_bound(shape, self._max_shape)
        if shape == self.shape:
            return self._form
        return formats.settle(shape, self.dtype, self.layout, self._device.info)

    def _room(self, form: Form) -> Storage:
        """Storage that holds `form`: its own, if that does."""
        memory, kind = self._device._memory, self._storage.kind
        if fits(form, kind):
            return self._storage
        try:
            return memory.take(memory.grown(kind, form))
        except OutOfMemory:
            return memory.allocate(form)

    def _become(self, form: Form, storage: Storage) -> None:
        if form != self._form or storage is not self._storage:
            self._device._memory.resizes += 1
        self._form, self._storage, self._variant = form, storage, None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)}, {self.layout}, {self._device.info.backend})"

    def _apply(
        self,
        library: Library,
        op: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        variant: str | int | None,
    ) -> tuple["Tensor", ...]:
        with self._device._session():
            return self._device._eager.call(library, op, inputs, attrs, variant)


def check_bound(shape: Shape, most: Shape) -> None:
    if len(shape) != len(most) or not all(map(le, shape, most)):
        raise Error(f"the shape {shape} is not within the tensor's max_shape of {most}")
