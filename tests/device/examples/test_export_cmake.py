"""examples/cmake builds, runs a right matmul on Vulkan, and rebuilds only when it must."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cpp_host import need_vulkan_headers, skip_if_refused
from export_harness import run, tool
from needs import have

EXAMPLE = Path(__file__).parents[3] / "examples" / "cmake"
FILES = {
    "mine.yaml": """
        extends: matmul
        kernels:
          mine: {template: mine.wgsl.j2, when: M == 37 and activation == 'relu'}
    """,
    "mine.wgsl.j2": """
        fn element(at: vec4u) -> f32 {
          var sum = load_bias(at.w);
          for (var k = 0u; k < params.K; k++) {
            sum += load_a(at.z * params.K + k) * load_b(k * params.N + at.w);
          }
          {% include "last.j2" %}
        }
    """,
    "last.j2": "return max(sum, 0.0);",
    "notes.md": "",
}


@pytest.mark.needs("c++", "ninja")
@pytest.mark.slow
def test_the_example_with_a_kernel_of_ones_own(write_specs, tmp_path):
    need_vulkan_headers()
    specs, build, cmake = write_specs(FILES), tmp_path / "a build", tool("cmake")
    program = shutil.which("shaderloom", path=Path(sys.executable).parent) or tool("shaderloom")
    options = ["-G", "Ninja", f"-DSPECS={specs}", f"-DSHADERLOOM={program}"]
    run(cmake, "-S", EXAMPLE, "-B", build, *options)

    def make():
        return run(cmake, "--build", build, "-j", 1)

    def multiply():
        layers = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
        environment = os.environ | (layers if have("layers") else {})
        done = subprocess.run([build / "matmul"], capture_output=True, text=True, env=environment)
        skip_if_refused(done.stderr)
        assert "VUID" not in done.stdout + done.stderr, done.stdout
        return done.returncode, [line.split() for line in done.stdout.splitlines()[1:]]

    make()
    status, rows = multiply()
    assert status == 0 and [row[-1] for row in rows] == ["correct"] * 4
    assert [row[5] == "matmul_mine" for row in rows] == [False, True, False, False]

    (specs / "notes.md").write_text("Not a source.")
    assert "no work to do" in make()
    (specs / "mine.yaml").touch()
    assert "Exporting" in (log := make()) and "Building" not in log
    assert "no work to do" in make()

    (specs / "last.j2").write_text("return sum;")
    assert "kernels_spirv.cpp" in (log := make()) and "main.cpp" not in log
    status, rows = multiply()
    assert status == 1 and [row[-1] for row in rows] == ["correct", "WRONG", "correct", "correct"]
