"""Fitting a device's costs: what is learnt, where it applies, and when it is refused or stale."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from export_harness import DEVICES, Request, js_plans
from tuning_fixtures import tables, timer  # noqa: F401

import shaderloom as sl
from shaderloom.codegen.spec import costs
from shaderloom.runtime.formats import Form
from shaderloom.runtime.tuning.folders import COSTS, table_path
from shaderloom.tools.cli import main
from shaderloom.tools.export import export
from shaderloom.tools.tune import timing

pytestmark = [
    pytest.mark.needs("shaderc"),
    pytest.mark.usefixtures("tables", "machine"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
# ruff: noqa: F811

# By the guesses, 16 threads are the best at every size.
SPEC = """\
op: copy
inputs: {x: N}
outputs: {y: N}
reference: reference.py:copy
typical: {N: 1..60000}
kernels:
  sized:
    template: copy.wgsl.j2
    axes: {size: [16, 32, 64]}
    costs:
      per: size
      micros: {launch: size / 8, group: size / 16}
    params: {groups: "ceil_div(N, size)"}
    score: -cost.launch - cost.group * groups
    workgroup: size
    grid: groups
"""
SHADER = "fn run(global: vec3u) { if global.x < params.N { store_y(global.x, load_x(global.x)); } }"
FILES = {"copy.yaml": SPEC, "copy.wgsl.j2": SHADER, "reference.py": "def copy(x):\n    return x\n"}
#: The launch and group times of each size on the made-up device, and the best size for some N.
TRUTH = {16: (100, 10), 32: (300, 10), 64: (1500, 10)}
BEST = {100: 16, 2000: 32, 50_000: 64}
UNFITTED = dict.fromkeys(BEST, 16)


def milliseconds(choice):
    size = choice.variant.axes["size"]
    return (TRUTH[size][0] + TRUTH[size][1] * -(-choice.call.env.N // size)) / 1000


@pytest.fixture
def machine(timer):
    timer.costs = {"copy*": milliseconds}
    return timer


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


@pytest.fixture
def fitted(vulkan, specs, machine):
    """The file of a fit."""
    return Path(sl.fit_costs("copy", device=vulkan, specs=specs, budget=4).costs)


def sizes(library, device):
    """The size that runs at each N, having checked its result."""
    found = {}
    for count in BEST:
        x = np.random.default_rng(0).standard_normal(count, np.float32)
        y = library.ops.copy(device.tensor(x))
        np.testing.assert_array_equal(y.numpy(), x)
        found[count] = int(y.variant.removeprefix("copy_sized_"))
    return found


@pytest.mark.parametrize("backend", ["vulkan", "wgpu"])
def test_one_run_improves_every_shape_on_every_device(library, specs, open_device, backend):
    with open_device(backend) as device:
        assert sizes(library, device) == UNFITTED
        report = sl.fit_costs("copy", device=device, specs=specs, budget=6)
        assert sizes(library, device) == BEST
    (result,) = report.results
    assert result.accepted and result.error < 0.02
    assert result.changed and result.speedup > 1.2 and result.worst > 0.95
    (fit,) = json.loads(Path(report.costs).read_text())["fits"]
    for size, (launch, group) in TRUTH.items():
        expected = pytest.approx({"launch": launch, "group": group}, rel=0.1)
        assert fit["costs"][f"sized.{size}"] == expected
    with open_device(backend) as later:
        assert sizes(library, later) == BEST
    with open_device(backend, tuning=False) as untuned:
        assert sizes(library, untuned) == UNFITTED


def test_choosing_by_a_fit_loads_no_generator(library, fitted):
    folder = Path(library.__file__).parent
    code = f"""if True:
        import sys, numpy, shaderloom as sl
        sys.path.append({str(folder.parent)!r})
        ops = __import__({folder.name!r}).ops
        print(ops.copy(sl.Device("vulkan").tensor(numpy.ones(2000, "f"))).variant, *sys.modules)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    variant, *modules = done.stdout.split()
    assert variant == "copy_sized_32"
    assert not {"shaderloom.codegen", "shaderloom.tools", "jinja2", "ruamel"} & set(modules)


def test_the_budget_holds_and_the_seed_settles_the_calls(vulkan, specs, machine, tables):
    def calls(seed):
        machine.clock, machine.log = 0.0, []
        sl.fit_costs("copy", device=vulkan, specs=specs, budget=4, seed=seed)
        assert 2 < machine.clock < 4.3
        return list(dict.fromkeys(shape for _, shape in machine.log))[:8]

    assert calls(1) == calls(1) != calls(2)


def test_costs_that_choose_worse_on_held_out_calls_are_not_kept(library, vulkan, specs, machine):
    def misleading(choice):
        held_out = machine.clock > 4 * 0.65 + 0.15
        return 1 + choice.variant.axes["size"] / 100 if held_out else milliseconds(choice)

    machine.costs = {"*": misleading}
    report = sl.fit_costs("copy", device=vulkan, specs=specs, budget=4)
    assert report.costs is None and not report.results[0].accepted
    assert "choose worse" in str(report) and sizes(library, vulkan) == UNFITTED


def test_a_run_that_is_too_short_changes_nothing(library, vulkan, specs):
    report = sl.fit_costs("copy", device=vulkan, specs=specs, budget=0.1)
    assert report.costs is None and "larger budget" in report.results[0].rejection
    assert sizes(library, vulkan) == UNFITTED


def test_a_variant_that_cannot_run_is_reported_and_never_made_the_default(
    library, vulkan, specs, machine
):
    def broken(choice):
        raise sl.Error("the driver refused it")

    machine.costs = {"*64": broken, "*": milliseconds}
    report = sl.fit_costs("copy", device=vulkan, specs=specs, budget=4)
    assert report.results[0].failures == ("copy_sized_64: the driver refused it",)
    assert sizes(library, vulkan) == BEST | {50_000: 32}


def test_tuned_entries_still_win(library, vulkan, specs, machine):
    machine.costs = {"*64": 0.5}
    sl.tune("copy 100", device=vulkan, specs=specs)
    machine.costs = {}
    sl.tune("copy 2000", device=vulkan, specs=specs)  # where the default holds
    machine.costs = {"*": milliseconds}
    sl.fit_costs("copy", device=vulkan, specs=specs, budget=4)
    assert sizes(library, vulkan) == {100: 64, 2000: 16, 50_000: 64}


def test_tuning_after_a_fit_starts_from_its_choice(library, vulkan, specs, machine, fitted):
    machine.costs = {"*64": 0.5}
    (result,) = sl.tune("copy 2000", device=vulkan, specs=specs).results
    assert (result.default, result.winner) == ("copy_sized_32", "copy_sized_64")
    assert sizes(library, vulkan) == BEST | {2000: 64}


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("copy.wgsl.j2", "load_x(global.x)", "1.0 * load_x(global.x)"),
        ("copy.yaml", "* gr", "* 2 * gr"),
    ],
)
def test_a_changed_shader_or_score_makes_a_fit_stale(
    fitted, write_specs, build_library, open_device, tmp_path, file, old, new
):
    edited = write_specs(FILES | {file: FILES[file].replace(old, new)})
    changed = build_library(edited)
    with open_device("vulkan") as device, pytest.warns(RuntimeWarning, match="have changed since"):
        assert sizes(changed, device) == UNFITTED
    built = Path(changed.__file__).parent
    report = export(edited, "json", tmp_path / "out", built=built, tuning=[fitted])
    assert (report.fitted, report.stale_fits) == ([], ["copy"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "a newer shaderloom"),
        ('"fits"', '"fats"', "it is damaged"),
        ('"launch": ', '"launch": -', "it is damaged"),
        ('"launch"', '"lunch"', "costs of `copy` are damaged"),
        ('"driver": "', '"driver": "old ', "another device or driver"),
    ],
)
def test_an_unusable_file_is_bypassed(library, fitted, open_device, old, new, cause):
    fitted.write_text(fitted.read_text().replace(old, new))
    with pytest.warns(RuntimeWarning, match=cause), open_device("vulkan") as device:
        assert sizes(library, device) == UNFITTED


def test_a_new_driver_is_noticed(library, vulkan, fitted, open_device, tables):
    fitted.rename(table_path(tables, replace(vulkan.info, driver="old"), COSTS))
    with pytest.warns(RuntimeWarning, match="another driver.*--fit"), open_device("vulkan") as new:
        assert sizes(library, new) == UNFITTED


def test_a_fit_keeps_other_ops_and_never_overwrites_a_newer_file(vulkan, specs, fitted):
    data = json.loads(fitted.read_text())
    data["fits"].append(data["fits"][0] | {"op": "other"})
    fitted.write_text(json.dumps(data))
    sl.fit_costs("copy", device=vulkan, specs=specs, budget=2)
    assert [fit["op"] for fit in json.loads(fitted.read_text())["fits"]] == ["copy", "other"]
    fitted.write_text(newer := json.dumps(data | {"format": 2}))
    with pytest.warns(RuntimeWarning, match="not saved"):
        assert sl.fit_costs("copy", device=vulkan, specs=specs, budget=2).costs is None
    assert fitted.read_text() == newer


def test_explain_says_when_fitted_costs_decided(specs, fitted, capsys):
    for count, words in ((2000, "without them copy_sized_16 would win"), (100, "with or without")):
        assert main(["explain", "copy", str(count), "-l", str(specs), "--backend", "vulkan"]) == 0
        assert words in capsys.readouterr().out


def test_an_export_chooses_by_the_fit_of_its_device(library, specs, fitted, tmp_path):
    data = json.loads(fitted.read_text())
    data["device"] |= {"name": DEVICES[1].name, "backend": "wgpu"}
    (tmp_path / "gpu.costs.json").write_text(json.dumps(data))
    table = tmp_path / "gpu.json"  # which brings the costs beside it
    table.write_text(json.dumps({"format": 1, "device": data["device"], "entries": []}))
    out, built = tmp_path / "out", Path(library.__file__).parent
    assert export(specs, "js", out, built=built, tuning=[table]).fitted == ["copy"]
    forms = [{"x": Form((count,), "f32", "row_major")} for count in BEST]
    requests = [Request("copy", form, {}, device) for device in (1, 3) for form in forms]
    expected = [f"copy_sized_{size}" for size in (*BEST.values(), *UNFITTED.values())]
    assert [plan["variant"] for plan in js_plans(out, requests)] == expected


def test_the_command_writes_a_file_for_the_library(write_specs, build_library, open_device, capsys):
    folder = write_specs(FILES)
    file = folder / "devices" / "mine" / "costs.toml"
    command = ["tune", "--fit", "copy", "-l", str(folder), "--backend", "vulkan", "--budget", "4"]
    assert main([*command, "--write-costs", str(file)]) == 0
    assert f"wrote {file}" in capsys.readouterr().out
    with open_device("vulkan", tuning=False) as device:
        assert costs.read(file).when == f"device.name == {device.info.name!r}"
        assert sizes(build_library(folder), device) == BEST

    file.write_text('format = 1\nwhen = "true"\ndefault = true\n[other.kernel]\nall = { a = 1 }\n')
    assert main([*command, "--write-costs", str(file)]) == 0
    merged = costs.read(file)
    assert merged.default and merged.when == "true" and len(merged.entries) == 4


def test_counts_are_fitted_unless_they_shape_a_launch(write_specs, vulkan, machine):
    spec = SPEC.replace("    params: {", "      counts: {resident: 2, spare: 3}\n    params: {")
    spec = spec.replace("* groups", "* ceil_div(groups, 4 * cost.resident) - cost.spare")
    spec = spec.replace("grid: groups", "grid: groups + cost.spare").replace("1..60000", "9..9000")

    def in_waves(choice):
        return 0.1 + -(-choice.call.env.N // (choice.variant.axes["size"] * 4 * 8))

    machine.costs = {"*": in_waves}
    folder = write_specs(FILES | {"copy.yaml": spec})
    report = sl.fit_costs("copy", device=vulkan, specs=folder, budget=8)
    (fit,) = json.loads(Path(report.costs).read_text())["fits"]
    assert {(terms["resident"], terms["spare"]) for terms in fit["costs"].values()} == {(8, 3)}


def test_an_extension_s_kernels_are_fitted(write_specs, build_library, open_device, machine):
    kernels = SPEC[SPEC.index("kernels:") :].replace("(N,", "(x.size,")
    shader = SHADER.replace("params.N", "params.x_size").replace(
        "load_x(global.x)", "abs(load_x(global.x))"
    )
    folder = write_specs({"abs.yaml": f"extends: abs\n{kernels}", "copy.wgsl.j2": shader})
    machine.costs = {"*64": 0.5}
    with open_device("vulkan") as plain, pytest.raises(sl.Error, match="libraries="):
        sl.fit_costs("abs", device=plain, specs=folder)
    with open_device("vulkan", libraries=[build_library(folder)]) as device:
        sl.fit_costs("abs", device=device, specs=folder, budget=3)
        assert sl.ops.abs(device.tensor(np.ones(500, np.float32))).variant == "abs_sized_64"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fit", "relu"], "`relu` is not an op whose kernels have costs"),
        (["--fit", "matmul", "--budget", "0"], "seconds above 0"),
        (["--fit", "--dtype", "f16"], "chooses its own calls"),
        (["--fit", "matmul", "--write-costs", "notes.txt"], "no .toml file"),
        (["relu", "4", "--seed", "1"], "are for --fit"),
        ([], "name an op"),
    ],
)
def test_a_bad_command_is_refused_before_any_timing(machine, capsys, words, message):
    assert main(["tune", "--backend", "vulkan", *words]) != 0
    assert message in capsys.readouterr().err and not machine.log
    assert timing.now() == 0
