"""`sl.check` follows a spec's tolerances, ranges and references, and the caller's options."""

import re
import shutil

import pytest
from checked_specs import failure, unary

import shaderloom as sl
from shaderloom.tools.cli import main


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(("error", "passes"), [(1e-6, True), (3e-4, False)])
def test_the_tolerance_follows_the_magnitude(write_specs, vulkan, scale, error, passes):
    specs = write_specs(unary(f"x * {scale * (1 + error)}", f"x * {scale}"))
    if passes:
        assert sl.check(specs, device=vulkan, effort="quick").having("passed")
    else:
        assert "should be" in failure(specs, device=vulkan, effort="quick")


def test_the_typical_magnitude_is_not_hidden_by_a_pattern_of_zeros(write_specs, vulkan):
    """Every third element is zero, and one tiny element is wrong by less than the rest allow."""
    body = "select(x, 2e-9, i == 1u) * f32(i % 3u != 0u)"
    place = "(i := np.arange(x.size).reshape(x.shape))"
    reference = f"np.where({place} == 1, 1e-9, x) * (i % 3 != 0)"
    case = "check: {cases: [{x: [3000, 3]}]}\nassert: [R > 8 and C > 2]"
    specs = write_specs(unary(body, reference, op=case))
    assert sl.check(specs, device=vulkan, effort="quick").having("passed")


def test_rules_and_the_reference_get_the_same_float_attr(write_specs, vulkan):
    op = "attrs: {by: {type: f32, min: 0.1, max: 0.9}}\nvalues: {digit: int(by * 1e9) % 10}"
    files = unary("x + f32(params.digit)", "x + int(by * 1e9) % 10", op=op)
    files["reference.py"] = files["reference.py"].replace("f(x)", "f(x, *, by)")
    assert sl.check(write_specs(files), device=vulkan, effort="quick").having("passed")


def test_a_spec_can_loosen_the_tolerance_for_a_kernel(write_specs, vulkan):
    files = unary("x * 1.001", "x", kernel="check: {tolerance: {f32: 1e-2}}")
    assert sl.check(write_specs(files), device=vulkan, effort="quick").having("passed")


def test_f16_allows_its_rounding_and_little_more(write_specs, vulkan):
    if "f16" not in vulkan.info.features:
        pytest.skip("the device lacks f16")
    kernel = "axes: {dtype: [f16], by: [1.1, 1.12]}"
    text = failure(write_specs(unary("x * {{ by }}", "x * 1.1", kernel=kernel)), device=vulkan)
    assert "FAILED f_plain_f16_1p12" in text and "1 passed, 1 failed" in text


def test_ranges_bound_the_inputs_and_may_read_the_call(write_specs, vulkan):
    body = "clamp(x, 1.0, f32(params.C + 1u))"
    assert "1 failed" in failure(write_specs(unary(body, "x")), device=vulkan, effort="quick")
    files = unary(body, "x", op="check: {ranges: {x: [1, C + 1]}}")
    assert sl.check(write_specs(files), device=vulkan, effort="quick").having("passed")


@pytest.mark.parametrize("where", ["op", "kernel"])
def test_the_specs_own_cases_run(write_specs, vulkan, where):
    case = {where: "check: {cases: [{x: [13, 77]}]}"}
    files = unary("x + f32(params.R == 13u && params.C == 77u)", "x", **case)
    assert "f(x=f32[13, 77])" in failure(write_specs(files), device=vulkan, effort="quick")


def test_the_check_field_changes_no_output(write_specs, tmp_path):
    field = "check: {cases: [{x: [13, 77]}], ranges: {x: [0, 1]}, tolerance: {f32: 0.1}}"
    sl.generate(write_specs(unary("x", "x")), tmp_path / "out")
    sl.generate(write_specs(unary("x", "x", op=field, kernel=field)), tmp_path / "out", check=True)
    with pytest.raises(sl.Error, match="stale"):
        sl.generate(write_specs(unary("-x", "x")), tmp_path / "out", check=True)


def test_a_when_that_lets_in_one_size_too_many_fails(write_specs, vulkan):
    files = unary("x + f32(params.C > 700u)", "x", kernel="when: C <= 701")
    assert "f(x=f32[1, 701])" in failure(write_specs(files), device=vulkan, effort="quick")


def test_calls_that_no_variant_serves_are_reported(write_specs, vulkan):
    report = sl.check(write_specs(unary("x", "x", kernel="when: C % 4 == 0")), device=vulkan)
    sizes = [int(re.search(r", (\d+)\]", call)[1]) for call in report.uncovered]
    assert sizes and all(size % 4 for size in sizes) and "NOT COVERED f(x=f32[" in str(report)
    assert not sl.check(write_specs(unary("x", "x")), device=vulkan, effort="quick").uncovered


@pytest.mark.parametrize(
    ("files", "status", "reason"),
    [
        (unary("x", "x", kernel="when: device.max_bindings < 0"), "unsupported", "is false on"),
        (unary("x", "x", kernel="when: R * C <= 1"), "untested", "empty or tiny"),
        (unary("x", "x", kernel="when: C * C == 2"), "untested", "no call for which C * C == 2"),
        (unary("x + infinity()", "x + np.inf"), "untested", "or gave only"),
    ],
)
def test_a_variant_that_proves_nothing_has_not_passed(write_specs, vulkan, files, status, reason):
    (outcome,) = sl.check(write_specs(files), device=vulkan, effort="quick").outcomes
    assert outcome.status == status and reason in outcome.detail


def test_an_op_with_no_reference_is_untested_and_the_command_fails(write_specs, capsys):
    files = unary("x", "x")
    files["f.yaml"] = files["f.yaml"].replace("reference: reference.py:f", "")
    assert main(["check", str(write_specs(files)), "--backend", "vulkan"]) == 1
    assert "`f` has no reference" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (unary("x", "y"), r"reference.py:4: the reference raised: NameError.*\n.*return y"),
        (unary("x", "(x"), r"reference.py:4: .*cannot be imported: SyntaxError"),
        (unary("x", "x.ravel()"), r"f.yaml:4: the reference gives `y` the shape"),
        (unary("x", "None"), r"f.yaml:4: the reference must return y"),
        (unary("x", "x", op="attrs: {by: f32}"), r"give it the parameters \(x, \*, by\)"),
        (unary("x", "x", op="check: {cases: [{x: [3]}]}"), r"f.yaml:5: the op refuses this case"),
    ],
)
def test_a_mistake_in_a_reference_or_a_case_is_located(write_specs, vulkan, files, said):
    assert re.search(said, failure(write_specs(files), device=vulkan, effort="quick"))


@pytest.mark.parametrize("written", ["twcie", "twic"])  # the second is found in the file's text
def test_a_misspelt_reference_gets_a_suggestion(write_specs, vulkan, written):
    files = unary("x", "x") | {"reference.py": "def once(x): ...\ndef twice(x): ...\n"}
    files["f.yaml"] = files["f.yaml"].replace("py:f", f"py:{written}")
    assert "did you mean `twice`?" in failure(write_specs(files), device=vulkan)


def test_an_output_of_rank_0_is_named_without_an_index(write_specs, vulkan):
    files = unary("x + 1.0", "x[0, 0]", op="assert: [R * C > 0]")
    files["f.yaml"] = files["f.yaml"].replace("y: 'R, C'", "y: ''")
    assert re.search(r"\n +y is \S+, and should be", failure(write_specs(files), device=vulkan))


def test_updated_inputs_follow_the_outputs(write_specs, vulkan):
    specs = write_specs({
        "swap.yaml": """
            op: swap
            inputs: {x: N, kept: {shape: N, update: true}}
            outputs: {old: N}
            reference: reference.py:swap
            kernels:
              plain:
                template: swap.wgsl.j2
                axes: {by: [1, 2]}
                workgroup: 32
                grid: ceil_div(N, 32)
        """,
        "swap.wgsl.j2": """
            fn run(global: vec3u) {
              if global.x < params.N {
                store_old(global.x, load_kept(global.x));
                store_kept(global.x, load_x(global.x) * {{ by }}.0);
              }
            }
        """,
        "reference.py": "def swap(x, kept):\n    return kept, x\n",
    })  # fmt: skip
    text = failure(specs, device=vulkan, effort="quick")
    assert "FAILED swap_plain_2" in text and "kept[0] is" in text and "1 passed" in text


def test_an_extension_is_checked_against_the_built_in_reference(write_specs, vulkan):
    specs = write_specs({
        "outer.yaml": """
            extends: matmul
            kernels:
              outer:
                template: outer.wgsl.j2
                axes: {sign: [1, -1]}
                when: K == 1 and batches == 1
        """,
        "outer.wgsl.j2": """
            fn element(i: u32) -> f32 {
              return load_a(i / params.N) * load_b(i % params.N) * {{ sign }}.0;
            }
        """,
    })  # fmt: skip
    text = failure(specs, device=vulkan, effort="quick")
    assert "matmul(a=f32[1, 1], b=f32[1, 1])" in text and "1 passed, 1 failed" in text


def test_a_generated_package_is_checked_with_no_compiler(
    write_specs, tmp_path, vulkan, monkeypatch
):
    from shaderloom.codegen.compilers import naga, shaderc

    specs = write_specs(unary("x", "x"))
    sl.generate(specs, tmp_path / "built")
    package = shutil.copytree(tmp_path / "built", tmp_path / "shipped")
    monkeypatch.delattr(shaderc, "compile_glsl")
    monkeypatch.delattr(naga, "validate")
    assert sl.check(specs, library=package, device=vulkan, effort="quick").having("passed")
    assert sl.check(op="logical_not", device=vulkan, effort="quick").outcomes
    assert "holds no references" in failure(package)
    (specs / "f.wgsl.j2").write_text(unary("-x", "x")["f.wgsl.j2"])
    assert "is stale" in failure(specs, library=package, device=vulkan)


def test_each_op_and_variant_that_is_named_is_checked(capsys):
    names = ["--op", "neg", "--op", "abs", "--variant", "neg*_i32_*", "--variant", "abs*_i8_*"]
    assert main(["check", *names, "--backend", "vulkan", "--effort", "quick"]) == 0
    said = capsys.readouterr().out
    assert "neg: 1 passed" in said and "abs: 1 passed" in said


def test_an_edit_is_seen_by_the_next_check(write_specs, vulkan):
    specs = write_specs(unary("x * 2.0", "x * 3"))
    assert "1 failed" in failure(specs, device=vulkan, effort="quick")
    (specs / "f.wgsl.j2").write_text(unary("x * 3.0", "")["f.wgsl.j2"])
    assert sl.check(specs, device=vulkan, effort="quick").having("passed")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"op": "matmull"}, "did you mean `matmul`"),
        ({"op": "relu", "variant": "nothing*"}, "no variant matches"),
        ({"op": ["matmull", "relu"]}, "did you mean `matmul`"),
        ({"op": "relu", "variant": ["nothing*", "*f32*"]}, "no variant matches `nothing*`"),
        ({"op": "relu", "effort": "lazy"}, "quick or thorough"),
        ({"op": "relu", "backend": "metal"}, "unknown backend"),
        ({"specs": "no/such/folder"}, "not a folder"),
    ],
)
def test_bad_arguments_are_refused(options, said):
    assert said in failure(**options)


STRAYS = {
    "negate.yaml": """
        op: negate
        inputs: {x: N}
        outputs: {y: N}
        reference: reference.py:negate
        kernels:
          raw:
            template: negate.comp
            axes: {fault: [none, writes, reads]}
            defines: {WRITES: fault == 'writes', READS: fault == 'reads'}
            grid: N + 8
    """,
    "negate.comp": """
        #version 450
        layout(binding = 5) readonly buffer X { float x[]; };
        layout(binding = 2) writeonly buffer Y { float y[]; };
        void main() {
          int i = int(gl_GlobalInvocationID.x);
        #ifndef WRITES
          if (i >= y.length()) return;
        #endif
          float value = x[i];
        #ifdef READS
          value += x[x.length()];
        #endif
          y[i] = -value;
        }
    """,
    "reference.py": "def negate(x):\n    return -x\n",
}


def test_bounds_checks_hide_no_stray_access_of_glsl_and_keep_its_lengths(write_specs, vulkan):
    report = failure(write_specs(STRAYS), device=vulkan)
    assert "1 passed, 2 failed" in report and "raw_none" not in report
    assert "past the end of `y`" in report and "padding" in report
