"""Letting a kernel that has bounds checks reach its padding and guard bytes.

The checks would hide a stray access, which `check` is there to find. They allow each binding some
slack past its tensor's end, which the lengths that the shader asks for do not include.
"""

import struct
from dataclasses import replace

from shaderloom.runtime.dispatch.launches import Choice, Dispatch
from shaderloom.runtime.registry_v1 import Step

from .verdicts import GUARD_BYTES

_BOUND_BYTES = 16  # of which the last word is the slack
_PLACEHOLDER_BYTES = 16


def absent_inputs(choice: Choice) -> set[str]:
    pairs = zip(choice.call.op.inputs, choice.call.inputs, strict=True)
    program = choice.call.op.program
    left_out = {operand.name for operand, given in pairs if given is None}
    return left_out.union(program.operands if program else ())


def slack_words(choice: Choice, step: Step) -> list[tuple[int, int]]:
    """The words to set in a step's params: the offset of each, and its value."""
    if not step.bounds_checks:
        return []
    end, absent = struct.calcsize(step.params), absent_inputs(choice)
    words = []
    for binding in sorted(step.bindings, key=lambda binding: binding.binding, reverse=True):
        if binding.operand not in choice.prepack:  # which ends where its storage does already
            slack = _PLACEHOLDER_BYTES if binding.operand in absent else GUARD_BYTES
            words.append((end - 4, slack))
        end -= _BOUND_BYTES
    return words


def with_slack(choice: Choice) -> Choice:
    def widened(dispatch: Dispatch) -> Dispatch:
        params = bytearray(dispatch.params)
        for offset, slack in slack_words(choice, dispatch.step):
            struct.pack_into("<I", params, offset, slack)
        return replace(dispatch, params=bytes(params))

    return replace(choice, dispatches=tuple(map(widened, choice.dispatches)))
