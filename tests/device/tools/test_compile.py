"""A compiled model gives what its graphs give, with only the variants and weights that it carries.

Python plays the host here. The JavaScript and C++ executors have tests of their own.
"""

import json
import re
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import compiled_cases
import numpy as np
import onnx
import pytest
import safetensors.numpy
from export_harness import DRIVERS, run, tool
from onnx_fixtures import model_of
from portable_host import PortableHost
from random_moves import Builder

import shaderloom as sl
from shaderloom import ops
from shaderloom.codegen.emit.js import linking, whole
from shaderloom.runtime.formats import Form
from shaderloom.runtime.tuning.entries import Entry
from shaderloom.tools.cli import main
from shaderloom.tools.compile.assembly import assemble
from shaderloom.tools.compile.devices import Devices
from shaderloom.tools.export_tuning import Tuning
from shaderloom.tools.profiles import load_profile

OWN_OPS = {
    "cube.yaml": """
        op: cube
        inputs: {x: ...}
        outputs: {y: ...}
        formula: x * x * x
    """,
    "special.yaml": """
        extends: matmul
        kernels:
          marked: {template: marked.wgsl.j2, when: batches == 1 and K == 3, score: 1}
    """,
    "marked.wgsl.j2": "fn element(i: u32) -> f32 { return 100.0 + load_a(0u) * load_b(0u); }",
}


@pytest.fixture(scope="module")
def wgpu(open_device):
    with open_device("wgpu") as device:
        yield device


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        slack = 1e-5 if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[name], array, slack, slack, err_msg=name, strict=True)


def variants_in(plan):
    return [plan.steps[step][0].variant.name for step, _, _ in plan.wiring.commands]


def plans_in_node(host, runs, folder):
    modules = whole.modules(assemble(host.planned, "js"))
    (folder / "planner.mjs").write_text(linking.link(modules, "methods.js"))
    shutil.copy(DRIVERS / "planner.js", folder / "driver.mjs")
    device = asdict(host.context.info) | {"features": sorted(host.context.info.features)}
    asked = {"device": device, "runs": [host.arguments(feeds, method) for method, feeds in runs]}
    return json.loads(run(tool("node"), folder / "driver.mjs", text=json.dumps(asked)))


def assert_node_agrees(host, runs, folder):
    for (method, feeds), found in zip(runs, plans_in_node(host, runs, folder), strict=True):
        plan = host.resize(feeds, method)
        packing = [command for _, commands in plan.wiring.packs for command in commands]
        commands = [
            [d.step.name, {c.id: c.value for c in d.constants}, d.params.hex(), d.grid, *rest]
            for step, *rest in (*packing, *plan.wiring.commands)
            for _, d in [plan.steps[step]]
        ]
        own = {"commands": commands, "rooms": plan.rooms, "shapes": plan.shapes}
        assert found == json.loads(json.dumps(own | {"uploads": plan.words})), method


@pytest.mark.slow
def test_methods_agree_with_their_graphs(device):
    cases = compiled_cases.build(device)
    host = PortableHost(cases.methods)
    for method, feeds in cases.runs:
        graph = cases.methods[method]
        assert_close(host.run(feeds, method), graph.run(feeds))
        # An input that is pinned to a layout takes one more.
        assert len(host.plan.wiring.commands) <= len(graph.plan()) + 1, variants_in(host.plan)
    (method, feeds), message = compiled_cases.FAULTY
    with pytest.raises(sl.Error, match=message):
        host.run(feeds, method)


@pytest.mark.slow
def test_javascript_makes_the_same_plans(wgpu, tmp_path):
    cases = compiled_cases.build(wgpu)
    assert_node_agrees(PortableHost(cases.methods), cases.runs, tmp_path)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
def test_random_moves_laid_out_for_another_gpu(wgpu, seed):
    """The structure is for other variants than those that win here, and for other shapes."""
    dtype, layout = ["f32", "f32", "f16", "u8"][seed % 4], [None, "channels_last", None][seed % 3]
    builder = Builder(wgpu, np.random.default_rng(seed), dtype, layout)
    while len(builder.pool) < 8:
        builder.grow()
    for place in (-1, -2, -5):
        builder.graph.output(str(place), builder.pool[place][0])
    shapes = {"run": [{"x": (2, 8, 12, 4)}]} if seed % 2 else {}
    host = PortableHost(
        {"run": builder.graph}, shapes, Devices([load_profile("h100"), wgpu.info], [])
    )
    for turn, x in enumerate(builder.feeds):
        for name, found in host.run({"x": x}).items():
            np.testing.assert_array_equal(found, builder.pool[int(name)][1][turn], strict=True)


def test_a_resize_is_virtual_until_another_variant_wins(wgpu, rng):
    graph = sl.Graph(wgpu)
    weight = graph.weight(rng.standard_normal((256, 256), np.float32))
    y = graph.input("x", ("T", 256))
    for _ in range(6):
        y = ops.tanh(ops.matmul(y, weight))
    graph.output("y", y)
    host = PortableHost({"run": graph}, {"run": [{"x": (1, 256)}, {"x": (500, 256)}]})
    chosen, wirings = set(), []
    for rows in (1, 500, 501, 499):
        plan = host.resize({"x": np.zeros((rows, 256))})
        graph.resize({"x": (rows, 256)})
        assert set(variants_in(plan)) == {record.variant for record in graph.plan()}
        chosen.add(variants_in(plan)[0])
        wirings.append(plan.wiring)
    assert len(chosen) > 1 and wirings[1] is wirings[2] is wirings[3]
    assert sum(room[0] for room in plan.rooms if room) == 2 * 499 * 256 * 4


def test_shapes_that_break_a_fusion_run_unfused(wgpu, rng):
    graph = sl.Graph(wgpu)
    x, other = graph.input("x", ("M", 8)), graph.input("other", ("N", 8))
    graph.output("y", ops.matmul(x, graph.weight(np.eye(8, dtype=np.float32))) + other)
    host = PortableHost({"run": graph}, {"run": [{"x": (4, 8), "other": (4, 8)}]})
    for rows, dispatches in ((6, 1), (1, 2), (6, 1)):
        feeds = {"x": rng.random((rows, 8), np.float32), "other": rng.random((6, 8), np.float32)}
        assert_close(host.run(feeds), {"y": feeds["x"] + feeds["other"]})
        assert len(host.plan.wiring.commands) == dispatches
    with pytest.raises(sl.Error, match="do not broadcast"):
        host.resize({"x": np.zeros((2, 8)), "other": np.zeros((3, 8))})
    with pytest.raises(sl.Error, match=r"input `x` has the shape .2, 7. and must have"):
        host.resize({"x": np.zeros((2, 7)), "other": np.zeros((2, 8))})


def test_sizes_that_are_tied_are_found(wgpu):
    graph = sl.Graph(wgpu)
    past, new = graph.input("past", ("B", "P", 4)), graph.input("new", ("C", "T", 4))
    mask = graph.input("mask", ("B", "S", 4))
    graph.output("y", ops.relu(ops.concat([past, new], axis=1) * mask))
    feeds = {"past": np.ones((3, 9, 4)), "new": np.ones((3, 1, 4)), "mask": np.ones((3, 10, 4))}
    assert PortableHost({"run": graph}).resize(feeds).shapes == [(3, 10, 4)]
    asked = {"past": (1, 0, 4), "new": (1, 1, 4), "mask": (1, 1, 4)}
    assert PortableHost({"run": graph}, {"run": [asked]}).resize(feeds).shapes == [(3, 10, 4)]


def test_a_call_of_several_steps_waits_for_what_its_last_step_reads(wgpu):
    graph = sl.Graph(wgpu)
    x, rows = graph.input("x", ("N", 2)), graph.input("rows", (2,), "i32")
    late = ops.checked_mod(ops.checked_add(rows, 3), 4)
    graph.output("y", ops.scatter(x, late, graph.weight(np.ones((2, 2), np.float32))))
    feeds = {"x": np.zeros((4, 2), np.float32), "rows": np.array([0, 2], np.int32)}
    assert PortableHost({"run": graph}).run(feeds)["y"].tolist() == [[0, 0], [1, 1]] * 2


def test_methods_share_one_prepacked_copy_of_a_weight(wgpu, rng):
    blocks = rng.integers(0, 256, (32, 2, 34), np.uint8)
    blocks[..., :2] = np.frombuffer(np.float16(0.01).tobytes(), np.uint8)
    graphs = {"many": sl.Graph(wgpu), "one": sl.Graph(wgpu)}
    for graph, rows in zip(graphs.values(), ("T", 1), strict=True):
        weight = graph.weight(blocks.reshape(32, -1), dtype="u8")
        graph.output("y", ops.matmul_q8_0(graph.input("x", (rows, 64)), weight))
    host = PortableHost(graphs)
    (stored,) = safetensors.numpy.load(host.planned.weights).values()
    assert stored.nbytes < 1.1 * blocks.nbytes
    for method, rows in (("many", 3), ("one", 1)):
        feeds = {"x": rng.standard_normal((rows, 64), np.float32)}
        assert_close(host.run(feeds, method), graphs[method].run(feeds))
        assert not host.plan.wiring.packs


@pytest.mark.slow
def test_users_ops_need_only_their_package(open_device, build_library, example, rng, tmp_path):
    own = build_library(OWN_OPS)
    with open_device("wgpu", libraries=[own]) as device:
        graph = sl.Graph(device)
        x = graph.input("x", ("R", "C"))
        cubed = ops.tanh(own.ops.cube(x) + 1.0)
        graph.output("sums", example.ops.row_sum(ops.exp(ops.neg(cubed) * x) - x))
        graph.output("forced", example.ops.row_sum(x, variant="row_sum_tree_f32_row_major_32x1"))
        graph.output("product", ops.matmul(x, ops.permute(x, axes=[1, 0])))
        host = PortableHost({"run": graph})
        runs = [("run", {"x": rng.random(shape, np.float32)}) for shape in ((2, 3), (5, 1024))]
        for _, feeds in runs:
            expected = graph.run(feeds)
            assert_close(host.run(feeds), expected)
        assert_node_agrees(host, runs, tmp_path)


@pytest.mark.slow
def test_a_package_that_is_not_what_was_imported_is_refused(wgpu, build_library, tmp_path):
    own = build_library({"cube.yaml": OWN_OPS["cube.yaml"]})
    graph = sl.Graph(wgpu)
    graph.output("y", own.ops.cube(graph.input("x", (4,))))
    stored = Path(own.__file__).parent / "registry" / "cube.json"
    stored.write_text(re.sub(r'"key": "\w+"', '"key": "0"', stored.read_text()))
    with pytest.raises(sl.Error, match="has changed since"):
        graph.export(tmp_path, to="js")
    stored.unlink()
    with pytest.raises(sl.Error, match="`shaderloom generate` again"):
        graph.export(tmp_path, to="js")


@pytest.mark.slow
def test_tuning_is_baked_in(wgpu, tmp_path):
    """The winner reads the weight as it is, and the default reads it prepacked."""
    graph, shapes = sl.Graph(wgpu), ((1, 16, 12, 12), (16, 16, 5, 5))
    x, weight = graph.input("x", ("N", 16, 12, 12)), graph.weight(np.ones(shapes[1], np.float32))
    graph.output("y", ops.tanh(ops.conv2d(x, weight) * 2.0))
    dispatcher = wgpu.context.dispatcher
    forms = [Form(shape, "f32", "row_major") for shape in shapes]
    attrs = (None,) * len(dispatcher.op(dispatcher.builtin, "conv2d").attrs)
    call = (dispatcher.builtin, "conv2d", [*forms, None, None], attrs)
    default, winner = (dispatcher.choose(*call, name) for name in (None, "conv2d_direct_*_last"))
    assert default.prepack and not winner.prepack
    won = {"variant": winner.variant.name, "key": f"{winner.variant.key:016x}"}
    tuning = Tuning(entries=[(wgpu.info.name, replace(Entry.of(default, builtin=True), **won))])
    host = PortableHost({"run": graph}, {"run": [{"x": shapes[0]}]}, tuning=tuning)
    runs = [("run", {"x": np.zeros((batch, 16, 12, 12))}) for batch in (1, 8)]
    near, far = ([c[0] for c in plan["commands"]] for plan in plans_in_node(host, runs, tmp_path))
    assert winner.variant.name in near and winner.variant.name not in far
    assert len(near) == 3  # with a conversion on each side


def doubled(size):
    return 2 * size


def test_what_cannot_be_exported_is_named(wgpu, tmp_path):
    graph = sl.Graph(wgpu)
    x = graph.input("x", ("N",))
    graph.output("y", ops.expand(x, (graph.host(doubled, x.shape[0]), 1)))
    with pytest.raises(sl.Error, match=r"(?s)doubled` cannot be exported.*fix: .*graph\.scalar"):
        graph.export(tmp_path / "out", to="js")
    graph = sl.Graph(wgpu)
    x = graph.input("x", (4,))
    graph.output("y", x * graph.host(doubled, ops.sum(x)))
    with pytest.raises(sl.Error, match=r"(?s)doubled` reads the elements of `sum`.*fix: cut it"):
        graph.export(tmp_path / "out", to="cpp")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        (["run"], {"to": "rust"}, "'js' or 'cpp'"),
        ([], {}, "by the names of their methods"),
        (["a-b"], {}, "cannot name a method"),
        (["run"], {"name": "a b"}, "cannot name"),
        (["run"], {"shapes": {"other": {"x": (1,)}}}, "`other`, which is not a method"),
        (["run"], {"shapes": {"run": {"y": (1,)}}}, "no input `y`"),
        (["run"], {"shapes": {"run": {"x": (1, 2)}}}, "must have rank 1"),
        (["run"], {"state": {"cache": 3}}, "`cache` in `state`"),
        (["run"], {"profile": "nothing"}, "no profile `nothing`"),
    ],
)
def test_bad_arguments(wgpu, tmp_path, methods, options, message):
    graph = sl.Graph(wgpu)
    graph.output("y", ops.relu(graph.input("x", ("N",))))
    with pytest.raises(sl.Error, match=message):
        sl.export(dict.fromkeys(methods, graph), tmp_path / "out", **{"to": "js"} | options)


def test_two_views_of_one_state_tensor_are_refused(wgpu, tmp_path):
    tensor, graphs = (
        wgpu.tensor(np.zeros(6, np.float32)),
        {"a": sl.Graph(wgpu), "b": sl.Graph(wgpu)},
    )
    for graph, state in zip(graphs.values(), (tensor, ops.reshape(tensor, (2, 3))), strict=True):
        graph.output("y", ops.relu(graph.state(state)))
    with pytest.raises(sl.Error, match="views of one tensor"):
        sl.export(graphs, tmp_path, to="js")


def test_two_names_for_one_state_tensor_are_refused(wgpu, tmp_path):
    graph, cache = sl.Graph(wgpu), wgpu.zeros((6,))
    graph.output("y", ops.relu(graph.state(cache)))
    with pytest.raises(sl.Error, match="`keys` and `values` in `state` are the same tensor"):
        graph.export(tmp_path, to="js", state={"keys": cache, "values": cache})
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_left_alone(wgpu, tmp_path):
    graph = sl.Graph(wgpu)
    graph.output("y", ops.relu(graph.input("x", (4,))))
    (tmp_path / "model.safetensors").write_bytes(b"mine")
    with pytest.raises(sl.Error, match="did not generate"):
        graph.export(tmp_path, to="js")
    assert (tmp_path / "model.safetensors").read_bytes() == b"mine"


@pytest.mark.slow
def test_the_command_widens_f16_for_browsers_and_repeats_itself(tmp_path, capsys):
    text = "(float16[N, 8] x) => (float16[N, 8] y) { product = MatMul(x, w) y = Relu(product) }"
    weight = np.arange(13, 77, dtype=np.float16).reshape(8, 8)
    onnx.save(model_of(text, w=weight), model := tmp_path / "m.onnx")
    out, depfile = tmp_path / "out", tmp_path / "out.d"
    words = ["compile", f"a={model}", f"b={model}", "--to", "js", "-o", str(out), "--shape", "3x8"]
    assert main([*words, "--depfile", str(depfile)]) == 0
    assert "KB with gzip" in capsys.readouterr().out and "m.onnx" in depfile.read_text()
    (stored,) = safetensors.numpy.load_file(out / "model.safetensors").values()
    np.testing.assert_array_equal(stored, weight.astype(np.float32), strict=True)
    assert "enable f16" not in (out / "model.js").read_text()
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["methods"]["b"]["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["N", 8]}]
    times = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert main(words) == 0
    assert times == {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert main([*words, "--shape", "z=1x8"]) == 1
    assert "no model has these inputs" in capsys.readouterr().err
