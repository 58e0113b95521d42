"""The public classes for a GPU and for an array on it, each of which gives the other."""

import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral
from types import ModuleType
from typing import Any, Self

import numpy.typing as npt

from . import backends, debugging, formats
from .backends.protocol import DeviceInfo
from .context import Context
from .dispatch import resizing
from .dispatch.operands import NUMBERS, gather, scalar_dtype
from .errors import Error
from .formats import Array, Form, dlpack
from .operators import Operators
from .operators.promotion import KINDS
from .registry_v1 import PREFERRING_WGPU, Input, Library, Op, Shape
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
        backend: "vulkan" or "wgpu". The best available one by default, or wgpu once a package
            that was generated with no shaderc has been imported.
        adapter: An index or part of a name, as `shaderloom doctor` lists them.
        libraries: Generated packages whose `extends` kernels join the built-in ops.
        tuning: The folder of tuning tables, or False to use none. By default, the one that
            `SHADERLOOM_TUNING` names, or else one in the user's data folder.
        validate: Turn on the driver's validation. What it finds is raised by `wait` and `close`.
        debug: Turn on `debug_print`, and raise at the next read-back if any kernel has gone out of
            bounds. Every dispatch is waited for, so it is slow.
        hold_clocks: Keep an NVIDIA server card at full speed while the device is open. It is on
            unless `SHADERLOOM_HOLD_CLOCKS` is 0.
    """

    def __init__(
        self,
        backend: str | None = None,
        *,
        adapter: int | str | None = None,
        libraries: Sequence[ModuleType] = (),
        tuning: Where = None,
        validate: bool = False,
        debug: bool = False,
        hold_clocks: bool | None = None,
    ) -> None:
        from shaderloom.generated import LIBRARY

        if isinstance(libraries, ModuleType | str):
            raise Error("`libraries` takes a list of generated packages: `libraries=[my_kernels]`")
        extensions = [_library_of(package) for package in libraries]
        folder = folder_of(tuning)
        if backend is None and PREFERRING_WGPU:
            backend = "wgpu"
        debugger = debugging.FACTORIES[-1]() if debug else None
        backend = debugger.choose_backend(backend) if debugger else backend
        if hold_clocks is None:
            hold_clocks = os.environ.get("SHADERLOOM_HOLD_CLOCKS") != "0"
        index, info = backends.choose_adapter(backend, adapter)
        clocks = backends.hold_clocks(index, info) if hold_clocks else None
        opened = backends.open_adapter(index, info, validate=validate)
        #: The device's working parts, for the toolkit's own tools. It is not a stable interface.
        self.context = Context(opened, LIBRARY, extensions, folder, clocks, debugger)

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
        """Copy an array to the device. It may be NumPy's, or any that has DLPack, as PyTorch's has.

        By default floats become f32, unless they are f16 or bf16, and integers become i32. A value
        that does not fit is an error. With `max_shape`, the tensor has room to be resized up to
        that.
        """
        array, dtype = formats.as_array(data, dtype)
        form, room = self._forms(array.shape, dtype, layout, max_shape)
        with self.context.session():
            storage = self.context.memory.allocate(room)
            self.context.memory.write(storage, array, form)
        return Tensor(self, TensorData(form, storage), None if max_shape is None else room.shape)

    def zeros(
        self,
        shape: int | Sequence[int],
        dtype: str = "f32",
        *,
        layout: str = "row_major",
        max_shape: Sequence[int] | None = None,
    ) -> "Tensor":
        """A new tensor of zeros. `layout` and `max_shape` are as for `tensor`."""
        formats.check_choice("dtype", dtype, formats.DTYPES)
        sizes = formats.as_shape((shape,) if isinstance(shape, Integral) else shape)
        form, room = self._forms(sizes, dtype, layout, max_shape)
        with self.context.session():
            data = resizing.zeros(self.context.eager, self.context.memory, form, room)
        return Tensor(self, data, None if max_shape is None else room.shape)

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: str = "f32",
        *,
        layout: str = "row_major",
        max_shape: Sequence[int] | None = None,
    ) -> "Tensor":
        """A new tensor to write into. It is cleared, so it never shows another tensor's data."""
        return self.zeros(shape, dtype, layout=layout, max_shape=max_shape)

    def _forms(
        self, shape: Shape, dtype: str, layout: str, max_shape: Sequence[int] | None
    ) -> tuple[Form, Form]:
        """A new tensor's form, and the largest that its storage must hold."""
        formats.check_choice("layout", layout, formats.LAYOUTS)
        most = shape
        if max_shape is not None:
            _check_bound(shape, most := formats.as_shape(max_shape))
        room = formats.settle(most, dtype, layout, self.info)
        return Form(shape, dtype, room.layout), room

    def wait(self, *, pipelines: bool = False) -> None:
        """Return once everything queued is done.

        Args:
            pipelines: Also wait for those that are being built in the background. Do this after
                a first run, before you time a call or a graph.
        """
        self.context.wait(pipelines=pipelines)

    def close(self) -> None:
        """Free the device and all that is on it. Harmless when repeated."""
        self.context.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Device({self.info.backend!r}, {self.info.name!r})"


class Tensor(Operators):
    """An array on a device. `Device.tensor` and the ops make them.

    It takes Python's operators and basic indexing, as a NumPy array does. `torch.from_dlpack` and
    its kin copy it to the host.
    """

    __slots__ = ("__weakref__", "_device", "_is_slice", "_max_shape", "data")

    def __init__(self, device: Device, data: TensorData, max_shape: Shape | None = None) -> None:
        self._device, self._max_shape = device, max_shape
        self._is_slice = False  # it was cut from another, and NumPy's would be a view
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

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Wait for the tensor, and hand over a copy in the host's memory."""
        if copy is False:
            raise BufferError(f"{self} can be handed over only as a copy: leave out copy=False")
        if dl_device is not None and tuple(dl_device) != dlpack.CPU:
            raise BufferError(f"{self} can be handed over only to the CPU: move it from there")
        return dlpack.to_capsule(self.numpy(), self.dtype, max_version)

    def __bool__(self) -> bool:
        """Wait for the one element, and tell whether it is other than zero."""
        if (count := prod(self.shape)) != 1:
            raise Error(
                f"{self} has {count} elements, so it is neither true nor false: "
                "use tensor.numpy().any() or .all(), or `is not None`"
            )
        return bool(self.numpy().item())

    def __float__(self) -> float:
        return float(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __getitem__(self, index: Any) -> Self:
        part, is_copy = self._index(index)
        part._is_slice = is_copy or self._is_slice or self.layout != "row_major"
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        """`x[:] += y` ends by assigning a view of `x`, which it has changed already."""
        is_view = isinstance(value, Tensor) and value.data.storage is self.data.storage
        if not is_view or (part := self[index])._is_slice or part.shape != value.shape:
            super().__setitem__(index, value)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)}, {self.layout}, {self._device.info.backend})"

    def _item(self) -> Any:
        if (count := prod(self.shape)) != 1:
            raise Error(f"{self} has {count} elements, so it is not a number: use tensor.numpy()")
        return self.numpy().item()

    def _constant_of(self, array: Array, dtype: str) -> "Tensor":
        return self._device.tensor(array, dtype=dtype)

    def _assign(self, sign: str, result: "Tensor") -> "Tensor":
        own, found = (KINDS.index(formats.DTYPES[each.dtype].kind) for each in (self, result))
        if result.shape != self.shape or found > own:
            raise Error(
                f"`{sign}=` gives {result.dtype}{list(result.shape)}, which does not fit in "
                f"{self}: write `x = x {sign} ...` for a new tensor"
            )
        context = self._device.context
        with context.session():
            data = result.data
            if result.dtype != self.dtype:
                data = context.eager.builtin("cast", data, self.dtype)
            context.eager.assign(self.data, data)
        return self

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
        out: tuple[Any, ...] = (),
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
            operands = gather(op, inputs, adopt)
            if out:
                targets = [_target(op, device, given) for given in out]
                outputs = context.eager.call(library, op, operands, attrs, variant, targets)
                pairs = zip(out, outputs, strict=True)
                return tuple(
                    Tensor(device, data) if given is None else given for given, data in pairs
                )
            outputs = context.eager.call(library, op, operands, attrs, variant)
        return tuple([Tensor(device, output) for output in outputs])


def _target(op: Op, device: Device, given: Any) -> TensorData | None:
    if given is None:
        return None
    if not isinstance(given, Tensor) or given.device is not device:
        raise Error(
            f"{op.name}: `out` must be a tensor on the operands' device, not {given!r:.60}. "
            "Make one with device.empty(...)."
        )
    if given._is_slice:
        raise Error(
            f"{op.name}: `out` is a copy that indexing made, so the result would not reach the "
            "tensor that was indexed. Write whole tensors, and join them with ops.concat."
        )
    return given.data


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
