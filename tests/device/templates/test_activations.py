"""One table of activations serves the enum, the fusion rules and the epilogue in both languages."""

import shutil

import numpy as np
import pytest
from graph_probes import steps

import shaderloom as sl
from shaderloom.generated import LIBRARY
from shaderloom.templates.epilogue import finish
from shaderloom.tools.generate import BUILTIN

TEMPLATES = {
    "wgsl": "fn element(i: u32) -> f32 { return activate(load_x(i)); }",
    "glsl": "float element(uint i) { return activate(load_x(i)); }",
}
NEW_WORD = """\
          hard_swish: {fuse: hard_swish}
"""
SPECS = """
    op: grown
    include: common/activations.yaml:activation
    inputs: {x: N}
    outputs: {y: N}
    kernels: {wgsl: {template: grown.wgsl.j2}, glsl: {template: grown.glsl.j2}}
    ---
    op: listed  # its own enum, in its own order, beside a table that has grown
    inputs: {x: N}
    outputs: {y: N}
    attrs:
      activation: {type: enum, values: [tanh, none, relu, clip, gelu, silu, sigmoid]}
      low: {type: f32, default: 0.0}
      high: {type: f32, default: 6.0}
    kernels: {wgsl: {template: listed.wgsl.j2}, glsl: {template: listed.glsl.j2}}
    ---
    op: own
    inputs: {x: N}
    outputs: {y: N}
    attrs:
      activation: {type: enum, values: {relu: , square: {vars: {formula: v * v}}}}
    kernels: {wgsl: {template: own.wgsl.j2}, glsl: {template: own.glsl.j2}}
"""
X = np.float32([-3e38, -7, -2.5, -0.25, 0, 0.01, 1, 2.5, 7, 3e38, np.nan])


@pytest.fixture(scope="module")
def library(write_specs, build_library):
    files = {"ops.yaml": SPECS}
    for op, folder in (("grown", "common"), ("listed", "shaderloom/macros"), ("own", "common")):
        for language, body in TEMPLATES.items():
            head = f'{{% import "{folder}/epilogue.{language}.j2" as epilogue %}}'
            files[f"{op}.{language}.j2"] = f"{head}\n{{{{ epilogue.activate() }}}}\n{body}"
    specs = write_specs(files)
    shutil.copytree(BUILTIN / "common", specs / "common")
    table = specs / "common" / "activations.yaml"
    table.write_text(
        table.read_text("utf-8").replace("      low:", f"{NEW_WORD}      low:"), "utf-8"
    )
    return build_library(specs)


def results(device, function, **attrs):
    for language in ("wgsl", "glsl") if device.info.backend == "vulkan" else ("wgsl",):
        yield function(device.tensor(X), variant=f"*_{language}", **attrs).numpy()


@pytest.mark.parametrize("op", ["grown", "listed"])
def test_each_word_matches_the_reference(device, library, op):
    words = next(a.values for a in library.LIBRARY.op(op).attrs if a.name == "activation")
    assert ("hard_swish" in words) == (op == "grown")
    for word in words:
        with np.errstate(invalid="ignore"):
            expected = finish(np.float64(X), None, None, word, low=-1.0, high=2.0)
        for y in results(device, getattr(library.ops, op), activation=word, low=-1, high=2):
            np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6, err_msg=word)


def test_an_op_can_mix_built_in_words_with_its_own(device, library):
    for word, expected in (("relu", np.maximum(X[1:-2], 0)), ("square", X[1:-2] ** 2)):
        for y in results(device, library.ops.own, activation=word):
            np.testing.assert_allclose(y[1:-2], expected, rtol=1e-6)


def test_a_new_word_fuses_in_a_graph(device, library):
    graph = sl.Graph(device)
    graph.output("y", sl.ops.hard_swish(library.ops.grown(graph.input("x", X.shape, "f32"))))
    y = graph.run({"x": X})["y"]
    np.testing.assert_allclose(y, X * np.clip(X / 6 + 0.5, 0, 1), rtol=1e-6)
    assert steps(graph) == ["grown+hard_swish"]


@pytest.mark.parametrize("op", ["matmul", "conv2d", "quantized_matmul"])
def test_a_product_fuses_its_sums_and_then_every_activation(op):
    rules = LIBRARY.op(op).fuse
    words = next(a.values for a in LIBRARY.op(op).attrs if a.name == "activation")
    assert [rule.op for rule in rules] == ["add", "add", *words[1:]]
    assert [rule.take for rule in rules if rule.op == "clip"] == [("low", "high")]
