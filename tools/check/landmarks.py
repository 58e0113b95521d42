"""The sizes at which a variant is likely to go wrong, as read from its spec."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.codegen.spec.variants import workgroup_symbol

from .rules import RULE_ERRORS, Rule, rule
from .space import LEAD, Constraint, Space

_LARGEST_TILE = 8192
_ELEMENT_GROUP = 1024  # the elements that a default workgroup fills, four to a thread


class Quantity(NamedTuple):
    """A whole number that depends on the call."""

    name: str
    value: Rule
    reads: tuple[str, ...]

    def between(self, low: float, high: float = float("inf")) -> Constraint:
        def gap(env: Any) -> float:
            value: int = self.value(env)
            return max(low - value, value - high, 0)

        return Constraint(gap, self.reads)


@dataclass(frozen=True)
class Landmarks:
    tiles: list[tuple[Quantity, int]]  # what a rule divides, and by how much
    chief: list[tuple[Quantity, int]]  # those of a grid, or else the first few
    grids: list[Quantity]  # the sides of each grid
    counts: list[Quantity]  # params, such as a number of splits
    edges: list[Quantity]  # the two sides of a comparison in `when`, one less the other
    forks: list[Quantity]  # the same in any rule, as where a param picks another path
    sizes: list[Quantity]  # dimensions, named values and counting attrs
    numbers: list[int]  # what the template may step any of those by
    total: Quantity  # the elements of the first tensor that is written
    specialized: tuple[str, ...]  # the variables that choose a pipeline


def find(space: Space) -> Landmarks:
    model, op = space.subject.model, space.op

    def quantity(node: ast.expr) -> Quantity:
        return Quantity(ast.unparse(node), rule(node), space.reads_of(node))

    def varying(exprs: list[x.Expr]) -> list[Quantity]:
        return list({q.name: q for e in exprs if (q := quantity(e.node)).reads}.values())

    def gaps(exprs: list[x.Expr]) -> list[Quantity]:
        found = (
            quantity(ast.BinOp(node.left, ast.Sub(), node.comparators[0]))
            for node in _nodes(exprs)
            if isinstance(node, ast.Compare)
            if isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE)
        )
        return [gap for gap in found if gap.reads]

    def constant(node: ast.expr) -> int:
        with suppress(*RULE_ERRORS, KeyError):
            if not space.reads_of(node) and type(value := rule(node)(space.env({}))) is int:
                return value if 1 < value <= _LARGEST_TILE else 0
        return 0

    rules = [test for _, test in model.when]
    rules += [s.definition for s in model.scope.needs(rules) if s.local and s.definition]
    edges = gaps(rules)

    numbers = {4, 32, *_numbers(model.axes), *_numbers(model.signature.spec.vars)}
    grids: list[x.Expr] = []
    counts: list[x.Expr] = []
    definitions: list[x.Expr] = []
    fixing: list[str] = []
    for step in model.steps:
        space.define(step.scope)
        scope = Scope(step.scope)
        if step.workgroup:
            scope.add(workgroup_symbol(step.workgroup, flexible=False), shadow=True)
            sides = [constant(side.node) or 1 for side in step.workgroup]
            numbers |= {*sides, prod(sides)}
            fixing += [name for side in step.workgroup for name in side.names()]
        for spec in (step.model, model.model):
            fixing += [*spec.specialize, *spec.specialize_later]
        for text in step.model.grid or ():
            with suppress(BuildError):  # it reads a name that only the shader's stage has
                grids.append(scope.compile(text, model.place(*step.keys)))
        for symbol in (model.scope.symbols | step.scope.symbols).values():
            if symbol.local and symbol.definition:
                definitions.append(symbol.definition)
                if symbol.use.type == x.INT:
                    counts.append(symbol.use)
    numbers |= {constant(count.node) for count in counts}

    tiles: dict[tuple[str, int], tuple[Quantity, int]] = {}
    chief: dict[tuple[str, int], tuple[Quantity, int]] = {}
    of_grids = list(_nodes(grids))
    for node in (*of_grids, *_nodes(rules + definitions)):
        match node:
            case ast.BinOp(size, ast.FloorDiv() | ast.Mod(), by) | ast.Call(
                ast.Name("ceil_div" | "round_up"), [size, by]
            ) if (tile := constant(by)) and (divided := quantity(size)).reads:
                tiles[divided.name, tile] = divided, tile
                numbers.add(tile)
                if node in of_grids:
                    chief[divided.name, tile] = divided, tile

    written = op.outputs[0][0] if op.outputs else next(i.name for i in op.inputs if i.update)
    total = quantity(x.call("prod", x.INT, x.named(written, x.INTS)).node)
    if not all(step.model.grid for step in model.steps):
        key = total.name, _ELEMENT_GROUP
        tiles[key] = chief[key] = total, _ELEMENT_GROUP

    values = model.signature.spec.op.values
    names = [*space.dims, *(name for name in values if space.scope.symbol(name).use.type == x.INT)]
    names += [a.name for a in op.attrs if a.type == "u32" and not (a.length or a.max_length)]
    sizes = [quantity(ast.Name(name)) for name in names]
    if space.lead_rank == 6:
        sizes += [_side(LEAD, -1), _side(LEAD, 0)]
    sizes += [_side(name, -1) for name in space.variables if name.endswith((".lead", ".sizes"))]
    return Landmarks(
        tiles=list(tiles.values()),
        chief=list((chief or tiles).values())[:4],
        grids=varying(grids),
        counts=varying(counts),
        edges=edges,
        forks=list({gap.name: gap for gap in gaps(definitions)}.values()),
        sizes=[size for size in sizes if size.reads],
        numbers=sorted(n for n in numbers if 1 < n <= _LARGEST_TILE),
        total=total,
        specialized=space.reads(fixing),
    )


def _side(variable: str, axis: int) -> Quantity:
    return Quantity(f"{variable}[{axis}]", lambda env: getattr(env, variable)[axis], (variable,))


def _nodes(exprs: list[x.Expr]) -> Iterator[ast.AST]:
    """Every part of some expressions that means something alone, so none inside a loop."""
    pending: list[ast.AST] = [expr.node for expr in exprs]
    for node in pending:
        if not isinstance(node, ast.ListComp):
            yield node
            pending += ast.iter_child_nodes(node)


def _numbers(value: Any, tied: bool = False) -> Iterator[int]:
    """The whole numbers in axes. Those tied in a mapping may multiply, as threads and items do."""
    if type(value) is int:
        yield value
    elif isinstance(value, dict | list):
        items = list(value.values() if isinstance(value, dict) else value)
        for item in items:
            yield from _numbers(item, tied=True)
        whole = sorted(item for item in items if type(item) is int and item > 1)
        if tied and len(whole) > 1:
            yield whole[0] * whole[-1]
