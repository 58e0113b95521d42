"""Parsing a model's file with its large weights left where they are, as external data.

Protobuf's parser would copy them all into memory, and then again for each array.
"""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

#: The key of external data that stands for its location, where that is the model's own file.
IN_MODEL = "in_model"

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    start: int
    body: int  # where the bytes of a string or a message start; for a number, `end`
    end: int


def parse(data: mmap, most_bytes: int) -> onnx.ModelProto:
    """An initializer with more than `most_bytes` of raw data refers to its place in the file."""
    own, graphs = _split(data, 0, len(data), _GRAPH, most_bytes)
    model: onnx.ModelProto = onnx.ModelProto.FromString(own)
    for graph in graphs:
        own, initializers = _split(data, graph.body, graph.end, _INITIALIZER, most_bytes)
        model.graph.MergeFromString(own)
        for initializer in initializers:
            own, raw = _split(data, initializer.body, initializer.end, _RAW_DATA, most_bytes)
            tensor = model.graph.initializer.add()
            tensor.MergeFromString(own)
            if raw and tensor.data_location != tensor.EXTERNAL:
                tensor.data_location = tensor.EXTERNAL
                _, _, offset, end = raw[-1]
                place = {IN_MODEL: "", "offset": str(offset), "length": str(end - offset)}
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=value)
    return model


def _split(
    data: mmap, start: int, end: int, number: int, most_bytes: int
) -> tuple[bytes, list[_Field]]:
    """A message without the large fields of one number, and those fields."""
    kept, large = [], []
    for field in _fields(data, start, end):
        if field.number == number and field.end - field.body > most_bytes:
            kept.append(data[start : field.start])
            large.append(field)
            start = field.end
    return b"".join([*kept, data[start:end]]), large


def _fields(data: mmap, at: int, end: int) -> Iterator[_Field]:
    """They stop at anything that ONNX does not write, which is left for the parser to judge."""
    while at < end:
        start, (key, at) = at, _varint(data, at, end)
        number, kind, size = key >> 3, key & 7, 0
        if not number or kind not in (_VARINT, _SIZED, *_FIXED_BYTES):
            return
        if kind in _FIXED_BYTES:
            at += _FIXED_BYTES[kind]
        else:
            value, at = _varint(data, at, end)
            size = value if kind == _SIZED else 0
        if at + size > end:
            raise DecodeError
        yield _Field(number, start, at, at + size)
        at += size


def _varint(data: mmap, at: int, end: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : min(at + 10, end)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError
