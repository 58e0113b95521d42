"""A tensor as the layers below the public classes know it: a form, over some storage."""

from shaderloom.runtime.formats import Form

from .memory import Storage


class TensorData:
    """Where a tensor's elements are. Views are several of these over one storage."""

    __slots__ = ("form", "storage", "variant")

    def __init__(
        self, form: Form, storage: Storage, variant: tuple[str, int] | None = None
    ) -> None:
        self.form, self.storage = form, storage
        self.variant = variant  # the name and key of the one that computed it

    def __repr__(self) -> str:
        return f"Tensor({self.form.dtype}{list(self.form.shape)}, {self.form.layout})"
