"""Some functions, and all that they call, as the text of one module."""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from shaderloom.codegen.emit.spelling import indent

from . import builtins
from .bodies import Body, Callee
from .bodies import Untranslatable as Untranslatable
from .dialects import Dialect

Function = Callable[..., Any]


class Translation:
    """`native` names the functions that the host's support code has. `twins` stand for others."""

    def __init__(
        self, dialect: Dialect, native: Mapping[Function, str], twins: Mapping[Function, Function]
    ) -> None:
        self.dialect = dialect
        self._native = {**builtins.NATIVE, **native}
        self._twins = {**builtins.WRITTEN, **twins}
        self._callees: dict[Function, Callee] = {}
        self._definitions: list[str] = []
        self._declarations: list[str | None] = []
        self._numbers: dict[Function, int] = {}

    def callee(self, function: Function) -> Callee:
        """How to call a function, which is translated if it has not been."""
        if function in self._native:
            return Callee(self.dialect.prefix + self._native[function], None)
        function = inspect.unwrap(self._twins.get(function, function))
        if function not in self._callees:
            self._translate(function)
        return self._callees[function]

    def number(self, function: Function) -> int:
        """The value that stands for a function, which `invoke` calls."""
        self.callee(function)
        return self._numbers.setdefault(function, len(self._numbers))

    def text(self) -> str:
        dialect, cases = self.dialect, list[str]()
        while len(cases) < len(self._numbers):  # making a call can add functions
            function = list(self._numbers)[len(cases)]
            callee = self.callee(function)
            # Python's other built-in functions that a host has are called with one argument.
            if callee.signature is None and (inspect.isfunction(function) or function is math.pow):
                callee = Callee(callee.name, inspect.signature(function))
            call = Body(self, function, {}).spread(callee, "given")
            cases.append(f"case {len(cases)}: return {call};")
        switch = f"switch ({dialect.prefix}index(number)) {{\n{indent(cases)}}}"
        body = indent([switch, f"return {dialect.scalar(None)};"])
        head = "invoke", ["number", "given"]
        declarations = filter(None, [*self._declarations, dialect.declaration(*head)])
        parts = ["\n".join(declarations), *self._definitions, dialect.function(*head, [], body)]
        return "\n\n".join(filter(None, parts))

    def _translate(self, function: Function) -> None:
        if not inspect.isfunction(function) or function.__closure__:
            raise Untranslatable(f"{function!r} is not a plain function")
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
        if not isinstance(definition, ast.FunctionDef):
            raise Untranslatable(f"{function.__qualname__} is not defined with `def`")
        name = self.dialect.function_name(function.__name__, len(self._callees))
        signature = inspect.signature(function)
        self._callees[function] = Callee(name, signature)
        body = Body(self, function, function.__globals__)
        parameters = [body.parameter(each) for each in signature.parameters]
        text = body.function(definition.body)
        self._declarations.append(self.dialect.declaration(name, parameters))
        self._definitions.append(self.dialect.function(name, parameters, body.names, text))
