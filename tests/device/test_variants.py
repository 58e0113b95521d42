"""Every variant of the built-in library, against its reference, as a user would check theirs."""

import os

import pytest

import shaderloom as sl
from shaderloom.generated import LIBRARY

COMPUTED = [name for name in LIBRARY.ops if LIBRARY.variants(name)]


@pytest.mark.parametrize("op", COMPUTED)
def test_every_variant_matches_the_reference(device, op):
    effort = os.environ.get("SHADERLOOM_TEST_EFFORT")
    effort = effort or ("quick" if device.info.kind == "cpu" else "thorough")
    report = sl.check(op=op, device=device, effort=effort)
    assert len(report.outcomes) == len(LIBRARY.variants(op))
    assert not report.having("untested"), str(report)
    if unsupported := report.having("unsupported"):
        reasons = "; ".join(sorted({outcome.detail for outcome in unsupported}))
        pytest.skip(f"{op}: {len(unsupported)} of {len(report.outcomes)} untested: {reasons}")
