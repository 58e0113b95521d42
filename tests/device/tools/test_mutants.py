"""`check` catches the mistakes that are planted in a seeded sample of the built-in kernels.

A planted change need not be a mistake: a barrier may be spare, or a branch may be another
variant's. So each survivor is run on the host on many further calls. It is harmless if
it stays right, is not reached if none of them runs its line, and is missed if it goes wrong.
"""

import os
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from random import Random

import pytest
from mutants import KINDS, mutate

from shaderloom.codegen.sanitizer import TooLong
from shaderloom.codegen.sanitizer.wgsl.expressions import Expressions
from shaderloom.runtime.errors import Error
from shaderloom.tools.check import programs, sanitizing, session
from shaderloom.tools.check.diagnosis import LONGEST_CASE
from shaderloom.tools.check.options import Options, select
from shaderloom.tools.check.oracle import Oracle
from shaderloom.tools.check.plans import EFFORTS, CasePlanner
from shaderloom.tools.check.sanitizing import Sanitizer, can_run
from shaderloom.tools.check.session import Session
from shaderloom.tools.check.simulation import Mistake, Trial
from shaderloom.tools.check.trials import Bench
from shaderloom.tools.check.uses import Use, arrange
from shaderloom.tools.library import open_library

pytestmark = [pytest.mark.mutants, pytest.mark.needs("shaderc"), pytest.mark.timeout(7200)]

COUNT = int(os.environ.get("SHADERLOOM_MUTANTS", "120"))
SEED = int(os.environ.get("SHADERLOOM_MUTANTS_SEED", "0"))
FURTHER_WORK = 3_000_000_000


def sanitizer_for(info, effort, mutant):
    sanitizer = Sanitizer(info, open_library(None), effort, SEED)
    usual = sanitizer.simulator.listings
    sanitizer.simulator.listings = lambda s: mutant.listings if s is mutant.subject else usual(s)
    return sanitizer


def mutants(info):
    """Each kind in turn, in a kernel and then a variant that are drawn at random."""
    source, random = open_library(None), Random(SEED)
    sanitizer, kernels = Sanitizer(info, source, EFFORTS["quick"], SEED), {}
    for subject in (s for group in select(source, Options()) for s in group):
        if can_run(subject, sanitizer.here):
            templates = tuple(step.model.template for step in subject.model.steps)
            folder = subject.model.signature.spec.document.path.parent
            kernels.setdefault((folder, templates), []).append(subject)
    pools, seen = {kind: list(kernels.values()) for kind in KINDS}, set()
    for kind in cycle([*KINDS, *list(KINDS)[:3]]):  # few kernels have a lane count
        while pool := pools[kind]:
            subject = random.choice(variants := random.choice(pool))
            listings = sanitizer.simulator.listings(subject)
            if not (mutant := mutate(kind, subject, listings, info.subgroup_size, random)):
                pool.remove(variants)
            elif mutant.description not in seen:
                seen.add(mutant.description)
                yield mutant
                break


class Screened(Session):
    """As for a user's kernel, which may never end."""

    def _may_hang(self, subject):
        return True

    def _on_device(self, planner):
        """Compiling takes most of the time, and is not needed for a verdict that is in."""
        if self._sanitizer.has_failed(planner.subject):
            return self._outcome(planner.subject, "untested", "")
        return super()._on_device(planner)


def is_caught(device, effort, mutant, folder):
    sanitizer = sanitizer_for(device.info, EFFORTS[effort], mutant)
    checking = Screened(Bench(device), open_library(None), EFFORTS[effort], SEED, sanitizer)
    with mutant.installed(folder):
        (outcome,) = checking.check([mutant.subject])
    return outcome.status == "failed"


def every_other_as_in_a_graph(subject):
    strided = tuple(each.operand for each in subject.variant.strided)
    for seed, onto in enumerate(cycle(programs.places(subject) or [""])):
        yield from (Use(seed), Use(seed, strided, onto))


def difference(info, mutant):
    """A further call on which a mutant is wrong, if there is one, and how many were run."""
    subject, effort = mutant.subject, replace(EFFORTS["thorough"], pipelines=24)
    sanitizer = sanitizer_for(info, effort, mutant)
    sizes = [each for each in sanitizer.dispatchers.values() if can_run(subject, each)]
    sizes = sizes if "lane" in mutant.kind else sizes[:1]
    calls, uses = 0, every_other_as_in_a_graph(subject)
    for dispatcher in sizes:
        planned = CasePlanner(subject, dispatcher, effort, SEED + 1).plan()
        left = FURTHER_WORK // len(sizes)
        for each in planned[:1] + Random(SEED).sample(planned[1:], len(planned[1:])):
            budget = LONGEST_CASE if each is planned[0] else min(left, FURTHER_WORK // 4)
            choice, trial = each.choice, Trial(dispatcher, budget, 0xFF)
            try:
                oracle = Oracle(subject, choice.call, calls)
                run = arrange(choice, oracle, next(uses), dispatcher)
                got = sanitizer.simulator.run(subject, run.choice, run.inputs, trial, run.views)
            except Mistake:
                return choice.call, calls
            except TooLong:
                left -= trial.budget
                continue
            except Error:  # the op has no answer for it
                continue
            if run.oracle.mismatch([got[name] for name in oracle.forms]):
                return choice.call, calls
            calls, left = calls + 1, left - trial.cost
    return None, calls


@contextmanager
def watching(mutant):
    """Gives a list that is empty for as long as no thread has run the mutant's line of WGSL."""
    listing, compile_, reached = mutant.listings[mutant.step], Expressions.value, []

    def value(self, node, scalar=""):
        expression = compile_(self, node, scalar)
        if node.line != mutant.line or mutant.step not in "".join(self.analysis.heading):
            return expression
        return lambda *state: (reached.append(True), expression(*state))[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Expressions, "value", value)
        yield reached if listing.language == "wgsl" and "barrier" not in mutant.kind else [True]


def test_mutants_are_caught(open_device, tmp_path, monkeypatch):
    for module in (sanitizing, session):
        monkeypatch.setattr(module, "shrink", lambda planner, planned, failure, trial: failure)
    counts = {kind: Counter() for kind in KINDS}
    with open_device("vulkan") as device:
        for _, mutant in zip(range(COUNT), mutants(device.info), strict=False):
            fate, note = "caught", ""
            if not is_caught(device, "quick", mutant, tmp_path):
                with watching(mutant) as reached:
                    call, calls = difference(device.info, mutant)
                if call is None and not reached:
                    fate, note = "not reached", f"none of {calls} more calls runs the line"
                elif call is None:
                    fate, note = "harmless", f"it is right, with no finding, on {calls} more calls"
                elif is_caught(device, "thorough", mutant, tmp_path):
                    note = "only at the thorough effort"
                else:
                    fate, note = "missed", f"it is wrong on {call}"
            counts[mutant.kind][fate] += 1
            if note:
                print(f"{fate}: {mutant.kind}: {mutant.description}\n  {note}", flush=True)
    total = sum(counts.values(), Counter())
    for kind, count in {**counts, "in all": total}.items():
        print(f"{kind}: {dict(count)}")
    assert all(count["caught"] for count in counts.values())
    assert total["caught"] >= 0.95 * (total["caught"] + total["missed"])
    assert total["caught"] > total.total() / 2
