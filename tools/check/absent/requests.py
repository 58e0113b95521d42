"""Calls to an op, found with no device: some that reach each variant, and some of ordinary size."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.calls import Call, Given, bind
from shaderloom.runtime.dispatch.dispatcher import CONVERT, Dispatcher
from shaderloom.runtime.dispatch.eager import fallback
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import mapped
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form, settle
from shaderloom.runtime.registry_v1 import Library, Op
from shaderloom.tools.profiles import load_profile

from ..plans import EFFORTS, CasePlanner, unsupported
from ..space import Case
from ..spread import Spread
from ..subjects import Subject

_ONE_CASE = replace(EFFORTS["quick"], cases=1)
_MOST_WORK = 1e11  # multiply-adds


class Request(NamedTuple):
    """A call that is bound to no device yet."""

    library: Library  # the one that defines the op
    op: Op
    inputs: tuple[Given, ...]
    attrs: tuple[Any, ...]

    def bind(self, device: DeviceInfo) -> Call:
        return bind(self.op, self.inputs, self.attrs, device)

    def on(self, device: DeviceInfo) -> "Request":
        """With a buffer for each texture that is too large there, as a tensor would have."""
        inputs = (mapped(lambda form: settle(*form, device), given) for given in self.inputs)
        settled = self._replace(inputs=tuple(inputs))
        if self.op.name == CONVERT and isinstance(form := settled.inputs[0], Form):
            return settled._replace(attrs=(fallback(form, self.attrs[0], device),))
        return settled

    def choose(self, dispatcher: Dispatcher) -> Choice:
        """Raises `Error` if nothing serves the call, or prepacks an input for it."""
        choice = dispatcher.choose(self.library, self.op.name, self.inputs, self.attrs)
        for operand, given in zip(self.op.inputs, self.inputs, strict=True):
            if operand.name in choice.prepack and given is not None:
                library, op, attrs = dispatcher.prepacker(choice, operand.name)
                dispatcher.choose(library, op, [given], attrs)
        return choice


def roomy_devices() -> tuple[DeviceInfo, DeviceInfo]:
    """Two that between them can run nearly any variant."""
    wide = replace(load_profile("h100"), matrix_sizes=(8, 16), max_workgroup_memory=1 << 16)
    return wide, replace(wide, subgroup_size=8, min_subgroup_size=8, matrix_sizes=(8,))


def reaching(
    home: Library,
    subjects: Sequence[Subject],
    dispatchers: Sequence[Dispatcher],
    *,
    every_case: bool = False,
    seed: int = 0,
) -> dict[Subject, list[Request]]:
    """For each of an op's variants, calls that it serves on the first device that can run it.

    A search is slow, so without `every_case` it is made only where no case that is known will do.
    """
    found: dict[Subject, list[Request]] = {}
    cases: dict[Case, None] = {}
    kernels = set()
    for subject in subjects:
        dispatcher = next((each for each in dispatchers if not unsupported(subject, each)), None)
        if dispatcher is None:
            found[subject] = []
            continue
        served = [*_served(home, subject, dispatcher, cases)]
        if every_case or not served or subject.model.kernel not in kernels:
            kernels.add(subject.model.kernel)
            effort = EFFORTS["quick"] if every_case else _ONE_CASE
            planner = CasePlanner(subject, dispatcher, effort, seed)
            planned = planner.stated()
            if every_case or not (planned or served):
                planned += planner.plan()
            cases |= dict.fromkeys(planner.case(each.choice.call) for each in planned)
            served = [*_served(home, subject, dispatcher, cases)]
        found[subject] = served
    return found


def ordinary(
    home: Library, subjects: Sequence[Subject], device: DeviceInfo, count: int, seed: int = 0
) -> Iterator[Request]:
    """Calls of the sizes that models have, which take other kernels than small ones do."""
    if subjects:
        spread, random = Spread([subjects], device), Random(f"{seed} {subjects[0].op.name}")
        for _ in range(count):
            if drawn := spread.draw(random, _MOST_WORK):
                call = drawn[1]
                attrs = tuple(getattr(call.env, attr.name) for attr in call.op.attrs)
                yield Request(home, call.op, tuple(call.inputs), attrs)


def _served(
    home: Library, subject: Subject, dispatcher: Dispatcher, cases: Iterable[Case]
) -> Iterator[Request]:
    """The cases that a variant can serve, in its own dtypes and layouts."""
    model, candidate = subject.model, dispatcher.candidate(subject.library, subject.variant)
    for shapes, attrs in cases:
        inputs: list[Given] = []
        for operand, shape in zip(subject.op.inputs, shapes, strict=True):
            seen = model.operands[operand.name]
            layout = "row_major" if operand.name in model.prepack else seen.layout
            if shape is not None and operand.variadic:
                inputs.append([Form(item, seen.dtype, layout) for item in shape])
            else:
                inputs.append(None if shape is None else Form(shape, seen.dtype, layout))
        found = Request(home, subject.op, tuple(inputs), attrs)
        with suppress(Error):
            if dispatcher.attempt(found.bind(dispatcher.device), candidate, ()):
                yield found
