"""Every variant of the built-in library, against its reference, as a user would check theirs."""

import os
from dataclasses import replace

import pytest

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.tools.check.session import Session

COMPUTED = [name for name in LIBRARY.ops if LIBRARY.variants(name)]
#: Convolutions whose pipelines differ in the activation alone, and are slow to build in software.
FUSING = ("im2col", "pointwise", "split", "tiled", "winograd", "winograd_widened")


@pytest.fixture
def one_activation(monkeypatch):
    """At the quick effort, each of those takes one on Vulkan and another on wgpu."""
    make = Session._planner

    def planner(session, subject):
        made = make(session, subject)
        fusing = subject.op.name == "conv2d" and subject.model.kernel in FUSING
        if fusing and not made.effort.exhaustive:
            made.effort = replace(made.effort, pipelines=1)
        return made

    monkeypatch.setattr(Session, "_planner", planner)


@pytest.mark.timeout(1800)  # in software, with nothing cached, conv2d alone takes minutes
@pytest.mark.parametrize("op", COMPUTED)
def test_every_variant_matches_the_reference(device, one_activation, op):
    effort = os.environ.get("SHADERLOOM_TEST_EFFORT")
    effort = effort or ("quick" if device.info.kind == "cpu" else "thorough")
    report = sl.check(op=op, device=device, effort=effort)
    assert len(report.outcomes) == len(LIBRARY.variants(op))
    assert not report.having("untested"), str(report)
    if unsupported := report.having("unsupported"):
        reasons = "; ".join(sorted({outcome.detail for outcome in unsupported}))
        pytest.skip(f"{op}: {len(unsupported)} of {len(report.outcomes)} untested: {reasons}")
