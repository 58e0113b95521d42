"""A device's costs: where they apply, what stands in for missing ones, and their mistakes."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from export_harness import (
    DEVICES,
    DRIVERS,
    Request,
    compile_cpp,
    cpp_plans,
    js_plans,
    python_plans,
)

import shaderloom as sl
from shaderloom.codegen.errors import BuildError
from shaderloom.codegen.spec import costs, signatures, specs, variants
from shaderloom.codegen.spec.cost_names import KernelCosts
from shaderloom.runtime.formats import Form
from shaderloom.tools.check.rules import rule
from shaderloom.tools.export import export
from shaderloom.tools.generate import BUILTIN

SPEC = """\
op: copy
inputs: {x: N}
outputs: {y: N}
parts:
  timed:
    template: copy.wgsl.j2
    costs:
      per: size
      micros: {launch: 2, group: size / 32}
      counts: {resident: 1}
    score: -cost.launch - cost.group * ceil_div(N, size * cost.resident)
    workgroup: size
kernels:
  plain: {include: timed, axes: {size: [32, 64]}}
  other: {include: timed, axes: {size: [16]}}
"""
LARGE = """\
format = 1
when = "device.name == 'large'"
default = true

[copy.plain]
32 = { launch = 1, group = 2, resident = 4 }
64 = { launch = 3, group = 8, resident = 4 }

[copy.other]
16 = { launch = 5, group = 1, resident = 2 }
"""
PHONE = """\
format = 1
when = "device.vendor == 'arm' or device.name == 'software'"

[copy.plain]
32 = { launch = 30, group = 90, resident = 1 }
64 = { launch = 10, group = 10, resident = 1 }
"""
USUAL, OWN = "devices/large/costs.toml", "devices/phone/costs.toml"
FILES = {
    "copy.yaml": SPEC,
    "copy.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i); }",
    USUAL: LARGE,
    OWN: PHONE,
}


def signature_of(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    problems = []
    (spec,) = specs.load(folder, BUILTIN, problems)
    variants.expand(signature := signatures.analyse(spec, problems), problems)
    if problems:
        raise BuildError(*problems)
    return signature


def terms(signature, kernel, size, device):
    """The costs that a variant's rules see on a device."""
    scope = variants.expand_one(signature, kernel, {"size": size}).scope
    env = SimpleNamespace(device=device)
    members = scope.symbol("cost").use.members
    for symbol in scope.needs(members.values()):
        if symbol.definition:
            setattr(env, symbol.name, rule(symbol.definition.node)(env))
    return {name: rule(term.node)(env) for name, term in members.items()}


@pytest.mark.parametrize("language", ["python", "cpp", "js"])
def test_each_device_chooses_by_its_own_costs(write_specs, build_library, tmp_path, language):
    package = build_library(folder := write_specs(FILES))
    requests = [Request("copy", {"x": Form((32,), "f32", "row_major")}, {}, d) for d in range(4)]
    if language == "python":
        plans = python_plans("vulkan", requests, package.LIBRARY)
    else:
        export(folder, language, out := tmp_path / language, built=Path(package.__file__).parent)
        if language == "cpp":
            plans = cpp_plans(compile_cpp(out, DRIVERS / "driver.cpp"), requests)
        else:
            plans = js_plans(out, requests)
    chosen = {device.name: plan["variant"] for device, plan in zip(DEVICES, plans, strict=True)}
    usual, own = "copy_plain_32", "copy_plain_64"
    assert chosen == {"least": usual, "large": usual, "software": own, "phone": own}


def test_what_was_not_fitted_is_estimated(tmp_path):
    signature, large, phone = signature_of(tmp_path, FILES), DEVICES[1], DEVICES[3]
    assert terms(signature, "plain", 64, large) == {"launch": 3, "group": 8, "resident": 4}
    # A new size: its guess, corrected by the mean of how far off the fitted ones' were.
    assert terms(signature, "plain", 128, large) == {"launch": 2, "group": 4 * 3, "resident": 4}
    # A kernel that the phone has no times for: the default's, ten times as slow like the rest.
    assert terms(signature, "other", 16, phone) == {"launch": 50, "group": 10, "resident": 2}


def test_with_no_file_the_guesses_stand(tmp_path):
    signature = signature_of(tmp_path, {"copy.yaml": SPEC})
    assert terms(signature, "plain", 64, DEVICES[1]) == {"launch": 2, "group": 2, "resident": 1}


def test_the_default_s_own_device_keeps_it_where_a_later_file_also_holds(tmp_path):
    broad = PHONE.replace("'arm'", "'nvidia'")
    signature = signature_of(tmp_path, FILES | {OWN: broad})
    assert terms(signature, "plain", 32, DEVICES[1])["launch"] == 1
    assert terms(signature, "plain", 32, replace(DEVICES[1], name="small"))["launch"] == 30


def test_one_file_alone_leaves_only_constants_in_the_rules(tmp_path):
    signature = signature_of(tmp_path, {"copy.yaml": SPEC, USUAL: LARGE})
    variant = variants.expand_one(signature, "plain", {"size": 32})
    assert "device" not in {symbol.name for symbol in variant.scope.needs([variant.score])}


def test_a_further_file_leaves_the_usual_scores_as_they_are(write_specs, build_library):
    def scores(files):
        text = Path(build_library(write_specs(files)).LIBRARY.folder, "copy.py").read_text("utf-8")
        return text.partition("def _device_1")[0]

    assert "_scores_1" in scores(FILES)
    assert scores(FILES) == scores({name: text for name, text in FILES.items() if name != OWN})


@pytest.mark.parametrize("own_default", [False, True])
def test_a_kernel_borrows_the_costs_of_the_one_that_it_is_like(tmp_path, own_default):
    (op, kernel, label), lent = next(iter(costs.load(BUILTIN).default.entries.items()))
    spec = SPEC.replace("per: size", f"per: tile\n      like: {op}.{kernel}").replace(
        "size / 32", "7"
    )
    spec = spec.replace("{size: [32, 64]}", f"{{size: [32], tile: [{{name: {label}}}]}}")
    spec = spec.replace("{size: [16]}", f"{{size: [16], tile: [{{name: {label}}}]}}")
    own = LARGE.partition("[")[0] + f"[copy.other]\n{label} = {{ launch = 55 }}\n"
    own = own if own_default else own.replace("default = true", "")
    signature = signature_of(tmp_path, {"copy.yaml": spec, USUAL: own})
    axes = {"tile": {"name": label}}
    borrowed = {"launch": lent["launch"], "group": 7, "resident": lent["resident"]}
    assert KernelCosts(signature, "plain").usual(axes) == borrowed
    assert KernelCosts(signature, "other").by_device(axes)[0][1]["launch"] == 55


@pytest.mark.parametrize(
    ("name", "old", "new", "line", "cause"),
    [
        (OWN, "format = 1", "format = 2", 1, "format 1"),
        (OWN, "device.vendor", "device.vender", 2, "has no `vender`"),
        (OWN, "device.vendor == 'arm'", "N > 3", 2, "`N` is not defined"),
        (OWN, "\n\n", "\ndefault = true\n", 3, "the default already"),
        (OWN, "launch = 10", "lunch = 10", 6, "no cost `lunch`"),
        (OWN, "launch = 10", "launch = -1", 6, "a number from 0"),
        (OWN, "launch = 10", "launch = nan", 6, "a number from 0"),
        (OWN, "10, resident = 1", "10, resident = 0", 6, "whole number above 0"),
        (OWN, "64 = {", "7 = 3\n64 = {", 6, "not a table"),
        (OWN, "64 = {", "64 = ", 0, "not valid TOML"),
        ("copy.yaml", "per: size", "per: side", 8, "no axis `side`"),
        ("copy.yaml", "size / 32", "N / 32", 9, "`N` is not defined"),
        ("copy.yaml", "launch: 2", "launch: 0", 9, "above 0"),
        ("copy.yaml", "cost.launch", "cost.lunch", 11, "has no `lunch`"),
    ],
)
def test_a_mistake_has_its_place(tmp_path, name, old, new, line, cause):
    assert old in FILES[name]
    with pytest.raises(BuildError) as caught:
        signature_of(tmp_path, FILES | {name: FILES[name].replace(old, new, 1)})
    (problem,) = caught.value.problems
    assert (problem.place.path, problem.place.line) == (tmp_path / name, line)
    assert cause in problem.cause


def test_an_edited_or_new_file_is_built(write_specs, tmp_path):
    folder, out = write_specs({n: t for n, t in FILES.items() if n != OWN}), tmp_path / "out"
    sl.generate(folder, out)
    for name, old, number in ((USUAL, "launch = 3", "123.25"), (OWN, "launch = 30", "456.25")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(FILES[name].replace(old, f"launch = {number}"), "utf-8")
        sl.generate(folder, out)
        assert number in (out / "registry" / "copy.py").read_text("utf-8")


def test_every_built_in_entry_belongs_to_a_shipped_tile():
    costed = [spec for spec in specs.load(BUILTIN, None, []) if spec.costs.devices]
    shipped = {
        guess.entry
        for spec in costed
        for name, kernel in spec.kernels.items()
        if kernel.costs.micros
        for guess in KernelCosts(signatures.analyse(spec, []), name).shipped
    }
    assert costed[0].costs.default.path.parent.name == "h200"
    for device in costed[0].costs.devices:
        assert device.entries.keys() <= shipped
