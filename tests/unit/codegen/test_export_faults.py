"""Each export tells its host of a kernel's faults, and of the tensor that holds their flags."""

import json
import subprocess

import pytest

from shaderloom.tools.cli import main

MESSAGES = ['x is "negative" \\ */ ${x}', "x is too large"]
SPECS = {
    "root.yaml": f"""
        op: root
        inputs: {{x: N}}
        outputs: {{y: N}}
        faults: {{negative: '{MESSAGES[0]}'}}
        kernels:
          direct:
            template: root.wgsl.j2
            faults: {{large: {MESSAGES[1]}}}
    """,
    "root.wgsl.j2": "fn element(i: u32) -> f32 { fault_large(); return load_x(i); }",
}
CPP = """
#include <cstdio>
#include "kernels.hpp"
int main() {
  shaderloom::Device device;
  device.max_workgroup_threads = device.max_workgroup_size[0] = 256;
  const auto plan = kernels::root::select({{5}}, {shaderloom::Dtype::f32}, {}, device);
  for (const shaderloom::Faults& faults : plan.faults) {
    if (plan.steps[0].bindings.back() == faults.tensor) std::puts(faults.op);
    for (const char* message : faults.messages) std::puts(message);
  }
}
"""
JS = """
import { root } from "./index.js";
const plan = root.select({ x: [5] }, "f32");
for (const { op, tensor, messages } of plan.faults) {
  if (plan.steps[0].bindings.at(-1) === tensor) console.log(op);
  for (const message of messages) console.log(message);
}
"""


@pytest.fixture
def export(write_specs, tmp_path):
    def to(target):
        options = ["--to", target, "--layout", "row_major", "-o", str(tmp_path / target)]
        assert main(["export", str(write_specs(SPECS)), *options]) == 0
        return tmp_path / target

    return to


def printed(folder, *command):
    return subprocess.check_output(command, cwd=folder, text=True).splitlines()


def test_to_an_older_host_the_flags_are_ordinary_scratch(export):
    manifest = json.loads((export("json") / "manifest.json").read_text())
    (variant,) = manifest["ops"]["root"]["variants"]
    assert variant["faults"] == MESSAGES
    assert [scratch["name"] for scratch in variant["scratch"]] == ["faults"]
    binding = variant["steps"][0]["bindings"][-1]
    assert (binding["operand"], binding["writable"]) == ("faults", True)


@pytest.mark.needs("node")
def test_javascript(export):
    (folder := export("js")).joinpath("host.mjs").write_text(JS)
    assert printed(folder, "node", "host.mjs") == ["root", *MESSAGES]


@pytest.mark.needs("c++")
def test_cpp(export):
    (folder := export("cpp")).joinpath("host.cpp").write_text(CPP)
    sources = ["host.cpp", "kernels.cpp", "kernels_spirv.cpp"]
    subprocess.run(["c++", "-std=c++17", "-o", "host", *sources], cwd=folder, check=True)
    assert printed(folder, "./host") == ["root", *MESSAGES]
