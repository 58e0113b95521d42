"""Raising KeyboardInterrupt at each point of the runtime that some action passes, in turn."""

import dis
import functools
import itertools
import os
import random
import sys
from collections import Counter
from contextlib import suppress

from shaderloom import runtime

ROOT = os.path.dirname(runtime.__file__) + os.sep
_done = set()


@functools.cache
def _after_calls(code):
    """Where Python delivers a real signal that came during a call into the driver."""
    if not code.co_filename.startswith(f"{ROOT}backends"):
        return frozenset()
    pairs = itertools.pairwise(dis.get_instructions(code))
    return frozenset(after.offset for call, after in pairs if call.opname.startswith("CALL"))


def _trace(action, wanted, visit):
    def local(frame, event, _):
        if event == "line":
            visit((frame.f_code, "line", frame.f_lineno))
        elif event == "opcode" and frame.f_lasti in _after_calls(frame.f_code):
            visit((frame.f_code, "offset", frame.f_lasti))
        return local

    def enter(frame, *_):
        if not wanted(frame.f_code):
            return None
        frame.f_trace_opcodes = bool(_after_calls(frame.f_code))
        return local

    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        action()
    finally:
        sys.settrace(previous)


def interrupt_everywhere(device, scenario, always=()):
    """Run a scenario once for each point that its action passes, and give how many there were.

    `scenario` is a generator function: it prepares, yields the action, and then checks. Where the
    action passes a point several times, the pass to interrupt is drawn at random. A point
    that an earlier scenario passed is left out, to keep the tests quick, unless its file is
    named in `always`.
    """

    def watched(code):
        finalizer = code.co_name in ("__del__", "<lambda>", "<genexpr>")  # Python drops its errors
        return code.co_filename.startswith(ROOT) and not finalizer

    def play(wanted, visit):
        steps = scenario()
        action = next(steps)
        try:
            _trace(action, wanted, visit)
        except KeyboardInterrupt:
            # A tracer, unlike a signal, can raise between a `with` block and its `__exit__`.
            with suppress(RuntimeError):
                while True:
                    device.context.lock.release()
        next(steps, None)

    play(lambda code: False, None)  # to build its pipelines
    passes = Counter()
    play(watched, lambda point: passes.update([point]))
    draw, raised = random.Random(0), []
    for target, count in passes.items():
        if target in _done and not target[0].co_filename.endswith(always):
            continue
        turns = iter(range(draw.randrange(count), -1, -1))

        def visit(point, target=target, turns=turns):
            if point == target and next(turns) == 0:
                raised.append(point)
                raise KeyboardInterrupt

        try:
            play(lambda code, target=target: code is target[0], visit)
            device.wait()
        except Exception as error:
            error.add_note(f"after an interrupt in {target}")
            raise
    _done.update(passes)
    return len(raised)
