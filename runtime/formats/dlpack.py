"""DLPack, to and from NumPy arrays.

NumPy does the work, and owns the memory. It has no bfloat16, so such elements pass through it as
uint16, and the type in the capsule is changed on the way.
"""

import ctypes
from typing import Any

import numpy as np
import numpy.typing as npt

from .dtypes import DTYPES

#: The host, as a DLPack device: its type and its number.
CPU = (1, 0)
#: What a producer, or NumPy, raises for an array that it cannot hand over.
REFUSALS = (BufferError, RuntimeError, TypeError, ValueError)

_UINT, _BFLOAT = 1, 4
_IS_COPIED = 2
_VERSIONED = b"dltensor_versioned"


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, which is also the start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: object) -> Any:
    name = _name_of(capsule)
    kind = _Versioned if name == _VERSIONED else _Tensor
    return kind.from_address(_pointer_of(capsule, name))


def _tensor_in(capsule: object) -> Any:
    contents = _contents(capsule)
    return contents.tensor if isinstance(contents, _Versioned) else contents


class _ForNumPy:
    """A producer whose elements arrive on the host, in a type that NumPy has."""

    def __init__(self, producer: Any, on_host: bool) -> None:
        self._producer, self._on_host = producer, on_host
        self.was_bfloat = False

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU

    def __dlpack__(self, **options: Any) -> Any:
        if not self._on_host:
            options |= {"dl_device": CPU, "copy": True}
        capsule = self._producer.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.was_bfloat = _UINT, True
        return capsule


def to_array(producer: Any) -> npt.NDArray[Any]:
    """Another library's array as NumPy's, which may share its memory. Raises one of `REFUSALS`."""
    if hasattr(producer, "resolve_neg"):
        # PyTorch exports no tensor that needs gradients, and its sign may not be in its memory.
        source = _ForNumPy(producer.detach().cpu().resolve_neg(), on_host=True)
    else:
        source = _ForNumPy(producer, on_host=producer.__dlpack_device__()[0] == CPU[0])
    array: npt.NDArray[Any] = np.from_dlpack(source)
    return array.view(DTYPES["bf16"].numpy) if source.was_bfloat else array


def to_capsule(array: npt.NDArray[Any], dtype: str, max_version: tuple[int, int] | None) -> object:
    """Hand over an array that is a copy made for the purpose."""
    plain: Any = array.view(np.uint16) if dtype == "bf16" else array
    try:
        capsule = plain.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy before 2.1, whose capsules have no version
        capsule = plain.__dlpack__()
    if dtype == "bf16":
        _tensor_in(capsule).code = _BFLOAT
    if isinstance(contents := _contents(capsule), _Versioned):
        contents.flags |= _IS_COPIED
    return capsule
