"""The expression language: a typed subset of Python, checked and folded at build time.

`compile_text` gives an `Expr` whose tree holds only what every target can translate: constants,
tuples, names, operators, subscripts, one-loop comprehensions and calls of `FUNCTIONS`. An operand
is its shape there, `...` is the name `_lead`, and `device.NAME` is the only attribute left.
"""

from .compiler import compile_text
from .functions import CHECKED_OPERATORS, FUNCTIONS
from .parsing import MAX_LENGTH, conjuncts
from .types import BOOL, DEVICE, FLOAT, INT, INTS, NUMBERS, OPERAND, STR, fits, item_type
from .values import Expr, call, constant, named, total

__all__ = [
    "BOOL",
    "CHECKED_OPERATORS",
    "DEVICE",
    "FLOAT",
    "FUNCTIONS",
    "INT",
    "INTS",
    "MAX_LENGTH",
    "NUMBERS",
    "OPERAND",
    "STR",
    "Expr",
    "call",
    "compile_text",
    "conjuncts",
    "constant",
    "fits",
    "item_type",
    "named",
    "total",
]
