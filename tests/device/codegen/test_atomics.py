"""Templates that accumulate with atomics, from an initial value."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom.tools.export import export

FILES = {
    "histogram.yaml": """
        op: histogram
        inputs: {x: {shape: N, dtype: i32}}
        outputs: {counts: {shape: bins, dtype: i32}}
        attrs: {bins: {type: u32, max: 64}, start: {type: i32, default: 0, min: -9, max: 9}}
        reference: reference.py:histogram
        kernels:
          wgsl:
            template: count.wgsl.j2
            atomic: {counts: start}
            workgroup: 64
            grid: ceil_div(N, 64)
          glsl:
            template: count.glsl.j2
            atomic: {counts: start}
            workgroup: 64
            grid: ceil_div(N, 64)
    """,
    "count.wgsl.j2": """
        fn run(global: vec3u) {
          if global.x < params.N && u32(load_x(global.x)) < params.bins {
            atomic_add_counts(u32(load_x(global.x)), 1);
          }
        }
    """,
    "count.glsl.j2": """
        void run(uvec3 global) {
          if (global.x < params.N && uint(load_x(global.x)) < params.bins) {
            atomic_add_counts(uint(load_x(global.x)), 1);
          }
        }
    """,
    "scatter.yaml": """
        family:
          scatter_add:
            reference: reference.py:scatter_add
            vars: {operation: add}
            kernels:
              plain:
                include: scatter
                atomic: {y: x}
                axes: {dtype: [f32, bf16, u8], layout: [row_major, channels_last, texture_width]}
          scatter_max:
            reference: reference.py:scatter_max
            vars: {operation: max}
            kernels: {plain: {include: scatter, atomic: {y: -.inf}}}
        inputs:
          x: C, H, W
          places: {shape: N, dtype: i32}
          items: N
        outputs: {y: "C, H, W"}
        assert: [x.size > 0]
        check: {ranges: {places: [0, x.size - 1]}}
        parts:
          scatter:
            template: scatter.wgsl.j2
            exclude: dtype != 'f32' and layout != 'row_major'
            layouts: {places: row_major, items: row_major}
            workgroup: 64
            grid: ceil_div(N, 64)
    """,
    "scatter.wgsl.j2": """
        fn run(global: vec3u) {
          if global.x < params.N {
            atomic_{{ operation }}_y(u32(load_places(global.x)), load_items(global.x));
          }
        }
    """,
    "claim.yaml": """
        op: claim
        inputs: {slots: {shape: N, update: true}}
        outputs: {winners: {shape: [], dtype: u32}, any: {shape: [], dtype: bool}}
        kernels:
          plain:
            template: claim.wgsl.j2
            atomic: {slots: slots, winners: 0, any: false}
            workgroup: 64
            grid: N
    """,
    "claim.wgsl.j2": """
        fn run(group: vec3u) {
          if atomic_compare_exchange_slots(group.x, 0.0, 7.0) == 0.0 {
            atomic_add_winners(0u, 1u);
            atomic_or_any_at(vec4u(), true);
          }
        }
    """,
    "reference.py": """
        import numpy as np

        def histogram(x, *, bins, start):
            return np.bincount(x[(x >= 0) & (x < bins)], minlength=bins) + start

        def scatter_add(x, places, items):
            y = x.flatten()
            np.add.at(y, places, items)
            return y.reshape(x.shape)

        def scatter_max(x, places, items):
            y = np.full(x.size, -np.inf)
            np.maximum.at(y, places, items)
            return y.reshape(x.shape)
    """,
}


@pytest.fixture(scope="module")
def specs(write_specs):
    return write_specs(FILES)


@pytest.fixture(scope="module")
def kernels(build_library, specs):
    return build_library(specs)


@pytest.mark.parametrize("op", ["histogram", "scatter_*"])
def test_check_passes_them(device, specs, kernels, op):
    report = sl.check(specs, library=kernels, op=op, device=device, effort="quick")
    skipped = {outcome.variant for outcome in report.having("unsupported", "untested")}
    assert report.having("passed") and skipped <= {"histogram_glsl"}, str(report)


def test_a_graph_starts_afresh_at_every_run_and_size(device, kernels, rng):
    graph = sl.Graph(device)
    x, bins = graph.input("x", ["N"], "i32"), graph.scalar("bins")
    graph.output("counts", kernels.ops.histogram(x, bins) * 2)
    for count, size in [(5000, 7), (5000, 7), (30, 50), (0, 3)]:
        array = rng.integers(0, size, count)
        found = graph.run({"x": array, "bins": size})["counts"]
        assert_array_equal(found, 2 * np.bincount(array, minlength=size))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_no_float_is_lost_where_all_threads_meet(device, kernels, dtype):
    x = device.tensor([[[0.0, 5.0]]], dtype=dtype)
    places = device.tensor([0] * 4096 + [2, -1])  # the last two are dropped
    y = kernels.ops.scatter_add(x, places, device.tensor(np.ones(4098), dtype=dtype))
    assert y.numpy().tolist() == [[[4096, 5]]]


def test_a_maximum_keeps_nan_and_its_initial_infinity(device, kernels):
    places, items = device.tensor([0, 0, 1, 1, 1]), device.tensor([-3, -2, 1, np.nan, 2])
    y = kernels.ops.scatter_max(device.zeros((1, 1, 3)), places, items)
    assert_allclose(y.numpy(), [[[-2, np.nan, -np.inf]]])


def test_one_thread_wins_each_exchange(device, kernels):
    slots = device.tensor([0.0, 3.0, 0.0])
    assert [int(each) for each in kernels.ops.claim(slots)] == [2, 1]
    assert slots.numpy().tolist() == [7, 3, 7]
    assert [int(each) for each in kernels.ops.claim(slots)] == [0, 0]


def test_an_export_has_the_steps_that_start_and_end(specs, tmp_path):
    export(specs, "json", tmp_path, ops=["scatter_add"])
    variants = json.loads((tmp_path / "manifest.json").read_text())["ops"]["scatter_add"][
        "variants"
    ]
    narrow = next(variant for variant in variants if "bf16" in variant["name"])
    steps = [step["name"].removeprefix(narrow["name"]) for step in narrow["steps"]]
    assert steps == ["_initial_y", "", "_final_y"]


@pytest.mark.parametrize(
    ("atomic", "call", "message"),
    [
        ("{}", "atomic_add_y(0u, 1.0)", r"`y` is not atomic[\s\S]*atomic: \{y: 0\}"),
        ("{y: 0}", "atomic_add_x(0u, 1.0)", "read-only"),
        ("{y: 0}", "atomic_or_y(0u, 1.0)", "no `atomic_or_y` for f32"),
        ("{y: 0}", "store4_y(0u, vec4f())", "is atomic, so there is no `store4_y`"),
        ("{x: 0}", "store_y(0u, 1.0)", "`x` is not an output"),
        ("{y: zero}", "store_y(0u, 1.0)", "`zero` is not defined"),
    ],
)
def test_mistakes_are_named(build_library, atomic, call, message):
    kernel = f"{{template: a.wgsl.j2, atomic: {atomic}, workgroup: 1, grid: 1}}"
    spec = f"{{op: a, inputs: {{x: N}}, outputs: {{y: N}}, kernels: {{plain: {kernel}}}}}"
    with pytest.raises(sl.Error, match=message):
        build_library({"a.yaml": spec, "a.wgsl.j2": f"fn run(global: vec3u) {{ {call}; }}"})
