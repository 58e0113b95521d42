"""The search: what is tried, what may win, and where the budget goes. No real time is read."""

import itertools
import json
import shutil

import numpy as np
import pytest
from tuning_fixtures import FILES, SPEC, tables, timer  # noqa: F401

import shaderloom as sl
from shaderloom.tools.cli import main

pytestmark = [
    pytest.mark.needs("shaderc"),
    pytest.mark.usefixtures("tables"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
# ruff: noqa: F811


@pytest.fixture(scope="module")
def specs(write_specs):
    return write_specs(FILES)


@pytest.fixture(scope="module")
def library(build_library, specs):
    return build_library(specs)


@pytest.fixture
def vulkan(open_device, tables):
    with open_device("vulkan") as device:
        yield device


def run(library, device, shape, **options):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    y = library.ops.twice(device.tensor(x), **options)
    np.testing.assert_array_equal(y.numpy(), x * 2)
    return y.variant


def in_graph(library, device, *shapes):
    graph = sl.Graph(device)
    for index, shape in enumerate(shapes):
        graph.output(f"y{index}", library.ops.twice(graph.input(f"x{index}", shape)))
    return graph


@pytest.mark.parametrize("backend", ["vulkan", "wgpu"])
def test_an_unshipped_winner_runs_with_no_compiler(
    library, specs, open_device, timer, monkeypatch, backend
):
    timer.costs = {"*32x3": 0.1, "*32x5": 0.2, "*64x2": 0.5}
    with open_device(backend) as device:
        (result,) = sl.tune("twice 20x40", device=device, specs=specs).results
        assert run(library, device, (20, 40)) == result.winner == "twice_tiled_64x2"
    assert (result.default, result.default_seconds) == ("twice_plain", 1e-3)
    assert result.note == "1 not built"
    everywhere, ragged = result.wrong
    assert "twice_tiled_32x3: y[0, 0] is" in everywhere
    assert "twice_tiled_32x5: on twice(" in ragged
    assert {"twice_plain@64", "twice_tiled_32x1", "twice_tiled_32x6"} <= timer.names
    assert not {"twice_tiled_32x3", "twice_tiled_64x3", "twice_aligned"} & timer.names

    monkeypatch.setenv("SHADERLOOM_SHADERC", "/no/such/shaderc")
    with open_device(backend) as device:
        assert run(library, device, (22, 34)) == "twice_tiled_64x2"
        assert run(library, device, (20, 41)) == "twice_plain"  # `when` still holds
        assert run(library, device, (20, 40), variant="*plain") == "twice_plain"
        assert run(library, device, (1, 2), variant="*64x2") == "twice_tiled_64x2"
    with open_device(backend, tuning=False) as device:
        assert run(library, device, (20, 40)) == "twice_plain"


def test_a_graph_is_tuned_and_follows_at_once(library, specs, vulkan, timer):
    timer.costs = {"twice_plain@32": 0.5, "twice_aligned@8x2": 0.5}
    graph = in_graph(library, vulkan, (10, 33), (10, 33), (128, 16))
    feeds = {name: np.ones(value.shape, np.float32) for name, value in graph.inputs.items()}
    graph.run(feeds)
    assert sorted(record.grid[0] for record in graph.plan()) == [2, 2, 32]
    report = sl.tune(graph, specs=specs)
    found = [(result.count, result.winner) for result in report.results]
    assert found == [(2, "twice_plain@32"), (1, "twice_aligned@8x2")]
    assert all((y == 2).all() for y in graph.run(feeds).values())
    assert sorted(record.grid[0] for record in graph.plan()) == [11, 11, 128]


def test_with_no_reference_nothing_wins(library, vulkan, timer):
    timer.costs = {"*tiled*": 0.1}
    (result,) = sl.tune(in_graph(library, vulkan, (4, 4))).results
    assert result.winner is None and "no alternative can be checked" in result.note


@pytest.mark.parametrize(
    "timings",
    [
        [0.99],  # within the margin
        [0.5] * 8 + [1.1] * 100,  # lucky in the sweep, and not when timed again
        [0.5, 0.5, 1.5],  # a good median, but too unsteady
    ],
)
def test_noise_does_not_win(library, specs, vulkan, timer, timings):
    cycle = itertools.cycle(timings)
    timer.costs = {"twice_plain@64": lambda choice: next(cycle)}
    (result,) = sl.tune("twice 3x5", device=vulkan, specs=specs).results
    assert result.winner is None
    assert sum(name == "twice_plain@64" for name, _ in timer.log) > 15


def test_the_budget_goes_where_the_time_is(specs, vulkan, timer):
    timer.costs = {"*": lambda choice: choice.call.env.R / 4}
    report = sl.tune("twice 1x2 twice 40x2 twice 4x2", device=vulkan, specs=specs, budget=0.8)
    heavy, middle, light = report.results
    assert "[40, 2]" in heavy.call and "[1, 2]" in light.call
    assert heavy.timed > middle.timed >= light.timed
    assert "untried" in heavy.note and timer.clock < 1.2


def test_a_short_run_keeps_the_last_winner(specs, vulkan, timer):
    timer.costs = {"*32x6": 0.5}
    for budget in (60, 0.001):
        (result,) = sl.tune("twice 6x6", device=vulkan, specs=specs, budget=budget).results
        assert result.winner == "twice_tiled_32x6"
    assert result.timed == 2


def test_candidates_are_built_here_and_timed_there(
    library, specs, open_device, timer, tmp_path, monkeypatch, capsys
):
    built = tmp_path / "candidates"
    assert main(["tune", "twice", "-l", str(specs), "--build-only", str(built)]) == 0
    assert "6 candidates built, 1 failed" in capsys.readouterr().out
    monkeypatch.setenv("SHADERLOOM_SHADERC", "/no/such/shaderc")
    timer.costs = {"*32x2": 0.5, "*32x1": 0.8}
    command = ["tune", "twice", "6x6", "--specs", str(specs), "-l", library.__path__[0]]
    assert main([*command, "--backend", "vulkan"]) == 0
    said = capsys.readouterr().out
    assert "twice_tiled_32x1  (1.25x)" in said and "7 not shipped, which need shaderc" in said
    assert main([*command, "--backend", "vulkan", "--candidates", str(built)]) == 0
    shutil.rmtree(built)
    with open_device("vulkan") as device:
        assert run(library, device, (6, 6)) == "twice_tiled_32x2"


def test_an_edit_invalidates_only_its_own_entries(specs, build_library, open_device, timer):
    timer.costs = {"*32x2": 0.5, "twice_plain@32": 0.6, "twice_aligned@16": 0.1}
    with open_device("vulkan") as device:
        sl.tune("twice 6x6", "twice 5x5", "twice 128x16", device=device, specs=specs)

    def grids(files):
        library = build_library(files)
        with open_device("vulkan") as device:
            shapes = [(6, 6), (5, 5), (128, 16)]
            choose = device.context.dispatcher.choose
            forms = ([device.tensor(np.ones(shape)).data.form] for shape in shapes)
            return [
                choose(library.LIBRARY, "twice", f, (None,)).dispatches[0].workgroup[0]
                for f in forms
            ]

    assert grids(FILES) == [32, 32, 16]
    for name, old, new, gone, wanted in [
        ("tiled.wgsl.j2", "let i", "var i", "twice_tiled_32x2", [256, 32, 16]),
        ("twice.yaml", "C % 2 == 0", "C % 4 == 0", "twice_tiled_32x2", [256, 32, 16]),
        ("plain.wgsl.j2", "return", "return 1.0 *", "twice_plain", [32, 256, 16]),
    ]:
        with pytest.warns(RuntimeWarning, match=f"`{gone}` has changed") as caught:
            assert grids(FILES | {name: FILES[name].replace(old, new)}) == wanted
        assert len(caught) == 1


def test_tuning_comes_before_a_users_library(build_library, open_device, timer, tables):
    extension = build_library({
        "neg.yaml": "extends: neg\nkernels: {mine: {template: neg.wgsl.j2}}",
        "neg.wgsl.j2": "fn element(i: u32) -> f32 { return -load_x(i); }",
    })  # fmt: skip

    def variants(*libraries):
        with open_device("vulkan", libraries=libraries) as device:
            return [sl.ops.neg(device.tensor(np.ones(n))).variant for n in (10, 100, 1000)]

    with open_device("vulkan", libraries=[extension]) as device:
        for call, costs in (("neg 10", {"*mine*": 9.0}), ("neg 100", {"*mine@64": 0.1})):
            timer.costs = costs
            sl.tune(call, device=device)
    assert ["mine" in name for name in variants(extension)] == [False, True, True]
    assert not any("mine" in name for name in variants())
    (table,) = tables.glob("*.json")
    assert json.loads(table.read_text())["entries"][1]["workgroups"] == [[64, 1, 1]]


def test_a_workgroup_is_set_by_hand(library, device):
    graph = sl.Graph(device)
    graph.output("y", library.ops.twice(graph.input("x", (10, 10)), variant="*plain@5x2"))
    assert (graph.run({"x": np.ones((10, 10))})["y"] == 2).all()
    assert graph.plan()[0].grid == (10, 1, 1)
    assert run(library, device, (128, 16), variant="*aligned@16") == "twice_aligned"
    for forced, wanted in [
        ("*tiled*@64", r"cannot be \(64, 1, 1\), only \(32, 1, 1\)"),
        ("*aligned@32", "cannot be"),
        ("*plain@0", "outside the device's limits"),
        ("*plain@8,8", "has 1 steps"),
        ("*plain@big", "write a workgroup"),
    ]:
        with pytest.raises(sl.Error, match=wanted):
            run(library, device, (128, 16), variant=forced)


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        ("tile: {threads: [", "tiel: {threads: [", "twice.yaml:15: .*no axis `tiel`"),
        ("items: [1, 2", "item: [1, 2", "did you mean `items`"),
        ("[16, [8, 2]]", "[16, 0]", "not the size of a workgroup"),
        ("tile: {threads: [32, 64], items: [1, 2, 3, 4, 5, 6]}", "tile: 3", "not like the other"),
    ],
)
def test_a_bad_tune_field_is_a_build_error(build_library, old, new, wanted):
    with pytest.raises(sl.Error, match=wanted):
        build_library(FILES | {"twice.yaml": SPEC.replace(old, new)})


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("tune rleu 4", "did you mean `relu`"),
        ("tune relu", "`x` is required"),
        ("tune relu 4y4", "not a shape"),
        ("tune relu 4 4", "one shape too many"),
        ("tune relu 0", "nothing to time"),
        ("tune matmul 4x4 5x5", "inner dimensions"),
        ("tune matmul 4x4 4x4 transpose=1", "did you mean `transpose_b`"),
        ("tune relu 4 --budget 0", "above 0"),
        ("tune relu 4 --candidates nowhere", "no such folder"),
        ("tune nothing.onnx", "nothing.onnx"),
        ("bench relu N --sweep M=1", "no shape has M"),
        ("bench relu 4 --plot a.png", "against a --sweep"),
        ("bench relu 4 --variant nothing", "no variant 'nothing'"),
    ],
)
def test_a_bad_command_says_what_is_wrong(capsys, words, wanted):
    assert main(words.split()) == 1
    assert wanted in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["vulkan", "wgpu"])
def test_bench_lists_each_variant_by_speed(specs, timer, capsys, backend):
    timer.costs = {"*tiled*": 0.25, "*plain": 0.5}
    assert main(["bench", "twice", "128x16", "-l", str(specs), "--backend", backend]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[3:]]
    assert [(row[0], row[1], row[4:]) for row in rows] == [
        ("twice_tiled_32x1", "250.00", ["1.00x"]),
        ("twice_plain", "500.00", ["2.00x"]),
        ("twice_aligned", "1000.00", ["4.00x", "default"]),
    ]


def test_bench_reads_real_timestamps_and_plots(specs, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    words = f"twice Nx8 --sweep N=4,64 --variant *plain@32 --rounds 3 --plot {tmp_path / 'a.svg'}"
    assert main(["bench", "-l", str(specs), *words.split()]) == 0
    assert capsys.readouterr().out.count("twice_plain@32") == 2
    assert "twice_plain@32" in (tmp_path / "a.svg").read_text()


def test_a_model_is_tuned_at_the_shapes_given(timer, monkeypatch, capsys):
    def load_onnx(path, device, precision):
        assert path.name == "my model.onnx"
        graph = sl.Graph(device)
        x, bias = graph.input("x", ("N", 6), precision), graph.input("bias", (6,), precision)
        graph.output("y", sl.ops.add(x, bias))
        return graph

    monkeypatch.setitem(vars(sl), "load_onnx", load_onnx)
    assert main(["tune", "my model.onnx", "x=Nx6", "--sweep", "N=3,50"]) == 0
    said = capsys.readouterr().out
    assert "add(a=f32[3, 6], b=f32[6])" in said and "add(a=f32[50, 6], b=f32[6])" in said
    assert main(["tune", "my model.onnx"]) == 1
    assert "`x` is not known yet" in capsys.readouterr().err
