"""The fields and accessors of docs/specs.md and docs/templates.md, as a user's library has them."""

import inspect
from math import erf

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.runtime.formats import LAYOUTS

EVERY_LAYOUT = f"axes: {{layout: [{', '.join(LAYOUTS)}]}}"
SPECS = {
    "names.yaml": """
        op: names
        doc: Operands named as the shader languages' own words.
        inputs: {filter: "tuple, e", input: "[tuple, e]", r: {shape: e, optional: true}}
        outputs: {output: "[ceil_div(tuple, 2), e]"}
        attrs: {default: {type: f32, default: 1}, float: i32}
        kernels:
          main:
            template: names.wgsl.j2
            params: {max: "max(e, 0)", index: "sum([e for e in range(e)])"}
        """,
    "names.wgsl.j2": """
        fn element(i: u32) -> f32 {
          let extra = f32(params.float) + f32(params.max + params.index + params.has_r);
          return (load_filter(i) - load_input(i)) * params.default + extra;
        }
        """,
    "horner.yaml": """
        op: horner
        inputs: {x: N}
        outputs: {y: N}
        attrs: {turns: u32}
        kernels:
          alone:
            template: add_turn.wgsl.j2
            atomic: {y: x}
            repeat: turns
            params: {amount: index + 1}
            workgroup: 1
            grid: N
          pair:
            scratch: {doubled: N}
            repeat: {times: turns, steps: [double, add]}
            steps:
              start: {template: start.wgsl.j2, writes: y}
              double: {template: double.wgsl.j2, writes: doubled}
              add: {template: add.wgsl.j2, writes: y, params: {amount: index + 1}}
        """,
    "add_turn.wgsl.j2": "fn run(group: vec3u) { atomic_add_y(group.x, f32(params.amount)); }",
    "start.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i); }",
    "double.wgsl.j2": "fn element(i: u32) -> f32 { return 2.0 * load_y(i); }",
    "add.wgsl.j2": "fn element(i: u32) -> f32 { return load_doubled(i) + f32(params.amount); }",
    "probe.yaml": """
        op: probe
        inputs: {x: "..., 3, W"}
        outputs: {y: 24}
        attrs:
          mode: {type: enum, values: [near, far], default: near}
          flag: {type: bool, default: false}
          three: {type: i32, length: 3, default: -1, min: -9, max: 9}
          five: {type: f32, length: 5, default: 0.5}
          some: {type: u32, max_length: 3, default: []}
        values:
          twice: 2 * later
          later: W + len(...)
          signed: {value: -W, type: i32}
          share: W // (W - 1)
        assert:
          - {that: W > 1, else: W is too small}
          - W < 100
        vars: {table: {rows: [10, 20]}}
        kernels:
          k:
            template: probe.wgsl.j2
            axes: {tile: [{items: 7}]}
            params: {known: tile.items * 2, ratio: W / 8, steps: strides(x.shape)}
        """,
    "probe.wgsl.j2": """
        fn element(i: u32) -> f32 {
          var all = array<f32, 24>(
            f32(params.mode == mode_far), f32(params.flag), f32(params.three.z), params.five[4],
            f32(params.some[0]), f32(params.some[2]), f32(params.twice), f32(params.signed),
            f32(params.share), params.ratio, f32(params.steps[0]), f32(params.x_size),
            f32(params.x_rank), f32(params.x_shape[1]), f32(params.x_dims.x), f32(params.x_dims.y),
            f32(params.x_vectors), f32(params.grid.x), {{ known }}, {{ tile.items }},
            {{ table.rows[1] }}, {{ ceil_div(7, 2) }}, {{ (op ~ variant) | length }},
            f32({{ x.name == "x" and x.type == "f32" and not x.texture }}),
          );
          return all[i];
        }
        """,
    "walk.yaml": f"""
        family:
          by_index: {{vars: {{how: index}}}}
          by_coords: {{vars: {{how: coords}}}}
          in_glsl: {{kernels: {{k: {{template: walk.glsl.j2, {EVERY_LAYOUT}}}}}}}
          by_four:
            kernels: {{k: {{template: four.wgsl.j2, workgroup: 1, grid: 1, {EVERY_LAYOUT}}}}}
          by_vector:
            kernels:
              k: {{template: vector.wgsl.j2, workgroup: 1, grid: y.vectors, {EVERY_LAYOUT}}}
        inputs: {{x: ...}}
        outputs: {{y: ...}}
        kernels: {{k: {{template: walk.wgsl.j2, {EVERY_LAYOUT}}}}}
        """,
    "walk.wgsl.j2": """
        {% if how == "index" %}
        fn element(i: u32) -> f32 { return -load_x_at(x_coords(i)); }
        {% else %}
        fn element(at: vec4u) -> f32 { return -load_x(x_index(at)); }
        {% endif %}
        """,
    "walk.glsl.j2": "float element(uint i) { return -load_x(i); }",
    "four.wgsl.j2": """
        fn run() {
          for (var i = 0u; i < params.x_size; i++) {
            let at = x_coords(i);
            if at.{{ "y" if "channels" in layout else "w" }} % 4u == 0u {
              store4_y_at(at, -load4_x_at(at));
            }
          }
        }
        """,
    "vector.wgsl.j2": "fn run(group: vec3u) { store4_y(group.x, -load4_x(group.x)); }",
    "place.yaml": """
        op: place
        inputs: {x: N}
        outputs: {y: {shape: "prod(groups) * side * 2, 4", dtype: i32}}
        attrs: {groups: {type: u32, length: 3}, side: u32}
        kernels:
          k:
            template: place.wgsl.j2
            workgroup: side, 2
            grid: groups[0], groups[1], groups[2]
        """,
    "place.wgsl.j2": """
        fn run(local_index: u32, global: vec3u, local: vec3u, group: vec3u) {
          let number = (group.z * params.grid.y + group.y) * params.grid.x + group.x;
          let at = (number * workgroup_x * workgroup_y + local_index) * 4u;
          for (var axis = 0u; axis < 3u; axis++) { store_y(at + axis, i32(global[axis])); }
          store_y(at + 3u, i32(local.x));
        }
        """,
    "baked.yaml": """
        op: baked
        inputs: {x: "C // parts, W", scale: {shape: "...", independent: true}, like: C}
        outputs: {y: {shape: "...scale.lead, W", dtype: to}}
        attrs: {parts: {type: u32, default: 1}, to: {type: enum, values: [f32, i32], default: f32}}
        kernels:
          special:
            template: baked.wgsl.j2
            axes:
              to: [f32, i32]
              parts: [2, 3, 4]
              fast: [true, false]
              tile: [{name: small, n: 1}, {m: -2, n: 0.5}]
            exclude:
              - {parts: [3, 4], fast: true}
              - {tile: {n: 1}, fast: false}
              - to == 'i32' and parts > 2
            when: parts != 4
            params: {mark: parts}
            score: 1
          generic: {template: baked.wgsl.j2, axes: {to: [f32, i32]}, params: {mark: 0}}
        """,
    "baked.wgsl.j2": "fn element(i: u32) -> {{ y.type }} { return {{ mark }}; }",
    "math.yaml": """
        op: math
        inputs: {x: N, p: N}
        outputs: {y: "5, N"}
        kernels: {k: {template: math.wgsl.j2}}
        """,
    "math.wgsl.j2": """
        fn element(i: u32) -> f32 {
          let x = load_x(i % params.N);
          let p = load_p(i % params.N);
          var all = array(safe_tanh(x), safe_pow(x, p), erf(x), f32(is_nan(x)), infinity());
          return all[i / params.N];
        }
        """,
}


@pytest.fixture(scope="module")
def package(build_library):
    return build_library(SPECS)


def test_the_example_library_runs(device, example, rng):
    x, scale = rng.standard_normal((2, 3, 5), np.float32), np.float32([1, 2, 3, 4, 5])
    for layout in ("row_major", "channels_last", "texture_width", "texture_channels"):
        y = example.ops.scale_shift(device.tensor(x, layout=layout), device.tensor(scale), shift=1)
        assert y.layout == layout
        np.testing.assert_allclose(y.numpy(), x * scale + 1, atol=1e-6)
    for columns, tile in ((7, "32x1"), (2048, "256x4"), (2049, "32x1")):
        y = example.ops.row_sum(device.tensor(np.ones((3, columns))))
        assert y.numpy().tolist() == [columns] * 3 and y.variant.endswith(tile)


@pytest.mark.parametrize(("kernel", "factor"), [("alone", 1), ("pair", 2)])
def test_steps_repeat_in_a_call_and_in_a_graph_that_is_resized(device, package, kernel, factor):
    graph = sl.Graph(device)
    given = graph.input("x", ("n",), "f32")
    graph.output("y", package.ops.horner(given, given.shape[0] - 1, variant=f"horner_{kernel}"))
    for turns in (3, 0, 5):
        expected = x = np.arange(turns + 1, dtype=np.float32)
        for turn in range(turns):
            expected = factor * expected + (turn + 1)
        y = package.ops.horner(device.tensor(x), turns, variant=f"horner_{kernel}")
        np.testing.assert_array_equal(y.numpy(), expected)
        np.testing.assert_array_equal(graph.run({"x": x})["y"], expected)


def test_names_that_the_languages_reserve_work(device, package):
    a, b = device.tensor(np.full((3, 4), 5.0)), device.tensor(np.ones((3, 4)))
    y = package.ops.names(a, b, -1, default=2.0).numpy()
    assert y.shape == (2, 4) and (y == 8 - 1 + 4 + 6).all()
    parameters = inspect.signature(package.ops.names).parameters
    assert list(parameters) == ["filter", "input", "float", "r", "default", "variant", "out"]
    assert package.ops.names.__doc__.startswith("Operands named")


def test_params_and_template_names_hold_what_the_manual_says(device, package):
    x = device.tensor(np.zeros((2, 5, 7, 3, 2)))
    fixed = [10, -2, 2, 0.25, 210, 420, 5, 5, 10, 7, 105, 1, 14, 7, 20, 4, 14, 1]
    assert package.ops.probe(x, mode=None).numpy().tolist() == [0, 0, -1, 0.5, 0, 0, *fixed]
    y = package.ops.probe(x, mode="far", flag=True, three=[1, 2, -3], five=np.arange(5), some=[8])
    assert y.numpy().tolist() == [1, 1, -3, 4, 8, 0, *fixed]


@pytest.mark.parametrize(
    ("shape", "attrs", "cause"),
    [
        ((3, 1), {}, r"W is too small \(W = 1\)"),
        ((3, 100), {}, "`W < 100` does not hold"),
        ((4, 2), {}, r"must have the shape \[\.\.\., 3, W\]"),
        ((2,), {}, "rank 2 or more"),
        ((3, 2), {"mode": "mid"}, "use one of near, far"),
        ((3, 2), {"flag": "yes"}, "True or False"),
        ((3, 2), {"three": [1, 2]}, "takes 3 values"),
        ((3, 2), {"three": 10}, "at most 9"),
        ((3, 2), {"three": -10}, "at least -9"),
        ((3, 2), {"three": 1.0}, "a whole number"),
        ((3, 2), {"three": [[1], [2, 3], 4]}, "a whole number"),
        ((3, 2), {"five": 1e39}, "does not fit in f32"),
        ((3, 2), {"five": 10**400}, "does not fit in f32"),
        ((3, 2), {"some": [1, 2, 3, 4]}, "up to 3 values"),
        ((3, 2), {"some": -1}, "does not fit in u32"),
    ],
)
def test_a_bad_call_names_the_cause(device, package, shape, attrs, cause):
    with pytest.raises(sl.Error, match=cause):
        package.ops.probe(device.tensor(np.zeros(shape)), **attrs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", ["by_index", "by_coords", "in_glsl", "by_four", "by_vector"])
def test_each_accessor_serves_each_layout(device, package, rng, op, layout):
    if op == "in_glsl" and device.info.backend == "wgpu":
        with pytest.raises(sl.Error, match="runs on Vulkan only"):
            package.ops.in_glsl(device.tensor([1.0]))
        return
    for shape in ((5, 3, 7), (2, 2, 8, 1, 4), (2, 1, 1, 1)):
        x = rng.standard_normal(shape, np.float32)
        y = getattr(package.ops, op)(device.tensor(x, layout=layout))
        assert y.variant.endswith(layout)
        np.testing.assert_array_equal(y.numpy(), -x)


@pytest.mark.parametrize(("groups", "side"), [((2, 3, 4), 3), ((1, 65537, 2), 1), ((0, 2, 2), 1)])
def test_run_is_told_its_place_in_any_grid(device, package, groups, side):
    y = package.ops.place(device.tensor([0.0]), groups, side).numpy()
    z, row, column, down, across = np.indices((*groups[::-1], 2, side)).reshape(5, -1)
    np.testing.assert_array_equal(y.T, [column * side + across, row * 2 + down, z, across])


def test_axes_are_baked_excluded_and_named(device, package):
    assert [variant.name[6:] for variant in package.LIBRARY.variants("baked")] == [
        "special_f32_2_fast_small",
        "special_f32_2_fast_m2x0p5",
        "special_f32_2_nofast_m2x0p5",
        "special_f32_3_nofast_m2x0p5",
        "special_i32_2_fast_small",
        "special_i32_2_fast_m2x0p5",
        "special_i32_2_nofast_m2x0p5",
        "generic_f32",
        "generic_i32",
    ]
    scale, like = device.tensor(np.zeros((5, 1))), device.tensor(np.zeros(12))
    for parts, to, mark in ((2, "i32", 2), (3, "f32", 3), (3, "i32", 0), (4, "f32", 0)):
        x = device.tensor(np.zeros((12 // parts, 2)))
        y = package.ops.baked(x, scale, like, parts=parts, to=to)
        assert (y.shape, y.dtype, y.numpy().max()) == ((5, 1, 2), to, mark)
    with pytest.raises(sl.Error, match=r"must have the shape \[C // parts, W\]"):
        package.ops.baked(x, scale, like)


def test_safe_math_holds_for_a_users_kernel(device, package):
    x = np.float32([1000, -1000, -2, -2, 0, 0, 1e-4, np.inf, -0.5, np.nan])
    p = np.float32([1, 2, 3, 0.5, 0, -1, 1, -1, 2, 1])
    with np.errstate(all="ignore"):
        expected = [np.tanh(x), x**p, list(map(erf, x)), np.isnan(x), [np.inf] * len(x)]
    y = package.ops.math(device.tensor(x), device.tensor(p)).numpy()
    np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6)
