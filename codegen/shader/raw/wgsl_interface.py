"""WGSL to a shader's interface, with no compiler."""

from collections.abc import Iterator

from shaderloom.codegen.wgsl import extensions, glsl_name
from shaderloom.codegen.wgsl import syntax as s
from shaderloom.codegen.wgsl.declarations import Declarations
from shaderloom.codegen.wgsl.errors import WgslError, located
from shaderloom.codegen.wgsl.expressions import Expressions
from shaderloom.codegen.wgsl.lexer import tokenize
from shaderloom.codegen.wgsl.parser import parse
from shaderloom.codegen.wgsl.types import Type, round_up

from . import interface
from .interface import Interface, Member, Resource, SpecConstant


def read(source: str) -> Interface:
    """Raises `WgslError` or `Unsupported`."""
    tokens = tokenize(source)
    nodes = parse(tokens)
    module = Declarations(nodes, set(tokens.texts))
    scope = Expressions(module)
    resources, constants, shared = [], [], 0
    block: int | None = None
    members: tuple[Member, ...] = ()
    for node in nodes:
        if not isinstance(node, s.Variable) or node.keyword == "const":
            continue
        module.resolve(node.name)
        kind = scope.value(s.Name(node.line, node.name, [])).type
        if node.keyword == "override":
            number = module.overrides[glsl_name(node.name)][0]
            needs_value = node.value is None and tokens.texts.count(node.name) > 1
            constants.append(SpecConstant(number, node.name, kind.name, needs_value))
        elif node.space == ["workgroup"]:
            shared += round_up(kind.size, 16)
        elif (binding := scope.number(node.attributes, "binding")) is not None:
            if group := scope.number(node.attributes, "group"):
                raise interface.other_set(node.name, group)
            if node.space != ["uniform"]:
                resources.append(_resource(node, binding, kind))
            elif block is not None:
                raise interface.second_block(node.name)
            else:
                block, members = (
                    binding,
                    tuple(_members("" if kind.members else node.name, kind, 0)),
                )
    sides = _workgroup(nodes, scope)
    return Interface(
        tuple(sorted(resources, key=lambda resource: resource.binding)),
        block,
        members,
        tuple(constants),
        tuple(size for size, _ in sides),
        tuple(module.overrides[name][0] if name else None for _, name in sides),
        shared,
        frozenset(extensions.needed(source)),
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
    elif kind.element.members:
        for index in range(kind.count):
            yield from _members(f"{name}.{index}", kind.element, at + index * kind.element.size)
    else:
        yield interface.member(name, kind.scalar, _offsets(kind, at), kind.kind != "scalar")


def _offsets(kind: Type, at: int) -> list[int]:
    if kind.inner is None:
        return [at]
    stride = round_up(kind.inner.size, kind.inner.align)
    return [offset for i in range(kind.count) for offset in _offsets(kind.inner, at + i * stride)]
