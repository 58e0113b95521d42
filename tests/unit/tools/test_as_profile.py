"""`explain --as`, `check --as` and `export --as`, none of which opens a device."""

import json
import re
from dataclasses import replace

import pytest

import shaderloom as sl
from shaderloom.tools.cli import main
from shaderloom.tools.profiles import load_profile, write_profile

pytestmark = [pytest.mark.needs("spirv-opt", "spirv-val"), pytest.mark.xdist_group("as_profile")]

SPEC = """
    op: twice
    inputs: {x: N}
    outputs: {y: N}
    reference: reference.py:twice
    kernels:
      staged:
        template: staged.comp
        when: device.subgroup_size >= 32
        score: 2
        constants: {lanes: device.subgroup_size}
        grid: N
      wide:
        template: twice.wgsl.j2
        when: N % 4 == 0
        score: 1
        workgroup: 256
      small:
        template: twice.wgsl.j2
        when: N % 2 == 0
"""
FILES = {
    "twice.yaml": SPEC,
    "twice.wgsl.j2": "fn element(i: u32) -> f32 { return 2.0 * load_x(i); }",
    # The stride of its rows is fixed at the default's, so at 64 lanes they overlap.
    "staged.comp": """
        #version 450
        layout(constant_id = 3) const uint lanes = 32u;
        struct Row { float at[lanes]; };
        layout(binding = 0) readonly buffer X { Row x[]; };
        layout(binding = 1) writeonly buffer Y { float y[]; };
        void main() {
          uint i = gl_WorkGroupID.x;
          y[i] = 2.0 * x[i / lanes].at[i % lanes];
        }
    """,
    "reference.py": "def twice(x):\n    return 2 * x\n",
}


@pytest.fixture(scope="module")
def specs(write_specs):
    return str(write_specs(FILES))


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SHADERLOOM_MESA", str(tmp_path))  # which has none

    def run(*words):
        status = main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return run


def test_check_tells_what_is_picked(specs):
    report = sl.check(specs, profile="apple_m1", effort="quick")
    picked = {outcome.variant for outcome in report.outcomes if outcome.picks}
    assert picked == {"twice_staged"} and len(report.having("passed")) == 3
    assert {outcome.backend for outcome in report.outcomes} == {"apple_m1"}


def test_check_fails_a_shader_that_is_invalid_there(specs, command):
    status, text = command("check", specs, "--as", "amd_rdna3", "--effort", "quick")
    assert status == 1 and re.search(r"FAILED twice_staged on amd_rdna3\n.*stride", text)
    assert "libamdgpu_noop_drm_shim.so is not under" in text


def test_a_variant_whose_array_is_empty_there_is_passed_over(write_specs, command):
    shader = FILES["staged.comp"].replace("uint i =", "float held[32u / lanes];  uint i =")
    shader = shader.replace("y[i] = 2.0", "held[i % 1u] = 2.0;  y[i] = held[i % 1u]")
    specs = write_specs(FILES | {"staged.comp": shader})
    status, text = command("explain", "twice", "8", "-l", specs, "--as", "amd_rdna3")
    assert status == 0 and re.search(r"won +twice_wide", text)
    assert re.search(r"twice_staged.*an array a length of zero or less", text)


def test_check_fails_a_call_that_only_other_devices_serve(specs, command):
    status, text = command("check", specs, "--as", "webgpu", "--effort", "quick")
    assert status == 1 and re.search(r"NOT SERVED twice\(x=f32\[\d*[13579]\]", text)
    assert "twice_small: `N % 2 == 0` is false" in text and "0 failed" in text


def test_check_runs_a_kernel_with_the_devices_own_subgroups(write_specs):
    specs = write_specs({
        "total.yaml": """
            op: total
            inputs: {x: "R, 64"}
            outputs: {y: R}
            reference: reference.py:total
            kernels:
              shuffled: {template: total.wgsl.j2, workgroup: device.subgroup_size, grid: R}
        """,
        "total.wgsl.j2": """
            fn run(group: vec3u, lane: u32, subgroup_size: u32) {
              var sum = 0.0;
              for (var i = lane; i < 64u; i += subgroup_size) { sum += load_x(group.x * 64u + i); }
              for (var step = 1u; step < min(subgroup_size, 32u); step *= 2u) {
                sum += subgroupShuffleXor(sum, step);
              }
              if lane == 0u { store_y(group.x, sum); }
            }
        """,
        "reference.py": "def total(x):\n    return x.sum(1)\n",
    })  # fmt: skip
    (outcome,) = sl.check(specs, profile="apple_m1", effort="quick").having("passed")
    assert not outcome.unchecked
    with pytest.raises(sl.Error, match=r"(?s)with subgroups of 64 lanes.*should be"):
        sl.check(specs, profile="amd_rdna3", effort="quick")


def test_nothing_passes_unvalidated(specs, monkeypatch):
    sl.check(specs, profile="apple_m1", variant="*small", effort="quick")  # so that it is built
    monkeypatch.setenv("PATH", "")
    (outcome,) = sl.check(specs, profile="apple_m1", variant="*small", effort="quick").outcomes
    assert outcome.status == "untested" and "install SPIRV-Tools" in outcome.detail


def test_explain_takes_a_name_or_a_file(specs, command, tmp_path):
    status, text = command("explain", "twice", "8", "-l", specs, "--as", "webgpu")
    assert status == 0 and re.search(r"won +twice_wide", text) and "valid there" in text
    narrow = replace(load_profile("webgpu"), name="mine", max_workgroup_threads=64)
    write_profile(narrow, path := tmp_path / "mine.toml")
    status, text = command("explain", "twice", "8", "-l", specs, "--as", path)
    assert "as wgpu: mine" in text and re.search(r"won +twice_small", text)
    status, text = command("explain", "twice", "8", "-l", specs, "--as", "amd_rdna3")
    assert status == 1 and re.search(r"won +twice_staged +INVALID", text)


def test_export_keeps_what_the_device_can_run(specs, command, tmp_path):
    words = ["export", specs, "--to", "json", "--layout", "row_major", "-o", out := tmp_path / "o"]
    status, text = command(*words, "--as", "amd_rdna3")
    assert status == 1 and "nothing was exported" in text and not list(out.glob("*"))
    status, text = command(*words, "--as", "webgpu")
    assert status == 0 and "twice picks twice_wide" in text and "NOT SERVED twice(" in text
    (manifest,) = out.glob("*.json")
    kept = json.dumps(json.loads(manifest.read_text()))
    assert "twice_wide" in kept and "twice_staged" not in kept


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["check", "--as", "adreno"], "no profile `adreno`"),
        (["export", "--to", "cpp", "-o", "unused", "--as", "webgpu"], "runs on Vulkan"),
    ],
)
def test_bad_arguments_are_refused(command, words, said):
    status, text = command(*words)
    assert status == 1 and said in text
