"""WGSL to a shader's interface, with no compiler."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from shaderloom.codegen.wgsl import extensions, glsl_name
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.declarations import Declarations
from shaderloom.codegen.wgsl.errors import WgslError, located
from shaderloom.codegen.wgsl.expressions import Expressions
from shaderloom.codegen.wgsl.lexer import tokenize
from shaderloom.codegen.wgsl.parser import parse
from shaderloom.codegen.wgsl.rewrites.overrides import Rule
from shaderloom.codegen.wgsl.rewrites.parsed import Parsed
from shaderloom.codegen.wgsl.rewrites.pointers import accesses
from shaderloom.codegen.wgsl.rewrites.uniforms import Uniform, count
from shaderloom.codegen.wgsl.types import Type, round_up

from . import interface
from .interface import Interface, Member, Resource, SpecConstant


def read(shader: Parsed, uniforms: Sequence[Uniform], rules: Mapping[int, Rule]) -> Interface:
    """Of a shader that `wgsl_copy` has rewritten. Raises `WgslError` or `Unsupported`."""
    module = Declarations(shader.nodes, set(shader.editor.words))
    scope = Expressions(module)
    resources, constants, shared = [], [], list[Type]()
    block: int | None = None
    loaded, _ = accesses(shader)
    in_rules = {number for rule in rules.values() for number in rule.reads}
    for node in shader.variables:
        if node.keyword == "const":
            continue
        module.resolve(node.name)
        kind = scope.value(s.Name(node.line, node.name, [])).type
        if node.keyword == "override":
            number, default = module.overrides[glsl_name(node.name)]
            used = shader.editor.original.count(node.name) > 1 or number in in_rules
            rule = rules[number].text if number in rules else ""
            unknown = node.value is None or (number in rules and not rule)
            constants.append(
                SpecConstant(number, node.name, kind.name, used and unknown, default, rule)
            )
        elif node.space == ["workgroup"]:
            shared.append(kind)
        elif (binding := scope.number(node.attributes, "binding")) is not None:
            if group := scope.number(node.attributes, "group"):
                raise interface.other_set(node.name, group)
            if node.space == ["uniform"]:
                block = binding
            else:
                resources.append(replace(_resource(node, binding, kind), read=node.name in loaded))
    order = {number: place for place, number in enumerate(rules, 1)}
    sides = _workgroup(shader.nodes, scope)
    return Interface(
        tuple(sorted(resources, key=lambda resource: resource.binding)),
        block,
        interface.named([(u.block, member) for u in uniforms for member in _of_uniform(u)]),
        tuple(sorted(constants, key=lambda constant: order.get(constant.id, 0))),
        tuple(size for size, _ in sides),
        tuple(module.overrides[name][0] if name else None for _, name in sides),
        module.memory(shared),
        frozenset(extensions.needed(shader.source)),
    )


def block_members(source: str) -> tuple[Member, ...]:
    """Those of the uniform block, whatever else the shader may declare."""
    tokens = tokenize(source)
    nodes = parse(tokens)
    scope = Expressions(Declarations(nodes, set(tokens.texts)))
    for node in nodes:
        if isinstance(node, s.Variable) and node.space == ["uniform"]:
            return tuple(_members("", scope.value(s.Name(node.line, node.name, [])).type, 0))
    return ()


def _workgroup(nodes: list[s.Node], scope: Expressions) -> list[tuple[int, str]]:
    entries = [n for n in nodes if isinstance(n, s.Function) and "compute" in n.attributes]
    if len(entries) != 1:
        cause = f"the shader has {len(entries)} entry points"
        raise WgslError(cause, "mark one function `@compute`", entries[-1].line if entries else 0)
    with located(entries[0].line):
        sides = [scope.extent(side) for side in entries[0].attributes.get("workgroup_size", [])]
    return [*sides, *[(1, "")] * 3][:3]


def _resource(node: s.Variable, binding: int, kind: Type) -> Resource:
    if kind.kind in ("texture", "image"):
        scalar, writable = kind.element.scalar, kind.kind == "image"
        return Resource(binding, (node.name,), True, scalar, writable, kind.count, kind.format)
    scalar, *others = _scalars(kind)
    names = (node.name, *(kind.members if len(kind.members) == 1 else ()))
    return Resource(binding, names, False, "" if others else scalar, "read_write" in node.space)


def _scalars(kind: Type) -> set[str]:
    parts = [kind.inner] if kind.inner else kind.members.values()
    return {scalar for part in parts for scalar in _scalars(part)} or {kind.scalar}


def _members(name: str, kind: Type, at: int) -> Iterator[Member]:
    if kind.members:
        for inner, offset in kind.offsets.items():
            yield from _members(
                f"{name}.{inner}" if name else inner, kind.members[inner], at + offset
            )
    elif _holds_structs(kind):
        for index in range(kind.count):
            yield from _members(f"{name}.{index}", kind.element, at + index * kind.element.size)
    else:
        yield interface.member(name, kind.scalar, _offsets(kind, at), kind.kind != "scalar")


def _holds_structs(kind: Type) -> bool:
    return _holds_structs(kind.inner) if kind.inner else bool(kind.members)


def _offsets(kind: Type, at: int) -> list[int]:
    if kind.inner is None:
        return [at]
    stride = round_up(kind.inner.size, kind.inner.align)
    return [offset for i in range(kind.count) for offset in _offsets(kind.inner, at + i * stride)]


def _of_uniform(uniform: Uniform) -> Iterator[Member]:
    if uniform.in_words:
        return _in_words(uniform.name, uniform.type, uniform.offset)
    return _members(uniform.name, uniform.type, uniform.offset)


def _in_words(name: str, kind: Type, at: int) -> Iterator[Member]:
    if _holds_structs(kind):
        parts = kind.members or {str(index): kind.element for index in range(kind.count)}
        for inner, part in parts.items():
            yield from _in_words(f"{name}.{inner}", part, at)
            at += 4 * count(part)
    else:
        scalar = "f32" if kind.scalar == "f16" else kind.scalar
        yield interface.member(name, scalar, range(at, at + 4 * count(kind), 4), bool(kind.inner))
