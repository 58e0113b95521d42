"""Calls that between them reach every built-in variant, found with no device."""

import functools
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.tools.check.plans import EFFORTS, CasePlanner, ruled_out
from shaderloom.tools.check.space import Case
from shaderloom.tools.check.subjects import subjects
from shaderloom.tools.library import open_library
from shaderloom.tools.profiles import load_profile

COMPUTED = [name for name in LIBRARY.ops if LIBRARY.variants(name)]
#: A device that can run every variant.
ROOMY = replace(load_profile("h100"), matrix_sizes=(8, 16), max_workgroup_memory=1 << 16)
_NARROW = replace(ROOMY, subgroup_size=8, min_subgroup_size=8, matrix_sizes=(8,))
_ONE_CASE = replace(EFFORTS["quick"], cases=1)


class Request(NamedTuple):
    op: str
    inputs: tuple
    attrs: tuple

    def bind(self, device):
        return bind(LIBRARY.op(self.op), self.inputs, self.attrs, device)

    def choose(self, dispatcher):
        return dispatcher.choose(LIBRARY, self.op, self.inputs, self.attrs)


def request(op, dtype, *shapes, layout="row_major", **attrs):
    """A call by hand. The layout is that of the first input."""
    signature = LIBRARY.op(op)
    forms = [Form(shape, dtype, "row_major" if i else layout) for i, shape in enumerate(shapes)]
    forms += [None] * (len(signature.inputs) - len(forms))
    return Request(op, tuple(forms), tuple(attrs.get(attr.name) for attr in signature.attrs))


@functools.cache
def requests_of(op):
    """For each of an op's variants, calls that it can serve: the spec's cases, or one found."""
    dispatchers = [Dispatcher(device, LIBRARY, []) for device in (ROOMY, _NARROW)]
    found, cases, kernels = {}, {}, set()
    for subject in subjects(open_library(None), op):
        dispatcher = next(d for d in dispatchers if not ruled_out(subject, d.device))
        # A search is slow, so the cases of earlier variants are tried first.
        served = [*_served(subject, dispatcher, cases)]
        if not served or subject.model.kernel not in kernels:
            kernels.add(subject.model.kernel)
            planner = CasePlanner(subject, dispatcher, _ONE_CASE, 0)
            planned = planner.stated() or ([] if served else planner.plan())
            cases |= dict.fromkeys(_case(each.choice.call) for each in planned)
            served = [*_served(subject, dispatcher, cases)]
        assert served, f"found no call for {subject.variant.name}"
        found[subject.variant] = served
    return found


def _case(call):
    pairs = zip(call.op.inputs, call.inputs, strict=True)
    shapes = tuple(None if given is None else getattr(call.env, i.name) for i, given in pairs)
    return Case(shapes, tuple(getattr(call.env, attr.name) for attr in call.op.attrs))


def _served(subject, dispatcher, cases):
    """The cases that a variant can serve, in its own dtypes and layouts."""
    model, candidate = subject.model, dispatcher.candidate(LIBRARY, subject.variant)
    for shapes, attrs in cases:
        inputs = []
        for operand, shape in zip(subject.op.inputs, shapes, strict=True):
            seen = model.operands[operand.name]
            layout = "row_major" if operand.name in model.prepack else seen.layout
            if shape is not None and operand.variadic:
                inputs.append([Form(item, seen.dtype, layout) for item in shape])
            else:
                inputs.append(None if shape is None else Form(shape, seen.dtype, layout))
        found = Request(subject.op.name, tuple(inputs), attrs)
        with suppress(Error):
            if dispatcher.attempt(found.bind(dispatcher.device), candidate, ()):
                yield found
