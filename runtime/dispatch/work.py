"""How much work a dispatch is, so that no submission outlasts the driver's watchdog.

A cost is counted in small dispatches. It grows with the bytes and the multiply-adds that fall to
each of the device's multiprocessors.
"""

from collections.abc import Sequence
from math import inf, isqrt, prod

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.formats import Form

from .calls import Call
from .launches import Choice
from .operands import flat

#: The most that one submission may cost, unless a single dispatch costs more.
SUBMISSION_BUDGET = 4096
_BYTES_AS_ONE_DISPATCH = 16 << 10
_OPERATIONS_AS_ONE_DISPATCH = 1 << 19


def cost(nbytes: int, operations: int, device: DeviceInfo) -> int:
    load = nbytes // _BYTES_AS_ONE_DISPATCH + operations // _OPERATIONS_AS_ONE_DISPATCH
    return 1 + load // device.multiprocessors


def dispatch_cost(choice: Choice, device: DeviceInfo) -> int:
    """The cost of each of a choice's dispatches, which share its work evenly."""
    if not choice.cost:
        nbytes, count = 0, len(choice.dispatches) or 1
        for form in (*flat(choice.call.inputs), *choice.outputs):
            nbytes += form.nbytes
        choice.cost = cost(nbytes // count, operations_of(choice.call) // count, device)
    return choice.cost


def raw_cost(forms: Sequence[Form], sides: Sequence[int], device: DeviceInfo) -> int:
    """The cost of a shader with no spec, given the sides of its grid and its workgroup.

    Each thread is taken to loop over a row of the largest tensor, were that a square.
    """
    row = isqrt(max(prod(form.shape) for form in forms))
    return cost(sum(form.nbytes for form in forms), prod(sides) * row, device)


def operations_of(call: Call) -> int:
    """The spec's value `work`, or else the size of a loop nest over all of the inputs' dimensions.

    That is exact for a product of tensors, and errs on the safe side for most other ops.
    """
    names = vars(call.env)
    stated = names.get("work")
    if isinstance(stated, int | float) and 0 <= stated < inf:
        return int(stated)
    dims = {dim for operand in call.op.inputs for dim in operand.dims if isinstance(dim, str)}
    operations: int = prod(names["_lead"])
    for dim in dims:
        operations *= names.get(dim) or 1  # those of an input that was left out are 0
    return operations
