"""A seeded spread of ordinary calls to an op, drawn from its spec alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod
from random import Random
from typing import Any

from shaderloom.codegen.errors import Problem, suggest
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Call, check_attr
from shaderloom.runtime.dispatch.work import operations_of
from shaderloom.runtime.errors import Error

from .rules import RULE_ERRORS, conjuncts
from .solver import Cap, Solver
from .space import LEAD, Constraint, Point, Space
from .subjects import Subject

MOST_ELEMENTS = 1 << 25  # of one operand, which is enough to overflow a large GPU's cache
_ANY_SIZE = range(1, 8193)
_MOSTLY_ONE = [1, 1, 1, 1, 4, 32]
# Models have round sizes, but a quarter of the calls are ragged.
_MULTIPLES = (1, 8, 8, 64)
# A call that is too large is drawn again with each range cut to this part, on a log scale.
_REACHES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.45, 0.3, 0.15, 0.0)
_NO_CAP = Cap(inf, inf, inf, inf)

#: A range of sizes, a list of values, or the name of another variable to be equal to.
Typical = range | list[Any] | str


@dataclass(frozen=True)
class _Target:
    """A variant, and what a call must meet for it to apply."""

    space: Space
    constraints: Sequence[Constraint]
    typical: dict[str, Typical]


class Spread:
    """Each call is drawn for one of the variants, so that every one gets calls that it serves."""

    def __init__(self, groups: Sequence[Sequence[Subject]], device: DeviceInfo) -> None:
        """Each group of variants is drawn for equally often."""
        self._groups, self._device = groups, device
        self._targets: dict[Subject, _Target] = {}

    def draw(self, random: Random, most_work: float) -> tuple[Subject, Call] | None:
        """A call of at most so many multiply-adds, or None if this draw found none."""
        subject = random.choice(random.choice(self._groups))
        if subject not in self._targets:
            self._targets[subject] = _target(subject, self._device)
        target, seed = self._targets[subject], random.getrandbits(64)
        space = target.space
        listed = [name for name, typical in target.typical.items() if isinstance(typical, list)]
        for reach in _REACHES:
            solver = Solver(space, Random(seed), _NO_CAP)
            point = _point(target, solver.random, reach)
            try:
                solved = solver.solve(point, target.constraints, listed, patience=2)
                if solved is None:
                    return None
                call = space.bind(space.case(solved))
            except RULE_ERRORS:
                continue
            elements = max(map(prod, space.shapes(call.env)))
            if elements <= MOST_ELEMENTS and max(elements, operations_of(call)) <= most_work:
                return subject, call
        return None


def _target(subject: Subject, device: DeviceInfo) -> _Target:
    space, variant = Space(subject, device), subject.model
    conditions = [
        space.constraint(part, variant.scope, text)
        for text, test in variant.when
        for part in conjuncts(test.node)
    ]
    typical: dict[str, Typical] = {
        name: _ANY_SIZE for name, variable in space.variables.items() if variable.kind == "size"
    }
    if LEAD in typical and len(space.dims) > 2:  # it is a batch, and not one of the main sizes
        typical[LEAD] = _MOSTLY_ONE
    for name, stated in variant.signature.spec.op.typical.items():
        try:
            typical[name] = _parsed(name, stated, space)
        except Error as error:
            place = variant.signature.spec.op_document.place("typical", name)
            raise Error(str(Problem(place, *error.args))) from None
    for attr in subject.op.attrs:
        if attr.name in variant.axes:
            typical[attr.name] = [variant.axes[attr.name]]
    return _Target(space, [*space.assertions, space.sound_shapes(1), *conditions], typical)


def _parsed(name: str, stated: str | list[Any], space: Space) -> Typical:
    if name not in space.variables:
        cause = f"`{name}` is not a dimension, an attr or the `has_` of an optional input"
        raise Error(cause, suggest(name, space.variables))
    is_size = space.variables[name].kind == "size"
    if isinstance(stated, list):
        if attr := next((attr for attr in space.op.attrs if attr.name == name), None):
            return [check_attr(attr, value) for value in stated]
        if is_size and not all(type(size) is int and size > 0 for size in stated):
            raise Error(f"the sizes of `{name}` are whole numbers above 0")
        return stated
    ends = re.fullmatch(r"([1-9][0-9]{0,8})\.\.([1-9][0-9]{0,8})", stated)
    if is_size and ends and int(ends[1]) <= int(ends[2]):
        return range(int(ends[1]), int(ends[2]) + 1)
    if name in space.dims and stated in space.dims:
        return stated
    fix = "write a list of values. A size may also be a range such as 16..1024, or another's name"
    raise Error(f"`{stated}` does not say what `{name}` is", fix)


def _point(target: _Target, random: Random, reach: float) -> Point:
    variables = target.space.variables
    point = {name: variable.simplest for name, variable in variables.items()}
    multiple = random.choice(_MULTIPLES)
    for name, typical in target.typical.items():
        if isinstance(typical, str):
            continue
        if isinstance(typical, list):
            value = random.choice(typical)
        else:
            value = round(typical[0] * (typical[-1] / typical[0]) ** (reach * random.random()))
            step = multiple if value >= 2 * multiple else min(multiple, 8)
            if value >= step:
                value = max(value // step * step, typical[0])
        several = variables[name].kind == "size" and isinstance(point[name], tuple)
        point[name] = (value,) if several else value
    for name, typical in target.typical.items():
        if isinstance(typical, str):
            point[name] = point[typical]
    return point
