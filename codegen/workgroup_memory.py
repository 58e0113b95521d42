"""The workgroup memory that a shader needs, where its specialization constants may size arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from shaderloom.runtime.formats import EMPTY_ARRAY

from . import expressions as x
from .errors import Place
from .expressions import Expr

#: A number, or an expression in the language of specs where it depends on a `constant`.
Size = int | str


def constant(number: int, default: int) -> str:
    """The specialization constant of this id."""
    return f"(int(c{number}) if has_c{number} else {default})"


def array(length: Size, stride: Size) -> Size:
    if isinstance(length, str):
        return f"({length} & 0xffffffff) * {stride}"
    return length * stride if isinstance(stride, int) else f"{length} * {stride}"


def struct(members: list[Size]) -> Size:
    fixed = sum(size for size in members if isinstance(size, int))
    sized = [size for size in members if isinstance(size, str)]
    return f"sum([{', '.join(sized)}, {fixed}])" if sized else fixed


@dataclass(frozen=True)
class WorkgroupMemory:
    """Each variable takes a multiple of 16 bytes, as WebGPU counts them."""

    fixed: int = 0
    sized: tuple[str, ...] = ()  # the bytes of each variable that a constant sizes
    lengths: tuple[str, ...] = ()  # of the arrays that a constant sizes, in any memory

    @classmethod
    def of(cls, variables: list[Size], lengths: Iterable[Size]) -> Self:
        fixed = sum(size + -size % 16 for size in variables if isinstance(size, int))
        sized = tuple(size for size in variables if isinstance(size, str))
        return cls(fixed, sized, tuple(dict.fromkeys(n for n in lengths if isinstance(n, str))))

    def guarded(self) -> Self:
        """The same, but more than any device has where one of the lengths is under 1."""
        guards = (f"{EMPTY_ARRAY} * int({n} - 1 & 0xffffffff >= 0x7fffffff)" for n in self.lengths)
        return replace(self, sized=(*self.sized, *guards), lengths=())

    def given(self, constants: Mapping[int, Expr], place: Place) -> tuple[int, Expr | None]:
        """The bytes that are known at once, and the whole if there is more to know at a call.

        `constants` has those that do not keep their defaults, by id.
        """
        names = {f"c{number}": value for number, value in constants.items()}

        def lookup(name: str, _: Place) -> Expr:
            return names.get(name) or x.constant(name.removeprefix("has_") in names)

        sizes = [x.compile_text(f"round_up({text}, 16)", place, lookup) for text in self.sized]
        known = self.fixed + sum(size.value for size in sizes if size.static)
        rest = [size for size in sizes if not size.static]
        return known, x.total([x.constant(known), *rest]) if rest else None
