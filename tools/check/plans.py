"""Choosing the cases for one variant on one device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import Any, NamedTuple

from shaderloom.codegen.errors import Problem
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Call
from shaderloom.runtime.dispatch.dispatcher import Candidate, Dispatcher
from shaderloom.runtime.dispatch.launches import Choice, prepare, workgroup_problem
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Env

from . import landmarks
from .landmarks import Quantity
from .rules import conjuncts
from .solver import Cap, Solver, moved, slots, value_at
from .space import LEAD, WHOLE, Case, Constraint, Point, Space
from .subjects import Subject

_FEWEST = 8  # cases, where there is any way to find them


@dataclass(frozen=True)
class Effort:
    cap: Cap
    pipelines: int  # sets of specialization constants, for each variant
    large: int  # cases that span several tiles in every direction at once
    sampled: int  # cases drawn from the many at the edges of tiles
    repeats: int
    patience: int  # of the search for one case
    exhaustive: bool  # try every rank, every empty dimension and every choice of an attr
    hard: int = 1  # cases that are run again on hard data
    cases: int | None = None  # stop at this many, of which the first is a large one


EFFORTS = {
    "quick": Effort(Cap(1 << 17, 1 << 23, 1 << 15, 20_000), 2, 1, 4, 2, 1, exhaustive=False),
    "thorough": Effort(
        Cap(1 << 19, 1 << 25, 1 << 18, 50_000), 12, 3, 32, 3, 3, exhaustive=True, hard=4
    ),
}


class Planned(NamedTuple):
    choice: Choice
    point: Point | None  # None where the variables cannot express a case of the spec
    stated: bool = False  # the spec asks for it


def ruled_out(subject: Subject, device: DeviceInfo) -> str | None:
    """A `when` that is false on a device, whatever the call."""
    space = Space(subject, device)
    env = space.env({})
    return next((c.text for c in _conditions(space) if not c.reads and c.distance(env)), None)


def unsupported(subject: Subject, dispatcher: Dispatcher) -> str | None:
    """Why a device can run a variant for no call at all."""
    if reason := dispatcher.candidate(subject.library, subject.variant).unsupported:
        return reason
    for step in subject.variant.steps:
        fixed = not (step.flexible or step.raw)
        if fixed and (problem := workgroup_problem(step.workgroup(Env()), dispatcher.device)):
            return problem
    rule = ruled_out(subject, dispatcher.device)
    return f"`{rule}` is false on this device" if rule else None


def _conditions(space: Space) -> list[Constraint]:
    model = space.subject.model
    return [
        space.constraint(part, model.scope, text)
        for text, test in model.when
        for part in conjuncts(test.node)
    ]


class CasePlanner:
    def __init__(self, subject: Subject, dispatcher: Dispatcher, effort: Effort, seed: int) -> None:
        self.subject, self.dispatcher, self.effort = subject, dispatcher, effort
        self.seed, device = seed, dispatcher.device
        self.space = space = Space(subject, device)
        self.random = Random(f"{seed} {subject.variant.name} {device.backend}")
        self.solver = Solver(space, self.random, effort.cap)
        self.marks = landmarks.find(space)
        self.when = _conditions(space)
        self.rules = {n: [*space.assertions, *self.when, space.sound_shapes(n)] for n in (0, 1)}
        self.fixed = self._fixed()
        self.obstacle = ""
        self.planned: dict[Case, Planned] = {}
        self._pipelines: dict[Any, Point] = {}
        self._turn = subject.ordinal * 2 + (device.backend == "wgpu")

    def plan(self) -> list[Planned]:
        """The cases, or none with the reason in `obstacle`."""
        stated = self.stated()
        for growth in (1, 8, 64):  # a `when` may ask for more than the cap allows
            cap = Cap(*(limit * growth for limit in self.effort.cap))
            self.solver.cap = cap._replace(work=2 * cap.work)
            for turn in range(self.effort.large):
                self._large(self._turn + turn, [planned.point for planned in stated])
            self.solver.cap = cap
            if self.planned:
                break
        # With few pipelines to spend, each variant starts on the spec's cases at its own place.
        start = self._turn % len(stated) if stated else 0
        for planned in stated[start:] + stated[:start]:
            if self.effort.exhaustive or self._affordable(planned):
                self.planned[self.case(planned.choice.call)] = planned
        if self.effort.cases and self.planned:
            self._seek(start=self._ones())
            self.planned = dict(list(self.planned.items())[: self.effort.cases])
        elif self.planned:
            self._forks()
            self._choices()
            self._extremes()
            self._sizes()
            self._neighbours()
        return list(self.planned.values())

    def stated(self) -> list[Planned]:
        """The spec's own cases that this variant can serve."""
        found = []
        for case in self._stated_cases():
            if choice := self.choice(case):
                point = self.space.locate(choice.call)
                exact = self.space.case(point) == self.case(choice.call)
                found.append(Planned(choice, point if exact else None, stated=True))
        return found

    def choice(self, case: Case) -> Choice | None:
        """How the variant would run a case, if the dispatcher would let it."""
        library, variant = self.subject.library, self.subject.variant
        try:
            call = self.space.bind(case)
        except Error as error:
            self.obstacle = str(error)
            return None
        if reason := self.dispatcher.refusal(call, Candidate(library, variant, None)):
            self.obstacle = f"{call}: {reason}"
            return None
        return prepare(call, library, variant, self.dispatcher.device)

    def outside(self) -> Iterator[Case]:
        """Calls that the op takes: just past each `when` of this variant, and anywhere."""
        model, space = self.subject.model, self.space
        legal = [*space.assertions, space.sound_shapes(1)]
        typed = {k: v for k, v in self.fixed.items() if k in self._dtype_names()}
        inside = [planned.point for planned in self.planned.values() if planned.point]
        for text, test in model.when if inside else ():
            broken = space.constraint(test.node, model.scope, text, want=False)
            start = min(inside, key=lambda point: space.cost(space.env(point)))
            for point in (start, inside[0]):
                if found := self.solver.solve(point, [*legal, broken], typed):
                    yield space.case(found)
        for _ in range(2):
            if found := self.solver.solve(space.sample(self.random, typed), legal, typed):
                yield space.case(found)

    def adopt(self, case: Case) -> None:
        """Plan a case that was found for another variant."""
        if choice := self.choice(case):
            self._keep(self.space.locate(choice.call))

    def insist(self, call: Call) -> None:
        """Plan a call, even if it takes one more pipeline than the effort allows."""
        if (case := self.case(call)) not in self.planned and (choice := self.choice(case)):
            point = self.space.locate(choice.call)
            self.planned[case] = Planned(choice, point if self.space.case(point) == case else None)

    def _dtype_names(self) -> set[str]:
        return {*(i.dtype for i in self.space.op.inputs), *(d for _, d in self.space.op.outputs)}

    def _fixed(self) -> Point:
        """The attrs that the variant bakes in, and whatever an extension does not read."""
        op, variant = self.space.op, self.subject.variant
        fixed: Point = {}
        for attr in op.attrs:
            if attr.name in variant.axes:
                value = variant.axes[attr.name]
                fixed[attr.name] = tuple(value) if isinstance(value, list) else value
        if variant.reads is not None:
            ignored = [a for a in op.attrs if a.name not in (*variant.reads, *fixed)]
            fixed |= {attr.name: attr.default for attr in ignored if attr.default is not None}
            unread = [i.name for i in op.inputs if i.optional and i.name not in variant.reads]
            fixed |= {f"has_{name}": False for name in unread}
        return fixed

    def _stated_cases(self) -> Iterator[Case]:
        op, axes = self.space.op, self.subject.variant.axes
        for check, at in self.subject.checks:
            for index, given in enumerate(check.cases):
                shapes = tuple(_frozen(given.get(operand.name)) for operand in op.inputs)
                attrs = (given.get(attr.name, axes.get(attr.name)) for attr in op.attrs)
                case = Case(shapes, tuple(map(_frozen, attrs)))
                try:
                    self.space.bind(case)
                except Error as error:
                    if any(attr.name in axes for attr in op.attrs):
                        continue  # what this variant bakes in may be what does not fit
                    cause = f"the op refuses this case: {error}"
                    raise Error(str(Problem(at("cases", index), cause))) from None
                yield case

    def case(self, call: Call) -> Case:
        env = call.env
        pairs = zip(call.op.inputs, call.inputs, strict=True)
        shapes = tuple(None if given is None else getattr(env, i.name) for i, given in pairs)
        return Case(shapes, tuple(getattr(env, attr.name) for attr in call.op.attrs))

    def _words(self) -> dict[str, Sequence[Any]]:
        """The variables that have few values, and those values."""
        found: dict[str, Sequence[Any]] = {}
        for attr in self.space.op.attrs:
            if attr.values or (attr.type == "bool" and not (attr.length or attr.max_length)):
                found[attr.name] = attr.values or (False, True)
        found |= {f"has_{i.name}": (True, False) for i in self.space.op.inputs if i.optional}
        return {name: values for name, values in found.items() if name not in self.fixed}

    def _large(self, turn: int, known: list[Point | None]) -> None:
        """Start small, and grow one thing after another for as long as the cap allows."""
        space, marks, random = self.space, self.marks, self.random
        modest = {dim: random.choice((2, 3)) for dim in space.dims}
        words = {name: values[turn % len(values)] for name, values in self._words().items()}
        words |= {name: True for name in words if name.startswith("has_") and not self.planned}
        if not self.planned:
            words |= {f"{i.name}.view": WHOLE for i in space.op.inputs if i.broadcast}
        starts = chain(
            (space.sample(random, modest | words | self.fixed) for _ in range(3)),
            filter(None, known),
            (space.sample(random, self.fixed) for _ in range(12)),
        )
        rules = self.rules[1]
        solved = (self.solver.solve(start, rules, self.fixed, patience=6) for start in starts)
        point = next((p for p in solved if p and self.choice(space.case(p))), None)
        if point is None:
            self.obstacle = self.obstacle or f"found no call for which {self.solver.obstacle}"
            return
        # A tile and a half, and ragged. The second size is for kernels that want aligned rows.
        tiles = [[q.between(n + n // 2 + extra) for extra in (1, 8)] for q, n in marks.chief]
        steps = [[marks.total.between(64)]]
        # Dimensions that no output has are summed over, in tiles that only the template knows.
        outputs = space.reads(name for name, _ in space.op.outputs)
        inner = [q for q in marks.sizes if q.name in space.dims and q.name not in outputs]
        if not space.dims:  # with `...` alone, named values are what the kernel counts
            inner = [q for q in marks.sizes if q.name.isidentifier()]
        reach = [n for n in reversed(marks.numbers) if n <= 64][:3]
        steps += [[q.between(2 * n + 3) for n in reach] for q in inner[:2]]
        steps += [[q.between(2)] for q in marks.grids]
        frozen = {*self.fixed, *words}
        grown = self._grown(point, tiles + steps, frozen)
        if short := [goals for goals in tiles if not self.solver.meets(grown, goals[0])]:
            # One direction may have overshot, and left no room for the others. They now go first.
            state, rest = random.getstate(), [goals for goals in tiles if goals not in short]
            other = self._grown(point, short + rest + steps, frozen)
            random.setstate(state)
            if sum(not self.solver.meets(other, goals[0]) for goals in tiles) < len(short):
                grown = other
        self._keep(grown)

    def _grown(self, point: Point, steps: list[list[Constraint]], frozen: set[str]) -> Point:
        """Meet one of each step's goals in turn, as far as those before it allow."""
        rules = list(self.rules[1])
        for options in steps:
            for goal in options:
                grown = self.solver.solve(point, [*rules, goal], frozen, trim=False, patience=5)
                if grown and self.choice(self.space.case(grown)):
                    point = grown
                    rules.append(goal)
                    break
        return point

    def _forks(self) -> None:
        """A case on each side of every comparison that a param or a constant is worked out by."""
        for gap in self.marks.forks if self.effort.exhaustive else ():
            for goal in (gap.between(1), gap.between(float("-inf"), -1)):
                points = (planned.point for planned in self.planned.values() if planned.point)
                if not any(self.solver.meets(point, goal) for point in points):
                    self._seek(goal=goal)

    def _choices(self) -> None:
        words = self._words()
        longest = max(map(len, words.values()), default=0)
        for step in range(longest if self.effort.exhaustive else min(longest, 1)):
            # The second pipeline takes values that this variant's first, and its twin's, did not.
            turn = self._turn + step + longest // 2
            pins = {name: values[turn % len(values)] for name, values in words.items()}
            if not self._seek(pins) and self.effort.exhaustive:
                for name, value in pins.items():
                    self._seek({name: value})
        self._seek({name: False for name in words if name.startswith("has_")})
        for operand in self.space.op.inputs:
            if operand.broadcast:
                views = [(0, 0b010101), (0, 0b101010), (1, 0), (6, 0)]
                whole = {f"{i.name}.view": WHOLE for i in self.space.op.inputs if i.broadcast}
                for view in self._some(views):
                    rank = self.space.lead_rank
                    lead = (2, 3, 2, 5)[-rank:] if rank else ()
                    self._seek(whole | {f"{operand.name}.view": view}, start={LEAD: lead})

    def _extremes(self) -> None:
        space = self.space
        self._seek(start=self._ones())
        empties: list[Point] = [{dim: 0} for dim in space.dims]
        if LEAD in space.variables and space.lead_rank:
            empties += [{LEAD: lead[: space.lead_rank]} for lead in ((0, 3), (2, 0, 3))]
            for rank in self._some(range(space.lead_rank + 1)):
                self._seek({LEAD: tuple(self.random.choice((1, 2, 2, 3)) for _ in range(rank))})
        empties += [{f"{i.name}.sizes": (3, 0, 2)} for i in space.op.inputs if i.variadic]
        for pins in self._some(empties):
            self._seek(pins, least=0)

    def _sizes(self) -> None:
        marks = self.marks
        longest = 2 * max(marks.numbers) + 3
        for size in marks.sizes:
            derived = size.name in self.space.scope and size.name not in self.space.variables
            wanted = self.effort.exhaustive or not (derived and self.space.dims)
            if wanted and not self._seek(goal=size.between(longest)):
                self._seek(goal=size.between(longest // 16 + 2))
        edges = [(edge, gap) for edge in marks.edges for gap in (-1, 0, 1)]
        for edge, gap in edges if self.effort.exhaustive else edges[1::3]:
            self._seek(goal=edge.between(gap, gap))
        tiled = [(q, v) for q, n in marks.tiles for v in (n - 1, n, n + 1, 2 * n, 9 * n + 3)]
        tiled += [(q, 3) for q in marks.grids + marks.counts]
        others = [
            (q, v) for q in marks.sizes for n in marks.numbers for v in (n - 1, n, n + 1, 3 * n)
        ]
        count = self.effort.sampled
        chosen = self._sample(tiled, count if self.effort.exhaustive else count // 2)
        for quantity, value in chosen + self._sample(others, max(count - len(chosen), count // 2)):
            self._at(quantity, value)
        # Whole tiles in every direction at once, which is what an aligned path waits for.
        if marks.tiles or marks.sizes:
            whole = [q.between(n, n) for q, n in marks.chief] or [marks.total.between(32)]
            self._seek(start=dict.fromkeys(self.space.dims, 8), goal=whole[0], also=whole[1:])

    def _neighbours(self) -> None:
        """Where sizes choose the pipeline, few of the goals are in reach, and nearby sizes are."""
        variables = self.space.variables
        for _ in range(2 * _FEWEST):
            known = [planned.point for planned in self.planned.values() if planned.point]
            if len(self.planned) >= _FEWEST or not known:
                return
            point = self.random.choice(known)
            if sizes := [s for n in point if variables[n].kind == "size" for s in slots(point, n)]:
                slot = self.random.choice(sizes)
                size = value_at(point, slot)
                size = self.random.choice((size - 1, size + 1, size + 4, 2 * size))
                point = moved(point, slot, max(size, 1))
                if found := self.solver.solve(point, self.rules[1], self.fixed):
                    self._keep(found)

    def _at(self, quantity: Quantity, value: int) -> None:
        """A case with a quantity at a value, or else at the next that the rules allow."""
        exact = quantity.between(value, value)
        if quantity.name in self.space.dims:
            found = self._seek({quantity.name: value})
        else:
            found = self.effort.exhaustive and (
                self._seek(goal=exact) or self._seek(goal=exact, start=self._ones())
            )
        if not found:
            self._seek(goal=quantity.between(value))

    def _seek(
        self,
        pins: Point | None = None,
        *,
        goal: Constraint | None = None,
        also: Sequence[Constraint] = (),
        start: Point | None = None,
        least: int = 1,
    ) -> bool:
        """Plan a case with these values that meets the goal, and the others too if it can."""
        pins = (pins or {}) | self.fixed
        rules = [*self.rules[least], *([goal] if goal else [])]
        known = [planned.point for planned in self.planned.values() if planned.point]
        if len(self._pipelines) >= self.effort.pipelines:
            # Stay on a pipeline that is paid for: keep its attrs, and let its sizes be a start.
            paid = self.random.choice(list(self._pipelines.values()))
            held = [name for name in self.marks.specialized if name in paid]
            pins = {n: paid[n] for n in held if self.space.variables[n].kind != "size"} | pins
            known = [paid]
        # Where the rules are too tight for a random start, a call that meets them is a better one.
        starts = [start or {}] * (2 if self.effort.exhaustive else 1)
        starts += [self.random.choice(known) | (start or {})] if known else []
        for values in starts:
            first, patience = self.space.sample(self.random, values | pins), self.effort.patience
            point = self.solver.solve(first, rules, pins, least=least, patience=patience)
            met = rules
            for extra in also:
                if point and (both := self.solver.solve(point, [*met, extra], pins)):
                    point, met = both, [*met, extra]
            if point and self._keep(point):
                return True
        return False

    def _keep(self, point: Point) -> bool:
        case = self.space.case(point)
        if case not in self.planned:
            choice = self.choice(case)
            if choice is None or not self._affordable(Planned(choice, point)):
                return False
            self.planned[case] = Planned(choice, point)
        return True

    def _affordable(self, planned: Planned) -> bool:
        key = frozenset((d.step.key, d.constants) for d in planned.choice.dispatches)
        if key and key not in self._pipelines:
            if len(self._pipelines) >= self.effort.pipelines:
                return False
            self._pipelines[key] = planned.point or {}
        return True

    def _ones(self) -> Point:
        variables = self.space.variables.items()
        simplest = {name: v.simplest for name, v in variables if v.kind != "choice"}
        return simplest | ({LEAD: (1,)[: self.space.lead_rank]} if LEAD in simplest else {})

    def _some(self, options: Sequence[Any]) -> Sequence[Any]:
        """All of the options, or with little effort this variant's share."""
        if self.effort.exhaustive or not options:
            return options
        return [options[self._turn % len(options)]]

    def _sample(self, options: list[Any], count: int) -> list[Any]:
        return options if len(options) <= count else self.random.sample(options, count)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
