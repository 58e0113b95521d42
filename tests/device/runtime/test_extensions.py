"""`extends:` adds kernels to a built-in op, in eager calls and in graphs."""

import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl

TEMPLATE = """
fn element(i: u32) -> f32 {
  var sum = {{ mark }};
  for (var k = 0u; k < params.K; k++) {
    sum += load_a(i / params.N * params.K + k) * load_b(k * params.N + i % params.N);
  }
  return sum;
}
"""


def extension(kernel, mark, when, score):
    """A matmul that adds `mark`, so that a result tells which kernel made it."""
    spec = f"""
        extends: matmul
        vars: {{mark: {mark}}}
        kernels:
          {kernel}: {{template: marked.wgsl.j2, when: "batches == 1 and {when}", score: {score}}}
    """
    return {"special.yaml": spec, "marked.wgsl.j2": TEMPLATE}


@pytest.fixture(scope="module")
def libraries(build_library):
    first = build_library(extension("first", 100.0, "K == 3", -1e35))
    return first, build_library(extension("second", 200.0, "K <= 4", 1e35))


@pytest.fixture(scope="module", params=["vulkan", "wgpu"])
def extended(request, open_device, libraries):
    with open_device(request.param, libraries=libraries) as device:
        yield device


def eager(device, a, b, bias=None, **options):
    given = [device.tensor(array) for array in (a, b, bias) if array is not None]
    y = sl.ops.matmul(*given, **options)
    return y.numpy(), y.variant


def in_graph(device, a, b, bias=None, **options):
    graph = sl.Graph(device)
    weights = [graph.weight(array) for array in (b, bias) if array is not None]
    graph.output("y", sl.ops.matmul(graph.input("a", a.shape, "f32"), *weights, **options))
    y = graph.run({"a": a})["y"]
    return y, [record.variant for record in graph.plan() if record.op == "matmul"][-1]


@pytest.fixture(params=[eager, in_graph])
def run(request):
    return request.param


@pytest.mark.parametrize(
    ("inner", "forced", "mark"),
    [(3, None, 100), (4, None, 200), (5, None, 0), (3, "*second*", 200), (3, "*matvec*", 0)],
)
def test_forced_then_libraries_in_order_then_built_in(extended, run, rng, inner, forced, mark):
    a, b = rng.standard_normal((7, inner), np.float32), rng.standard_normal((inner, 5), np.float32)
    y, variant = run(extended, a, b, variant=forced)
    np.testing.assert_allclose(y, a @ b + mark, atol=1e-4)
    assert ("first" in variant, "second" in variant) == (mark == 100, mark == 200)


def test_forcing_does_not_override_when(extended, run):
    a = np.ones((5, 5), np.float32)
    with pytest.raises(sl.Error, match="`K == 3` is false"):
        run(extended, a, a, variant="*first*")


def test_a_kernel_is_ruled_out_by_what_it_does_not_read(extended, run, rng):
    a, b, (bias, *_) = rng.standard_normal((3, 3, 3), np.float32)
    np.testing.assert_allclose(run(extended, a, b, transpose_b=True)[0], a @ b.T, atol=1e-5)
    np.testing.assert_allclose(run(extended, a, b, bias)[0], a @ b + bias, atol=1e-5)
    y, _ = run(extended, a, b, activation="relu")
    np.testing.assert_allclose(y, np.maximum(a @ b, 0), atol=1e-5)


def test_other_devices_are_not_extended(extended, device):
    a = np.ones((3, 3), np.float32)
    np.testing.assert_array_equal(eager(device, a, a)[0], a @ a)


@pytest.mark.needs("naga")
def test_the_manuals_examples_run(build_library, device, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "extending.md").read_text("utf-8")
    library = build_library(dict(re.findall(r"```\w+\n(?:#|//) specs/(\S+)\n(.*?)```", page, re.S)))
    monkeypatch.setitem(sys.modules, "my_kernels", library)
    monkeypatch.setattr(sl, "Device", partial(sl.Device, device.info.backend))
    for program in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(program, {})
    x = device.tensor(np.arange(300.0))
    z = library.ops.saxpy(x, x, 3.0, negate=True)
    np.testing.assert_array_equal(z.numpy(), -2 * x.numpy())


def test_an_extension_may_reuse_the_name_of_an_ops_value(build_library, open_device):
    spec = """
        extends: matmul
        kernels:
          own: {template: own.wgsl.j2, params: {depth: K + 100}}
    """
    template = "fn element(i: u32) -> f32 { return f32(params.depth); }"
    library = build_library({"own.yaml": spec, "own.wgsl.j2": template})
    with open_device("vulkan", libraries=[library]) as device:
        ones = device.tensor(np.ones((3, 3)))
        assert (sl.ops.matmul(ones, ones).numpy() == 103).all()
