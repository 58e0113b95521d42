"""The public classes for a GPU and for an array on it, each of which gives the other."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from types import ModuleType
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from . import formats
from .backends import open_backend
from .backends.protocol import DeviceInfo
from .context import Context
from .dispatch import comparisons, resizing
from .dispatch.operands import NUMBERS, gather, scalar_dtype
from .errors import Error
from .formats import Array, Form
from .registry_v1 import Input, Library, Op, Shape
from .tensors.data import TensorData
from .tuning.folders import Where
from .tuning.migration import folder_of


@dataclass(frozen=True)
class Stats:
    """A device's counts at one moment."""

    encodes: int  # dispatches encoded so far; a graph's count when it records them
    allocations: int  # buffers and textures handed out so far
    pipelines: int  # built so far
    live_bytes: int  # held now
    weight_bytes: int  # held now for graphs' weights and what is computed from them alone
    live_pipelines: int  # held now, by the cache or by graphs


class Device:
    """A GPU, through Vulkan or wgpu. Threads may share it.

    Args:
        backend: "vulkan" or "wgpu". The best available one by default.
        adapter: An index or part of a name, as `shaderloom doctor` lists them.
        libraries: Generated packages whose `extends` kernels join the built-in ops.
        tuning: The folder of tuning tables, or False to use none. By default, the one that
            `SHADERLOOM_TUNING` names, or else one in the user's data folder.
        validate: Turn on the driver's validation. What it finds is raised by `wait` and `close`.
    """

    def __init__(
        self,
        backend: str | None = None,
        *,
        adapter: int | str | None = None,
        libraries: Sequence[ModuleType] = (),
        tuning: Where = None,
        validate: bool = False,
    ) -> None:
        from shaderloom.generated import LIBRARY

        if isinstance(libraries, ModuleType | str):
            raise Error("`libraries` takes a list of generated packages: `libraries=[my_kernels]`")
        extensions = [_library_of(package) for package in libraries]
        folder = folder_of(tuning)
        opened = open_backend(backend, adapter=adapter, validate=validate)
        #: The device's working parts, for the toolkit's own tools. It is not a stable interface.
        self.context = Context(opened, LIBRARY, extensions, folder)

    @property
    def info(self) -> DeviceInfo:
        """The device's name, features and limits."""
        return self.context.info

    @property
    def stats(self) -> Stats:
        """The counts of dispatches, allocations, pipelines and bytes at this moment."""
        context = self.context
        with context.session():
            weight_bytes = context.weights.nbytes  # first, as it releases what no graph holds
            return Stats(
                encodes=context.encoder.encodes,
                allocations=context.memory.allocations,
                pipelines=context.pipelines.built,
                live_bytes=context.memory.live_bytes,
                weight_bytes=weight_bytes,
                live_pipelines=len(context.pipelines),
            )

    def tensor(
        self,
        data: npt.ArrayLike,
        *,
        dtype: str | None = None,
        layout: str = "row_major",
        max_shape: Sequence[int] | None = None,
    ) -> "Tensor":
        """Copy an array to the device.

        By default floats become f32, unless they are f16 or bf16, and integers become i32. A value
        that does not fit is an error. With `max_shape`, the tensor has room to be resized up to
        that.
        """
        formats.check_choice("layout", layout, formats.LAYOUTS)
        array, dtype = formats.as_array(data, dtype)
        most = array.shape
        if max_shape is not None:
            _check_bound(array.shape, most := formats.as_shape(max_shape))
        room = formats.settle(most, dtype, layout, self.info)
        form = formats.Form(array.shape, dtype, room.layout)
        with self.context.session():
            storage = self.context.memory.allocate(room)
            self.context.memory.write(storage, array, form)
        return Tensor(self, TensorData(form, storage), None if max_shape is None else most)

    def wait(self) -> None:
        """Return once everything queued is done."""
        self.context.wait()

    def close(self) -> None:
        """Free the device and all that is on it. Harmless when repeated."""
        self.context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Device({self.info.backend!r}, {self.info.name!r})"


class Tensor:
    """An array on a device. `Device.tensor` and the ops make them.

    The comparison operators work element by element, and give a tensor of bools.
    """

    __slots__ = ("__weakref__", "_device", "_max_shape", "data")

    def __init__(self, device: Device, data: TensorData, max_shape: Shape | None = None) -> None:
        self._device, self._max_shape = device, max_shape
        #: Its form and storage, for the toolkit's own tools. It is not a stable interface.
        self.data = data

    @property
    def device(self) -> Device:
        """The device that holds the tensor."""
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return self.data.form.shape

    @property
    def dtype(self) -> str:
        """The type of the elements, such as "f32"."""
        return self.data.form.dtype

    @property
    def layout(self) -> str:
        """How the elements lie in the device's memory, such as "row_major"."""
        return self.data.form.layout

    @property
    def variant(self) -> str | None:
        """The name of the variant that computed this tensor, if one did."""
        return self.data.variant[0] if self.data.variant else None

    @property
    def key(self) -> int | None:
        """That variant's 64-bit key."""
        return self.data.variant[1] if self.data.variant else None

    def numpy(self) -> Array:
        """Wait for the tensor, and copy it into a new row-major array."""
        context = self._device.context
        with context.session():
            return context.memory.read(self.data.storage, self.data.form)

    def resize(self, shape: Sequence[int], *, keep: bool = False) -> None:
        """Change the shape in place. New elements are zero.

        Storage that is too small is replaced by one at least twice as large. A tensor whose shape
        changes stops sharing storage with its views, or with the tensor that it is a view of.

        Args:
            shape: The new shape.
            keep: Keep each element at its indices. Without it nothing moves: a buffer keeps its
                flat contents, and a texture becomes all zeros.
        """
        context, form = self._device.context, self._resized(formats.as_shape(shape))
        if keep and len(form.shape) != len(self.shape):
            raise Error(f"{self} cannot keep its elements at the rank of {form.shape}")
        with context.session():
            resizing.resize(context.eager, context.memory, self.data, form, keep=keep)

    def write(self, data: npt.ArrayLike) -> None:
        """Replace the elements with an array's, and take its shape.

        If the shape stays the same, the tensor's views see the new elements.
        """
        array, _ = formats.as_array(data, self.dtype)
        context, form = self._device.context, self._resized(array.shape)
        with context.session():
            resizing.write(context.memory, self.data, array, form)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __bool__(self) -> bool:
        """Wait for the one element, and tell whether it is other than zero."""
        if (count := prod(self.shape)) != 1:
            raise Error(
                f"{self} has {count} elements, so it is neither true nor false: "
                "use tensor.numpy().any() or .all(), or `is not None`"
            )
        return bool(self.numpy().item())

    def __eq__(self, other: object) -> "Tensor":  # type: ignore[override]
        return self._compare(operator.eq, other)

    def __ne__(self, other: object) -> "Tensor":  # type: ignore[override]
        return self._compare(operator.ne, other)

    def __lt__(self, other: "Tensor | npt.ArrayLike") -> "Tensor":
        return self._compare(operator.lt, other)

    def __le__(self, other: "Tensor | npt.ArrayLike") -> "Tensor":
        return self._compare(operator.le, other)

    def __gt__(self, other: "Tensor | npt.ArrayLike") -> "Tensor":
        return self._compare(operator.gt, other)

    def __ge__(self, other: "Tensor | npt.ArrayLike") -> "Tensor":
        return self._compare(operator.ge, other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)}, {self.layout}, {self._device.info.backend})"

    def _compare(self, compare: comparisons.Comparison, other: Any) -> "Tensor":
        device, dtype = self._device, formats.DTYPES[self.dtype]
        if isinstance(other, np.generic | np.ndarray) and not other.shape:
            other = other.item()
        if isinstance(other, int | float) and dtype.kind != "float":
            if (whole := comparisons.whole_operand(compare, other, dtype)) is None:
                return device.tensor(np.full(self.shape, compare(0, other)))
            other = whole
        elif isinstance(other, np.ndarray | list | tuple):
            other = device.tensor(other, dtype=self.dtype)
        elif not isinstance(other, int | float) and not hasattr(other, "_apply"):
            return NotImplemented  # type: ignore[no-any-return]
        builtin = device.context.dispatcher.builtin
        return self._apply(builtin, comparisons.OPS[compare], (self, other), (), None)[0]

    def _resized(self, shape: Shape) -> Form:
        if self._max_shape is not None:
            _check_bound(shape, self._max_shape)
        if shape == self.shape:
            return self.data.form
        return formats.settle(shape, self.dtype, self.layout, self._device.info)

    def _apply(
        self,
        library: Library,
        name: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        variant: str | int | None,
    ) -> tuple["Tensor", ...]:
        device = self._device
        context = device.context

        def adopt(operand: Input, given: Any) -> TensorData:
            if isinstance(given, Tensor) and given._device is device:
                return given.data
            if isinstance(given, NUMBERS):
                return device.tensor(given, dtype=scalar_dtype(op, operand, inputs)).data
            raise _not_an_operand(op, operand, given)

        with context.session():
            op = context.dispatcher.op(library, name)
            outputs = context.eager.call(library, op, gather(op, inputs, adopt), attrs, variant)
        return tuple([Tensor(device, output) for output in outputs])


def _not_an_operand(op: Op, operand: Input, given: Any) -> Error:
    if isinstance(given, Tensor):
        return Error(
            f"{op.name}: `{operand.name}` is on another device. "
            "Move it with device.tensor(tensor.numpy())."
        )
    fix = "Wrap it with device.tensor(...)"
    if hasattr(given, "_apply"):
        fix = "A tensor joins a graph through graph.state(...) or graph.weight(...)"
    return Error(
        f"{op.name}: `{operand.name}` is of type {type(given).__name__}, and the other "
        f"operands are tensors. {fix}."
    )


def _check_bound(shape: Shape, most: Shape) -> None:
    if len(shape) != len(most) or not all(map(operator.le, shape, most)):
        raise Error(f"the shape {shape} is not within the tensor's max_shape of {most}")


def _library_of(package: ModuleType) -> Library:
    library = getattr(package, "LIBRARY", None)
    if not isinstance(library, Library):
        raise Error(f"{package!r} is not a generated package: import it, and pass the module")
    return library
