"""`sl.check` fails what only the sanitizer can see, at the template's line."""

import re

import pytest

import shaderloom as sl
from shaderloom.codegen.compilers import shaderc
from shaderloom.codegen.compilers.errors import ToolMissing
from shaderloom.tools import check
from shaderloom.tools.check.findings import Finding
from shaderloom.tools.check.options import Options
from shaderloom.tools.check.sanitizing import Sanitizer, Verdict
from shaderloom.tools.check.trials import Bench

ROW_SUM = {
    "row_sum.yaml": """
        op: row_sum
        inputs: {x: "R, C"}
        outputs: {y: R}
        reference: reference.py:row_sum
        kernels:
          tree:
            template: tree.wgsl.j2
            axes: {fault: [none, barriers, masked, far, shared, twice]}
            workgroup: 64
            grid: R
          trusted:
            template: tree.wgsl.j2
            axes: {fault: [shared]}
            bounds_checks: false
            workgroup: 64
            grid: R
          shuffled:
            template: shuffled.wgsl.j2
            axes: {lanes: [own, spec, capped]}
            params: {width: device.subgroup_size}
            workgroup: 128
            grid: R
          warp:
            template: shuffled.wgsl.j2
            axes: {lanes: [32u, 16u]}
            when: device.min_subgroup_size == 32 and device.subgroup_size == 32
            workgroup: 128
            grid: R
          glsl:
            template: tree.glsl.j2
            axes: {fault: [none, barriers, unset]}
            workgroup: 64
            grid: R
          raw:
            template: raw.comp
            axes: {last: [0, 4]}
            constants: {LAST: last}
            grid: R
    """,
    "tree.wgsl.j2": """
        var<workgroup> sums: array<f32, 64>;
        fn run(group: vec3u, local_index: u32) {
          var sum = 0.0;
          for (var c = 0u; c < params.C; c += 64u) {
            let at = c + local_index;
            {% if fault == "masked" %}
            sum += select(0.0, load_x(group.x * params.C + at), at < params.C);
            {% else %}
            if at < params.C { sum += load_x(group.x * params.C + at); }
            {% endif %}
          }
          sums[local_index] = sum;
          workgroupBarrier();
          for (var step = 32u; step > 0u; step /= 2u) {
            if local_index < step { sums[local_index] += sums[local_index + step]; }
            if step > {{ 4 if fault == "barriers" else 0 }}u { workgroupBarrier(); }
          }
          {% if fault == "far" %}
          store_y(group.x + 1000000u, 0.0);
          {% elif fault == "shared" %}
          if local_index == 1u { sums[params.C + 100000000u] = 0.0; }
          {% elif fault == "twice" %}
          if local_index == 0u { store_y(group.x, 0.0); }
          workgroupBarrier();
          {% endif %}
          if local_index == {{ 9 if fault == "twice" else 0 }}u { store_y(group.x, sums[0]); }
        }
    """,
    "shuffled.wgsl.j2": """
        {% set width = {"own": "subgroup_size", "spec": "params.width"}.get(lanes, lanes) %}
        var<workgroup> sums: array<f32, 32>;
        fn run(group: vec3u, local_index: u32, subgroup_size: u32, lane: u32) {
          var sum = 0.0;
          for (var c = local_index; c < params.C; c += 128u) { sum += load_x(group.x * params.C + c); }
          for (var s = {{ "min(subgroup_size, 32u)" if lanes == "capped" else width }} / 2u; s > 0u; s /= 2u) {
            sum += subgroupShuffleXor(sum, s);
          }
          if lane == 0u { sums[local_index / subgroup_size] = sum; }
          workgroupBarrier();
          if local_index == 0u {
            for (var i = 1u; i < 128u / subgroup_size; i++) { sum += sums[i]; }
            store_y(group.x, sum);
          }
        }
    """,  # noqa: E501
    "tree.glsl.j2": """
        shared float sums[64];
        void run(uvec3 group, uint local_index) {
          float sum = 0.0;
          for (uint c = local_index; c < params.C; c += 64) sum += load_x(group.x * params.C + c);
          if ({{ "local_index < params.C" if fault == "unset" else "true" }}) sums[local_index] = sum;
          barrier();
          for (uint step = 32; step > 0; step /= 2) {
            if (local_index < step) sums[local_index] += sums[local_index + step];
            if (step > {{ 4 if fault == "barriers" else 0 }}) barrier();
          }
          if (local_index == 0) store_y(group.x, sums[0]);
        }
    """,  # noqa: E501
    "raw.comp": """
        #version 450
        layout(local_size_x = 64) in;
        layout(constant_id = 0) const uint LAST = 0;
        layout(push_constant) uniform Sizes { uint C; };
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        #include "fold.glsl"
        void main() {
          uint t = gl_LocalInvocationIndex, row = gl_WorkGroupID.x;
          sums[t] = 0;
          for (uint c = t; c < C; c += 64) sums[t] += x[row * C + c];
          fold(t);
          if (t == 0) y[row] = sums[0];
        }
    """,
    "fold.glsl": """
        shared float sums[64];
        void fold(uint t) {
          for (uint step = 32; step > 0; step /= 2) {
            if (step > LAST) barrier();
            if (t < step) sums[t] += sums[t + step];
          }
        }
    """,
    "reference.py": "def row_sum(x):\n    return x.sum(-1)\n",
}

FAULTS = {
    "tree_barriers": r"tree.wgsl.j2:15: a race on `sums\[\d\]`.*\n +15 \| if local_index < step",
    "tree_masked": r"tree.wgsl.j2:7: out of bounds: thread \d+ .* reads element \d+ of `x`",
    "tree_far": r"tree.wgsl.j2:19: out of bounds: .* writes element 1000000 of `y`",
    "tree_shared": r"tree.wgsl.j2:21: out of bounds: .* writes `sums` at index 1000000",
    "trusted_shared": r"tree.wgsl.j2:21: out of bounds: .* writes `sums` at index 1000000",
    "tree_twice": r"tree.wgsl.j2:26: a race on element 0 of `y`(?s:.*)wgsl.j2:23\n(?s:.*)storageB",
    "shuffled_capped": r"with subgroups of 64 lanes:\n.*should be.*\n.*shuffled.wgsl.j2:7: ",
    "warp_16u": r"with subgroups of 32 lanes:\n.*should be.*\n.*shuffled.wgsl.j2:7: ",
    "glsl_barriers": r"tree.glsl.j2:8: a race on `sums\[\d\]`",
    "raw_4": r"fold.glsl:5: a race on `sums\[\d\]`(?s:.*)called from .*raw.comp:12",
    "glsl_unset": r"left in workgroup memory\n.*tree.glsl.j2:8: this reads `sums\[\d+\]`, which no",
}


@pytest.fixture(scope="module")
def source(write_specs):
    return check.source_of(write_specs(ROW_SUM), None)


@pytest.fixture(scope="module")
def outcome(source, open_device):
    """The sanitizer is the same on either backend, and only Vulkan takes GLSL."""
    with open_device("vulkan") as device:

        def outcome(name):
            options = Options(variant=f"row_sum_{name}", effort="quick")
            report = check.run(source, options, device)
            return report.outcomes[0], str(report)

        yield outcome


@pytest.mark.parametrize("name", FAULTS)
def test_a_hidden_fault_fails(outcome, name):
    found, text = outcome(name)
    assert found.status == "failed" and re.search(FAULTS[name], found.detail), text


@pytest.mark.parametrize("name", ["glsl_unset", "tree_barriers", "shuffled_capped"])
def test_a_device_is_not_asked_where_its_answer_would_be_luck(outcome, monkeypatch, name):
    monkeypatch.delattr(Bench, "fault")
    assert re.search(FAULTS[name], outcome(name)[0].detail)


@pytest.mark.parametrize("name", ["glsl_unset", "tree_barriers", "tree_masked"])
def test_a_case_that_fails_on_the_device_gets_its_cause(outcome, monkeypatch, name):
    """Here the sanitizer has passed over every case, and the device is always unlucky."""
    monkeypatch.setattr(Sanitizer, "inspect", lambda *args: Verdict())

    def unlucky(bench, choice, oracle, repeats):
        return Finding("it is wrong") if 0 < choice.call.env.C < 64 else None

    monkeypatch.setattr(Bench, "fault", unlucky)
    found, text = outcome(name)
    assert re.search(FAULTS[name], found.detail), text


@pytest.mark.parametrize(
    "name", ["tree_none", "shuffled_own", "shuffled_spec", "glsl_none", "raw_0"]
)
def test_a_right_kernel_passes(outcome, name):
    found, text = outcome(name)
    assert (found.status, found.unchecked) == ("passed", ""), text


def test_a_kernel_for_other_subgroups_is_run_on_the_host_alone(outcome):
    found, text = outcome("warp_32u")
    said = "on the host it was right, with subgroups of 32 lanes"
    assert found.status == "passed" or (found.status == "unsupported" and said in text), text


def test_it_is_on_by_default_on_either_backend(source, device):
    with pytest.raises(sl.Error, match="a race on `sums"):
        sl.check(source.specs, variant="*tree_barriers", device=device)


def test_the_report_says_what_was_not_sanitized(outcome, monkeypatch):
    def missing(*args, **options):
        raise ToolMissing("shaderc", "install it")

    monkeypatch.setattr(shaderc, "compile_glsl", missing)
    found, text = outcome("glsl_none")
    assert found.status == "passed" and "PARTLY CHECKED row_sum_glsl_none on vulkan" in text
    assert "it was not sanitized, as its GLSL needs shaderc" in text
