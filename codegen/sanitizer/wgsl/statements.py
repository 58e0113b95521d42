"""WGSL's statements. Each takes the threads that reach it, and gives those that go on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from shaderloom.codegen.sanitizer.loops import Loop
from shaderloom.codegen.sanitizer.threads import Mask, join
from shaderloom.codegen.sanitizer.values import Value, Variable, blend
from shaderloom.codegen.wgsl import syntax as s

from .expressions import Expression, Expressions, Frame, Function, Module
from .types import zero

Statement = Callable[[Frame, Mask], Mask | None]


def compile_function(module: Module, node: s.Function) -> Function:
    compiler = _Statements(module, module.analysis.signatures[node.name].result.scalar)
    for parameter in node.parameters:
        compiler.declare(parameter.name)
    body = compiler.sequence(node.body)
    spare = [None] * (compiler.count - len(node.parameters))

    def function(caller: Frame, mask: Mask, arguments: list[Value]) -> Value:
        frame = Frame(caller.machine, caller.module, arguments + spare)
        body(frame, mask)
        return frame.result

    return function


def _rejoined(entered: Mask, left: Mask | None) -> Mask | None:
    """The mask that came in, if nobody was lost, as that one may know its indices already."""
    return entered if left and left.count == entered.count else left


class _Statements(Expressions):
    def __init__(self, module: Module, result: str) -> None:
        super().__init__(module)
        self.result, self.count = result, 0

    def declare(self, name: str) -> int:
        self.slots[name] = self.count
        self.count += 1
        return self.count - 1

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.slots = self.slots.new_child()
        yield
        self.slots = self.slots.parents

    def nested(self, nodes: Sequence[s.Node | None]) -> Statement:
        with self.scope():
            return self.sequence(nodes)

    def sequence(self, nodes: Sequence[s.Node | None]) -> Statement:
        outer, self.operations = self.operations, 1
        steps = [step for node in nodes if node and (step := self.statement(node))]
        operations, self.operations = self.operations + len(steps), outer

        def run(frame: Frame, mask: Mask) -> Mask | None:
            frame.machine.spend(operations)
            for step in steps:
                if (going := step(frame, mask)) is None:
                    return None
                mask = going
            return mask

        return run

    def statement(self, node: s.Node) -> Statement | None:
        match node:
            case s.Variable():
                return self.variable(node)
            case s.Assign(target=s.Node() as target):
                return self.assign(node, target)
            case s.Assign():
                return self.evaluate(node.value)
            case s.Call():
                return self.evaluate(node)
            case s.Block():
                return self.nested(node.body)
            case s.If():
                arms = [(self.value(test), self.nested(body)) for test, body in node.arms]
                return _branching(arms, self.nested(node.otherwise) if node.otherwise else None)
            case s.Switch():
                return self.switch(node)
            case s.Loop():
                with self.scope():
                    body = self.sequence(node.body)
                    return _looping(node.line, None, body, self.nested(node.continuing))
            case s.For():
                return self.for_(node)
            case s.Jump():
                return _break if node.keyword == "break" else _continue
            case s.Return():
                return self.return_(node)
        return None

    def evaluate(self, node: s.Node) -> Statement:
        value = self.value(node)

        def run(frame: Frame, mask: Mask) -> Mask:
            value(frame, mask)
            return mask

        return run

    def variable(self, node: s.Variable) -> Statement | None:
        if self.known[id(node)].data is not None:  # every use of it has been folded
            return None
        type_, mutable = self.type_of(node), node.keyword == "var"
        value = self.value(node.value, type_.scalar) if node.value else None
        unset, slot = None if value else zero(type_), self.declare(node.name)

        def run(frame: Frame, mask: Mask) -> Mask:
            initial = value(frame, mask) if value else unset
            frame.slots[slot] = Variable(initial, mask) if mutable else initial
            return mask

        return run

    def assign(self, node: s.Assign, target: s.Node) -> Statement:
        pointer, type_, line = self.pointer(target), self.type_of(target), node.line
        self.operations += 2
        if node.operator == "=":
            how, value = None, self.value(node.value, type_.scalar)
        else:
            matrix = "matrix" in (type_.kind, self.type_of(node.value).kind)
            how, value = self.step(node.operator[:-1], node.value, type_.scalar, matrix)

        def run(frame: Frame, mask: Mask) -> Mask:
            place = pointer(frame, mask)
            if how is None:
                new = value(frame, mask)
            else:
                new = how(place.load(frame.machine, mask, line), value(frame, mask))
            place.store(frame.machine, mask, line, new)
            return mask

        return run

    def switch(self, node: s.Switch) -> Statement:
        selector, slot = self.value(node.selector), self.declare("")
        arms, otherwise = [], None
        for case in node.cases:
            if any(each is None for each in case.selectors):
                otherwise = self.nested(case.body)
            else:
                numbers = [self.known[id(each)].data for each in case.selectors]
                arms.append((_is_among(slot, numbers), self.nested(case.body)))
        branches = _branching(arms, otherwise)

        def run(frame: Frame, mask: Mask) -> Mask | None:
            frame.slots[slot] = selector(frame, mask)
            outer, frame.broke = frame.broke, None
            left = branches(frame, mask)
            left, frame.broke = join(left, frame.broke), outer
            return _rejoined(mask, left)

        return run

    def for_(self, node: s.For) -> Statement:
        with self.scope():
            start = self.sequence([node.start])
            condition = self.value(node.condition) if node.condition else None
            body = self.nested(node.body)
            loop = _looping(node.line, condition, body, self.sequence([node.update]))

        def run(frame: Frame, mask: Mask) -> Mask | None:
            start(frame, mask)
            return loop(frame, mask)

        return run

    def return_(self, node: s.Return) -> Statement:
        value = self.value(node.value, self.result) if node.value else None

        def run(frame: Frame, mask: Mask) -> None:
            if value:
                new = value(frame, mask)
                frame.result = new if frame.result is None else blend(mask.bits, new, frame.result)

        return run


def _is_among(slot: int, numbers: list[int]) -> Expression:
    return lambda frame, mask: np.isin(frame.slots[slot], numbers)


def _break(frame: Frame, mask: Mask) -> None:
    frame.broke = join(frame.broke, mask)


def _continue(frame: Frame, mask: Mask) -> None:
    frame.continued = join(frame.continued, mask)


def _branching(arms: list[tuple[Expression, Statement]], otherwise: Statement | None) -> Statement:
    def run(frame: Frame, mask: Mask) -> Mask | None:
        rest, done = mask, None
        for condition, body in arms:
            taking, others = rest.split(condition(frame, rest))
            if taking:
                done = join(done, body(frame, taking))
            if others is None:
                return _rejoined(mask, done)
            rest = others
        return _rejoined(mask, join(done, otherwise(frame, rest) if otherwise else rest))

    return run


def _looping(
    line: int, condition: Expression | None, body: Statement, continuing: Statement
) -> Statement:
    def run(frame: Frame, mask: Mask) -> Mask | None:
        outer, frame.broke, frame.continued = (frame.broke, frame.continued), None, None
        going: Mask | None = mask
        loop = Loop(frame.machine, line)
        while going:
            if condition:
                going, ending = going.split(condition(frame, going))
                frame.broke = join(frame.broke, ending)
            if going:
                through = body(frame, going)
                going, frame.continued = _rejoined(going, join(through, frame.continued)), None
            if going:
                going = continuing(frame, going)
            if going:
                loop.again(going)
        loop.leave()
        left, (frame.broke, frame.continued) = frame.broke, outer
        return _rejoined(mask, left)

    return run
