"""The functions of the expression language.

Generated packages call them through `registry_v1`, so none may change its meaning.
"""

from collections.abc import Iterable
from math import prod
from typing import Any

from .errors import Error
from .formats import LAYOUTS, TEXTURES

Shape = tuple[int, ...]
Extent = tuple[int, int, int]


def refusal(message: str, /, **values: object) -> Error:
    found = ", ".join(f"{name} = {value}" for name, value in values.items())
    return Error(f"{message} ({found})" if found else message)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return -(-a // b) * b


def log2(number: int) -> int:
    """Rounded down."""
    if number < 1:
        raise ValueError("log2 of a number below 1")
    return number.bit_length() - 1


def shift_left(number: int, count: int) -> int:
    return _within_64_bits(number << min(count, 64))


def power(base: int, exponent: int) -> int:
    if not 0 <= exponent <= 64:
        raise ValueError("an exponent is outside 0 to 64")
    return _within_64_bits(base**exponent)


def _within_64_bits(number: int) -> int:
    if abs(number) >= 1 << 63:
        raise OverflowError("a whole number is past the limit of 64 bits")
    return number


def span(*bounds: int) -> Shape:
    numbers = range(*bounds)
    if len(numbers) > 64:
        raise Error(f"range{bounds} has {len(numbers)} items, and the limit is 64")
    return tuple(numbers)


def ordered(items: Iterable[int]) -> Shape:
    return tuple(sorted(items))


def strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def texels(shape: Shape, layout: str) -> Extent:
    """A buffer's layout has no texels, and is taken as texture_channels."""
    return LAYOUTS[layout if layout in TEXTURES else "texture_channels"].extent(shape)


def broadcast_runs(own: Shape, full: Shape) -> Shape:
    """Three triples that map an index of `full` to one of `own`, which broadcasts to it.

    The index is the sum of `i // divisor % extent * stride`. Unused triples are (1, 1, 0).
    """
    if not own:
        return (1, 1, 0) * 3
    runs: list[int] = []
    divisor = stride = 1
    extend = False
    for mine, extent in zip(own[::-1], full[::-1]):  # noqa: B905, as `strict` is slow
        if extent > 1:
            if mine == extent and extend:
                runs[-2] *= extent
            elif mine == extent:
                runs += (divisor, extent, stride)
            extend = mine == extent
            divisor *= extent
            stride *= mine
    return (*runs, *(1, 1, 0) * (3 - len(runs) // 3))


def padded(items: tuple[Any, ...], length: int) -> tuple[Any, ...]:
    if len(items) > length:
        raise Error(
            f"the list {list(items)} is longer than the {length} items that its param holds"
        )
    return items + (0,) * (length - len(items))
