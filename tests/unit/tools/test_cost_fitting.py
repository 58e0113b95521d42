"""The fitter recovers a device's costs from its timings, and writes a file that applies there."""

import shutil
from dataclasses import replace
from random import Random

import pytest
from export_harness import DEVICES

from shaderloom.codegen.spec import costs
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.calls import bind
from shaderloom.runtime.dispatch.ranking import score
from shaderloom.runtime.formats import Form
from shaderloom.tools import cost_fitting
from shaderloom.tools.generate import BUILTIN

DEVICE = replace(DEVICES[1], name='Slow "GPU" 9')
TIMED = ("matmul_tiled_f32_row_major_vector_64x64x32", "matmul_split_f32_row_major_vector_32x32x32")


@pytest.fixture
def root(tmp_path):
    for folder in ("common", "devices", "matmul"):
        shutil.copytree(BUILTIN / folder, tmp_path / "specs" / folder)
    return tmp_path / "specs"


def fit_and_save(root, device, slowness):
    """For a device that takes `slowness` times as long as the default costs say."""
    random, timings, op = Random(0), [], LIBRARY.op("matmul")
    variants = [variant for variant in LIBRARY.variants("matmul") if variant.name in TIMED]
    for _ in range(40):
        m, k, n = (4 * round(2 ** random.uniform(4, 10)) for _ in range(3))
        a, b = (Form(shape, "f32", "row_major") for shape in ((m, k), (k, n)))
        call = bind(op, [a, b, None, None], [None] * len(op.attrs), device)
        seconds = {v.name: -score(v, call) * slowness / 1e6 for v in variants}
        timings.append(cost_fitting.Timing(call, seconds))
    cost_fitting.save(root, device, cost_fitting.fit(root, device, timings), None)


def test_a_new_device_gets_a_file_with_its_own_costs(root):
    default = root / "devices" / "h200" / "costs.toml"
    before = default.read_bytes()
    for slowness in (3, 5):  # the second fit finds the file by its `when`
        fit_and_save(root, DEVICE, slowness)
        fitted = costs.read(root / "devices" / "slow_gpu_9" / "costs.toml")
        assert fitted.entries.keys() == {
            ("matmul", "tiled", "64x64x32"),
            ("matmul", "split", "32x32x32"),
        }
        for entry, terms in fitted.entries.items():
            usual = costs.read(default).entries[entry]
            assert terms.pop("resident") == usual["resident"]
            assert "narrow_round" not in terms  # no timing bore on it
            expected = {name: slowness * usual[name] for name in terms}
            assert terms == pytest.approx(expected, rel=0.01, abs=1e-6)
    assert fitted.when == f"device.name == {DEVICE.name!r}" and not fitted.default
    assert default.read_bytes() == before


def test_a_refit_keeps_the_entries_that_were_not_timed(root):
    path = root / "devices" / "h200" / "costs.toml"
    before = costs.read(path)
    fit_and_save(root, replace(DEVICE, name="NVIDIA H200"), 2)
    after = costs.read(path)
    assert after.default and after.entries.keys() == before.entries.keys()
    assert sum(after.entries[entry] != terms for entry, terms in before.entries.items()) == 2
