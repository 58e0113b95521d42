"""A driver that ends long loops early gives the right value or an error, and never a wrong one."""

import subprocess

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.compilers.shaderc import compile_glsl
from shaderloom.runtime import loop_limit
from shaderloom.runtime.errors import DriverLimit
from shaderloom.runtime.loop_limit import guard, spirv

# Each thread counts to its own element. The odd ones leave `main` by a return.
WGSL = """
@group(0) @binding(0) var<storage, read_write> x: array<i32>;
// fn main() { return; }
fn count(to: i32) -> i32 { var n = 0; while n < to { n++; } return n; }
@compute @workgroup_size(2)
fn /* } /* return; */ { */ main(@builtin(local_invocation_index) i: u32) {
  x[i] = count(x[i]) */* } */ 1;
  if i == 1u { return; } // }
}
"""
GLSL = """
#version 450
layout(local_size_x = 2) in;
layout(binding = 0) buffer X { int x[]; };
void main() {
  uint i = gl_LocalInvocationIndex;
  int n = 0;
  while (n < x[i]) n++;
  x[i] = n;
  if (i == 1u) return;
}
"""


@pytest.fixture(scope="module", params=["vulkan", "wgpu"])
def probed(request, open_device):
    """A device that adds the probe, whether or not its driver needs it."""
    with pytest.MonkeyPatch.context() as patch:
        trial = loop_limit.cuts_loops
        patch.setattr(loop_limit, "cuts_loops", lambda backend: trial(backend) or True)
        device = open_device(request.param)
    with device:
        yield device


def assert_right_or_refused(device, read, expected):
    try:
        np.testing.assert_array_equal(read(), expected)
    except DriverLimit as error:
        assert loop_limit.cuts_loops(device.context.backend)
        assert device.info.driver in str(error) and "mesa-lavapipe" in str(error)


def pool(x):
    return sl.ops.max_pool2d(x, window=x.shape[2:])


def last_is_five(side):
    x = np.zeros((1, 1, side, side), np.float32)
    x[..., -1, -1] = 5
    return x


def test_a_pool_over_a_vast_window(device):
    assert_right_or_refused(device, pool(device.tensor(last_is_five(300))).numpy, 5)
    assert pool(device.tensor(last_is_five(200))).numpy() == 5


@pytest.mark.parametrize("folded", [False, True])
def test_a_graph_at_each_run(probed, folded):
    graph, x = sl.Graph(probed), last_is_five(300)
    graph.output("y", pool(graph.weight(x) if folded else graph.input("x", x.shape)))
    for _ in range(2):
        assert_right_or_refused(probed, lambda: graph.run({} if folded else {"x": x})["y"], 5)


@pytest.mark.needs("shaderc")
@pytest.mark.parametrize("source", [WGSL, GLSL], ids=["wgsl", "glsl"])
def test_a_shader_however_its_main_ends(probed, source):
    if source is GLSL and probed.info.backend == "wgpu":
        source = WGSL.replace("// }\n", "\n  return;\n")
    shader = sl.Shader(source)
    for counts in [70_000, 3], [3, 70_000]:
        shader(x := probed.tensor(counts), grid=1)
        assert_right_or_refused(probed, x.numpy, counts)
    shader(x := probed.tensor([60_000, 3]), grid=1)
    assert x.numpy().tolist() == [60_000, 3]


def test_a_probe_that_falls_short_raises(probed, monkeypatch):
    """On any driver: the probe is made to want 0 turns, and its loop always takes one."""
    monkeypatch.setattr(guard, "_PROBE_TURNS", 0)
    with pytest.raises(DriverLimit, match=r"^max_pool2d"):
        pool(probed.tensor(last_is_five(7), layout="texture_channels")).numpy()


@pytest.mark.needs("shaderc", "spirv-val")
@pytest.mark.parametrize("vulkan", ["1.1", "1.3"])
def test_the_probe_is_valid_in_each_version_of_spirv(vulkan):
    code = spirv.add_probe(compile_glsl(GLSL.lstrip(), vulkan), 1, 16)
    subprocess.run(["spirv-val", "--target-env", f"vulkan{vulkan}", "-"], input=code, check=True)


def test_check_counts_a_case_that_is_cut_short_as_untested(probed, monkeypatch):
    monkeypatch.setattr(guard, "_PROBE_TURNS", 0)
    report = sl.check(variant="checked_pow_stream", device=probed, effort="quick")
    assert [outcome.status for outcome in report.outcomes] == ["unsupported"]
    assert "UNTESTED" in str(report) and "mesa-lavapipe" in str(report)
