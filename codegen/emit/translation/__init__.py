"""Plain Python functions as JavaScript or C++, so that a compiled model's planner is written once.

The functions work on None, bools, numbers, text, and lists or tuples of these, which a host does
not tell apart. A named tuple is a list too. A generator is run to its end where it stands, and
every exception is of one kind. `bodies` has the statements and expressions that are allowed.
"""

from .dialects import CPP, JS, Dialect
from .functions import Translation, Untranslatable

__all__ = ["CPP", "JS", "Dialect", "Translation", "Untranslatable"]
