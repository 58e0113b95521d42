"""C++, JavaScript and Python agree on random rules, on every feature of a spec, and on tuning."""

import json
import re
from pathlib import Path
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
    run,
    tool,
)
from export_library import FILES, formulas

from shaderloom.runtime.formats import LAYOUTS, Form
from shaderloom.runtime.registry_v1 import Binding
from shaderloom.tools.export import export

pytestmark = [
    pytest.mark.xdist_group("export_rules"),
    pytest.mark.needs("naga"),
]

FORMULAS = 100
SIZES = (0, 1, 2, 3, 5, 6, 9, 13, 16, 40, 300)


@pytest.fixture(scope="module")
def specs(write_specs):
    return write_specs(FILES | formulas(FORMULAS))


@pytest.fixture(scope="module")
def package(build_library, specs):
    return build_library(specs)


@pytest.fixture(scope="module")
def exported(specs, package, tmp_path_factory):
    folder, built = tmp_path_factory.mktemp("exports"), Path(package.__file__).parent
    for target in ("cpp", "js", "json"):
        export(specs, target, folder / target, built=built)
    return folder


@pytest.fixture(scope="module")
def program(exported):
    return compile_cpp(exported / "cpp", DRIVERS / "driver.cpp", *TRAPS)


@pytest.fixture(params=["vulkan", "wgpu"])
def compare(request, package, exported):
    """Checks one language against Python, and gives that language's plans."""

    def compare_(requests):
        if request.param == "vulkan":
            got = cpp_plans(request.getfixturevalue("program"), requests)
        else:
            got = js_plans(exported / "js", requests)
        assert_same(requests, python_plans(request.param, requests, package.LIBRARY), got)
        return got

    return compare_


def form(random, *shape, layouts=(*LAYOUTS,)):
    shape = shape or random.choices(SIZES, k=random.randint(0, 4))
    return Form(tuple(shape), "f32", random.choice(layouts))


def test_random_rules(compare):
    random, requests = Random(1), []
    for turn in range(40 * FORMULAS):
        a, b = (random.choice((random.randint(-9, 9), random.randint(-300, 300))) for _ in "ab")
        attrs = {"a": a, "b": b, "f": random.choice((0.0, -2.5, 1e-3, 7.3, 1e9))}
        attrs |= {"items": tuple(random.randint(-6, 9) for _ in range(random.randint(0, 5)))}
        attrs |= {"flag": random.random() < 0.5, "mode": random.choice(("up", "down"))}
        forced = f"formula_k{turn % FORMULAS}" if turn >= 4 * FORMULAS else None
        inputs = {"x": form(random, layouts=["row_major"])}
        requests.append(Request("formula", inputs, attrs, random.randrange(len(DEVICES)), forced))
    plans = compare(requests)
    assert len({plan.get("variant") for plan in plans}) > 0.9 * FORMULAS
    refusals = "\n".join(plan.get("refusal", "") for plan in plans)
    for cause in ("division by zero", "out of range", "empty list", "square root", "does not fit"):
        assert cause in refusals
    for cause in ("negative shift", "64 bits", "an exponent", "log2 of"):
        assert cause in refusals


def test_every_feature_of_a_spec(compare):
    random, requests = Random(2), []
    for _ in range(250):
        n, c, h, w = random.choices(SIZES, k=4)
        settings = {"call": random.randint(-10, 9), "default": random.choice(("NULL", "int", "no"))}
        settings |= random.choice(
            ({}, {"launch": (6, 1.5)[n % 2 :], "constructor": (True,) * (n % 5)})
        )
        settings |= random.choice(({}, {"Default": random.choice((-0.0, 1e39, float("inf")))}))
        optional = random.choice((None, form(random, n, 7), form(random, 1, 1, w)))
        calls = [
            ("select", {"x": form(random)}, {}),
            ("delete", {"new": form(random, n, h, 2), "valueOf": optional}, settings),
            ("flat", {"x": form(random)}, {}),
            (
                "project",
                {"x": form(random, n, c, h, w), "w": form(random, 3, c), "v": form(random, 3, c)},
                {},
            ),
            ("join", {"xs": [form(random) for _ in range(random.randint(1, 12))]}, {}),
            ("bump", {"x": form(random)}, {"by": 0.1, "twice": n % 2 == 0}),
            ("relu", {"x": form(random)}, {}),
        ]
        requests += [Request(*call, random.randrange(len(DEVICES))) for call in calls]
    plans = compare(requests)
    variants = {plan.get("variant") for plan in plans}
    assert {"", "delete_r", "join_each", "bump_raw", "relu_mine", "select_copy"} < variants
    assert sum(str(name).startswith("project_two") for name in variants) == 4
    assert any(len(steps) == 2 for plan in plans for steps in plan.get("prepacks", ()))
    assert any('"quotes" ??/ and é' in plan.get("refusal", "") for plan in plans)


def test_a_variant_is_forced_by_name_pattern_or_key(compare, package):
    variant = package.LIBRARY.variants("project")[3]
    random = Random(3)
    inputs = {"x": form(random, 2, 4, 3, 3), "w": form(random, 3, 4), "v": form(random, 3, 4)}
    forced = [variant.name, "*texture*8", f"{variant.key:016x}", f"0x{variant.key:016X}", "p*z"]
    plans = compare([Request("project", inputs, {}, 1, text) for text in forced])
    assert [plan.get("variant") for plan in plans] == [variant.name] * 4 + [None]
    assert "there is no variant 'p*z'" in plans[4]["refusal"]


def test_a_refusal_gives_each_variant_its_reason(compare):
    (plan,) = compare([Request("bump", {"x": Form((2**23,), "f32", "row_major")}, {"by": 1.0}, 0)])
    assert plan["refusal"].startswith("bump(x=f32[8388608]): no variant applies.")
    assert "\n  bump_raw: its grid [262144, 1, 1] is outside the device's limits" in plan["refusal"]


def test_repeated_steps_are_dispatched_in_turn(compare):
    inputs = {"x": Form((5,), "f32", "row_major")}
    counts = (3, -1, 0, 65_537)
    thrice, never, failed, past = compare(
        [Request("count_up", inputs, {"turns": turns}, 0) for turns in counts]
    )
    assert [len(plan["steps"]) for plan in (thrice, never)] == [8, 2]
    assert "division by zero" in failed["refusal"]
    assert "it repeats 65537 times, past the limit of 65536" in past["refusal"]


def test_workgroup_memory_that_a_call_sizes_must_fit_the_device(compare):
    inputs = [{"x": Form((size,), "f32", "row_major")} for size in (4096, 4097)]
    fits, past = compare([Request("reverse", each, {}, 0) for each in inputs])
    assert fits["variant"] == "reverse_held"
    assert "it needs 16400 bytes, past max_workgroup_memory = 16384" in past["refusal"]


def test_an_array_that_a_call_sizes_must_not_be_empty(compare):
    (empty,) = compare([Request("reverse", {"x": Form((0,), "f32", "row_major")}, {}, 0)])
    assert "an array a length of zero or less" in empty["refusal"]


def test_typed_cpp_calls(exported, tmp_path):
    (main := tmp_path / "typed.cpp").write_text("""
        #include <cstdio>
        #include "kernels.hpp"
        using namespace shaderloom;
        static void show(const Plan& plan) {
          std::puts(plan ? std::string(plan.variant).c_str() : plan.refusal.c_str());
          if (plan) std::printf("%u %zu\\n", plan.steps[0].constants[3].bits, plan.tensors.size());
        }
        int main() {
          namespace op = kernels::delete_;
          op::Attrs attrs;
          show(op::select({{5, 2}}, {Dtype::f32}, attrs, {}));
          attrs.call = 1;
          attrs.default_ = op::default_t_::NULL_;
          Device device;
          device.max_workgroup_threads = device.max_workgroup_size[0] = 256;
          show(op::select({{5, 2}, Shape{4}}, {Dtype::f32}, attrs, device));
          show(op::select({{5, 2}, Shape{4}}, {}, attrs, device));
          show(kernels::select("dleete", {}, {}, {}, device));
          show(kernels::select("flat", {{{2}}}, {Dtype::f32}, {{"axes", {1}, ""}}, device));
          show(kernels::select("flat", {{{INT64_MIN, INT64_MAX}}}, {Dtype::f32}, {}, device));
        }
    """)
    lines = run(compile_cpp(exported / "cpp", main, *TRAPS)).splitlines()
    assert lines[0] == "delete(new=f32[5, 2]): `call` is required"
    assert lines[1:3] == ["delete_r", "1 3"]
    assert "give one dtype and layout for all 2 tensors" in lines[3]
    assert "there is no op `dleete`" in lines[4]
    assert "there is no attr `axes`" in lines[5]
    assert "negative dimension" in lines[6]


def test_javascript_refuses_what_its_types_forbid(exported):
    calls = {
        "{ y: [2] }, 'f32'": "there is no input `y`: use x",
        "[[2]], 'f32'": "the shapes must be an object",
        "{ x: [2.5] }, 'f32'": "takes whole numbers, not 2.5",
        "{ x: 2 }, 'f32'": "takes a shape",
        "{ x: [2] }": "the dtype of `x` is undefined",
        "{ x: [2] }, 'f32', { by: '1' }": "`by` must be a number",
        "{ x: [2] }, 'f32', { by: 1, twise: true }": "there is no attr `twise`",
        "{ x: [2] }, 'f32', { by: 1 }, { max_bindings: [] }": "must not be an array",
        "{ x: [2] }, 'f32', { by: 1 }, {}, { variant: 7 }": "`variant` is text",
        "{ x: [2] }, 'f32', { by: 1 }, {}, { layouts: 'nhwc' }": "the layout of `x` is nhwc",
    }
    script = "import { select } from './ops/bump.js';"
    script += "".join(f"console.log(select({call}).refusal);" for call in calls)
    lines = run(tool("node"), "--input-type=module", text=script, cwd=exported / "js").splitlines()
    for line, cause in zip(lines, calls.values(), strict=True):
        assert cause in line


def test_a_module_holds_its_own_wgsl_exactly_and_imports_only_its_helpers(exported, package):
    script = """
        import { select } from './ops/select.js';
        console.log(JSON.stringify(select({ x: [3] }, 'f32').steps[0].shader.wgsl));
    """
    wgsl = json.loads(run(tool("node"), "--input-type=module", text=script, cwd=exported / "js"))
    (step,) = package.LIBRARY.variants("select")[0].steps
    assert wgsl == package.LIBRARY.shader("select", step, "wgsl").read_text() and "${" in wgsl
    module = (exported / "js" / "ops" / "project.js").read_text()
    assert re.findall(r'from "\./(\w+)\.js"', module) == ["flat", "pad_rows", "to_layout"]
    assert json.loads((exported / "js" / "package.json").read_text())["sideEffects"] is False


def test_the_declarations_catch_mistakes(exported):
    (use := exported / "use.mts").write_text("""
        import { bump, delete as remove, join, type Plan } from "./js/index.js";
        import { describe, read, requestDevice, run } from "./js/webgpu.js";
        const gpu = await requestDevice();
        const shapes = { new: [5, 2], valueOf: [3] };
        const attrs = { call: 1, constructor: [true] };
        const plan = remove.select(shapes, "f32", { ...attrs, default: "auto" }, describe(gpu));
        // @ts-expect-error: it may be a refusal
        plan.steps;
        if (plan.refusal === undefined) {
          const served: Plan = plan;
          const results = await run(gpu, served, { new: new Float32Array(10) });
          await read(gpu, served.tensors[served.outputs[0]], results.this);
        }
        join.select({ xs: [[2], [3]] }, { xs: "f32" }, {}, {}, { layouts: { xs: ["row_major"] } });
        // @ts-expect-error: a misspelt word
        remove.select(shapes, "f32", { ...attrs, default: "atuo" });
        // @ts-expect-error: a required attr
        bump.select({ x: [2] }, "f32", {});
        // @ts-expect-error: a misspelt input
        bump.select({ y: [2] }, "f32", { by: 1 });
    """)
    run(tool("tsc"), "--noEmit", "--strict", "--module", "nodenext", "--target", "es2022", use)


def test_the_manifest_is_strict_json_that_the_docs_explain(exported, package):
    text = (exported / "json" / "manifest.json").read_text()
    manifest = json.loads(text, parse_constant=pytest.fail)
    assert (manifest["format"], manifest["target"]) == (2, "json")
    for name in package.LIBRARY.ops:
        listed = manifest["ops"][name]["variants"]
        for variant, entry in zip(package.LIBRARY.variants(name), listed, strict=True):
            assert (entry["name"], int(entry["key"], 16)) == (variant.name, variant.key)
            for step, own in zip(variant.steps, entry["steps"], strict=True):
                assert [
                    tuple(slot[field] for field in Binding._fields) for slot in own["bindings"]
                ] == list(step.bindings)
                for suffix in ("spv", "wgsl", "glsl"):
                    copy = exported / "json" / "shaders" / name / f"{step.name}.{suffix}"
                    assert (
                        copy.read_bytes() == package.LIBRARY.shader(name, step, suffix).read_bytes()
                    )

    def words(value, named=False):
        """Every field, and the operator of every tree."""
        if isinstance(value, dict):
            yield from () if named else value
            for key, item in value.items():
                if key in ("value", "test", "grid") and not named:
                    yield from re.findall(r'\["([^"]+)"', json.dumps(item))
                elif key not in ("axes", "let"):
                    yield from words(item, key in ("ops", "names", "dtypes", "layouts"))
        for item in value if isinstance(value, list) else ():
            yield from words(item)

    docs = (Path(__file__).parents[3] / "docs" / "manifest.md").read_text()
    assert {word for word in words(manifest) if f"`{word}`" not in docs} == set()
