"""Choosing a layout for every node, so that few elements are converted.

A node keeps to a texture that it is given. Otherwise it takes its op's `prefer`, or the one buffer
layout that it has variants for. The rest can take either, and those that feed each other form a
region, which takes the layout that costs fewer conversions at its edge.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod

from ..layouts import BUFFERS, LAYOUTS, TEXTURES, same_bytes
from ..operands import flat
from ..registry_v1 import Shape, Variant
from .nodes import Node, Value

#: A layout, or the node whose region will decide it.
Side = str | Node


def assign(
    nodes: Sequence[Node],
    sources: Mapping[Value, str],
    outputs: Iterable[Value],
    offered: Callable[[Node], Mapping[str, Variant]],
    shape_of: Callable[[Value], Shape],
) -> dict[Node, str]:
    """The layout to try first for each call. `sources` has those of the values no node computes."""
    made: dict[Value, Side] = dict(sources)
    wanted: dict[Value, list[Side]] = defaultdict(list)
    chosen: dict[Node, str] = {}
    regions: dict[Node, Node] = {}
    for node in nodes:
        if node.kind != "call":
            made[node.outputs[0]] = layout = node.outputs[0]._pinned or "row_major"
            wanted[flat(node.inputs)[0]].append(layout)
            continue
        offers = offered(node)
        if fixed := _fixed(node, offers, made, shape_of):
            chosen[node] = fixed
        else:
            regions[node] = node
        # An operand that is channels_last in such a variant is one that follows the region.
        variant = offers.get(fixed or "channels_last")
        sides: dict[str, Side] = defaultdict(lambda: "row_major")
        for name, layout in variant.layouts.items() if variant else ():
            sides[name] = node if not fixed and layout == "channels_last" else layout
        for operand, given in zip(node.op.inputs, node.inputs, strict=True):
            for value in flat([given]):
                wanted[value].append(sides[operand.name])
        for (name, _), value in zip(node.op.outputs, node.outputs, strict=True):
            made[value] = sides[name]
    for value in outputs:
        wanted[value].append(value._pinned or "row_major")
    edges = [
        (made[value], sides, prod(shape))
        for value, sides in wanted.items()
        if not value._constant and not same_bytes(shape := shape_of(value), *BUFFERS)
    ]
    return chosen | _settle(regions, edges)


def _fixed(
    node: Node,
    offers: Mapping[str, Variant],
    made: Mapping[Value, Side],
    shape_of: Callable[[Value], Shape],
) -> str | None:
    """The node's layout, unless it is as happy in either buffer."""
    textures = [value for value in flat(node.inputs) if made[value] in TEXTURES]
    textures.sort(key=lambda value: -prod(shape_of(value)))
    for layout in (*(made[value] for value in (*node.updated, *textures)), node.op.prefer):
        if isinstance(layout, str) and layout in offers:
            return layout
    if all(layout in offers for layout in BUFFERS):
        return None
    return next((layout for layout in LAYOUTS if layout in offers), "row_major")


def _settle(
    regions: dict[Node, Node], edges: Sequence[tuple[Side, list[Side], int]]
) -> dict[Node, str]:
    """Each edge is a value: where it is made, where it is wanted, and its size."""

    def root(node: Node) -> Node:
        while regions[node] is not node:
            regions[node] = regions[regions[node]]
            node = regions[node]
        return node

    for maker, sides, _ in edges:
        members = [side for side in (maker, *sides) if isinstance(side, Node)]
        for member in members[1:] if isinstance(maker, Node) else ():
            regions[root(member)] = root(members[0])
    costs: dict[tuple[Node, str], float] = defaultdict(float)
    for maker, sides, size in edges:
        there = {side for side in (maker, *sides) if isinstance(side, str)}
        for layout in BUFFERS:
            if isinstance(maker, Node):
                costs[root(maker), layout] += size * len(there - {layout})
            elif layout not in there:
                for region in {root(side) for side in sides if isinstance(side, Node)}:
                    costs[region, layout] += size + 0.5  # in a tie, stay as the inputs are
    return {node: min(BUFFERS, key=lambda layout: costs[root(node), layout]) for node in regions}
