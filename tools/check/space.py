"""The calls that an op can take, as a space of independent variables.

A point gives each variable a value. The variables are the named dimensions, the leading ones, the
attrs, whether each optional input is given, and how each input broadcasts. The rest follows.
"""

import ast
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import isinf, prod, sqrt
from random import Random
from typing import Any, NamedTuple

import numpy as np

from shaderloom.codegen import expressions as x
from shaderloom.codegen.spec import programs
from shaderloom.codegen.spec.scopes import Scope
from shaderloom.runtime import registry_v1 as r
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Call, Given, bind
from shaderloom.runtime.formats import MAX_RANK, Form

from .rules import RULE_ERRORS, Distance, Rule, conjuncts, distance, rule
from .subjects import Subject

Point = dict[str, Any]

LEAD = "..."
SMALL = (1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9)
WHOLE = (0, 0)  # of an input that broadcasts: no dimension is dropped, and none is 1


class Case(NamedTuple):
    """One call: for each input a shape, several or None, and each attr's value."""

    shapes: tuple[Any, ...]
    attrs: tuple[Any, ...]


class Constraint(NamedTuple):
    distance: Distance
    reads: tuple[str, ...]  # variables
    text: str = ""


@dataclass(frozen=True)
class Variable:
    sample: Callable[[Random, Point], Any]
    simplest: Any
    kind: str = "choice"  # "size" and "int" hold a whole number, or a tuple of them
    low: float = float("-inf")
    high: float = float("inf")


class Env(r.Env):
    """The spec's names at a point, each worked out when it is first read."""

    def __init__(self, definitions: Mapping[str, Rule], point: Point) -> None:
        self.__dict__ = {**point, "_definitions": definitions}

    def __getattr__(self, name: str) -> Any:
        value = self.__dict__[name] = self._definitions[name](self)
        return value


class Space:
    def __init__(self, subject: Subject, device: DeviceInfo) -> None:
        self.subject, self.op, self.device = subject, subject.op, device
        self.scope = subject.model.signature.scope
        self.variables: dict[str, Variable] = {}
        self.dims: list[str] = []
        self._definitions: dict[str, Rule] = {"device": lambda e: device, "index": lambda e: 0}
        self._reads: dict[str, Iterable[str]] = {}
        leads = [operand for operand in self.op.inputs if operand.lead and not operand.independent]
        self.lead_rank = MAX_RANK - max((len(i.dims) for i in leads), default=MAX_RANK)
        if leads:
            self.variables[LEAD] = Variable(self._sample_lead, (), "size")
        for operand in self.op.inputs:
            self._add_input(operand)
        self._definitions["_lead"] = self._full_lead
        self._reads["_lead"] = [LEAD, *(f"{i.name}.view" for i in leads)]
        for attr in self.op.attrs:
            self._add_attr(attr)
        for name, value in programs.absent(subject.model.signature.spec).items():
            self._definitions.setdefault(name, partial(lambda fixed, e: fixed, value))
        self.define(self.scope)
        self.define(subject.model.scope)
        self.operands = [*(i.name for i in self.op.inputs), *(name for name, _ in self.op.outputs)]
        self.assertions = [
            self.constraint(part, self.scope, text)
            for test, text in subject.model.signature.assertions
            for part in conjuncts(test.node)
        ]

    def define(self, scope: Scope) -> None:
        for name, symbol in scope.symbols.items():
            if symbol.definition and name not in self._definitions:
                self._definitions[name] = rule(symbol.definition.node)
                self._reads[name] = symbol.definition.names()

    def env(self, point: Point) -> Any:
        return Env(self._definitions, point)

    def reads(self, names: Iterable[str]) -> tuple[str, ...]:
        """The variables that some names depend on."""
        seen = list(dict.fromkeys(names))
        for name in seen:
            seen += [new for new in dict.fromkeys(self._reads.get(name, ())) if new not in seen]
        return tuple(name for name in seen if name in self.variables)

    def reads_of(self, node: ast.expr) -> tuple[str, ...]:
        return self.reads(x.Expr(node, "").names())

    def constraint(self, node: ast.expr, scope: Scope, text: str, want: bool = True) -> Constraint:
        return Constraint(distance(node, scope, want), self.reads_of(node), text)

    def sound_shapes(self, least: int) -> Constraint:
        """Every operand has a legal rank, and no dimension under `least`."""

        def gap(env: Any) -> float:
            return sum(
                max(len(shape) - MAX_RANK, 0) + sum(least - size for size in shape if size < least)
                for shape in self.shapes(env)
            )

        return Constraint(gap, self.reads(self.operands), "its operands are not empty")

    def shapes(self, env: Any) -> list[r.Shape]:
        """Those of the inputs that are given, and of the outputs."""
        found = [getattr(env, name) for name, _ in self.op.outputs]
        for operand in self.op.inputs:
            if operand.variadic:
                found += getattr(env, operand.name)
            elif not operand.optional or getattr(env, f"has_{operand.name}"):
                found.append(getattr(env, operand.name))
        return found

    def cost(self, env: Any) -> tuple[int, float, int, int]:
        """The largest operand's elements, the work, the threads and the longest named dimension."""
        sizes = sorted((prod(max(n, 1) for n in shape) for shape in self.shapes(env)), reverse=True)
        # No op has more loops than dimensions, and a product of matrices takes the root of the
        # product of their sizes.
        loops = prod(max(getattr(env, dim), 1) for dim in self.dims) * prod(env._lead)
        threads = 0
        with suppress(*RULE_ERRORS):
            for step in self.subject.variant.steps:
                workgroup = step.workgroup(env)
                threads += prod(step.launch(env, 0, workgroup).grid) * prod(workgroup)
        work = max(sizes[0], min(loops, sqrt(prod(sizes[:3]))))
        return sizes[0], work, threads, max((getattr(env, dim) for dim in self.dims), default=0)

    def sample(self, random: Random, fixed: Point) -> Point:
        point: Point = {}
        for name, variable in self.variables.items():
            point[name] = fixed[name] if name in fixed else variable.sample(random, point)
        return point

    def case(self, point: Point) -> Case:
        env = self.env(point)
        shapes = [
            getattr(env, i.name) if point.get(f"has_{i.name}", True) else None
            for i in self.op.inputs
        ]
        return Case(tuple(shapes), tuple(point[attr.name] for attr in self.op.attrs))

    def bind(self, case: Case) -> Call:
        """The call, with its inputs in the variant's own dtypes and layouts."""
        model = self.subject.model
        inputs: list[Given] = []
        for operand, shape in zip(self.op.inputs, case.shapes, strict=True):
            seen = model.operands[operand.name]
            layout = "row_major" if operand.name in model.prepack else seen.layout
            form = partial(Form, dtype=seen.dtype, layout=layout)
            if shape is None:
                inputs.append(None)
            else:
                inputs.append([form(item) for item in shape] if operand.variadic else form(shape))
        return bind(self.op, inputs, case.attrs, self.device)

    def locate(self, call: Call) -> Point:
        """The point of a call, as near as the variables can express it."""
        names = vars(call.env)
        point = {name: names.get(name, v.simplest) for name, v in self.variables.items()}
        full = names["_lead"]
        for operand in self.op.inputs:
            shape = names[operand.name]
            if operand.variadic and shape[0]:
                full = shape[0]
                axis = next(
                    (a for a, n in enumerate(zip(*shape, strict=False)) if len({*n}) > 1), 0
                )
                point[f"{operand.name}.axis"] = axis
                point[f"{operand.name}.sizes"] = tuple(s[axis] if s[axis:] else 1 for s in shape)
            elif operand.independent:
                point[f"{operand.name}.lead"] = shape[: len(shape) - len(operand.dims)]
            elif operand.broadcast:
                own = shape[: len(shape) - len(operand.dims)]
                ones = sum((size == 1) << place for place, size in enumerate(reversed(own)))
                point[f"{operand.name}.view"] = (max(len(full) - len(own), 0), ones)
        return point | ({LEAD: full} if LEAD in point else {})

    def _sample_lead(self, random: Random, point: Point) -> r.Shape:
        ranks = (0, 1, 1, 2, 2, 3) if self.lead_rank < 5 else (1, 2, 2, 3, 3, 4, 4, 5)
        rank = min(random.choice(ranks), self.lead_rank)
        return tuple(random.choice(SMALL[: 12 if self.lead_rank > 4 else 5]) for _ in range(rank))

    def _add_input(self, operand: r.Input) -> None:
        name = operand.name
        if operand.variadic:
            # Its items are the leading dimensions, each with its own size along one axis.
            self.variables[f"{name}.axis"] = Variable(lambda g, p: g.randrange(-1, 4), 0, "int", -1)
            self.variables[f"{name}.sizes"] = Variable(_sample_items, (1,), "size")
            self._definitions[name] = partial(_items, name)
            self._reads[name] = [LEAD, f"{name}.axis", f"{name}.sizes"]
            return
        if operand.optional:
            self.variables[f"has_{name}"] = Variable(lambda g, p: g.random() < 0.5, False)
        if operand.broadcast:
            self.variables[f"{name}.view"] = Variable(_sample_view, WHOLE)
        reads = [f"has_{name}", *([LEAD, f"{name}.view"] if operand.lead else [])]
        if operand.independent:
            self.variables[f"{name}.lead"] = Variable(_sample_own_lead, (), "size")
            reads = [f"has_{name}", f"{name}.lead"]
        sides: list[Rule] = []
        spec = self.subject.model.signature.spec
        texts = spec.op.inputs[name].shape[operand.lead :]
        for axis, (dim, text) in enumerate(zip(operand.dims, texts, strict=True)):
            node: ast.expr = ast.Name(dim) if isinstance(dim, str) else ast.Constant(dim)
            if dim is None:
                expr = self.scope.compile(text, spec.op_document.place("inputs", name))
                circular = any(symbol.name == name for symbol in self.scope.needs([expr]))
                dim = f"_{name}_{axis}" if circular else None
                node = ast.Name(dim) if dim else expr.node
            if isinstance(dim, str) and dim not in self.variables:
                self.variables[dim] = Variable(lambda g, p: g.choice(SMALL), 1, "size")
                self.dims.append(dim)
            sides.append(rule(node))
            reads += x.Expr(node, x.INT).names()

        def shape(env: Any) -> r.Shape:
            if operand.optional and not getattr(env, f"has_{name}"):
                return (0,)
            return _own_lead(operand, env) + tuple([side(env) for side in sides])

        self._definitions[name], self._reads[name] = shape, reads

    def _full_lead(self, env: Any) -> r.Shape:
        leads = [
            _own_lead(operand, env)
            for operand in self.op.inputs
            if operand.lead and not (operand.variadic or operand.independent)
            if not operand.optional or getattr(env, f"has_{operand.name}")
        ]
        rank = max(map(len, leads), default=0)
        columns = zip(*((1,) * (rank - len(lead)) + lead for lead in leads), strict=True)
        return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)

    def _add_attr(self, attr: r.Attr) -> None:
        if attr.values or (attr.type == "bool" and not (attr.length or attr.max_length)):
            words: tuple[Any, ...] = attr.values or (False, True)
            simplest = words[0] if attr.default is None else attr.default
            self.variables[attr.name] = Variable(lambda g, p: g.choice(words), simplest)
            return
        low = attr.min if attr.min is not None else 0 if attr.type == "u32" else float("-inf")
        high = attr.max if attr.max is not None else float("inf")
        ranged = False
        for check, at in self.subject.checks:
            if attr.name in check.ranges:
                ends = (self.scope.compile(end, at()) for end in check.ranges[attr.name])
                (low, high), ranged = (end.value for end in ends), True
        sample = partial(self._sample_attr, attr, low, high, ranged)
        simplest = attr.default if attr.default is not None else sample(Random(0), {})
        kind = "int" if attr.type in ("i32", "u32") else "choice"
        self.variables[attr.name] = Variable(sample, simplest, kind, low, high)

    def _sample_attr(
        self, attr: r.Attr, low: float, high: float, ranged: bool, random: Random, point: Point
    ) -> Any:
        if attr.default is not None and random.random() < 0.35:
            return attr.default
        first = self.op.inputs[0]
        rank = len(first.dims) + len(point.get(LEAD, ())) * first.lead

        def number() -> Any:
            if attr.type == "bool":
                return random.random() < 0.5
            if attr.type == "f32":
                return _sample_float(attr.default, low, high, ranged, random)
            if ranged:
                return random.randint(int(low), int(high))
            whole = random.choice((0, 0, 1, 1, 2, 3) if low >= 0 else (-2, -1, -1, 0, 1, 1, 2, 3))
            return int(min(max(whole + max(low, 0), low), high))

        if attr.length:
            same = random.random() < 0.3
            return (
                (number(),) * attr.length if same else tuple(number() for _ in range(attr.length))
            )
        if not attr.max_length:
            return number()
        # A list is most often some axes, an order of them all, or a number or two for each.
        style = random.random()
        if style < 0.5 and attr.type in ("i32", "u32") and low <= 0 and high >= rank:
            count = rank if style < 0.2 else random.randint(min(rank, 1), rank)
            axes = random.sample(range(rank), min(count, attr.max_length))
            return tuple(a - rank if low <= -rank and random.random() < 0.2 else a for a in axes)
        count = random.choice((rank, rank, 2 * rank, 1, random.randint(0, attr.max_length)))
        return tuple(number() for _ in range(min(count, attr.max_length)))


def _sample_float(default: Any, low: float, high: float, ranged: bool, random: Random) -> float:
    centre = default[0] if isinstance(default, tuple) and default else default
    if ranged or not (isinf(low) or isinf(high)):
        value = random.uniform(low, high)
    elif centre == 0:
        value = random.uniform(-1, 1)
    elif not centre or abs(centre) > 1e30:
        value = random.uniform(0.25, 2) * (-1 if centre and centre < 0 else 1)
    else:
        value = centre * random.uniform(0.1, 2)
    # Rules see an attr in 64 bits and references in 32, so it is the same number in both.
    return min(max(float(np.float32(f"{value:.3g}")), low), high)


def _sample_view(random: Random, point: Point) -> tuple[int, int]:
    if random.random() < 0.5:
        return WHOLE
    return random.choice((0, 0, 1, 2, MAX_RANK)), random.getrandbits(MAX_RANK)


def _sample_own_lead(random: Random, point: Point) -> r.Shape:
    return tuple(random.choice(SMALL) for _ in range(random.choice((0, 1, 1, 2, 2, 3))))


def _sample_items(random: Random, point: Point) -> r.Shape:
    return tuple(random.choice(SMALL) for _ in range(random.choice((1, 2, 2, 3, 3, 4, 10))))


def _own_lead(operand: r.Input, env: Any) -> r.Shape:
    source = f"{operand.name}.lead" if operand.independent else LEAD
    lead: r.Shape = getattr(env, source) if operand.lead else ()
    if not operand.broadcast or (view := getattr(env, f"{operand.name}.view")) == WHOLE:
        return lead
    dropped, ones = view
    kept = lead[dropped:]
    return tuple(1 if ones >> (len(kept) - 1 - a) & 1 else size for a, size in enumerate(kept))


def _items(name: str, env: Any) -> tuple[r.Shape, ...]:
    lead, axis, sizes = (getattr(env, key) for key in (LEAD, f"{name}.axis", f"{name}.sizes"))
    if not 0 <= axis < len(lead):
        return (lead,) * len(sizes)
    return tuple((*lead[:axis], size, *lead[axis + 1 :]) for size in sizes)
