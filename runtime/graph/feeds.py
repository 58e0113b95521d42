"""What a run is given: inputs, scalars and state, checked against their declarations."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from shaderloom.runtime import formats
from shaderloom.runtime.device import Device, Tensor
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array
from shaderloom.runtime.registry_v1 import Shape

from .nodes import Value
from .symbols import Symbol


@dataclass(frozen=True, eq=False)
class DeclaredInput:
    name: str
    value: Value
    elements: Symbol  # as host functions get them
    unflat: tuple[Any, ...] | None = None  # the shape that is fed, if the value holds it flat

    @property
    def pattern(self) -> Any:
        return self.unflat or self.value.shape


def check_names(feeds: Any, known: Mapping[str, object]) -> None:
    if not isinstance(feeds, Mapping):
        raise Error(f"feeds map names to arrays, as in {{'x': array}}; got {type(feeds).__name__}")
    listed = ", ".join(f"`{name}`" for name in known) or "none"
    for name in feeds:
        if name not in known:
            close = difflib.get_close_matches(str(name), list(known), 1)
            fix = f"Did you mean `{close[0]}`?" if close else f"It takes {listed}."
            raise Error(f"the graph has no input `{name}`. {fix}")
    if missing := [f"`{name}`" for name in known if name not in feeds]:
        raise Error(f"the feeds lack {', '.join(missing)}. The graph takes {listed}.")


def check_input(declared: DeclaredInput, given: Any, device: Device) -> Array | Tensor:
    """The array, not yet narrowed, or the tensor that is fed to an input."""
    name, wanted = declared.name, declared.value.dtype
    found: Array | Tensor
    if isinstance(given, Tensor):
        if given.device is not device:
            raise Error(f"input `{name}` is on another device: feed tensor.numpy() instead")
        found, dtype = given, given.dtype
    else:
        found = formats.host_array(given, f"input `{name}`")
        if not (kind := formats.kind_of(found)):
            raise Error(f"input `{name}` must be an array of {wanted}, not of {found.dtype}")
        dtype = formats.natural_dtype(found)
        # Integers of any width are narrowed if their values fit, and Python's floats have no width.
        if kind == DTYPES[wanted].kind and (kind == "integer" or not hasattr(given, "dtype")):
            dtype = wanted
    if dtype != wanted:
        host = DTYPES[wanted].host.replace("numpy:", "np:").replace(":", ".")
        fix = "ops.cast" if isinstance(found, Tensor) else f"astype({host})"
        raise Error(f"input `{name}` is {found.dtype} and must be {wanted}: convert it with {fix}")
    return found


def narrow(declared: DeclaredInput, array: Array) -> Array:
    try:
        if declared.unflat:
            return formats.as_array(array.ravel(), declared.value.dtype)[0].reshape(array.shape)
        return formats.as_array(array, declared.value.dtype)[0]
    except Error as error:
        raise Error(f"input `{declared.name}`: {error}") from None


def check_scalar(name: str, symbol: Symbol, given: Any) -> float:
    if getattr(given, "shape", None) == ():
        given = formats.host_array(given).item()
    if symbol._kind is int and isinstance(given, Integral):
        return int(given)
    if symbol._kind is float and isinstance(given, Real):
        return float(given) + 0.0  # which makes -0.0 the 0.0 that it compares equal to
    kind = "a whole number" if symbol._kind is int else "a number"
    raise Error(f"scalar `{name}` must be {kind}, not {given!r:.60}")


class Sizes:
    """The dynamic dimensions as some shapes bind them, and who bound each."""

    def __init__(self, base: "Sizes | None" = None) -> None:
        self.values: dict[Symbol, int] = dict(base.values) if base else {}
        self._sources: dict[Symbol, str] = dict(base._sources) if base else {}

    def bind(self, what: str, pattern: tuple[Any, ...], shape: Shape) -> None:
        if len(shape) != len(pattern):
            raise Error(
                f"{what} has rank {len(shape)}, as {list(shape)}, "
                f"and must have rank {len(pattern)}, as {list(pattern)}"
            )
        for dim, size in zip(pattern, shape, strict=True):
            if not isinstance(dim, Symbol):
                if dim != size:
                    raise Error(
                        f"{what} has the shape {list(shape)} and must have {list(pattern)}: "
                        "only a dimension that is declared by a name or None can change"
                    )
            elif self.values.setdefault(dim, size) != size:
                first = self._sources[dim]
                raise Error(f"{dim} is {self.values[dim]} in {first} and {size} in {what}")
            else:
                self._sources.setdefault(dim, what)

    def check_within(self, bounds: Iterable[tuple[Symbol, int]]) -> None:
        for dim, most in bounds:
            if self.values[dim] > most:
                raise Error(
                    f"{dim} is {self.values[dim]} in {self._sources[dim]}, past the {most} that "
                    "was reserved: call graph.reserve with larger shapes"
                )
