"""The library on a second Vulkan driver, with subgroups of 4, no f16 and 256 threads at most."""

import numpy as np
import pytest
from needs import lacking

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends import list_adapters
from shaderloom.tools.check import browser, plans

pytestmark = pytest.mark.swiftshader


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
    report = sl.check(op=op, device=device, effort="quick")
    assert report.having("passed") and not report.having("untested"), str(report)


def test_no_product_assumes_a_subgroup_size(device):
    a, b = device.tensor(np.ones((64, 128))), device.tensor(np.ones((128, 45)))
    for pattern in ("*", "matmul_matvec_*", "*_32x32x32"):
        assert (sl.ops.matmul(a, b, variant=pattern).numpy() == 128).all()
