"""The benchmark that runs every op: it has cases for all, and times no wrong result."""

import pytest

import shaderloom as sl
from benchmarks import cliffs
from benchmarks.cliffs.data import Pools
from benchmarks.cliffs.runner import Runner
from shaderloom.generated import LIBRARY


def test_every_op_that_runs_a_kernel_has_cases():
    covered = {case.op for case in cliffs.every(seed=0, small=False)}
    assert {op for op in LIBRARY.ops if not LIBRARY.op(op).view} == covered


def test_a_seed_gives_the_same_cases_and_another_gives_others():
    first, again, other = (cliffs.every(seed, small=False) for seed in (0, 0, 1))
    assert first == again != other
    assert [case for case in first if case.headline] == [case for case in other if case.headline]


@pytest.mark.parametrize("small", [False, True])
def test_every_case_is_a_valid_call(small):
    with sl.Device(adapter=0, tuning=False) as device:
        runner = Runner(device, Pools([], 0))
        for case in cliffs.every(seed=3, small=small):
            assert runner.bind(case).op.name == case.op


def test_right_results_are_timed_and_wrong_ones_are_not(monkeypatch):
    cases = cliffs.every(0, small=True, patterns=["trilu"])
    cases = [case for case in cases if case.dtype == "f32"]
    with sl.Device(adapter=0, tuning=False) as device:
        suite = cliffs.Suite([device], Pools(cases, 0), None)
        rows = list(suite.run(cases))
        assert [row.case for row in rows] == list(map(str, cases))
        assert "trilu f32" in cliffs.report(rows, 1)
        assert not suite.failures

        right = Runner.results
        monkeypatch.setattr(Runner, "results", lambda *call: [-part for part in right(*call)])
        assert not list(suite.run(cases))
        assert len(suite.failures) == len(cases)
