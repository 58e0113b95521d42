"""Keeping a case that never ends from the device, which nothing could call back."""

from collections.abc import Hashable
from contextlib import suppress

from shaderloom.codegen.sanitizer import TooLong, Unchecked
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.errors import Error

from .failures import Failure
from .oracle import Oracle, Undefined
from .plans import CasePlanner
from .sanitizing import Sanitizer
from .simulation import Mistake, Trial
from .subjects import Subject
from .verdicts import POISONS

_BUDGET = 300_000_000  # for one case


class Hangs(Exception):
    """A case would hang a device."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Screen:
    """Runs each case of one variant on the host first, with nothing watched but its loops."""

    def __init__(self, sanitizer: Sanitizer, subject: Subject) -> None:
        self._sanitizer, self._subject = sanitizer, subject
        self._finished: dict[Hashable, bool] = {}
        self._needed = False
        with suppress(Unchecked):
            shaders = sanitizer.simulator.shaders(subject).values()
            self._needed = any(program.has_loops for _, program in shaders)

    def run_all(self, planner: CasePlanner) -> None:
        """So that a small case gives the verdict, before one too long for the host is admitted."""
        for turn, planned in enumerate(planner.planned.values() if self._needed else ()):
            with suppress(Error):  # of the spec's functions, which the run on the device reports
                call, seed = planned.choice.call, planner.seed + turn
                self._finishes(planned.choice, Oracle(self._subject, call, seed, answer=False))

    def admit(self, choice: Choice, oracle: Oracle) -> None:
        """Raises `Hangs`. A variant that is known to be wrong gets no benefit of the doubt."""
        in_doubt = self._needed and not self._finishes(choice, oracle)
        if in_doubt and self._sanitizer.has_failed(self._subject):
            raise Undefined("it runs for too long on the host")

    def _finishes(self, choice: Choice, oracle: Oracle) -> bool:
        launches = tuple((d.grid, d.params, d.constants) for d in choice.dispatches)
        if (key := (launches, oracle.seed, oracle.hardship)) not in self._finished:
            sanitizer, self._finished[key] = self._sanitizer, True
            trial = Trial(sanitizer.here, _BUDGET, POISONS[0], contained=True)
            try:
                sanitizer.simulator.run(self._subject, choice, oracle.inputs, trial)
            except Mistake as mistake:
                raise Hangs(Failure(choice, oracle, mistake.in_words(), sanitizer.own)) from None
            except TooLong:
                self._finished[key] = False
            except Unchecked:
                pass
        return self._finished[key]
