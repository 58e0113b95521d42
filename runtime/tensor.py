"""An array on a device."""

from typing import TYPE_CHECKING, Any

from .layouts import Array, Form
from .memory import Storage
from .registry_v1 import Library

if TYPE_CHECKING:
    from .device import Device


class Tensor:
    """An array on a device. `Device.tensor` and the ops make them."""

    __slots__ = ("__weakref__", "_device", "_form", "_storage", "_variant")

    def __init__(self, device: "Device", form: Form, storage: Storage) -> None:
        self._device, self._form, self._storage = device, form, storage
        self._variant: tuple[str, int] | None = None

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
