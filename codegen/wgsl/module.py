"""A whole shader: its functions, in an order that GLSL accepts, after all that they need."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType

from shaderloom.codegen.workgroup_memory import WorkgroupMemory

from . import barriers, zeroing
from . import syntax as s
from .declarations import Declarations
from .entry import builtin_input, workgroup_size
from .errors import WgslError, located
from .expressions import Expressions, Signature
from .lexer import tokenize
from .parser import parse
from .statements import Body
from .values import Value

_ENABLES = {
    "f16": ["GL_EXT_shader_16bit_storage", "GL_EXT_shader_explicit_arithmetic_types_float16"],
    "subgroups": ["GL_KHR_shader_subgroup_basic"],
}


@dataclass(frozen=True)
class Translation:
    glsl: str
    wgsl: str  # the source, respelt where wgpu would refuse it or get it wrong
    memory: WorkgroupMemory


def translate(
    source: str,
    *,
    foreign: Mapping[str, str] = MappingProxyType({}),
    extensions: Sequence[str] = (),
    uninitialized: Collection[str] = (),
    integer_dot: bool = False,
) -> Translation:
    """Translate a compute shader to GLSL for Vulkan 1.1, or raise `WgslError`.

    `foreign` maps a function's name to GLSL that takes its place. That text comes after everything
    but its callers, so it can use the rest of the shader. `extensions` are required on top of those
    that the translation needs. The workgroup variables in `uninitialized` are not zeroed.
    With `integer_dot`, the packed dots become instructions that need the `dot_product` feature.
    """
    analysis = Analysis(
        source, foreign=foreign, uninitialized=uninitialized, integer_dot=integer_dot
    )
    glsl = analysis.glsl(extensions)
    if "Barrier" in source or "workgroupUniformLoad" in source:
        barriers.check(analysis.functions)
    memory = analysis.memory(variable.type for variable in analysis.shared.values())
    return Translation(glsl, analysis.support.respellings.apply(source), memory)


def respell(source: str) -> str:
    """The `wgsl` of a translation alone, for which the shader may use what only wgpu runs."""
    return Analysis(source, subset=False).support.respellings.apply(source)


class Analysis(Declarations):
    """One walk over a shader, which gives every expression its type and every function its GLSL.

    With `record`, `values` keeps what was found for each expression. Without `subset`, functions
    that the entry point does not reach are passed over.
    """

    def __init__(
        self,
        source: str,
        *,
        foreign: Mapping[str, str] = MappingProxyType({}),
        uninitialized: Collection[str] = (),
        integer_dot: bool = False,
        subset: bool = True,
        record: bool = False,
    ) -> None:
        tokens = tokenize(source)
        nodes = parse(tokens)
        # The comment that opens the source is about all of it, not about its first declaration.
        self.heading: list[str] = []
        if nodes and isinstance(first := nodes[0], s.Comment):
            self.heading, nodes = first.lines, nodes[1:]
        super().__init__(nodes, set(tokens.texts), subset=subset)
        self.support.integer_dot = integer_dot
        self.values = {} if record else None
        self.foreign = foreign
        self.functions = {node.name: node for node in nodes if isinstance(node, s.Function)}
        self.signatures: dict[str, Signature] = {}
        self.walked: list[s.Function] = []
        self.texts: dict[str, str] = {}
        for node in nodes if subset else ():
            self.declare(node)
        self.entry = self.entry_point()
        for function in self.functions.values() if subset else ():
            if function is not self.entry:
                self.texts[function.name] = self.function(function)
        with located(self.entry.line):
            self.layout, threads = workgroup_size(self.entry, Expressions(self))
            body, inputs = self.body(self.entry)
            for caller in () if subset else self.walked:  # the list grows as they are reached
                for name in self.signatures[caller.name].uses:
                    if name in self.functions and name not in self.signatures:
                        self.function(self.functions[name])
            # What foreign text uses cannot be seen, so it counts as using everything.
            reached = self.in_order(self.functions if foreign else [self.entry.name])
            used = {name for function in reached for name in self.signatures[function].uses}
            self.shared = {n: v for n, v in self.workgroup.items() if n in used or foreign}
            unset = {n: v for n, v in self.shared.items() if n not in uninitialized}
            opening = [*inputs, *zeroing.in_glsl(self.support, list(unset.values()), threads)]
        self.main = ["void main() {", *(f"  {line}" for line in opening), *body, "}"]
        respellings = self.support.respellings
        respellings.entry_point(self.entry)
        if types := {name: variable.type for name, variable in unset.items()}:
            respellings.add("zero", 0, partial(zeroing.in_wgsl, self, self.entry, types))

    def glsl(self, extensions: Sequence[str]) -> str:
        declarations = self.support.declarations
        for index in self.writable_buffers if self.support.coherent else []:
            declarations[index] = declarations[index].replace("std430) ", "std430) coherent ")
        required = dict.fromkeys([*sorted(self.support.extensions), *extensions])
        sections = [
            "\n".join(["#version 450", *(f"#extension {name} : require" for name in required)]),
            "\n".join(self.heading),
            self.layout,
            *self.support.helpers,
            "\n".join(declarations),
            *(self.texts[name] for name in self.emitted(self.entry)),
            "\n".join([*self.comments[self.entry.name], *self.main]),
        ]
        return "\n\n".join(filter(None, sections)) + "\n"

    def declare(self, node: s.Node) -> None:
        if isinstance(node, s.Enable):
            for name in node.names:
                if name not in _ENABLES:
                    raise WgslError(
                        f"`{name}` cannot be enabled", "use f16 or subgroups", node.line
                    )
                self.support.extensions.update(_ENABLES[name])
        elif isinstance(node, s.Assert):
            Expressions(self).check(node)
        elif isinstance(node, s.Declaration):
            symbol = self.resolve(node.name)
            if isinstance(symbol, Signature):
                self.signatures[node.name] = symbol

    def entry_point(self) -> s.Function:
        entries = [node for node in self.functions.values() if "compute" in node.attributes]
        if len(entries) != 1:
            fix = "mark exactly one function `@compute`"
            line = entries[1].line if entries else 1
            raise WgslError(f"the shader has {len(entries)} entry points", fix, line)
        for node in self.functions.values() if self.support.subset else ():
            if "vertex" in node.attributes or "fragment" in node.attributes:
                raise WgslError("only compute shaders are supported", "remove it", node.line)
        entry = entries[0]
        if entry.result:
            raise WgslError("the entry point cannot return a value", line=entry.line)
        for name in self.foreign:
            if name not in self.functions or name == entry.name:
                fix = f"declare a stub, `fn {name}() {{}}`, and call it from the entry point"
                raise WgslError(f"there is no function `{name}` to replace with GLSL", fix, 1)
        return entry

    def function(self, node: s.Function) -> str:
        if node.name in self.foreign:
            return "\n".join([*self.comments[node.name], self.foreign[node.name]])
        with located(node.line):
            lines, parameters = self.body(node)
        signature = self.signatures[node.name]
        header = f"{signature.result.glsl} {signature.name}({', '.join(parameters)}) {{"
        return "\n".join([*self.comments[node.name], header, *lines, "}"])

    def body(self, node: s.Function) -> tuple[list[str], list[str]]:
        """A function's lines, and the declarations of its parameters."""
        self.declare(node)
        self.walked.append(node)
        signature = self.signatures[node.name]
        self.support.respellings.function(node, signature.result)
        body = Body(self, signature.result)
        parameters = []
        for field, type_ in zip(node.parameters, signature.parameters, strict=True):
            name, by_reference = body.local_name(field.name), type_.kind == "pointer"
            if "compute" in node.attributes:
                parameters.append(
                    f"{type_.declare(name)} = {builtin_input(field, type_, body).text};"
                )
            else:
                # Without `const`, glslang reads a variable only after the later arguments have run.
                parameters.append(("inout " if by_reference else "const ") + type_.declare(name))
            body.bind(field, Value(type_, name, space="function" if by_reference else ""))
            body.effects |= by_reference
        body.statements(node.body)
        signature.effects, signature.uses = body.effects, body.uses
        return body.lines, parameters

    def emitted(self, entry: s.Function) -> list[str]:
        """Callees come before callers, and foreign text as late as that allows."""
        order = self.in_order(self.functions)
        late = set(self.foreign)
        for name in order:
            uses = self.signatures[name].uses
            if entry.name in uses:
                message = f"`{name}` calls the entry point"
                raise WgslError(message, "move the shared part out", self.functions[name].line)
            if not late.isdisjoint(uses):
                late.add(name)
        order.remove(entry.name)
        return sorted(order, key=lambda name: (name in late, name not in self.foreign))

    def in_order(self, roots: Iterable[str]) -> list[str]:
        """These functions and all that they call, each after its callees."""
        done: dict[str, None] = {}
        path = {"": iter(roots)}
        while path:
            caller, callees = next(reversed(path.items()))
            name = next(callees, None)
            if name is None:
                done[path.popitem()[0]] = None
            elif name in path:
                message = f"`{name}` calls itself"
                if caller != name:
                    message += f" through `{caller}`"
                raise WgslError(message, "use a loop", self.functions[caller].line)
            elif name in self.functions and name not in done:
                path[name] = iter(self.signatures[name].uses)
        return list(done)[:-1]
