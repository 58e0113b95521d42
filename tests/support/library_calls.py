"""Calls that between them reach every built-in variant, found with no device."""

import functools

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form
from shaderloom.tools.check.absent.requests import Request, reaching, roomy_devices
from shaderloom.tools.check.subjects import subjects
from shaderloom.tools.library import open_library

COMPUTED = [name for name in LIBRARY.ops if LIBRARY.variants(name)]


def request(op, dtype, *shapes, layout="row_major", **attrs):
    """A call by hand. The layout is that of the first input."""
    signature = LIBRARY.op(op)
    forms = [Form(shape, dtype, "row_major" if i else layout) for i, shape in enumerate(shapes)]
    forms += [None] * (len(signature.inputs) - len(forms))
    values = tuple(attrs.get(attr.name) for attr in signature.attrs)
    return Request(LIBRARY, signature, tuple(forms), values)


@functools.cache
def requests_of(op):
    """For each of an op's variants, calls that it can serve: the spec's cases, or one found."""
    dispatchers = [Dispatcher(device, LIBRARY, []) for device in roomy_devices()]
    found = reaching(LIBRARY, subjects(open_library(None), op), dispatchers)
    assert not [subject.variant.name for subject, served in found.items() if not served]
    return {subject.variant: served for subject, served in found.items()}
