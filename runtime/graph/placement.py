"""Choosing a layout for every node, so that few elements are converted.

A node keeps to a texture that it is given. Otherwise it takes its op's `prefer`, or the one buffer
layout that it has variants for. The rest are free to take any. They start as eager calls would,
in the layout of their inputs. Then whole regions of them, and last single ones, switch wherever
that converts less. Nodes that only move elements have no layout: what reads their result is weighed
against what made their source, so a permute may undo a difference of layout, or make one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.views import View, compose, is_dense, of_layout, stored
from shaderloom.runtime.formats import BUFFERS, LAYOUTS, TEXTURES, same_bytes
from shaderloom.runtime.registry_v1 import Shape, Variant

from .nodes import Node, Value

#: A layout, or the free node whose layout it is.
Side = str | Node
#: The buffer layouts that store the axes in another order than row_major.
_PERMUTED = tuple(name for name in BUFFERS if LAYOUTS[name].permuted)
#: What it costs, for each element, to read a value through a view, and to convert it.
_STRIDED, _CONVERTED = 1, 2
#: The cost of reading a value in one layout that was made in another, where it is no conversion.
_Costs = Mapping[tuple[str, str], int]
_AS_MADE: _Costs = {(layout, layout): 0 for layout in LAYOUTS}


class _Edge(NamedTuple):
    """A value whose layout matters. It costs once for each layout that it is wanted in."""

    sides: list[Side]  # where it is made, then wherever it is wanted
    size: int
    costs: _Costs


def assign(
    nodes: Sequence[Node],
    sources: Mapping[Value, str],
    outputs: Iterable[Value],
    offered: Callable[[Node], Mapping[str, Variant]],
    shape_of: Callable[[Value], Shape],
    picks: Callable[[Node], View | None],
) -> dict[Node, str]:
    """The layout to try first for each call. `sources` has those of the values no node computes.

    `picks` gives the view that a node takes of its input, if it does nothing else.
    """
    sides: dict[Value, list[Side]] = {value: [layout] for value, layout in sources.items()}
    fixed: dict[Node, str] = {}
    free: dict[Node, str] = {}
    views: dict[Value, list[View | None]] = {}  # for each buffer layout that its source may have
    costs: dict[Value, _Costs] = {}

    def made_in(value: Value) -> str:
        made = side if isinstance(side := sides[value][0], str) else free[side]
        if value not in costs:
            return made
        return min(BUFFERS, key=lambda layout: costs[value].get((made, layout), _CONVERTED))

    for node in nodes:
        if (picked := picks(node)) is not None:
            (source,), (value,) = flat(node.inputs), node.outputs
            own = views.get(source) or [of_layout(shape_of(source), each) for each in BUFFERS]
            moved = [compose(view, picked) for view in own]
            if moved[0] is None:  # it moves a copy of its source
                sides[source].append("row_major")
                sides[value], moved = ["row_major"], [picked] * len(BUFFERS)
            else:
                sides[value] = sides[source][:1]
            views[value], costs[value] = moved, _costs(moved, shape_of(value))
            continue
        if node.kind != "call":
            layout = node.outputs[0]._pinned or "row_major"
            sides[flat(node.inputs)[0]].append(layout)
            sides[node.outputs[0]] = [layout]
            continue
        offers = offered(node)
        largest_first = sorted(flat(node.inputs), key=lambda value: -prod(shape_of(value)))
        given = [made_in(value) for value in largest_first]
        if choice := _fixed([*map(made_in, node.updated)], given, node.op.prefer, offers):
            fixed[node] = choice
        else:
            free[node] = next((layout for layout in given if layout in _PERMUTED), "row_major")
        # The operands that follow a free node are those that a permuted variant of it permutes.
        variant = offers.get(choice or _PERMUTED[0])
        wants: dict[str, Side] = defaultdict(lambda: "row_major")
        for name, layout in variant.layouts.items() if variant else ():
            wants[name] = node if not choice and layout in _PERMUTED else layout
        for operand, values in zip(node.op.inputs, node.inputs, strict=True):
            for value in flat([values]):
                sides[value].append(wants[operand.name])
        for (name, _), value in zip(node.op.outputs, node.outputs, strict=True):
            sides[value] = [wants[name]]
    for value in outputs:
        sides[value].append(value._pinned or "row_major")
    edges = [
        _Edge(sides[value], prod(shape_of(value)), costs.get(value, _AS_MADE))
        for value in sides
        if not value._constant and _matters(shape_of(value), costs.get(value))
    ]
    _improve(free, edges)
    return fixed | free


def _costs(views: Sequence[View | None], shape: Shape) -> _Costs:
    costs = {}
    for made, view in zip(BUFFERS, views, strict=True):
        for wanted in BUFFERS:
            if (walked := stored(view, shape, wanted)) and is_dense(walked):
                costs[made, wanted] = 0
            elif walked and walked.stretch >= 4:
                costs[made, wanted] = _STRIDED
    return costs


def _matters(shape: Shape, costs: _Costs | None) -> bool:
    if costs is None:
        return not same_bytes(shape, *BUFFERS)
    return len({costs.get((made, wanted)) for made in BUFFERS for wanted in BUFFERS}) > 1


def _fixed(
    updated: list[str], given: list[str], prefer: str | None, offers: Mapping[str, Variant]
) -> str | None:
    """A node's layout, unless it is free."""
    for layout in (*updated, *(layout for layout in given if layout in TEXTURES), prefer):
        if layout in offers:
            return layout
    if all(layout in offers for layout in BUFFERS):
        return None
    return next((layout for layout in LAYOUTS if layout in offers), "row_major")


def _improve(free: dict[Node, str], edges: Sequence[_Edge]) -> None:
    def layout_of(side: Side) -> str:
        return side if isinstance(side, str) else free[side]

    counts = [Counter(map(layout_of, edge.sides[1:])) for edge in edges]
    touches: dict[Node, set[int]] = defaultdict(set)
    reads: dict[Node, list[int]] = defaultdict(list)
    for index, edge in enumerate(edges):
        for place, side in enumerate(edge.sides):
            if isinstance(side, Node):
                touches[side].add(index)
                if place:
                    reads[side].append(index)

    def cost(index: int) -> int:
        sides, size, costs = edges[index]
        made, wanted = layout_of(sides[0]), counts[index].items()
        return size * sum(costs.get((made, layout), _CONVERTED) for layout, n in wanted if n)

    def move(layouts: Mapping[Node, str]) -> int:
        """Switch some nodes, and give how much more the conversions cost."""
        change = 0
        for node, layout in layouts.items():
            change -= sum(map(cost, touches[node]))
            for index in reads[node]:
                counts[index][free[node]] -= 1
                counts[index][layout] += 1
            free[node] = layout
            change += sum(map(cost, touches[node]))
        return change

    chained = [edge for edge in edges if isinstance(edge.sides[0], Node)]
    for region in (*_regions(free, edges), *_regions(free, chained), *_regions(free, ())):
        for layout in BUFFERS:
            before = {node: free[node] for node in region if free[node] != layout}
            if move(dict.fromkeys(before, layout)) >= 0:
                move(before)
    for node in free:
        if not touches[node]:  # all buffer layouts are the same bytes to it
            free[node] = "row_major"


def _regions(nodes: Iterable[Node], edges: Iterable[_Edge]) -> Iterable[list[Node]]:
    """The sets of free nodes that these edges connect."""
    parents = {node: node for node in nodes}

    def root(node: Node) -> Node:
        while parents[node] is not node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for edge in edges:
        members = [side for side in edge.sides if isinstance(side, Node)]
        for member in members[1:]:
            parents[root(member)] = root(members[0])
    regions: dict[Node, list[Node]] = defaultdict(list)
    for node in parents:
        regions[root(node)].append(node)
    return regions.values()
