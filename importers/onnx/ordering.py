"""The order in which nodes run, which sets how many tensors are alive at once."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from shaderloom.runtime.errors import Error

from .model import Model, Node

#: The most readers of one node that run side by side, as Q, K and V do.
_WIDEST_FORK = 4
_SHAPE_ARITHMETIC = {
    *("Add", "Cast", "Concat", "Div", "Equal", "Gather", "Mul", "Reshape", "Slice", "Squeeze"),
    *("Sub", "Unsqueeze", "Where"),
}


def sort_topologically(model: Model) -> Model:
    """Put each node after those that it reads. Converters do not always leave them so."""
    try:
        return replace(model, nodes=list(TopologicalSorter(_producers(model)).static_order()))
    except CycleError as error:
        circle = " -> ".join(f"`{node.label}`" for node in error.args[1])
        raise Error(f"{model.label}: its nodes read each other in a circle: {circle}") from None


def schedule(model: Model) -> Model:
    """Run the branches of a narrow fork side by side, and those of a wide one in turn.

    Dispatches that are side by side share barriers, and branches that run in turn share memory.
    The model must be sorted.
    """
    producers = _producers(model)
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node, sources in producers.items():
        for source in sources:
            readers[source].append(node)
    shapes, roots = _shape_nodes(model, producers), [n for n in model.nodes if not readers[n]]
    waiting = {node: len(sources) for node, sources in producers.items()}
    done: dict[Node, None] = {}
    first = (node for node in model.nodes if node in shapes and not producers[node])
    for start in (*first, *_depth_first(roots, producers)):
        queue = deque([start])
        while queue:
            if (node := queue.popleft()) in done:
                continue
            done[node] = None
            for reader in readers[node]:
                waiting[reader] -= 1
            ready = [reader for reader in readers[node] if not waiting[reader]]
            branches = [reader for reader in ready if reader not in shapes]
            queue.extendleft(reader for reader in ready if reader in shapes)
            if len(branches) <= _WIDEST_FORK:
                queue.extend(branches)
    return replace(model, nodes=list(done))


def _shape_nodes(model: Model, producers: Mapping[Node, list[Node]]) -> set[Node]:
    """The nodes that work on shapes alone. They take no memory, and so never wait."""
    fed = {port.name for port in model.inputs}
    shapes: set[Node] = set()
    for node, sources in producers.items():
        follows = sources and shapes.issuperset(sources) and fed.isdisjoint(node.inputs)
        if node.op in ("Shape", "Size") or (follows and node.op in _SHAPE_ARITHMETIC):
            shapes.add(node)
    return shapes


def _producers(model: Model) -> dict[Node, list[Node]]:
    """For each node, the distinct nodes that compute its inputs."""
    by_output = {name: node for node in model.nodes for name in node.outputs if name}
    return {
        node: list(dict.fromkeys(by_output[name] for name in node.inputs if name in by_output))
        for node in model.nodes
    }


def _depth_first(roots: Sequence[Node], producers: Mapping[Node, list[Node]]) -> Iterator[Node]:
    """Each node after its producers, of which the one with the longest history comes first."""
    depths: dict[Node, int] = {}
    for node, sources in producers.items():
        depths[node] = 1 + max((depths[source] for source in sources), default=0)
    entered: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in entered:
            entered.add(node)
            stack.append((node, True))
            sources = sorted(producers[node], key=depths.__getitem__, reverse=True)
            stack += [(source, False) for source in reversed(sources)]
