"""Tuning tables are data: they outlast the cache, where the first release kept them."""

import shutil
from dataclasses import replace

import numpy as np
import platformdirs
import pytest
from tuning_fixtures import FILES, timer  # noqa: F401

import shaderloom as sl
from shaderloom.runtime.tuning import entries, store
from shaderloom.runtime.tuning.folders import table_path

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
# ruff: noqa: F811

ENTRY = entries.Entry("relu", True, "row_major", {"x": ("f32", 8)}, {}, "relu", default_us=1.0)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Where tables were kept, and where they are now, for a user who names no folder."""
    monkeypatch.delenv("SHADERLOOM_TUNING")
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(platformdirs, "user_data_path", lambda *_, **__: tmp_path / "data" / "app")
    return tmp_path / "cache" / "tuning", tmp_path / "data" / "app" / "tuning"


def listed(device):
    with sl.Device(device.info.backend) as fresh:
        table = fresh.context.dispatcher.table
    return list(table.entries) if table else []


@pytest.mark.parametrize("tuned_in_the_cache", [False, True])
def test_a_winner_outlasts_the_cache(device, folders, write_specs, timer, tuned_in_the_cache):
    old, _ = folders
    specs, backend = write_specs(FILES), device.info.backend
    timer.costs = {"*tiled_32x2": 0.1}  # which no library ships
    with sl.Device(backend, tuning=old if tuned_in_the_cache else None) as first:
        sl.tune("twice 12x20", device=first, specs=specs, budget=1)
    sl.Device(backend).close()
    shutil.rmtree(old.parent)
    library = sl.tools.library.open_library(specs).package
    with sl.Device(backend) as later:
        y = library.ops.twice(later.tensor(np.ones((12, 20))))
        assert y.variant == "twice_tiled_32x2"
        assert (y.numpy() == 2).all()


def test_every_devices_table_is_copied_and_none_is_changed(device, folders):
    old, new = folders
    for info in (device.info, replace(device.info, name="another")):
        assert store.save(old, info, [ENTRY])
    before = {path.name: path.read_bytes() for path in old.glob("*.json")}
    assert listed(device) == [ENTRY]
    for folder in (old, new):
        assert {path.name: path.read_bytes() for path in folder.glob("*.json")} == before


def test_entries_are_merged_and_a_deleted_copy_stays_deleted(device, folders):
    old, new = folders
    newer, other = replace(ENTRY, default_us=2.0), replace(ENTRY, op="neg")
    assert store.save(new, device.info, [newer])
    assert store.save(old, device.info, [ENTRY, other])
    assert listed(device) == [newer, other]
    table_path(new, device.info).unlink()
    assert listed(device) == []


def test_without_a_data_folder_the_old_tables_still_serve(device, folders):
    old, new = folders
    assert store.save(old, device.info, [ENTRY])
    new.parent.parent.write_text("a file where a folder should be")
    with pytest.warns(RuntimeWarning, match="cannot be copied"):
        assert listed(device) == [ENTRY]


@pytest.mark.filterwarnings("ignore:The Vulkan pipeline cache")
def test_everything_works_with_an_unusable_cache(device, folders, write_specs, timer):
    old, new = folders
    old.parent.write_text("a file where a folder should be")
    specs = write_specs(
        {
            "twice.yaml": 'op: twice\ninputs: {x: "..."}\noutputs: {y: "..."}\n'
            "reference: reference.py:twice\nkernels: {plain: {template: plain.wgsl.j2}}",
            "reference.py": "def twice(x):\n    return x * 2\n",
            "plain.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) * 2.0; }",
        }
    )
    with sl.Device(device.info.backend) as fresh:
        assert "1 passed, 0 failed" in str(sl.check(specs, device=fresh))
        sl.tune("twice 8", device=fresh, specs=specs, budget=1)
    assert table_path(new, device.info).exists()
