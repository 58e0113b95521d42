"""The cases that `check` derives from a spec are real ones, at the places where kernels break."""

from dataclasses import replace
from math import prod

import pytest

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.tools.check.plans import EFFORTS, CasePlanner
from shaderloom.tools.check.subjects import subjects
from shaderloom.tools.library import open_library

DEVICE = DeviceInfo(
    backend="vulkan",
    name="test",
    driver="",
    vendor="other",
    kind="discrete",
    features=frozenset({"f16", "subgroups"}),
    subgroup_size=32,
    min_subgroup_size=32,
    matrix_sizes=(),
    multiprocessors=100,
    max_workgroup_memory=32768,
    max_workgroup_threads=1024,
    max_workgroup_size=(1024, 1024, 64),
    max_bindings=16,
    max_binding_bytes=1 << 27,
    max_buffer_bytes=1 << 28,
    max_texture_extent=2048,
)

# The shaders never run. They read what they must to be offered every call.
SPECS = {
    "conv.yaml": """
        extends: conv2d
        kernels:
          implicit:
            template: conv.wgsl.j2
            axes: {tile: [{m: 128, n: 128, k: 32}]}
            when: I % 32 == 0 and groups == 1
            specialize: activation
            workgroup: 256
            grid: [ceil_div(N * OH * OW, tile.m), ceil_div(O, tile.n)]
          depthwise:
            template: conv.wgsl.j2
            when: [I == 1, O == groups, C % 4 == 0, KH == 3 and KW == 3, "stride == [2, 2]"]
            workgroup: 64
            grid: ceil_div(y.size, 256)
    """,
    "conv.wgsl.j2": """
        fn run(global: vec3u) {
          let attrs = params.stride.x + params.padding.x + params.groups + params.activation;
          store_y(attrs, load_bias(0u) + load_residual(0u));
        }
    """,
    "matmul.yaml": """
        extends: matmul
        kernels:
          split:
            template: matmul.wgsl.j2
            axes: {tile: [{m: 64, n: 64, k: 16}]}
            params:
              tiles: ceil_div(M, tile.m) * ceil_div(N, tile.n) * batches
              splits: min(device.multiprocessors // max(tiles, 1), K // 256)
            when: splits > 1 and K % 8 == 0
            specialize: [activation, transpose_b]
            workgroup: 128
            grid: [ceil_div(N, tile.n), ceil_div(M, tile.m), batches * splits]
          fours:
            template: matmul.wgsl.j2
            axes: {vector: [true]}
            when: not vector or (K % 4 == 0 and N % 4 == 0)
            params:
              load: ceil_div(ceil_div(M, 128) * ceil_div(N, 128), device.multiprocessors)
            workgroup: 256
            grid: [ceil_div(N, 128), ceil_div(M, 128)]
          huge:
            template: matmul.wgsl.j2
            when: M >= 512 and N >= 512 and K >= 64
            workgroup: 128
            grid: ceil_div(M, 128)
    """,
    "matmul.wgsl.j2": """
        fn run(global: vec3u) {
          store_y(params.activation + params.transpose_b, load_bias(0u) + load_residual(0u));
        }
    """,
}
EVERY_EFFORT = pytest.mark.parametrize("effort", EFFORTS)


@pytest.fixture(scope="module")
def plan(write_specs):
    source = open_library(write_specs(SPECS))
    dispatcher = Dispatcher(DEVICE, open_library(None).library, [source.library])

    def choices(op, kernel, effort, seed=0, source=source):
        subject = next(s for s in subjects(source, op) if kernel in (s.variant.kernel, None))
        planned = CasePlanner(subject, dispatcher, EFFORTS[effort], seed).plan()
        return [case.choice for case in planned]

    return choices


def calls(choices):
    return [choice.call.env for choice in choices]


@EVERY_EFFORT
@pytest.mark.parametrize("seed", range(3))
def test_a_tiled_conv_spans_ragged_tiles_in_every_direction_at_once(plan, effort, seed):
    found = calls(plan("conv2d", "implicit", effort, seed))
    assert all(e.I % 32 == 0 and e.C == e.I for e in found)
    assert any(
        prod(e.y) // e.O > 128 and prod(e.y) // e.O % 128 and e.O > 128 and e.O % 128
        for e in found
        if e.O and e.has_residual and e.has_bias and e.I * e.KH * e.KW >= 64
    )
    assert any(e.I > 64 for e in found) and any(not e.has_residual for e in found)


def test_sizes_fall_below_at_and_above_a_tile(plan):
    found = calls(plan("conv2d", "implicit", "thorough"))
    assert {1, 127, 128, 129, 256} <= {e.N * e.OH * e.OW for e in found}
    assert {0, 1, 127, 128, 129, 256} <= {e.O for e in found}
    assert len({e.activation for e in found}) == 7
    assert all(len({getattr(e, name) for e in found}) > 4 for name in ("stride", "padding"))


@EVERY_EFFORT
def test_conditions_that_tie_dimensions_to_attrs_are_met(plan, effort):
    found = calls(plan("conv2d", "depthwise", effort))
    assert len(found) >= 8 and any(e.groups >= 8 and prod(e.y) > 256 for e in found)


@EVERY_EFFORT
@pytest.mark.parametrize("seed", range(3))
def test_a_split_product_is_split_over_several_tiles(plan, effort, seed):
    choices = plan("matmul", "split", effort, seed)
    assert any(min(d.grid) >= 2 for choice in choices for d in choice.dispatches)
    assert all(e.K >= 512 for e in calls(choices))


@pytest.mark.parametrize("seed", range(3))
def test_nested_conditions_and_cost_models_leave_the_large_case_large(plan, seed):
    first = calls(plan("matmul", "fours", "quick", seed))[0]
    assert first.M > 128 and first.N > 128 and 64 < first.K < 1000


@pytest.mark.parametrize("op", ["matmul", "conv2d"])
def test_the_built_in_tiled_kernels_span_tiles_both_ways(plan, op):
    first = plan(op, "tiled", "quick", source=open_library(None))[0]
    assert min(first.dispatches[0].grid[:2]) >= 2


def test_a_comparison_in_when_is_tried_at_its_edge(plan):
    found = calls(plan("matmul", "huge", "quick"))
    assert 512 in {e.M for e in found} and 512 in {e.N for e in found}


def test_broadcasting_and_ranks_vary(plan):
    found = calls(plan("matmul", "split", "thorough"))
    assert {len(e.y) for e in found} == {2, 3, 4, 5, 6}
    assert any(len(e.a) < len(e.b) for e in found) and any(len(e.a) > len(e.b) for e in found)
    assert any(len(e.a) == len(e.b) and e.a[:-2] != e.b[:-2] for e in found)


@pytest.mark.parametrize(("op", "kernel"), [("conv2d", "implicit"), ("matmul", "split")])
def test_the_quick_effort_keeps_to_two_pipelines_and_little_work(plan, op, kernel):
    choices = plan(op, kernel, "quick")
    assert len({d.constants for choice in choices for d in choice.dispatches}) == 2
    depth = (lambda e: e.K) if op == "matmul" else (lambda e: e.I * e.KH * e.KW)
    assert max(prod(e.y) * depth(e) for e in calls(choices)) < 1 << 26


def test_a_seed_fixes_the_cases(plan):
    first, again, other = (
        [str(choice.call) for choice in plan("conv2d", "implicit", "quick", seed)]
        for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize("op", ["concat", "gather", "permute", "slice", "sum"])
def test_lists_and_free_ranks_get_varied_cases(plan, op):
    found = calls(plan(op, None, "thorough", source=open_library(None)))
    assert len({len(e.y) for e in found}) >= 4 and max(prod(e.y) for e in found) > 256


def test_a_direction_that_overshoots_leaves_room_for_the_others():
    """A conv's columns must suit its groups and its vectors, so the search for them jumps far."""
    dispatcher = Dispatcher(DEVICE, open_library(None).library, [])
    for subject in subjects(open_library(None), "conv2d"):
        if subject.variant.name.endswith("_f16_channels_last_vector_64x64x16"):
            planner = CasePlanner(subject, dispatcher, replace(EFFORTS["quick"], cases=1), 0)
            env = planner.space.env(planner.plan()[0].point)
            assert all(size.value(env) > tile for size, tile in planner.marks.chief)


def test_a_thorough_plan_takes_each_path_that_a_param_picks():
    dispatcher = Dispatcher(DEVICE, open_library(None).library, [])
    (subject,) = (
        each
        for each in subjects(open_library(None), "argmax")
        if each.variant.name == "argmax_split_i32"
    )
    planner = CasePlanner(subject, dispatcher, EFFORTS["thorough"], 0)
    mergers = {planner.space.env(each.point).mergers for each in planner.plan() if each.point}
    assert mergers >= {1, 32}
