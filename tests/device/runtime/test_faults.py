"""Kernels that report a broken precondition, and the read-backs that raise it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from needs import have, need

import shaderloom as sl
from shaderloom import ops
from shaderloom.tools.cli import main

NEGATIVE, LARGE = "x holds a negative number", 'x is past "100" \\ */'
SPECS = {
    "root.yaml": """
        op: root
        inputs: {x: N}
        outputs: {y: N}
        faults:
          negative: x holds a negative number
          large: x is past "100" \\ */
        reference: reference.py:root
        check: {ranges: {x: [0, 100]}}
        kernels:
          wgsl: {template: root.wgsl.j2, score: 1}
          glsl: {template: root.glsl.j2, wgsl: true}
          raw_wgsl: {template: raw.wgsl, grid: "ceil_div(N, 64)", bindings: {status: faults}}
          raw_glsl: {template: raw.comp, grid: "ceil_div(N, 64)", wgsl: true}
          fussy:
            template: fussy.wgsl.j2
            score: -1
            faults: {small: this kernel needs x to be 50 or more}
    """,
    "root.wgsl.j2": """
        fn element(i: u32) -> f32 {
          if load_x(i) < 0.0 { fault_negative(); }
          if load_x(i) > 100.0 { fault_large(); }
          return sqrt(abs(load_x(i)));
        }
    """,
    "root.glsl.j2": """
        float element(uint i) {
          if (load_x(i) < 0.0) fault_negative();
          if (load_x(i) > 100.0) fault_large();
          return sqrt(abs(load_x(i)));
        }
    """,
    "fussy.wgsl.j2": """
        fn element(i: u32) -> f32 {
          if load_x(i) < 50.0 { fault_small(); }
          return sqrt(load_x(i));
        }
    """,
    "raw.wgsl": """
        @group(0) @binding(0) var<uniform> N: u32;
        @group(0) @binding(1) var<storage, read> x: array<f32>;
        @group(0) @binding(2) var<storage, read_write> y: array<f32>;
        @group(0) @binding(3) var<storage, read_write> status: array<u32>;
        @compute @workgroup_size(64)
        fn main(@builtin(global_invocation_id) id: vec3u) {
          if id.x >= N { return; }
          if x[id.x] < 0.0 { status[0] = 1u; }
          if x[id.x] > 100.0 { status[1] = 1u; }
          y[id.x] = sqrt(abs(x[id.x]));
        }
    """,
    "raw.comp": """
        #version 450
        layout(local_size_x = 64) in;
        layout(push_constant) uniform Params { uint N; };
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        layout(binding = 2) buffer Faults { uint faults[]; };
        void main() {
          uint i = gl_GlobalInvocationID.x;
          if (i >= N) return;
          if (x[i] < 0.0) faults[0] = 1u;
          if (x[i] > 100.0) faults[1] = 1u;
          y[i] = sqrt(abs(x[i]));
        }
    """,
    "scale.yaml": """
        op: scale
        inputs: {x: N, by: N}
        outputs: {y: N}
        kernels:
          packed: {template: scale.wgsl.j2, prepack: {by: root}}
    """,
    "scale.wgsl.j2": "fn element(i: u32) -> f32 { return load_x(i) * load_by(i); }",
    "reference.py": "def root(x):\n    return x**0.5\n",
}


@pytest.fixture(scope="module")
def specs(write_specs):
    if have("naga"):
        return write_specs(SPECS)
    return write_specs(SPECS | {"root.yaml": SPECS["root.yaml"].replace(", wgsl: true", "")})


@pytest.fixture(scope="module")
def package(build_library, specs):
    return build_library(specs)


def root_graph(device, package):
    graph = sl.Graph(device)
    graph.output("y", ops.neg(package.ops.root(graph.input("x", ["N"]))))
    return graph


@pytest.mark.parametrize("kernel", ["wgsl", "glsl", "raw_wgsl", "raw_glsl"])
def test_every_kind_of_kernel_reports_each_fault_once(device, package, kernel):
    if "glsl" in kernel and device.info.backend == "wgpu":
        need("naga")

    def root(*values):
        return package.ops.root(device.tensor(values, dtype="f32"), variant=f"root_{kernel}")

    for values, causes in ([4, -1], [NEGATIVE]), ([101], [LARGE]), ([-1, 101], [NEGATIVE, LARGE]):
        y = root(*values)
        with pytest.raises(sl.Error) as raised:
            y.numpy()
        assert str(raised.value).splitlines() == [f"root: {cause}" for cause in causes]
        np.testing.assert_allclose(root(4, 9).numpy(), [2, 3], rtol=1e-6)


@pytest.mark.parametrize("read_back", ["wait", "empty", "texture", "large", "graph"])
def test_any_read_back_raises(device, package, read_back):
    graph = sl.Graph(device)
    graph.output("y", ops.neg(graph.input("x", [1])))
    read = {
        "wait": device.wait,
        "empty": device.tensor(np.zeros(0)).numpy,
        "texture": device.tensor(np.ones((3, 2, 5)), layout="texture_channels").numpy,
        "large": device.tensor(np.ones((1 << 20) + 5, np.float32)).numpy,
        "graph": lambda: graph.run({"x": [1.0]})["y"],
    }[read_back]
    expected = read()
    package.ops.root(device.tensor([-1.0]))
    package.ops.root(device.tensor([1.0]))  # a good call does not hide a bad one
    with pytest.raises(sl.Error, match=NEGATIVE):
        read()
    package.ops.root(device.tensor([1.0]))
    np.testing.assert_array_equal(read(), expected)


def test_a_graph_faults_at_any_run_and_stays_usable(device, package):
    graph = root_graph(device, package)
    for size in (2, 2, 900):
        np.testing.assert_allclose(graph.run({"x": np.full(size, 4.0)})["y"], -2, rtol=1e-6)
        with pytest.raises(sl.Error, match=f"root: {NEGATIVE}"):
            graph.run({"x": np.full(size, -4.0)})
    on_device = graph.run({"x": np.full(3, -4.0)}, on_device=True)["y"]
    del graph
    with pytest.raises(sl.Error, match=NEGATIVE):
        on_device.numpy()


def test_a_correct_run_reads_and_waits_no_more_than_one_that_cannot_fault(
    device, package, monkeypatch
):
    graph, x, calls = root_graph(device, package), device.tensor([4.0]), []
    graph.run({"x": [4.0]})
    backend = device.context.backend
    read = backend.read_all
    monkeypatch.setattr(backend, "read_all", lambda *given: calls.append(given[1:]) or read(*given))
    monkeypatch.setattr(backend, "wait", lambda: calls.append("wait"))
    graph.run({"x": [4.0]})
    package.ops.root(x).numpy()
    assert [len(flags) > 0 for (flags,) in calls] == [True, True]
    x.numpy()
    assert calls[2:] == [()]


def test_a_thread_hears_of_its_fault_though_another_reads_first(device, package):
    other = device.tensor([1.0])
    with ThreadPoolExecutor(1) as pool:
        y = pool.submit(package.ops.root, device.tensor([-1.0])).result()
        with pytest.raises(sl.Error, match=NEGATIVE):
            other.numpy()
        assert other.numpy() == 1
        with pytest.raises(sl.Error, match=NEGATIVE):
            pool.submit(y.numpy).result()
        assert pool.submit(other.numpy).result() == 1


def test_threads_that_run_graphs_hear_only_of_their_own_faults(device, package):
    start = threading.Barrier(2)

    def errors(value):
        graph, count = root_graph(device, package), 0
        start.wait()
        for _ in range(20):
            try:
                graph.run({"x": [value]})
            except sl.Error:
                count += 1
        return count

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(errors, [-1.0, 1.0])) == [20, 0]


def test_what_is_folded_from_weights_is_not_kept_after_a_fault(device, package):
    def folding(weight):
        graph = sl.Graph(device)
        graph.output("y", ops.add(graph.input("x", [1]), package.ops.root(graph.weight([weight]))))
        return graph

    first, second = folding(-4.0), folding(-4.0)
    for graph in (first, first, second):
        with pytest.raises(sl.Error, match=NEGATIVE):
            graph.run({"x": [1.0]})
    np.testing.assert_allclose(folding(4.0).run({"x": [1.0]})["y"], [3], rtol=1e-6)


def test_what_is_prepacked_is_not_kept_after_a_fault(device, package):
    x, by = device.tensor([3.0]), device.tensor([-4.0])
    for _ in range(2):
        with pytest.raises(sl.Error, match=NEGATIVE):
            package.ops.scale(x, by).numpy()
    by.write([4.0])
    np.testing.assert_allclose(package.ops.scale(x, by).numpy(), [6], rtol=1e-6)


@pytest.mark.parametrize(
    ("spec", "template", "message"),
    [
        ("inputs: {x: N}", "fault_ful();", "there is no `fault_ful`(.|\n)*fault_full"),
        ("inputs: {x: N, faults: N}", "fault_full();", "`faults` names the flags"),
    ],
)
def test_a_mistake_in_a_spec_is_explained(build_library, spec, template, message):
    rest = "op: bad\noutputs: {y: N}\nfaults: {full: no room}\nkernels: {k: {template: k.wgsl.j2}}"
    shader = f"fn element(i: u32) -> f32 {{ {template} return 1.0; }}"
    with pytest.raises(sl.Error, match=message):
        build_library({"bad.yaml": f"{rest}\n{spec}", "k.wgsl.j2": shader})


def test_check_fails_a_kernel_that_faults_on_a_valid_case(device, specs):
    with pytest.raises(sl.Error, match="fault on a valid case: root: this kernel needs x to be 50"):
        sl.check(specs, variant="root_fussy", device=device, effort="quick")
    assert sl.check(specs, variant="root_wgsl", device=device, effort="quick").having("passed")


def test_bench_times_a_kernel_that_faults(specs, capsys):
    arguments = ["root", "64", "--library", str(specs), "--variant", "root_fussy"]
    assert main(["bench", *arguments]) == 0
    assert "root_fussy" in capsys.readouterr().out
