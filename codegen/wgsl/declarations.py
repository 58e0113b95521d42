"""Module-scope declarations. WGSL has them in any order, so each is translated on first use."""

from collections.abc import Iterable
from typing import Any

from shaderloom.codegen import workgroup_memory
from shaderloom.codegen.workgroup_memory import Size, WorkgroupMemory

from . import syntax as s
from . import types as t
from .constructors import zero
from .errors import WgslError, located
from .expressions import Expressions, Signature, Symbol, named_constant
from .names import glsl_name
from .support import Support
from .types import Type
from .values import Value, constant

_MAX_CONSTANT_ID = 2046  # glslang's limit


class Declarations:
    def __init__(self, nodes: list[s.Node], words: set[str], *, subset: bool = True) -> None:
        self.support = Support(subset=subset)
        self.values: dict[int, Value] | None = None
        self.words = words
        self.declared: dict[str, s.Declaration] = {}
        self.comments: dict[str, list[str]] = {}
        self.overrides: dict[str, tuple[int, Any]] = {}
        self.workgroup: dict[str, Value] = {}
        self.writable_buffers: list[int] = []  # indices into the support's declarations
        self._symbols: dict[str, Symbol] = {}
        self._started: set[str] = set()
        self.spellings: set[str] = set()
        comment: list[str] = []
        for node in nodes:
            if isinstance(node, s.Comment):
                comment += node.lines
            elif isinstance(node, s.Declaration):
                if node.name in self.declared:
                    raise WgslError(f"`{node.name}` is already declared", "rename one", node.line)
                self.declared[node.name] = node
                self.comments[node.name], comment = comment, []
                _claim(self.spellings, node)

    def resolve(self, name: str) -> Symbol | None:
        if symbol := self._symbols.get(name):
            return symbol
        node = self.declared.get(name)
        if node is None:
            return None
        with located(node.line):
            if name in self._started:
                raise WgslError(f"`{name}` is defined in terms of itself", "break the cycle")
            self._started.add(name)
            symbol, text = self._translate(node, Expressions(self))
        if text:
            self.support.declarations.append("\n".join([*self.comments[name], text]))
        self._symbols[name] = symbol
        return symbol

    def length(self, type_: Type) -> str:
        """WGSL for the number of items in a vector, a matrix or an array of fixed size."""
        if not type_.overridden:
            return f"{type_.count}u"
        return next(f"u32({name})" for name in self.declared if glsl_name(name) == type_.override)

    def memory(self, variables: Iterable[Type]) -> WorkgroupMemory:
        """What workgroup variables of these types take."""
        sizes: list[Size] = []
        lengths = []
        for type_ in variables:
            if type_.overridden:
                number = self.overrides[type_.override][0]
                lengths.append(workgroup_memory.constant(number, type_.count))
                sizes.append(workgroup_memory.array(lengths[-1], type_.size // type_.count))
            else:
                sizes.append(type_.size)
        return WorkgroupMemory.of(sizes, lengths)

    def _translate(self, node: s.Declaration, scope: Expressions) -> tuple[Symbol, str]:
        if isinstance(node, s.Alias):
            return scope.type(node.type), ""
        if isinstance(node, s.Struct):
            return _struct(node, scope)
        if isinstance(node, s.Function):
            return _signature(node, scope), ""
        assert isinstance(node, s.Variable)
        name, value = glsl_name(node.name), scope.initial(node)
        if any(isinstance(self._symbols.get(used), Signature) for used in scope.uses):
            raise WgslError(f"`{node.name}` cannot call a function", "work it out in a function")
        type_ = value.type if value else scope.type(node.type or node)
        if node.keyword == "override":
            return self._override(node, type_, value or zero(self.support, type_), scope)
        if node.keyword == "const" and value:
            return named_constant(name, value)
        space = node.space[0] if node.space else ""
        if space == "private":
            value = value or zero(self.support, type_)
            return Value(type_, name, space=space), f"{type_.declare(name)} = {value.text};"
        if value:
            raise WgslError(f"`{node.name}` cannot have an initial value", "use `var<private>`")
        if space == "workgroup":
            if not type_.size:
                raise WgslError(f"workgroup memory cannot hold {type_}", "give it a fixed size")
            self.workgroup[node.name] = Value(type_, name, space=space)
            return self.workgroup[node.name], f"shared {type_.declare(name)};"
        return self._resource(node, type_, scope)

    def _override(
        self, node: s.Variable, type_: Type, default: Value, scope: Expressions
    ) -> tuple[Value, str]:
        name, id_ = glsl_name(node.name), scope.number(node.attributes, "id")
        if id_ is None or id_ > _MAX_CONSTANT_ID or id_ in dict(self.overrides.values()):
            fix = f"give it an `@id(N)` of its own, from 0 to {_MAX_CONSTANT_ID}"
            raise WgslError(f"override `{node.name}` has no usable id", fix)
        if type_.kind != "scalar" or default.data is None:
            fix = "work out derived values in a function"
            raise WgslError("an override must be a scalar with a constant default", fix)
        self.overrides[name] = id_, default.data
        declaration = f"const {type_.declare(name)} = {constant(type_, default.data).text};"
        return Value(type_, name), f"layout(constant_id = {id_}) {declaration}"

    def _resource(self, node: s.Variable, type_: Type, scope: Expressions) -> tuple[Value, str]:
        name, space = glsl_name(node.name), ", ".join(node.space)
        is_texture = type_.kind in ("texture", "image")
        allowed = (
            [""] if is_texture else ["uniform", "storage", "storage, read", "storage, read_write"]
        )
        if space not in allowed:
            fix = "use storage, uniform, workgroup or private; a texture takes none"
            raise WgslError(f"`{node.name}` has no valid address space", fix)
        group, binding = (scope.number(node.attributes, key) for key in ("group", "binding"))
        if group is None or binding is None:
            raise WgslError(f"`{node.name}` is not bound", "add `@group(0) @binding(N)`")
        place = f"set = {group}, binding = {binding}"
        if type_.kind == "image":
            layout = f"layout({place}, {type_.format}) writeonly"
            return Value(type_, name), f"{layout} uniform {type_.declare(name)};"
        if type_.kind == "texture":
            self.support.extensions.add("GL_EXT_samplerless_texture_functions")
            return Value(type_, name), f"layout({place}) uniform {type_.declare(name)};"
        _check_layout(type_, space == "uniform", set())
        if type_.members and not type_.size:  # only a block can end in a runtime-sized array
            block = f"{self.support.fresh('block')} {_members(type_)} {name};"
        else:
            block = f"{self.support.fresh('block')} {{ {type_.declare(name)}; }};"
        if space == "uniform":
            return Value(type_, name, space="read"), f"layout({place}, std140) uniform {block}"
        if space != "storage, read_write":
            return Value(
                type_, name, space="read"
            ), f"layout({place}, std430) readonly buffer {block}"
        self.writable_buffers.append(len(self.support.declarations))
        return Value(type_, name, space="storage"), f"layout({place}, std430) buffer {block}"


def _claim(taken: set[str], node: s.Declaration) -> None:
    """Hand-written GLSL relies on these names, so a clash is refused rather than renamed."""
    name = glsl_name(node.name)
    if name in taken:
        message = f"`{node.name}` and another name here are both `{name}` in GLSL"
        raise WgslError(message, "rename one of them", node.line)
    taken.add(name)


def _members(type_: Type) -> str:
    lines = [f"  {member.declare(glsl_name(name))};" for name, member in type_.members.items()]
    return "\n".join(["{", *lines, "}"])


def _struct(node: s.Struct, scope: Expressions) -> tuple[Type, str]:
    if not node.fields:
        raise WgslError(f"struct `{node.name}` is empty", "give it a member")
    members: dict[str, Type] = {}
    taken: set[str] = set()
    for field in node.fields:
        with located(field.line):
            _claim(taken, field)
            type_ = members[field.name] = scope.type(field.type)
            open_ended = field is node.fields[-1] and not type_.count
            if type_.overridden or not (type_.size or open_ended):
                raise WgslError(f"this member cannot be {type_}", "use a type of fixed size")
            for key, natural in (("align", type_.align), ("size", type_.size)):
                if (
                    scope.number(field.attributes, key) not in (None, natural)
                    and scope.support.subset
                ):
                    fix = "remove it, and pad with members of your own"
                    raise WgslError(f"`@{key}` changes the layout, which GLSL cannot follow", fix)
    type_ = t.struct(node.name, glsl_name(node.name), members)
    return type_, f"struct {type_.base} {_members(type_)};" if type_.size else ""


def _signature(node: s.Function, scope: Expressions) -> Signature:
    parameters = [scope.type(parameter.type) for parameter in node.parameters]
    result = scope.type(node.result) if node.result else t.VOID
    passed = [type_.element if type_.kind == "pointer" else type_ for type_ in parameters]
    for type_ in [*passed, result]:
        if type_ is not t.VOID and (not type_.size or type_.overridden):
            fix = "use the module-scope variable directly"
            raise WgslError(f"a function cannot take or return {type_}", fix)
    return Signature(glsl_name(node.name), parameters, result)


def _check_layout(type_: Type, uniform: bool, seen: set[str]) -> None:
    """std430 is WGSL's layout. std140 rounds arrays, columns and inner structs up to 16 bytes."""
    if type_.name in seen:
        return
    if type_.scalar == "bool" or type_.kind == "pointer" or type_.overridden:
        raise WgslError(
            f"a buffer cannot hold {type_}", "use numbers, in arrays of constant length"
        )
    padded = type_.kind in ("array", "matrix") or (type_.kind == "struct" and bool(seen))
    if uniform and ((padded and type_.align != 16) or not type_.size):
        fix = "use scalars, vectors and `array<vec4<T>, N>` with a 32-bit T"
        raise WgslError(f"{type_} would be laid out differently in a GLSL uniform", fix)
    seen.add(type_.name)
    parts = [type_.element] if type_.kind == "array" else list(type_.members.values())
    if len(parts) > 1 and parts[1].align == 16:  # so the first is padded alike in both
        parts[:1] = parts[0].members.values() or parts[:1]
    for part in parts:
        _check_layout(part, uniform, seen)
