"""Fixtures: validated devices with poisoned memory, and libraries built from inline specs."""

import importlib
import itertools
import os
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from needs import can_validate, lacking, need

import shaderloom as sl
from shaderloom.runtime.errors import DriverLimit

ROOT = Path(__file__).parent.parent
# Each backend's tests stay in one worker, so that no pipeline is compiled twice.
BACKENDS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("vulkan", "wgpu")]
# `./nox` runs these tests on the other backend alone. CI runs them on both.
SLOW_ON = {
    "vulkan": ("device/importers/", "device/examples/", "device/tools/", "device/codegen/"),
    "wgpu": ("device/templates/", "device/runtime/test_graph_"),
}
OTHER_SESSIONS = ("models", "mutants", "browser", "swiftshader")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.setdefault("SHADERLOOM_ADAPTER", "0")
# Most of the time on lavapipe goes into compiling, which this shortens by a third.
os.environ.setdefault("GALLIVM_PERF", "nopt")
# Idle BLAS threads spin, on the cores that the workers and the driver need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
_packages = itertools.count()


def pytest_addoption(parser):
    summary = "check every built-in variant, in place of a sample"
    parser.addoption("--every-variant", action="store_true", help=summary)


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*tools): skip without these tools, or in CI fail")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        backend = item.callspec.params.get("_shared_device") if hasattr(item, "callspec") else None
        path = item.path.relative_to(ROOT / "tests").as_posix()
        chosen = path.startswith(SLOW_ON.get(backend, ())) and item.path.name != "test_variants.py"
        if chosen and not any(map(item.get_closest_marker, OTHER_SESSIONS)):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        need(*marker.args)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that the driver cannot run to its end is untested."""
    try:
        return (yield)
    except DriverLimit:
        lacking("a driver that runs long loops to their end")


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHADERLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SHADERLOOM_TUNING", str(tmp_path_factory.mktemp("tuning")))
        yield


@pytest.fixture(scope="session")
def open_device():
    """Opens a device whose new storage is full of NaN, validated wherever the layers are."""

    def open_(backend, **options):
        device = sl.Device(backend, validate=can_validate(backend), **options)
        device.context.memory.poison = True
        return device

    return open_


@pytest.fixture(scope="session", params=BACKENDS)
def _shared_device(request, open_device):
    with open_device(request.param) as device:
        yield device


@pytest.fixture
def device(_shared_device):
    """Each backend in turn. The test fails if the validation layers speak."""
    yield _shared_device
    _shared_device.wait()


@pytest.fixture(scope="module")
def vulkan(open_device):
    """A module's own device, for what needs Vulkan or does not depend on the backend."""
    with open_device("vulkan") as device:
        yield device


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def write_specs(tmp_path_factory):
    """Writes {file name: text} into a new folder. Specs are for building, so this needs shaderc."""
    need("shaderc")

    def write(files):
        folder = tmp_path_factory.mktemp("specs")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return folder

    return write


@pytest.fixture(scope="session")
def build_library(tmp_path_factory, write_specs):
    """Generates a spec folder, or {file name: text}, and imports the package."""
    site = tmp_path_factory.mktemp("site")
    sys.path.append(str(site))

    def build(specs):
        name = f"kernels_{next(_packages)}"
        sl.generate(write_specs(specs) if isinstance(specs, dict) else specs, site / name)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield build
    sys.path.remove(str(site))


@pytest.fixture(scope="session")
def example(build_library):
    return build_library(ROOT / "examples" / "library")
