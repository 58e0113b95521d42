"""Python's operators and basic indexing, as calls of built-in ops, for tensors and values."""

import operator
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from shaderloom.runtime import formats
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array
from shaderloom.runtime.graph.symbols import Symbol

from . import indexing, promotion


class _Ops(NamedTuple):
    """The built-in op for an operator, on each kind of dtype."""

    float: str | None
    integer: str | None
    bool: str | None


_OPS = {
    "+": _Ops("add", "add", "logical_or"),
    "-": _Ops("sub", "sub", None),
    "*": _Ops("mul", "mul", "logical_and"),
    "/": _Ops("div", None, None),
    "//": _Ops("floor_div", "floor_div", None),
    "%": _Ops("mod", "mod", None),
    "**": _Ops("pow", "pow", None),
    "@": _Ops("matmul", None, None),
    "&": _Ops(None, "bitwise_and", "logical_and"),
    "|": _Ops(None, "bitwise_or", "logical_or"),
    "^": _Ops(None, "bitwise_xor", "not_equal"),
    "==": _Ops("equal", "equal", "equal"),
    "!=": _Ops("not_equal", "not_equal", "not_equal"),
    "<": _Ops("less", "less", None),
    "<=": _Ops("less_equal", "less_equal", None),
    ">": _Ops("greater", "greater", None),
    ">=": _Ops("greater_equal", "greater_equal", None),
    "unary -": _Ops("neg", "neg", None),
    "abs": _Ops("abs", "abs", None),
    "~": _Ops(None, "bitwise_not", "logical_not"),
}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@cache
def _builtin() -> Any:
    from shaderloom.generated import ops

    return ops


def _op(sign: str, dtype: str) -> Any:
    if (name := getattr(_OPS[sign], DTYPES[dtype].kind)) is None:
        kinds = " and ".join(f"{kind}s" for kind, op in _OPS[sign]._asdict().items() if op)
        raise Error(f"`{sign}` takes {kinds}, not {dtype}: convert with ops.cast")
    return getattr(_builtin(), name)


def _cast(operand: Any, dtype: str) -> Any:
    return operand if operand.dtype == dtype else _builtin().cast(operand, dtype)


def _matrix_product(product: Any, a: Any, b: Any) -> Any:
    """A vector stands for a row on the left, and for a column on the right."""
    row, column = (isinstance(x.shape, tuple) and len(x.shape) == 1 for x in (a, b))
    result = product(a[None] if row else a, b[:, None] if column else b)
    added = [axis for axis, was_vector in ((-2, row), (-1, column)) if was_vector]
    return _builtin().squeeze(result, axes=added) if added else result


class Operators:
    """What a class needs for them is a shape, a dtype, `_constant_of` and `_assign`."""

    __slots__ = ()
    __array_priority__ = 1000  # NumPy's arrays and numbers defer to the reflected forms here

    @property
    def shape(self) -> Any:
        raise NotImplementedError

    @property
    def dtype(self) -> str:
        raise NotImplementedError

    def _constant_of(self, array: Array, dtype: str) -> Self:
        """An array as an operand that can stand beside this one."""
        raise NotImplementedError

    def _assign(self, sign: str, result: Self) -> Self:
        """What `self` becomes in `self += other` and its kin."""
        raise NotImplementedError

    def _binary(self, sign: str, other: Any, *, reflected: bool = False) -> Self:
        if (other := _operand(other)) is None:
            return NotImplemented  # type: ignore[no-any-return]
        if isinstance(other, Operators):
            dtype = promotion.of_tensors(self.dtype, other.dtype)
        elif isinstance(other, np.ndarray):
            dtype = promotion.with_array(self.dtype, other)
        else:
            kind = other._kind if isinstance(other, Symbol) else type(other)
            dtype = promotion.with_number(self.dtype, kind)
        if sign == "/":
            dtype = promotion.with_number(dtype, float)
        op = _op(sign, dtype)
        if isinstance(other, Operators):
            other = _cast(other, dtype)
        elif isinstance(other, np.ndarray):
            other = self._constant_of(other, dtype)
        elif sign == "@":
            raise Error(f"`@` cannot take the number {other}: scale with `*`")
        a, b = (other, _cast(self, dtype)) if reflected else (_cast(self, dtype), other)
        result: Self = _matrix_product(op, a, b) if sign == "@" else op(a, b)
        return result

    def _compare(self, sign: str, other: Any) -> Self:
        """Integers compare exactly with any number, which their dtype need not hold."""
        other, dtype = _operand(other), DTYPES[self.dtype]
        if not isinstance(other, int | float) or dtype.kind == "float":
            return self._binary(sign, other)
        if (whole := promotion.whole_operand(sign, other, dtype)) is None:
            return self._binary("==" if _COMPARISONS[sign](0, other) else "!=", self)
        return self._binary(sign, whole)

    def _unary(self, sign: str) -> Self:
        result: Self = _op(sign, self.dtype)(self)
        return result

    def _in_place(self, sign: str, other: Any) -> Self:
        result = self._binary(sign, other)
        return result if result is NotImplemented else self._assign(sign, result)

    def _index(self, index: Any) -> tuple[Self, bool]:
        """The result, and whether it is a copy rather than a view."""
        try:
            selection = indexing.select(self.shape, index)
        except Error as error:
            raise Error(f"indexing {self}: {error}") from None
        ops, part = _builtin(), self
        if selection.axes:
            part = ops.slice(
                self, selection.starts, selection.ends, axes=selection.axes, steps=selection.steps
            )
        return ops.reshape(part, selection.shape(self.shape, part.shape)), part is not self

    def __getitem__(self, index: Any) -> Self:
        return self._index(index)[0]

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Error(
            f"a part of {self} cannot be assigned to: "
            "build the result with ops.where, ops.concat or ops.pad"
        )

    def __len__(self) -> int:
        if isinstance(self.shape, Symbol) or not self.shape or isinstance(self.shape[0], Symbol):
            raise _NoLength(f"{self} has no first dimension of a fixed size: use its `shape`")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __neg__(self) -> Self:
        return self._unary("unary -")

    def __pos__(self) -> Self:
        copy: Self = _builtin().cast(self, self.dtype)
        return copy

    def __abs__(self) -> Self:
        return self._unary("abs")

    def __invert__(self) -> Self:
        return self._unary("~")

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self._compare("!=", other)

    __hash__ = object.__hash__

    def __lt__(self, other: Any) -> Self:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Self:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Self:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Self:
        return self._compare(">=", other)

    def __add__(self, other: Any) -> Self:
        return self._binary("+", other)

    def __radd__(self, other: Any) -> Self:
        return self._binary("+", other, reflected=True)

    def __iadd__(self, other: Any) -> Self:
        return self._in_place("+", other)

    def __sub__(self, other: Any) -> Self:
        return self._binary("-", other)

    def __rsub__(self, other: Any) -> Self:
        return self._binary("-", other, reflected=True)

    def __isub__(self, other: Any) -> Self:
        return self._in_place("-", other)

    def __mul__(self, other: Any) -> Self:
        return self._binary("*", other)

    def __rmul__(self, other: Any) -> Self:
        return self._binary("*", other, reflected=True)

    def __imul__(self, other: Any) -> Self:
        return self._in_place("*", other)

    def __truediv__(self, other: Any) -> Self:
        return self._binary("/", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._binary("/", other, reflected=True)

    def __itruediv__(self, other: Any) -> Self:
        return self._in_place("/", other)

    def __floordiv__(self, other: Any) -> Self:
        return self._binary("//", other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self._binary("//", other, reflected=True)

    def __ifloordiv__(self, other: Any) -> Self:
        return self._in_place("//", other)

    def __mod__(self, other: Any) -> Self:
        return self._binary("%", other)

    def __rmod__(self, other: Any) -> Self:
        return self._binary("%", other, reflected=True)

    def __imod__(self, other: Any) -> Self:
        return self._in_place("%", other)

    def __pow__(self, other: Any) -> Self:
        return self._binary("**", other)

    def __rpow__(self, other: Any) -> Self:
        return self._binary("**", other, reflected=True)

    def __ipow__(self, other: Any) -> Self:
        return self._in_place("**", other)

    def __matmul__(self, other: Any) -> Self:
        return self._binary("@", other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._binary("@", other, reflected=True)

    def __imatmul__(self, other: Any) -> Self:
        return self._in_place("@", other)

    def __and__(self, other: Any) -> Self:
        return self._binary("&", other)

    def __rand__(self, other: Any) -> Self:
        return self._binary("&", other, reflected=True)

    def __iand__(self, other: Any) -> Self:
        return self._in_place("&", other)

    def __or__(self, other: Any) -> Self:
        return self._binary("|", other)

    def __ror__(self, other: Any) -> Self:
        return self._binary("|", other, reflected=True)

    def __ior__(self, other: Any) -> Self:
        return self._in_place("|", other)

    def __xor__(self, other: Any) -> Self:
        return self._binary("^", other)

    def __rxor__(self, other: Any) -> Self:
        return self._binary("^", other, reflected=True)

    def __ixor__(self, other: Any) -> Self:
        return self._in_place("^", other)


class _NoLength(Error, TypeError):
    """Python and NumPy take a TypeError to mean that an object is not a sequence."""


def _operand(given: Any) -> Any:
    """A tensor, a value, a symbol, a Python number or an array. None is for anything else."""
    if isinstance(given, Operators | Symbol) or type(given) in (bool, int, float):
        return given
    arraylike = hasattr(given, "__array__") or hasattr(given, "__dlpack__")
    if not arraylike and not isinstance(given, int | float | list | tuple):
        return None
    array = formats.host_array(given)
    if (kind := formats.kind_of(array)) is None:
        raise Error(f"an array of {array.dtype} cannot be an operand: give floats, ints or bools")
    if array.shape:
        return array
    return float(array) if kind == "float" else array.item()
