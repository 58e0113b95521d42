"""An instrumented shader's records come back from either backend."""

import struct

import numpy as np
import pytest

from shaderloom.codegen.compilers.shaderc import compile_glsl
from shaderloom.codegen.instrument import records
from shaderloom.codegen.instrument.records import Site
from shaderloom.codegen.instrument.wgsl import Recorder, with_bounds
from shaderloom.codegen.wgsl import translate
from shaderloom.runtime.backends.protocol import Command, PipelineSource, Slot

pytestmark = pytest.mark.needs("shaderc")

SHADER = """\
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
fn load_x(i: u32) -> f32 { return x[i]; }
var<workgroup> tile: array<f32, 4>;
struct Ids { @builtin(global_invocation_id) at: vec3u, @builtin(workgroup_id) group: vec3u }
@compute @workgroup_size(4) fn main(ids: Ids) {
  let i = ids.at.x;
  PRINT
  if i == 0u { y[0] = load_x(99u); return; }
  if i == 1u { tile[i + 3u] = 1.0; }
  y[i] = x[i % 6u] + 1.0;
}
"""


def run(device, code, sites, groups):
    x, y = device.tensor(np.arange(6.0)), device.tensor(np.zeros(7))
    log = device.tensor(np.zeros(records.BYTES // 4))
    made = translate(code)
    code = compile_glsl(made.glsl) if device.info.backend == "vulkan" else made.wgsl.encode()
    slots = tuple(Slot(binding, False, binding > 0, "f32") for binding in (0, 1, 3))
    params = struct.pack("<8I", 24, 0, 0, 0, 28, 0, 0, 0)
    key = hash(code) % 2**64
    source = PipelineSource("test", key, code, slots, 2, len(params), (), (4, 1, 1), frozenset())
    resources = tuple(tensor.data.storage.resource for tensor in (x, y, log))
    with device.context.session():
        pipeline = device.context.pipelines.get_raw(source)
        device.context.encoder.dispatch(Command(pipeline, resources, params, (groups, 1, 1)))
    return y.numpy(), *records.decode(log.numpy().view(np.uint8), sites)


def test_values_and_stray_accesses_are_recorded(device):
    recorder = Recorder(3)
    site = Site("print", 8, "seen", ("u32", "i32", "f32", "bool", "f32"))
    call = recorder.call(site, ["i", "-i32(i)", "f32(i) / 2", "i > 4u", "7"])
    code = SHADER.replace("PRINT", f"if i == 5u {{ {call} }}")
    code = with_bounds(code, recorder, own=lambda line: line > 3)
    y, found, dropped = run(device, code, recorder.sites, 2)
    np.testing.assert_array_equal(y, [0, 2, 3, 4, 5, 6, 1])
    assert [(r.site.label, r.line, r.group[0], r.local_index, r.values) for r in found] == [
        ("reads `x`", 9, 0, 0, (99,)),
        ("indexes an array", 10, 0, 1, (4,)),
        ("seen", 8, 1, 1, (5, -5, 2.5, True, 7.0)),
        ("writes `y`", 11, 1, 3, (7,)),
    ]
    assert not dropped
    _, found, dropped = run(device, code, recorder.sites, 2000)
    assert (len(found), dropped) == (records.CAPACITY, 8000 - 4 - records.CAPACITY)
