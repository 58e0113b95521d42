"""A WGSL shader as a program. Each function is compiled when a thread first calls it."""

from collections.abc import Callable, Collection

import numpy as np

from shaderloom.codegen.sanitizer import memory
from shaderloom.codegen.sanitizer.findings import Unchecked
from shaderloom.codegen.sanitizer.machine import Machine
from shaderloom.codegen.sanitizer.values import Value, Variable
from shaderloom.codegen.wgsl import Editor, WgslError, extensions, glsl_name
from shaderloom.codegen.wgsl import expressions as typed
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.module import Analysis
from shaderloom.codegen.wgsl.types import Type

from .expressions import Expressions, Frame, Function
from .statements import compile_function
from .types import dtype_of, layout_of, zero


class WgslProgram:
    """The source is valid. The workgroup variables in `uninitialized` start as poison."""

    barriers = "`workgroupBarrier()`", "`storageBarrier()`"
    unordered = ""

    def __init__(self, source: str, uninitialized: Collection[str] = ()) -> None:
        try:
            self.analysis = Analysis(source, record=True)
        except WgslError as error:  # it uses what only wgpu runs
            editor = Editor(source)
            if editor.has("@", "size") or editor.has("@", "align"):
                raise Unchecked(error.message) from None
            self.analysis = Analysis(source, record=True, subset=False)
        self.uses_subgroups = "subgroups" in extensions.needed(source)
        self.has_loops = any(word in self.analysis.words for word in ("for", "while", "loop"))
        self.has_subgroup_barriers = "subgroupBarrier" in self.analysis.words
        self._uninitialized = uninitialized
        self._functions: dict[str, Function] = {}

    def function(self, name: str) -> Function:
        if name not in self._functions:
            self._functions[name] = compile_function(self, self.analysis.functions[name])
        return self._functions[name]

    def execute(self, machine: Machine) -> None:
        entry = self.analysis.entry
        frame: Frame = Frame(machine, _OnDemand(lambda name: self._declare(name, frame)), [])
        pairs = zip(entry.parameters, self.analysis.signatures[entry.name].parameters, strict=True)
        inputs = [self._input(machine, field, type_) for field, type_ in pairs]
        self.function(entry.name)(frame, machine.everyone, inputs)

    def _input(self, machine: Machine, field: s.Field, type_: Type) -> Value:
        match field.attributes.get("builtin"), self.analysis.declared.get(type_.name):
            case [s.Name(text=name)], _:
                return machine.built_in(name)
            case _, s.Struct(fields=fields):
                return [self._input(machine, each, type_.members[each.name]) for each in fields]
        raise Unchecked(f"`{field.name}` is not an input of a compute shader")

    def _declare(self, name: str, frame: Frame) -> Value:
        """What a module-scope name stands for on a machine."""
        node, machine = self.analysis.declared[name], frame.machine
        assert isinstance(node, s.Variable)
        scope = typed.Expressions(self.analysis)
        type_ = scope.name(s.Name(node.line, name, [])).type
        if node.keyword == "override":
            return np.array([self._override(machine, glsl_name(name))], dtype_of(type_.scalar))
        if node.keyword == "const" or node.space == ["private"]:
            value = zero(type_)
            if node.value:
                value = Expressions(self).value(node.value, type_.scalar)(frame, machine.everyone)
            return Variable(value, machine.everyone) if node.space else value
        binding = scope.number(node.attributes, "binding") or 0
        if not node.space:
            return memory.Texture(machine, binding, dtype_of(type_.element.scalar))
        layout = layout_of(type_, lambda length: int(self._override(machine, length)))
        if node.space[0] == "workgroup":
            zeroed = name not in self._uninitialized
            return memory.workgroup_variable(machine, name, layout, zeroed=zeroed)
        if node.space[0] == "uniform":
            return Variable(memory.params(machine, layout), machine.everyone)
        return memory.buffer(machine, binding, layout)

    def _override(self, machine: Machine, name: str) -> float:
        return machine.launch.constants.get(*self.analysis.overrides[name])


class _OnDemand(dict[str, Value]):
    def __init__(self, make: Callable[[str], Value]) -> None:
        self._make = make

    def __missing__(self, name: str) -> Value:
        value = self[name] = self._make(name)
        return value
