"""Opening a model and its external data, with the cause if that fails."""

import mmap
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Array

from . import wire

_LFS = b"version https://git-lfs"
_LFS_CAUSE = "a Git LFS pointer, not the data\n  fix: run `git lfs pull`, or download the file"
_MAPPED_BYTES = 1 << 20  # a larger tensor is mapped, and goes from there to the device

ReadTensor = Callable[[onnx.TensorProto], Array]


@dataclass(frozen=True)
class Deferred:
    """A weight that is read only when a node needs it, so that the host never holds them all."""

    shape: tuple[int, ...]
    read: Callable[[], Array]
    dtype: np.dtype[Any] | None = None  # if that is known without reading it


def contents(constant: Array | Deferred) -> Array:
    return constant.read() if isinstance(constant, Deferred) else constant


def open_model(model: object) -> tuple[onnx.ModelProto, str, ReadTensor]:
    """The model, what errors call it, and how to read its tensors."""
    if isinstance(model, onnx.ModelProto):
        proto, label, path = model, "the model", None
    elif isinstance(model, str | os.PathLike):
        path = Path(model)
        proto, label = _parse(path), str(path)
    else:
        raise Error(f"load_onnx takes a path or an onnx.ModelProto, not {type(model).__name__}")
    # A file that ends between two fields still parses.
    if not proto.graph.output or not proto.opset_import:
        lacks = "opset" if proto.graph.output else "outputs"
        raise Error(f"{label}: it has no {lacks}, so it is cut short or is not an ONNX model")
    return proto, label, partial(_tensor, label, path)


def _parse(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > _MAPPED_BYTES:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                    return wire.parse(mapped, _MAPPED_BYTES)
            data = file.read()
        if data.startswith(_LFS):
            raise Error(f"{path}: this is {_LFS_CAUSE}")
        size = len(data)  # a pipe has none until it is read
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except OSError as error:
        raise Error(f"{path}: cannot read the model: {error.strerror}") from None
    except DecodeError:
        raise Error(
            f"{path}: its {size} bytes are cut short, damaged or not an ONNX model"
            "\n  fix: download or export it again"
        ) from None
    return model


def data_files(path: Path) -> set[Path]:
    """The files that hold a model's external data."""
    entries = (entry for tensor in _tensors(_parse(path)) for entry in tensor.external_data)
    return {path.parent / entry.value for entry in entries if entry.key == "location"}


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def _tensor(label: str, path: Path | None, tensor: onnx.TensorProto) -> Array:
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = _external(label, path, tensor)
            dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
            if dtype.kind in "biuf":
                return data.view(dtype).reshape(tuple(tensor.dims))
            tensor = onnx.TensorProto(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data)
            )
        return np.asarray(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError) as error:
        raise Error(f"{label}: the tensor `{tensor.name}` is damaged: {error}") from None


def _external(label: str, path: Path | None, tensor: onnx.TensorProto) -> Array:
    """Its bytes. onnx's own loader refuses links, which is what a model hub's cache is made of."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(path.name if path and wire.IN_MODEL in fields else fields["location"])
    source = path.parent / location if path else location
    where = f"{label}: the data of `{tensor.name}` is in {source}"
    if path is None:
        raise Error(f"{where}, which was not loaded\n  fix: give load_onnx the model's path")
    if location.anchor or ".." in location.parts:
        raise Error(f"{where}, which is outside the model's folder")
    offset = int(fields.get("offset", 0))
    try:
        with source.open("rb") as file:
            if file.read(len(_LFS)) == _LFS:
                raise Error(f"{where}, which is {_LFS_CAUSE}")
            size = file.seek(0, os.SEEK_END)
            end = offset + int(fields["length"]) if "length" in fields else max(size, offset)
            if end > size:
                raise Error(f"{where}, which is cut short: it has {size} bytes and needs {end}")
            if end - offset > _MAPPED_BYTES:
                return np.asarray(np.memmap(file, np.uint8, "r", offset, end - offset))
            file.seek(offset)
            return np.frombuffer(file.read(end - offset), np.uint8)
    except OSError as error:
        fix = "put the model's data files beside it"
        raise Error(f"{where}, which cannot be read: {error.strerror}\n  fix: {fix}") from None
