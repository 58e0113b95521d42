"""Turning a driver's silent limit on loops into an error.

Older releases of Mesa's software driver give a thread 65,535 turns for all its loops together. Once
those are spent, each later loop ends after one turn, and nothing says so. On a driver that is seen
to do that, every shader with a loop gets a probe: a short loop at its very end, which reports a
fault if it is ended early. Other drivers run their shaders as they are.
"""

from typing import cast

from shaderloom.runtime.backends.protocol import Backend
from shaderloom.runtime.faults import Faults

_verdicts: dict[tuple[str, str, str], bool] = {}


def cuts_loops(backend: Backend) -> bool:
    """Whether the driver ends long loops early. Only llvmpipe is tried, once in a process."""
    info = backend.info
    if "llvmpipe" not in info.name:
        return False
    if (key := (info.backend, info.name, info.driver)) not in _verdicts:
        from .guard import ends_a_long_loop

        _verdicts[key] = ends_a_long_loop(backend)
    return _verdicts[key]


def guarded(backend: Backend) -> tuple[Backend, Faults]:
    """The backend, made to add the probe if its driver needs that, and its fault flags."""
    if not cuts_loops(backend):
        return backend, Faults(backend)
    from .guard import ProbingBackend

    probing = ProbingBackend(backend)
    return cast(Backend, probing), probing.faults
