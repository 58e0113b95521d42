"""A sample of the library on a second Vulkan driver, with 4 lanes, no f16 and 256 threads."""

from fnmatch import fnmatchcase

import numpy as np
import pytest
from needs import lacking

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.runtime.backends import list_adapters
from shaderloom.tools.check import browser
from shaderloom.tools.check.options import Options, select
from shaderloom.tools.check.report import Report
from shaderloom.tools.check.session import Session
from shaderloom.tools.check.trials import Bench
from shaderloom.tools.library import open_library

pytestmark = pytest.mark.swiftshader

#: SwiftShader does not finish compiling these from our SPIR-V. The browser's check runs their WGSL.
ENDLESS = (
    "checked_prod_*",
    "matmul_matvec*_4x256",
    "*matmul_nbits_vector_*",
    "*quantized_matmul_vector_*",
    "vector_norm_*",
)


@pytest.fixture(scope="module")
def device(open_device):
    if not any("SwiftShader" in info.name for info in list_adapters("vulkan")):
        lacking("SwiftShader: run `./nox -s swiftshader`")
    with open_device("vulkan", adapter="SwiftShader") as opened:
        assert opened.info.subgroup_size == 4 and "f16" not in opened.info.features
        yield opened


@pytest.mark.parametrize("op", [op for op in LIBRARY.ops if LIBRARY.variants(op)])
def test_variants_match_the_reference(device, op):
    source = open_library(None)
    (group,) = select(source, Options(op=op))
    session = Session(Bench(device), source, browser.SWEEP, seed=0)
    kept = [s for s in group if not any(fnmatchcase(s.variant.name, name) for name in ENDLESS)]
    if len(kept) < len(group) and all(map(session.unsupported, kept)):
        pytest.skip("untested, as SwiftShader does not finish compiling it")
    (sample,) = session.sample([kept])
    report = Report(tuple(session.check(sample)))
    assert report.having("passed") and not report.having("failed", "untested"), str(report)


def test_no_product_assumes_a_subgroup_size(device):
    a, b = device.tensor(np.ones((64, 128))), device.tensor(np.ones((128, 45)))
    for pattern in ("*", "matmul_matvec_*_1x256", "*_32x32x32"):
        assert (sl.ops.matmul(a, b, variant=pattern).numpy() == 128).all()
