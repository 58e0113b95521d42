"""A loop that never ends fails at its line and never reaches a device. A long one passes."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.codegen.sanitizer import loops
from shaderloom.tools.check import raw
from shaderloom.tools.cli import main

WGSL = """\
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> turn: atomic<u32>;
@compute @workgroup_size(4) fn main(@builtin(global_invocation_id) at: vec3u) {
  let t = at.x; let n = arrayLength(&x); var sum = 0.0; var i = 0u;
BODY
  y[t] = sum;
}
"""
GLSL = """\
#version 450
layout(local_size_x = 4) in; layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; }; layout(binding = 2) buffer T { uint turn; };
void main() {
  uint t = gl_GlobalInvocationID.x, n = x.length(), i = 0u; float sum = 0.0;
BODY
  y[t] = sum;
}
"""
#: Each is both WGSL and GLSL.
ENDLESS = {
    "no step": "while (i < n) { sum += x[i]; }",
    "never below zero": "for (i = n; i >= 0u; i--) { if (i < n) { sum += x[i]; } }",
    "stepped over": "for (i = t; i != n; i += 2u) { sum += x[i % n]; }",
    "a bound that wraps": "for (i = 0u; i < n - 9u; i += 64u) { sum += 1.0; }",
    "round a table": "while (x[i] < 99.0) { i = (i + 1u) % n; }",
    "a float that is stuck": "sum = 1e9; while (sum < 2e9) { sum += 1.0; }",
    "around one that ends": "while (t < n) {\nfor (i = 0u; i < n; i++) { sum += x[i]; } }",
    "inside one that ends": "for (i = 0u; i < n; i++) { while (t == 5u) { sum += 1.0; } }",
}
LONG = {
    "counting": "for (i = 0u; i < 90000000u; i++) { sum += 1.0; }",
    "to an equal": "while (n > 0u) { i++; if (i == 1000000u) { break; } }",
    "until it wraps": "for (i = 999999u; i < 1000000u; i--) { sum += 1.0; }",
    "by a quotient": "while (i / 1000000u < n) { i++; }",
    "by a remainder": "i = 1u; while (i % 1000000u != 0u) { i++; }",
    "in floats": "while (sum < 1.0) { sum += 1e-6; }",
    "from far away": "sum = 1.0; while (sum < 1e30) { sum *= 1.0001; }",
    "at random": "i = t; while (i != 4000000000u) { i = i * 1664525u + 1013904223u; }",
}
FRAMES = [WGSL, pytest.param(GLSL, marks=[pytest.mark.needs("shaderc"), pytest.mark.slow])]
either_language = pytest.mark.parametrize("frame", FRAMES, ids=["wgsl", "glsl"])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """The verdict comes sooner, which can only make a false alarm likelier."""
    monkeypatch.setattr(loops, "_FIRST_COST", 0)
    monkeypatch.setattr(loops, "_LAST_COST", 0)
    monkeypatch.setattr(raw, "_BUDGET", 20_000_000)


@pytest.fixture(scope="module")
def sanitize(open_device):
    with open_device("wgpu") as device:

        def sanitize(frame, body):
            x, y = (device.tensor(np.arange(8, dtype=np.float32)) for _ in range(2))
            turn = device.tensor(np.zeros(1, np.int32))
            sl.Shader(frame.replace("BODY", body)).check(x, y, turn, grid=2)

        yield sanitize


@either_language
@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_loop_is_found(sanitize, frame, name):
    with pytest.raises(sl.Error, match=":6: this loop never ends"):
        sanitize(frame, ENDLESS[name])


@either_language
@pytest.mark.parametrize("name", LONG)
def test_a_long_loop_is_no_alarm(sanitize, frame, name):
    with pytest.raises(sl.Error, match="runs for too long to be checked"):
        sanitize(frame, LONG[name])


def test_a_count_that_is_past_the_budget_is_given_up_at_once(sanitize, monkeypatch):
    monkeypatch.setattr(raw, "_BUDGET", 10**12)  # a quarter of an hour
    with pytest.raises(sl.Error, match="runs for too long to be checked"):
        sanitize(WGSL, "for (i = 0u; i < 1000000000u; i++) { sum += 1.0; }")


def test_a_workgroup_may_wait_for_an_earlier_one_alone(sanitize):
    body = "if t % 4u == 0u { while atomicLoad(&turn) != PLACE {} atomicAdd(&turn, 1u); }"
    sanitize(WGSL, body.replace("PLACE", "t / 4u"))
    with pytest.raises(sl.Error, match=r"(?s)never ends.*nor for a later workgroup"):
        sanitize(WGSL, body.replace("PLACE", "1u - t / 4u"))


def library(loop):
    return {
        "f.yaml": "op: f\ninputs: {x: 'R, C'}\noutputs: {y: R}\nreference: reference.py:f\n"
        "kernels: {k: {template: f.wgsl.j2}}",
        "f.wgsl.j2": f"fn element(i: u32) -> f32 {{\nvar sum = 0.0;\n{loop}\nreturn sum;\n}}\n",
        "reference.py": "def f(x):\n    return x.sum(1)\n",
    }


ADD = "sum += load_x(i * params.C + c);"
ALL = f"for (var c = 0u; c < params.C; c++) {{ {ADD} }}"
SPECS = {
    "always": f"var c = 0u; while c < params.C {{ {ADD} }}",
    "after a stray read": f"for (var c = params.C - 1u; c >= 0u; c--) {{ {ADD} }}",
    "on an empty row": f"{ALL} for (var c = 0u; c < params.C - 1u; c++) {{ sum += 0.0; }}",
    "on hard data": f"{ALL} while abs(sum) > 150.0 + f32(params.C) {{}}",
}


@pytest.mark.slow
@pytest.mark.parametrize("when", SPECS)
def test_check_fails_it_and_does_not_hang(write_specs, tmp_path, capsys, when):
    specs = write_specs(library(SPECS[when]))
    with pytest.raises(sl.Error, match=r"f.wgsl.j2:3: this loop never ends"):
        sl.check(specs, backend="wgpu", save=tmp_path)
    if when == "always":
        for options in ([], ["--debug"]):
            assert main(["replay", str(tmp_path / "f_k.wgpu.npz"), *options]) == 1
            assert "never ends" in capsys.readouterr().out
