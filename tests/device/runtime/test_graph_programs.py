"""A chain folds into the kernel before or after it, and users' ops take part on both sides."""

import numpy as np
import pytest
import random_chains
from graph_probes import steps
from random_chains import assert_same, data, on

import shaderloom as sl
from shaderloom import ops
from shaderloom.generated import LIBRARY
from shaderloom.runtime.dispatch.bypass import bypassed_spirv, bypassed_wgsl

SPECS = {
    "ops.yaml": """
        op: bend
        inputs:
          x: {shape: ..., broadcast: true}
          by: {shape: ..., broadcast: true}
        outputs: {y: ...}
        attrs:
          power: {type: enum, values: [square, cube], default: square}
          shift: {type: f32, default: 0.0}
        formula: x * x * select(1.0, x, params.power == power_cube) + by + params.shift
        ---
        op: halve
        include: shaderloom/common/activations.yaml:short_program
        inputs: {x: "M, N"}
        outputs: {y: "M, N"}
        kernels:
          finishing: {template: finishing.wgsl.j2, when: M > 1}
          plain: {template: plain.wgsl.j2}
        """,
    "finishing.wgsl.j2": """
        {% import "shaderloom/common/epilogue.wgsl.j2" as epilogue %}
        {{ epilogue.activate() }}
        fn element(i: u32) -> f32 { return activate(load_x(i) / 2.0); }
        """,
    "plain.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) / 2.0; }",
}


@pytest.fixture(scope="module")
def mine(build_library):
    return build_library(SPECS).ops


def check(device, rng, function, *shapes, dtype="f32", layout=None, tolerance=1e-5):
    """The calls in the plan of a function that returns some values, with the result last.

    Reading the others keeps them from being fused, and must not change the result.
    """
    feeds = {f"x{i}": data(rng, shape, dtype) for i, shape in enumerate(shapes)}
    with np.errstate(invalid="ignore"):  # a sum would spread NaN everywhere
        feeds["x0"] = np.nan_to_num(feeds["x0"], posinf=1, neginf=-1)
    feeds["x0"].flat[:2] = [np.nan, np.inf]
    with sl.Graph(device) as graph:
        inputs = [
            graph.input(name, array.shape, dtype, layout=layout if name == "x0" else None)
            for name, array in feeds.items()
        ]
        *others, last = function(graph, *inputs)
        graph.output("y", last)
        y = graph.run(feeds)["y"]
        calls = [step for step in steps(graph) if step != "to_layout"]
        apart = graph.run(feeds, read={str(i): value for i, value in enumerate(others)})["y"]
    assert np.isfinite(y).any()
    assert_same(y, apart, str(calls), tolerance)
    return calls


def weight(graph, *shape, dtype="f32"):
    return graph.weight(np.random.default_rng(1).standard_normal(shape) / 4, dtype=dtype)


@pytest.mark.parametrize(("columns", "dtype"), [(8, "f32"), (7, "f32"), (8, "f16")])
def test_a_layer_scale_and_a_residual_fold_into_a_product(device, rng, columns, dtype):
    def block(graph, x, scale, residual):
        y = ops.matmul(x, weight(graph, 12, columns, dtype=dtype)) + weight(
            graph, columns, dtype=dtype
        )
        return y, residual + y * scale

    shapes = (2, 5, 12), (columns,), (2, 5, columns)
    tolerance = 1e-5 if dtype == "f32" else 3e-2  # the parts round to f16 in between
    assert check(device, rng, block, *shapes, dtype=dtype, tolerance=tolerance) == [
        "matmul+add+mul+add"
    ]


WRITTEN_OUT = {
    "gelu": lambda y: y * 0.5 * (ops.erf(y / 1.4142135) + 1.0),
    "gelu_tanh": lambda y: 0.5 * y * (1.0 + ops.tanh(0.7978846 * (y + 0.044715 * (y * y * y)))),
    "silu": lambda y: y * ops.sigmoid(y),
    "hard_swish": lambda y: y * ops.clip(y + 3.0, low=0, high=6) / 6.0,
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
@on("wgpu")
def test_a_written_out_activation_folds_into_a_product(device, rng, name):
    def layer(graph, x):
        y = ops.matmul(x, weight(graph, 12, 8))
        return y, WRITTEN_OUT[name](y)

    assert len(check(device, rng, layer, (5, 12))) == 1


@on("vulkan")
def test_a_gated_mlp_is_its_two_products(device, rng):
    def mlp(graph, x):
        gate, up = ops.matmul(x, weight(graph, 12, 8)), ops.matmul(x, weight(graph, 12, 8) + 1.0)
        return up, ops.silu(gate) * up

    assert check(device, rng, mlp, (5, 12)) == ["matmul", "matmul+silu+mul"]


@pytest.mark.parametrize(
    ("operand", "layout", "expected"),
    [
        ((8, 1, 1), None, ["conv2d+mul+add+relu"]),
        ((3, 1), None, ["conv2d+mul+add+relu"]),
        ((2, 8, 3, 5), None, ["conv2d+mul+add+relu"]),
        ((2, 8, 1, 1), None, ["conv2d", "mul+add+relu"]),
        ((8, 1, 1), "texture_channels", ["conv2d", "mul+add+relu"]),
    ],
)
@on("vulkan")
def test_a_conv_reads_the_operands_that_it_can(device, rng, operand, layout, expected):
    def layer(graph, x, scale):
        y = ops.conv2d(x, weight(graph, 8, 128, 1, 1))
        return y, ops.relu(y * scale + weight(graph, 8, 1, 1))

    calls = check(device, rng, layer, (2, 128, 3, 5), operand, layout=layout)
    assert calls == expected


@on("vulkan")
def test_a_result_that_the_chain_broadcasts_is_not_folded(device, rng):
    def layer(graph, x, wide):
        y = ops.matmul(x, weight(graph, 12, 8))
        return y, ops.exp(y) * wide

    assert check(device, rng, layer, (5, 12), (3, 5, 8)) == ["matmul", "exp+mul"]


OTHERS = {
    "layer_norm": ops.layer_norm,
    "rms_norm": ops.rms_norm,
    "group_norm": lambda x: ops.group_norm(x, 2),
    "instance_norm": ops.instance_norm,
    "max_pool2d": lambda x: ops.max_pool2d(x, 2),
    "avg_pool2d": lambda x: ops.avg_pool2d(x, 2),
    "mean": lambda x: ops.mean(x, axes=[2, 3]),
    "max": lambda x: ops.max(x, axes=[1]),
}


@pytest.mark.parametrize("name", OTHERS)
@on("vulkan")
def test_a_chain_folds_into_norms_pools_and_reductions(device, rng, name):
    def layer(graph, x):
        y = OTHERS[name](x)
        return y, y * ops.sigmoid(y * 1.5)

    assert check(device, rng, layer, (2, 4, 3, 4)) == [f"{name}+mul+sigmoid+mul"]


@pytest.mark.parametrize(
    ("shape", "axes", "layout"),
    [((5, 12), [1], None), ((5, 7), [0], None), ((2, 6, 3, 5), [2, 3], "texture_channels")],
)
@on("wgpu")
def test_a_chain_folds_into_the_loads_of_a_reduction(device, rng, shape, axes, layout):
    def layer(graph, x):
        size = ops.abs(x - 1.0)
        return (squares := size * size), ops.sum(squares, axes=axes)

    assert check(device, rng, layer, shape, layout=layout) == ["sum+sub+abs+mul"]


@on("vulkan")
def test_a_fold_follows_a_resize_that_undoes_it(device, rng):
    graph = sl.Graph(device)
    x, other = graph.input("x", ("M", 12)), graph.input("other", ("R", 8))
    w = data(rng, (12, 8), "i8").astype(np.float32) / 64
    graph.output("y", ops.matmul(x, graph.weight(w)) * other)
    for rows, other_rows in ((5, 5), (5, 1), (1, 5), (6, 6)):
        feeds = {"x": rng.random((rows, 12), "f"), "other": data(rng, (other_rows, 8), "f32")}
        with np.errstate(invalid="ignore"):
            assert_same(graph.run(feeds)["y"], feeds["x"] @ w * feeds["other"], tolerance=1e-4)
        assert (steps(graph) == ["matmul+mul"]) == (rows > 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@on("wgpu")
def test_a_random_chain_after_a_product(device, seed):
    rng = np.random.default_rng(seed)
    names = sorted({opcode.op for opcode in LIBRARY.op("matmul").program.opcodes})

    def layer(graph, x, *others):
        y = ops.matmul(x, weight(graph, 12, 6 + seed % 3))
        calls = random_chains.grow(rng, [y, *others], 2 + seed, names)
        return y, *(call.result for call in calls)

    assert len(check(device, rng, layer, (9, 12), (9, 1), (6 + seed % 3,))) <= 2


@pytest.mark.slow
def test_a_users_formula_joins_the_built_in_ones(device, rng, mine):
    def layer(graph, x, by):
        y = mine.bend(ops.tanh(x), by, power="cube", shift=0.25)
        return y, ops.where(y > 0.0, y, mine.bend(x, 2.0))

    assert check(device, rng, layer, (3, 5), (5,)) == ["tanh+bend+greater+bend+where"]
    x = np.float32([-2, 3])
    assert mine.bend(device.tensor(x), 1.0, power="cube").numpy().tolist() == [-7, 28]


@pytest.mark.slow
@on("vulkan")
def test_a_users_kernel_runs_programs_only_if_it_says_so(device, rng, mine):
    def layer(graph, x):
        y = mine.halve(x)
        return y, mine.bend(y + 1.0, 0.5) * 3.0

    assert check(device, rng, layer, (3, 5)) == ["halve+add+bend+mul"]
    assert check(device, rng, layer, (1, 5)) == ["halve", "add+bend+mul"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("inputs: {x: N}\noutputs: {y: N}\nformula: x", "one element of each operand"),
        ("formula: {flaot: x}", "did you mean `float`"),
        ("formula: {f16: x}", "no formula for f32"),
        ("formula: x * f32(params.x_size)", "cannot read `params.x_size`"),
        ("formula: x\nfaults: {bad: it is bad}", "cannot report faults"),
        ("formula: x\nprogram: {ops: [rleu]}", "did you mean `relu`"),
    ],
)
def test_a_bad_formula_is_refused(write_specs, tmp_path, fields, message):
    signature = "" if "inputs" in fields else "inputs: {x: ...}\noutputs: {y: ...}\n"
    specs = write_specs({"bad.yaml": f"op: bad\n{signature}{fields}\n"})
    with pytest.raises(sl.Error, match=rf"(?s)bad\.yaml:\d+.*{message}"):
        sl.generate(specs, tmp_path / "out")


@pytest.mark.parametrize(("bypass", "suffix"), [(bypassed_spirv, "spv"), (bypassed_wgsl, "wgsl")])
def test_a_call_with_no_program_does_not_compile_the_interpreter(bypass, suffix):
    """Every other test of these ops shows that what is left is right."""
    for op, hosts in (("matmul", True), ("sum", True), ("relu", False)):
        code = LIBRARY.shader(op, LIBRARY.variants(op)[0].steps[0], suffix).read_bytes()
        assert (bypass(code) != code) == hosts
