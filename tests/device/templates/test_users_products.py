"""The ops of docs/products.md, built from the page's own text."""

import re
from pathlib import Path

import numpy as np
import pytest
from needs import need

from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.formats import Form
from shaderloom.tools.profiles import load_profile

PAGE = Path(__file__).parents[3] / "docs" / "products.md"
FILES = dict(re.findall(r"```\w+\n(?:#|//) (\S+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))


@pytest.fixture(scope="module")
def library(build_library):
    need("recent-shaderc")
    return build_library(FILES)


@pytest.fixture(scope="module")
def device(library, open_device):
    with open_device("vulkan", libraries=[library]) as device:
        yield device
        device.wait()


def need_form(device, form):
    features = {"f16"}
    if form == "fragments":
        features.add("cooperative_matrix")
    if form in ("mma", "padded", "workgroup_matrix"):
        features.add("cooperative_matrix2")
    if missing := features - device.info.features:
        pytest.skip(f"the device lacks {min(missing)}")


@pytest.mark.parametrize(
    "form", ["split", "matvec", "small", "fragments", "padded", "workgroup_matrix"]
)
def test_a_convolution_from_single_elements(library, device, rng, form):
    need_form(device, form)
    x, w = (np.float16(rng.integers(-2, 3, shape)) for shape in ((2, 23, 75), (37, 23, 3)))
    variant = f"causal_conv_{form}_*"
    y = library.ops.causal_conv(device.tensor(x), device.tensor(w), dilation=4, variant=variant)
    reference = {}
    exec(FILES["reference.py"], reference)
    expected = reference["causal_conv"](np.float64(x), np.float64(w), dilation=4)
    np.testing.assert_array_equal(y.numpy(), expected)


@pytest.mark.parametrize("form", ["split", "fragments", "mma", "padded"])
def test_distances_from_wide_loads_after_a_step_of_their_own(library, device, rng, form):
    need_form(device, form)
    a, b = (np.float16(rng.integers(-2, 3, (count, 72))) for count in (70, 45))
    variant = f"distances_{form}_*"
    y = library.ops.distances(device.tensor(a), device.tensor(b), variant=variant)
    np.testing.assert_array_equal(y.numpy(), ((np.float64(a)[:, None] - b) ** 2).sum(-1))


@pytest.mark.parametrize(
    ("profile", "asked", "kernels", "fragment"),
    [
        ("h100", None, "padded workgroup_matrix", None),
        ("amd_rdna3", None, "fragments", [16, 16, 16]),
        ("intel_arc", None, "tiled", None),  # every tile of `fragments` spills there
        ("intel_arc", "causal_conv_fragments_*", "fragments", [8, 8, 16]),
        ("intel_lunar_lake", None, "fragments", [8, 16, 16]),
        ("intel_iris_xe", None, "tiled", None),
    ],
)
def test_a_large_call_reaches_the_devices_tensor_cores(library, profile, asked, kernels, fragment):
    dispatcher = Dispatcher(load_profile(profile), LIBRARY, [])
    forms = [Form(shape, "f16", "row_major") for shape in ((4, 512, 4096), (512, 512, 3))]
    choice = dispatcher.choose(library.LIBRARY, "causal_conv", forms, (2,), asked)
    assert choice.variant.kernel in kernels.split()
    if fragment:
        values = [constant.value for constant in choice.dispatches[0].constants]
        assert sorted(value for value in values if value in (8, 16)) == fragment
