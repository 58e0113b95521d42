"""The table: which calls an entry serves, and what happens to one that cannot be trusted."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from tuning_fixtures import FILES, tables, timer  # noqa: F401

import shaderloom as sl
from shaderloom.runtime.tuning import entries, store
from shaderloom.runtime.tuning.folders import table_path

pytestmark = [
    pytest.mark.needs("shaderc"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
# ruff: noqa: F811


@pytest.fixture(scope="module")
def specs(write_specs):
    return write_specs(FILES)


@pytest.fixture(scope="module")
def library(build_library, specs):
    return build_library(specs)


@pytest.fixture(scope="module")
def info():
    with sl.Device("vulkan") as device:
        return device.info


@pytest.fixture
def table(tables, library, info):
    """A table, written by hand, that picks the tiled kernel for 120 x 20."""
    key = next(v.key for v in library.LIBRARY.variants("twice") if v.kernel == "tiled")
    plain = entries.Entry("twice", False, "row_major", {"x": ("f32", 200, 20)}, {}, "twice_plain")
    tiled = replace(plain, inputs={"x": ("f32", 120, 20)}, variant="twice_tiled_32x1")
    assert store.save(tables, info, [plain, replace(tiled, key=f"{key:016x}")])
    return table_path(tables, info)


def picked(library, *shapes):
    with sl.Device("vulkan") as device:
        results = [library.ops.twice(device.tensor(np.ones(shape)), by=3.0) for shape in shapes]
        assert all((y.numpy() == 3).all() for y in results)
        return [y.variant.split("_")[1] for y in results]


def test_the_nearest_entry_serves_a_call(library, table):
    wanted = {
        (120, 20): "tiled",
        (80, 30): "tiled",  # both at the limit of 1.5 times
        (79, 20): "plain",
        (150, 20): "tiled",
        (160, 20): "plain",  # nearer to the entry where the default held
        (120, 21): "plain",  # `when` is false
        (120, 16): "aligned",  # a default that the winner never met
    }
    assert picked(library, *wanted) == list(wanted.values())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("]\n}", "", "damaged"),
        ("120", '"120"', "damaged"),
        ('"key"', '"workgroups": [[1]], "key"', "damaged"),
        ('"key"', '"stored": "../up", "key"', "damaged"),
        ('"key"', '"stored": "abc", "key"', "missing or damaged"),
        ('"format": 1', '"format": 2', "newer shaderloom"),
        ('"driver": "', '"driver": "x', "another device or driver"),
        ('"key": "', '"key": "0', "has changed"),
    ],
)
def test_a_bad_table_is_bypassed_with_a_warning(library, table, old, new, cause):
    table.write_text(table.read_text().replace(old, new))
    with pytest.warns(RuntimeWarning, match=cause):
        assert picked(library, (120, 20)) == ["plain"]


def test_a_new_driver_is_told_of_the_old_table(library, table, tables, info):
    table.rename(table_path(tables, replace(info, driver="older")))
    with pytest.warns(RuntimeWarning, match="another driver"):
        assert picked(library, (120, 20)) == ["plain"]


def test_a_damaged_winner_never_reaches_the_driver(library, specs, tables, timer):
    timer.costs = {"*32x2": 0.5}
    with sl.Device("vulkan") as device:
        sl.tune("twice 6x6", device=device, specs=specs)
    (binary,) = tables.glob("variants/*/*.spv")
    binary.write_bytes(binary.read_bytes()[:-8])
    with pytest.warns(RuntimeWarning, match="missing or damaged"):
        assert picked(library, (6, 6)) == ["plain"]


def test_what_cannot_be_written_is_left_whole(library, specs, table, tables, info, timer):
    before = table.read_text()
    table.chmod(0o444)
    with sl.Device("vulkan") as device, pytest.warns(RuntimeWarning, match="read-only"):
        assert sl.tune("twice 3x3", device=device, specs=specs).table is None
    assert table.read_text() == before and picked(library, (120, 20)) == ["tiled"]
    table.chmod(0o644)
    table.write_text(newer := before.replace('"format": 1', '"format": 2'))
    with pytest.warns(RuntimeWarning, match="not saved, as a newer"):
        assert not store.save(tables, info)
    assert table.read_text() == newer
    table.write_text(before[:50])
    assert store.save(tables, info) and table.with_suffix(".old").read_text() == before[:50]


def test_a_write_that_fails_leaves_the_old_table(table, tables, info, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = table.read_text()
    monkeypatch.setattr(store.os, "fsync", full)
    with pytest.warns(RuntimeWarning, match="No space"):
        assert not store.save(tables, info, [replace(entries.read(table, info)[0], op="other")])
    assert table.read_text() == before and not list(tables.glob(".*.new"))


def test_writers_at_once_lose_nothing(table, tables, info):
    first = entries.read(table, info)[0]
    more = [replace(first, inputs={"x": ("f32", size, 1)}) for size in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda entry: store.save(tables, info, [entry]), more))
    assert len(json.loads(table.read_text())["entries"]) == 26


def test_no_table_loads_no_code_and_a_table_no_compiler(tables, request):
    def loaded():
        program = (
            "import sys, shaderloom as sl\n"
            "sl.ops.relu(sl.Device('vulkan').tensor([1.0])).numpy()\n"
            "print(*sys.modules)"
        )
        return subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "shaderloom.runtime.tuning.table" not in loaded()
    request.getfixturevalue("table")
    modules = loaded()
    assert "shaderloom.runtime.tuning.table" in modules and "shaderloom.codegen" not in modules


def test_the_order_of_an_entrys_inputs_means_nothing(device, tables):
    def product(device, **options):
        a, b = device.tensor(np.ones((6, 16))), device.tensor(np.ones((16, 40)))
        return sl.ops.matmul(a, b, **options)

    default, other = product(device), product(device, variant="matmul_tiled_*")
    assert default.variant != other.variant
    forms = [device.tensor(np.ones(shape)).data.form for shape in [(6, 16), (16, 40)]]
    dispatcher = device.context.dispatcher
    op = dispatcher.op(dispatcher.builtin, "matmul")
    forms += [None] * (len(op.inputs) - 2)
    choice = dispatcher.choose(dispatcher.builtin, "matmul", forms, (None,) * len(op.attrs))
    entry = replace(entries.Entry.of(choice, True), variant=other.variant, key=f"{other.key:016x}")
    backwards = dict(reversed(entry.inputs.items()))
    assert store.save(tables, device.info, [replace(entry, inputs=backwards)])
    with sl.Device(device.info.backend) as tuned:
        assert product(tuned).variant == other.variant
