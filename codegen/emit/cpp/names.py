"""A spec's words in C++: identifiers, string literals and expressions."""

import math

from shaderloom.codegen import expressions as x
from shaderloom.codegen.emit.formats import cpp_dtype
from shaderloom.codegen.emit.spelling import Speller

# Keywords, macros that common headers define in lower case, and what an export itself declares.
RESERVED = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t
    char8_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t
    while xor xor_eq
    errno far i386 interface linux near small stderr stdin stdout sun unix EOF INFINITY NAN NULL
    Attrs Shapes select shaderloom std tables
    """.split()  # noqa: SIM905
)

_TYPES = {x.INT: "Int", x.FLOAT: "double", x.BOOL: "bool", x.STR: "Word", x.INTS: "Ints"}
_DEVICE = {"backend": 'Word("vulkan")', "features": "e.features()"}


def identifier(name: str) -> str:
    """No name of a spec ends in an underscore, so adding one makes no clash."""
    return f"{name}_" if name in RESERVED else name


def string(text: str) -> str:
    """Octal escapes, unlike hexadecimal ones, end by themselves. `?` could start a trigraph."""
    spelt = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(spelt)}"'


def type_of(kind: str) -> str:
    return _TYPES.get(kind) or f"List<{type_of(x.item_type(kind))}>"


def dtype(name: str) -> str:
    return f"Dtype::{cpp_dtype(name)}"


class _Cpp(Speller):
    prefix = "r::"
    declaration = "[[maybe_unused]] const auto&"

    def whole(self, number: int) -> str:
        return f"{number}_i"

    def real(self, number: float) -> str:
        if math.isfinite(number):
            return repr(number)
        return "kNan" if math.isnan(number) else "-kInfinity" if number < 0 else "kInfinity"

    def name(self, name: str) -> str:
        return "e.lead" if name == "..." else f"e.{name}_"

    def word(self, word: str) -> str:
        return f"Word({string(word)})"

    def device(self, field: str) -> str:
        wrap = {x.INT: "Int{{{}}}", x.STR: "Word({})", x.INTS: "r::ints({})"}
        return _DEVICE.get(field) or wrap[x.DEVICE[field]].format(f"e.device->{field}")

    def listed(self, kind: str, items: str) -> str:
        return f"{type_of(f'list[{kind}]')}{{{items}}}"

    def closure(self, parameter: str, body: str) -> str:
        return f"[&]([[maybe_unused]] const auto& {parameter}) {{ return {body}; }}"


spell = _Cpp()
