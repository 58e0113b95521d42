"""What differs between the two languages. Both call their support code `v`."""

import json
import math
from collections.abc import Sequence
from typing import Protocol

from shaderloom.codegen.emit.cpp.names import string

#: A host's whole numbers lie within this of zero.
MOST_WHOLE = 2**63 - 1

Scalar = bool | int | float | str | None


class Dialect(Protocol):
    prefix: str
    skipped: str

    def scalar(self, value: Scalar) -> str: ...

    def listed(self, items: Sequence[str]) -> str: ...

    def boxed(self, condition: str) -> str:
        """One of the language's own booleans, as a value."""

    def at(self, items: str, index: int) -> str:
        """A field of a record, or an item of a list whose length is known."""

    def mapped(self, name: str, items: str, body: str) -> str:
        """The list of what some statements return for each item, less any `skipped`."""

    def each(self, name: str, items: str) -> str:
        """What heads a loop over a list."""

    def repeat(self, condition: str) -> str: ...

    def attempt(self, value: str, error: str) -> str:
        """Return a value, or else go on with the message of its failure in `error`."""

    def function_name(self, own: str, number: int) -> str: ...

    def declaration(self, name: str, parameters: Sequence[str]) -> str | None: ...

    def function(
        self, name: str, parameters: Sequence[str], names: Sequence[str], body: str
    ) -> str: ...


class _Js:
    prefix, skipped = "v.", ""

    def scalar(self, value: Scalar) -> str:
        return f"{value}n" if type(value) is int else json.dumps(value)

    def listed(self, items: Sequence[str]) -> str:
        return f"[{', '.join(items)}]"

    def boxed(self, condition: str) -> str:
        return f"({condition})"

    def at(self, items: str, index: int) -> str:
        return f"{items}[{index}]"

    def mapped(self, name: str, items: str, body: str) -> str:
        return f"v.each({items}, ({name}) => {{\n{body}}})"

    def each(self, name: str, items: str) -> str:
        return f"for (const {name} of v.items({items}))"

    def repeat(self, condition: str) -> str:
        return f"while ({condition})"

    def attempt(self, value: str, error: str) -> str:
        return f"try {{ return {value}; }} catch (thrown) {{ {error} = v.caught(thrown); }}"

    def function_name(self, own: str, number: int) -> str:
        return f"f{number}"

    def declaration(self, name: str, parameters: Sequence[str]) -> None:
        return None

    def function(
        self, name: str, parameters: Sequence[str], names: Sequence[str], body: str
    ) -> str:
        declared = f"  let {', '.join(names)};\n" if names else ""
        return f"function {name}({', '.join(parameters)}) {{\n{declared}{body}}}"


class _Cpp:
    """It has no exceptions. After a failure every loop ends and every function returns at once."""

    prefix, skipped = "v::", "v::skipped()"

    def scalar(self, value: Scalar) -> str:
        if isinstance(value, str):
            return f"v::word({string(value)})"
        if isinstance(value, float) and not math.isfinite(value):
            name = "kNan" if math.isnan(value) else "-kInfinity" if value < 0 else "kInfinity"
            return f"v::real({name})"
        if value is None:
            return "Value()"
        maker = {bool: "flag", int: "whole", float: "real"}[type(value)]
        return f"v::{maker}({json.dumps(value)})"

    def listed(self, items: Sequence[str]) -> str:
        return f"v::list({{{', '.join(items)}}})"

    def boxed(self, condition: str) -> str:
        return f"v::flag({condition})"

    def at(self, items: str, index: int) -> str:
        return f"v::at({items}, {index})"

    def mapped(self, name: str, items: str, body: str) -> str:
        return f"v::each({items}, [&]([[maybe_unused]] Value {name}) -> Value {{\n{body}}})"

    def each(self, name: str, items: str) -> str:
        return f"for ([[maybe_unused]] const Value {name} : v::Items({items}))"

    def repeat(self, condition: str) -> str:
        return f"while (!v::failed() && {condition})"

    def attempt(self, value: str, error: str) -> str:
        return (
            "if (v::failed()) return {};\n"
            f"if (Value result = {value}; !v::failed()) return result;\n{error} = v::caught();"
        )

    def function_name(self, own: str, number: int) -> str:
        return f"f{number}_{own.strip('_')}"

    def declaration(self, name: str, parameters: Sequence[str]) -> str:
        return f"Value {name}({', '.join(f'[[maybe_unused]] Value {p}' for p in parameters)});"

    def function(
        self, name: str, parameters: Sequence[str], names: Sequence[str], body: str
    ) -> str:
        declared = f"  Value {', '.join(names)};\n" if names else ""
        head = self.declaration(name, parameters).removesuffix(";")
        return f"{head} {{\n  if (v::failed()) return {{}};\n{declared}{body}}}"


JS: Dialect = _Js()
CPP: Dialect = _Cpp()
