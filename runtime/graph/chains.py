"""Making one dispatch of connected elementwise calls, or none where a neighbour can run them.

A chain is a call and those before it whose results nothing else reads. It becomes a program, which
the op that feeds it runs on its results, or the op that reads it runs on its loads. Failing both,
the `chain` op runs it.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import prod

from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.formats import DTYPES
from shaderloom.runtime.registry_v1 import Library, Op, Program, Shape

from .assembly import Assembled, Assembler
from .nodes import Node, Operand, Value

#: Tells if a test holds of some shapes now. If it does, the plan serves only shapes where it does.
Assume = Callable[..., bool]

#: The bytes that a chain may keep alive beyond what its calls would, one by one.
_MOST_WAITING = 2**24
_FORMATS = {name: number for number, name in enumerate(DTYPES)}


def fuse_chains(
    nodes: Sequence[Node], outputs: Iterable[Value], dispatcher: Dispatcher, assume: Assume
) -> list[Node]:
    """A fused node takes the place of its last call, where all of its operands exist."""
    return _Chains(nodes, outputs, dispatcher, assume).fuse()


class _Chains:
    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[Value],
        dispatcher: Dispatcher,
        assume: Assume,
    ) -> None:
        self._nodes, self._dispatcher, self._assume = nodes, dispatcher, assume
        self._assembler = Assembler(dispatcher)
        self._makers = {value: index for index, node in enumerate(nodes) for value in node.outputs}
        self._readers: dict[Value, set[int]] = defaultdict(set)
        for index, node in enumerate(nodes):
            for value in flat(node.inputs):
                self._readers[value].add(index)
        for value in outputs:
            self._readers[value].add(len(nodes))

    def fuse(self) -> list[Node]:
        done: list[Node | None] = list(self._nodes)
        for last in reversed(range(len(done))):
            if not (node := done[last]) or not self._assembler.takes(node):
                continue
            members, fused = self._grow(last)
            if hosted := self._in_producer(members, fused) or self._in_consumer(last, fused, done):
                host, fused = hosted
                members.add(host)
            for index in members:
                done[index] = None
            done[max(members)] = fused
        return [node for node in done if node]

    def _grow(self, last: int) -> tuple[set[int], Node]:
        """The longest chain that ends with a node, and one node for it."""
        nodes = self._nodes
        members, fused = {last}, nodes[last]
        # The latest come first, so that all of a node's readers have had their turn before it.
        pending = [-index for index in self._feeding([last])]
        heapq.heapify(pending)
        while pending:
            index = -heapq.heappop(pending)
            if index in members or not self._assembler.takes(nodes[index]):
                continue
            if not self._feeds_only(index, members):
                continue
            grown = {index, *members}
            if (longer := self._chain(grown)) and self._holds_little(grown):
                members.add(index)
                fused = longer
                for earlier in self._feeding([index]):
                    heapq.heappush(pending, -earlier)
        return members, fused

    def _feeding(self, members: Iterable[int]) -> set[int]:
        inputs = (value for index in members for value in flat(self._nodes[index].inputs))
        return {self._makers[value] for value in inputs if value in self._makers}

    def _feeds_only(self, index: int, members: set[int]) -> bool:
        """Whether a node can move to where a chain ends. Past an update, it would see new state."""
        node = self._nodes[index]
        readers = self._readers[node.outputs[0]]
        return readers <= members and node.era == self._nodes[max(members)].era

    def _holds_little(self, members: set[int]) -> bool:
        """Whether a chain may wait for all its operands, as a sum does for its branches.

        Call by call, an early operand would be freed before a later one is computed.
        """
        inputs = (value for index in sorted(members) for value in flat(self._nodes[index].inputs))
        owned = [
            value
            for value in dict.fromkeys(inputs)
            if self._fills_memory(value, members) and self._readers[value] <= members
        ]
        latest = max((self._makers[value] for value in owned), default=0)
        waiting = [value for value in owned if max(self._readers[value]) < latest]
        if len(waiting) < 2:
            return True
        widths = tuple(DTYPES[value.dtype].nbytes for value in waiting)
        return self._assume(_few_bytes, tuple(value.shape for value in waiting), widths)

    def _fills_memory(self, value: Value, members: set[int]) -> bool:
        """Whether a call outside a chain computes it, at each run."""
        index = self._makers.get(value)
        if index is None or index in members or value._constant:
            return False
        return self._nodes[index].op.moves is None

    def _chain(self, members: set[int]) -> Node | None:
        """One call of the `chain` op for some nodes, if it can do them all."""
        parts, builtin = tuple(self._nodes[i] for i in sorted(members)), self._dispatcher.builtin
        library = next((part.library for part in parts if part.library is not builtin), builtin)
        if library.chain is None:
            return None
        op = self._dispatcher.op(library, library.chain)
        assembled = self._assemble(parts, library, op, None)
        if not assembled or not 0 < len(assembled.tensors) < self._dispatcher.device.max_bindings:
            return None
        op, tensors, to = op.with_program, assembled.tensors, parts[-1].outputs[0].dtype
        spare = len(op.inputs) - len(tensors)
        formats = (*(_FORMATS[value.dtype] for value in tensors), *[0] * spare)
        dtypes = {operand.dtype: v.dtype for operand, v in zip(op.inputs, tensors, strict=False)}
        return replace(
            parts[-1],
            library=library,
            op=op,
            inputs=[*tensors, *[None] * spare],
            attrs=(to, formats, assembled.steps, assembled.scalars, False),
            dtypes={"to": to} | dtypes,
            parts=parts,
        )

    def _assemble(
        self, parts: Sequence[Node], library: Library, op: Op, own: Value | None
    ) -> Assembled | None:
        return self._assembler.assemble(parts, library, op.program, own) if op.program else None

    def _in_producer(self, members: set[int], chain: Node) -> tuple[int, Node] | None:
        """A node that can run a chain on its results, and that node with the chain in it."""
        (result,) = chain.outputs
        for index in sorted(self._feeding(members) - members, reverse=True):
            producer = self._nodes[index]
            if not _runs_programs(producer) or not self._feeds_only(index, members):
                continue
            (own,) = producer.outputs
            assembled = self._assemble(chain.calls, producer.library, producer.op, own)
            if not assembled or any(value.dtype != result.dtype for value in assembled.tensors):
                continue
            if self._assume(_spreads, result.shape, *(value.shape for value in assembled.tensors)):
                fused = _with_program(producer, assembled, on_input=False)
                return index, replace(fused, outputs=(result,), parts=(producer, chain))
        return None

    def _in_consumer(
        self, last: int, chain: Node, done: Sequence[Node | None]
    ) -> tuple[int, Node] | None:
        """A node that can run a chain of one tensor on its loads, and the same with that in it."""
        (result,) = chain.outputs
        index = min(self._readers[result], default=len(done))
        if index == len(done) or not self._feeds_only(last, {index}):
            return None
        consumer = self._nodes[index]
        if done[index] is not consumer or not (program := _runs_programs(consumer)):
            return None
        pairs = list(zip(consumer.op.inputs, consumer.inputs, strict=True))
        places = [i.name for i, given in pairs if any(v is result for v in flat([given]))]
        assembled = self._assemble(chain.calls, consumer.library, consumer.op, None)
        if places != [program.input] or not assembled or len(assembled.tensors) != 1:
            return None
        if (source := assembled.tensors[0]).dtype != result.dtype:
            return None
        inputs = [source if given is result else given for given in consumer.inputs]
        fused = _with_program(replace(consumer, inputs=inputs), assembled, on_input=True)
        return index, replace(fused, parts=(chain, consumer))


def _runs_programs(node: Node) -> Program | None:
    free = node.kind == "call" and node.forced is None and node.op.program
    return node.op.program if free and not node.outputs[0]._constant else None


def _with_program(node: Node, assembled: Assembled, *, on_input: bool) -> Node:
    op = node.op.with_program
    inputs: list[Operand] = [*node.inputs, *assembled.tensors[1:]]
    inputs += [None] * (len(op.inputs) - len(inputs))
    attrs = (*node.attrs, assembled.steps, assembled.scalars, on_input)
    return replace(node, op=op, inputs=inputs, attrs=attrs)


def _few_bytes(shapes: tuple[Shape, ...], widths: tuple[int, ...]) -> bool:
    """The largest does not count, as a partial result would wait in its place."""
    sizes = [prod(shapes[i]) * widths[i] for i in range(len(shapes))]
    return sum(sizes) - max(sizes) <= _MOST_WAITING


def _spreads(result: Shape, own: Shape, *operands: Shape) -> bool:
    """Whether the result is like the producer's, and each operand is like it or is a vector."""
    sizes = [[size for size in shape if size != 1] for shape in (result, *operands)]
    return own == result and all(each == sizes[0] or len(each) < 2 for each in sizes[1:])
