"""The shape of a prepacked input, as an expression of the kernel that reads it.

The op that prepacks has a rule for its output's shape, in its own names. Those names are defined
again in the kernel's scope, under a prefix, from the input and the attrs that the kernel passes.
"""

import ast
import copy
from dataclasses import replace

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Place, Problem, fail
from shaderloom.codegen.expressions import Expr

from . import signatures
from .scopes import Scope
from .signatures import Signature
from .variants import Variant


def define_shape(variant: Variant, operand: str, scope: Scope) -> str:
    """Add the shape of `operand` after prepacking to `scope`, and give the name that it has."""
    op, attrs = variant.prepack[operand]
    place = variant.place("kernels", variant.kernel, "prepack", operand)
    problems: list[Problem] = []
    packer = signatures.analyse(variant.signature.spec.packers[op], problems)
    if problems:
        raise BuildError(*problems)
    if len(packer.spec.op.inputs) != 1 or not packer.spec.op.outputs:
        raise fail(place, f"`{op}` cannot prepack", "name an op with one input and an output")
    output = packer.scope.symbol(next(iter(packer.spec.op.outputs))).use
    names: dict[str, str] = {}
    for symbol in packer.scope.needs([output]):
        if symbol.name == "device":
            continue
        own = "_lead" if symbol.name == "..." else symbol.name
        names[own] = name = f"prepack_{operand}_{len(names)}"
        if symbol.definition:
            value = replace(symbol.definition, node=_renamed(symbol.definition.node, names))
        elif own in packer.spec.op.attrs:
            value = _attr(packer, own, attrs.get(own), place)
        else:
            value = scope.compile(_from_input(packer, own, operand), place)
        # Even a constant keeps its name, as the renamed rules read it by that.
        scope.add(replace(scope.derived(name, place, value), use=x.named(name, value.type)))
    return name


def _from_input(packer: Signature, name: str, operand: str) -> str:
    """An expression for the packer's input, for its leading dimensions, or for a named one."""
    ((source, dims),) = packer.dims.items()
    if name == source:
        return f"{operand}.shape"
    if name == "_lead":
        return f"{operand}.shape[:{operand}.rank - {len(dims)}]"
    return f"{operand}.shape[{dims.index(name) - len(dims)}]"


def _attr(packer: Signature, name: str, given: Expr | None, place: Place) -> Expr:
    """An attr as the packer's rules read it: with its default, and a short list repeated."""
    attr = packer.spec.op.attrs[name]
    if given is None and attr.default is None:
        raise fail(place, f"`{packer.spec.name}` needs the attr `{name}`", "add it to `attrs`")
    value = x.constant(attr.default) if given is None else given
    if not attr.capacity:
        return value
    text = "given" if x.fits(value.type, "list") else "[given]"
    if attr.length:
        text = f"[{text}[i % len({text})] for i in range({attr.length})]"
    return x.compile_text(text, place, lambda *_: value)


def _renamed(tree: ast.expr, names: dict[str, str]) -> ast.expr:
    # A deep copy keeps shared nodes shared, so each is visited once.
    tree = copy.deepcopy(tree)
    nodes = set(ast.walk(tree))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes - functions:
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree
