"""A baked tuning table steers C++ and JavaScript as it steers Python."""

import json
from dataclasses import replace
from random import Random

import pytest
from export_harness import (
    DEVICES,
    DRIVERS,
    TRAPS,
    Request,
    assert_same,
    compile_cpp,
    cpp_plans,
    js_plans,
    python_plans,
)

from shaderloom.runtime.formats import Form
from shaderloom.runtime.tuning.entries import Entry, text_of
from shaderloom.runtime.tuning.table import Table
from shaderloom.tools.cli import main

SPEC = """
op: twice
inputs: {x: "R, C"}
outputs: {y: "R, C"}
attrs: {by: {type: f32, default: 2.0}, flip: {type: bool, length: 2, default: false}}
kernels:
  plain: {template: plain.wgsl.j2, score: 1}
  aligned: {template: plain.wgsl.j2, when: C % 16 == 0, score: 2}
  tiled:
    template: tiled.wgsl.j2
    axes: {threads: [32]}
    tune: {threads: [64]}
    when: C % 2 == 0
    score: 5 if threads == 64 else 0
    workgroup: threads
    grid: ceil_div(x.size, threads)
"""
FILES = {
    "plain.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) * params.by; }",
    "tiled.wgsl.j2": "fn run(global: vec3u) { store_y(global.x, load_x(global.x) * params.by); }",
}


@pytest.fixture(scope="module")
def specs(write_specs):
    return write_specs(FILES | {"twice.yaml": SPEC})


def entry(rows, columns, default="twice_plain", variant=None, **fields):
    named = {"variant": variant.name, "key": f"{variant.key:016x}"} if variant else {}
    inputs, attrs = {"x": ("f32", rows, columns)}, {"flip": (False, False)}
    return Entry("twice", False, "row_major", inputs, attrs, default, **named | fields)


def export(specs, folder, target, entries, backend=None):
    backend = backend or {"cpp": "vulkan", "js": "wgpu"}[target]
    (table := folder / "table.json").write_text(
        text_of(entries, replace(DEVICES[1], backend=backend))
    )
    return main(
        ["export", str(specs), "--to", target, "-o", str(folder / "out"), "--tuning", str(table)]
    )


def request(rows, columns, device=1, variant=None, **attrs):
    return Request(
        "twice", {"x": Form((rows, columns), "f32", "row_major")}, attrs, device, variant
    )


@pytest.mark.parametrize(("target", "backend"), [("cpp", "vulkan"), ("js", "wgpu")])
def test_near_calls_take_the_winner(specs, build_library, tmp_path, target, backend):
    library = build_library(specs).LIBRARY
    plain, _, tiled = library.variants("twice")
    entries = [
        entry(40, 40, variant=tiled),
        entry(40, 56),
        entry(20, 64, "twice_aligned", plain, workgroups=((16, 4, 1),)),
        entry(60, 20, variant=plain, workgroups=((2048, 1, 1),)),
        replace(entry(20, 20, variant=tiled), attrs={"flip": (True, False)}),
    ]
    assert export(specs, tmp_path, target, entries) == 0
    random = Random(0)
    requests = [
        request(
            random.randint(0, 70),
            random.randint(0, 100),
            random.choice((1, 1, 1, 2)),
            random.choice((None,) * 9 + ("twice_plain",)),
            by=1.5,
            flip=(random.random() < 0.2, False),
        )
        for _ in range(2000)
    ]

    def table(device):
        return Table(tmp_path / "table.json", entries) if device.name == DEVICES[1].name else None

    out = tmp_path / "out"
    if target == "cpp":
        plans = cpp_plans(compile_cpp(out, DRIVERS / "driver.cpp", *TRAPS), requests)
    else:
        plans = js_plans(out, requests)
    assert_same(requests, python_plans(backend, requests, library, table), plans)
    assert sum(plan["variant"] == tiled.name for plan in plans) > 30
    assert any(step["workgroup"] == [16, 4, 1] for plan in plans for step in plan["steps"])


def test_a_winner_that_no_library_ships_is_built_and_runs_only_where_it_won(
    specs, build_library, tmp_path
):
    shipped = SPEC.replace("[32]}\n    tune: {threads: [64]}", "[64]}")
    winner = build_library(FILES | {"twice.yaml": shipped}).LIBRARY.variants("twice")[2]
    assert export(specs, tmp_path, "js", [entry(40, 40, variant=winner, stored="0a")]) == 0
    near, far = js_plans(tmp_path / "out", [request(44, 42), request(400, 42)])
    assert (near["variant"], near["key"]) == ("twice_tiled_64", f"{winner.key:016x}")
    assert far["variant"] == "twice_plain"


def test_a_stale_winner_is_left_out_with_a_warning(specs, tmp_path, capsys):
    stale = replace(entry(40, 40), variant="twice_tiled_32", key="0" * 16)
    assert export(specs, tmp_path, "js", [stale]) == 0
    assert "`twice_tiled_32` has changed" in capsys.readouterr().err
    assert js_plans(tmp_path / "out", [request(40, 40)])[0]["variant"] == "twice_plain"


def test_a_table_of_the_other_backend_is_refused(specs, tmp_path, capsys):
    assert export(specs, tmp_path, "js", [entry(4, 4)], "vulkan") == 1
    assert "tuned on vulkan" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read"),
        ("{", "not a tuning table"),
        (json.dumps({"format": 1, "device": {}}), "damaged"),
        (json.dumps({"format": 99, "device": {}}), "newer"),
    ],
)
def test_a_bad_table_is_refused(specs, tmp_path, capsys, text, cause):
    table, out = tmp_path / "table.json", tmp_path / "out"
    if text:
        table.write_text(text)
    assert main(["export", str(specs), "--to", "js", "-o", str(out), "--tuning", str(table)]) == 1
    assert cause in capsys.readouterr().err and not out.exists()
