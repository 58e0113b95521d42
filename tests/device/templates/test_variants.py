"""The built-in library against its references: a seeded sample, or all with --every-variant."""

import os
from dataclasses import replace
from random import Random

import pytest

from shaderloom.generated import LIBRARY
from shaderloom.tools.check.options import Options, select
from shaderloom.tools.check.plans import EFFORTS
from shaderloom.tools.check.report import Report
from shaderloom.tools.check.session import Session
from shaderloom.tools.check.trials import Bench
from shaderloom.tools.library import open_library

COMPUTED = [name for name in LIBRARY.ops if LIBRARY.variants(name)]
#: Convolutions whose pipelines differ in the activation alone, and are slow to build in software.
FUSING = ("im2col", "pointwise", "split", "tiled", "winograd", "winograd_widened")
#: Their kernels are another op's but for the loads, which the tests of graphs run.
SLOW = ("scaled_conv2d", "stft")
PRODUCTS = ("matmul", "conv", "attention", "lstm", "gru", "rnn")


class OneActivation(Session):
    """At the quick effort, each of those takes one on Vulkan and another on wgpu."""

    def _planner(self, subject):
        planner = super()._planner(subject)
        fusing = subject.op.name == "conv2d" and subject.model.kernel in FUSING
        if fusing and not planner.effort.exhaustive:
            planner.effort = replace(planner.effort, pipelines=1)
        return planner


class OnePipeline(OneActivation):
    """For every variant in software. The sample tries the products' further constants."""

    def _run(self, planner):
        if any(word in planner.subject.op.name for word in PRODUCTS):
            constants = {
                case: [dispatch.constants for dispatch in planned.choice.dispatches]
                for case, planned in planner.planned.items()
            }
            first = next(iter(constants.values()), None)
            planner.planned = {c: p for c, p in planner.planned.items() if constants[c] == first}
        return super()._run(planner)

    def _as_on_gpu(self, planner):
        return None


@pytest.fixture(scope="module")
def session(request, _shared_device):
    default = "quick" if _shared_device.info.kind == "cpu" else "thorough"
    effort = EFFORTS[os.environ.get("SHADERLOOM_TEST_EFFORT") or default]
    brief = request.config.getoption("--every-variant") and not effort.exhaustive
    return (OnePipeline if brief else OneActivation)(
        Bench(_shared_device), open_library(None), effort, seed=0
    )


def one_of(session, group):
    """Vulkan's sample covers every template, so on wgpu each op runs one variant."""
    kept = Random(group[0].op.name).choice([s for s in group if not session.unsupported(s)])
    return [subject for subject in group if subject is kept or session.unsupported(subject)]


@pytest.fixture(scope="module")
def chosen(request, session, _shared_device):
    groups = select(session.source, Options())
    if not request.config.getoption("--every-variant"):
        groups = session.sample(groups)
        if _shared_device.info.backend == "wgpu":
            groups = [one_of(session, group) for group in groups]
    return {group[0].op.name: group for group in groups}


@pytest.mark.timeout(1800)  # in software, with nothing cached, conv2d alone takes minutes
@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=pytest.mark.slow) if op in SLOW else op for op in COMPUTED]
)
def test_variants_match_the_reference(session, chosen, op):
    report = Report(tuple(session.check(chosen[op])))
    assert report.having("passed") and not report.having("failed", "untested"), str(report)


def test_few_variants_are_beyond_the_device(session, chosen):
    """Those are reported here, apart from the passes of the same ops."""
    subjects = [subject for group in chosen.values() for subject in group]
    reasons = [reason for subject in subjects if (reason := session.unsupported(subject))]
    assert len(reasons) < sum(len(LIBRARY.variants(op)) for op in COMPUTED) / 4
    if reasons:
        pytest.skip(f"{len(reasons)} variants untested: {'; '.join(sorted(set(reasons)))}")
