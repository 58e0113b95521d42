"""A tensor as the layers below the public classes know it: a form, over some storage."""

import weakref

from shaderloom.runtime.formats import Form

from .memory import Storage


class TensorData:
    """Where a tensor's elements are. Views are several of these over one storage."""

    __slots__ = ("__weakref__", "form", "storage", "variant")

    def __init__(
        self, form: Form, storage: Storage, variant: tuple[str, int] | None = None
    ) -> None:
        self.form, self.storage = form, storage
        self.variant = variant  # the name and key of the one that computed it

    def view(self, form: Form) -> "TensorData":
        storage = self.storage
        view = TensorData(form, storage)
        if storage.sharers is None:
            storage.sharers = set()
        forget = storage.sharers.discard
        storage.sharers.update((weakref.ref(self, forget), weakref.ref(view, forget)))
        return view

    @property
    def shared(self) -> bool:
        """Whether another tensor is over the same storage."""
        storage = self.storage
        others = (sharer() for sharer in tuple(storage.sharers or ()))
        return any(other and other is not self and other.storage is storage for other in others)

    def __repr__(self) -> str:
        return f"Tensor({self.form.dtype}{list(self.form.shape)}, {self.form.layout})"
