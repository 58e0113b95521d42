"""The library on a second Vulkan driver, with subgroups of 4, no f16 and 256 threads at most."""

from fnmatch import fnmatchcase

import numpy as np
import pytest
from needs import lacking

import shaderloom as sl
from shaderloom._check import browser, plans
from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends import list_adapters

pytestmark = pytest.mark.swiftshader

#: SwiftShader takes from seconds to minutes to compile each of these.
SLOW = (
    "attention_prefill_*",
    "max_split_*",
    "max_teams_*_channels_last",
    "max_teams_i32_*",
    "min_split_*",
    "min_teams_*",
    "conv2d_*_novector_128x128x*",
)


@pytest.fixture(scope="module")
def device(open_device):
    if not any("SwiftShader" in info.name for info in list_adapters("vulkan")):
        lacking("SwiftShader: run `./nox -s swiftshader`")
    with open_device("vulkan", adapter="SwiftShader") as opened:
        assert opened.info.subgroup_size == 4 and "f16" not in opened.info.features
        yield opened


@pytest.mark.parametrize("op", [op for op in LIBRARY.ops if LIBRARY.variants(op)])
def test_variants_match_the_reference(device, monkeypatch, op):
    monkeypatch.setitem(plans.EFFORTS, "quick", browser.SWEEP)
    able = [c.variant.name for c in device._dispatcher.candidates(LIBRARY, op) if not c.unsupported]
    slow = [name for name in able if any(fnmatchcase(name, pattern) for pattern in SLOW)]
    for variant in [name for name in able if name not in slow] if slow else ["*"]:
        report = sl.check(op=op, variant=variant, device=device, effort="quick")
        assert not report.having("untested"), str(report)
    if slow:
        pytest.skip(f"{op}: {len(slow)} of {len(able)} untested, as they compile too slowly")


def test_no_product_assumes_a_subgroup_size(device):
    a, b = device.tensor(np.ones((64, 128))), device.tensor(np.ones((128, 45)))
    for pattern in ("*", "matmul_matvec_*", "*_32x32x32"):
        assert (sl.ops.matmul(a, b, variant=pattern).numpy() == 128).all()
