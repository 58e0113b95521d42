"""`sl.check` catches each kind of fault in kernels that are broken on purpose."""

import re

import pytest
from checked_specs import failure

import shaderloom as sl
from shaderloom.tools.cli import main

# A tiled product in two steps. Each value of `fault` breaks it in one way.
PRODUCT = {
    "product.yaml": """
        op: product
        inputs:
          a: M, K
          b: K, N
          bias: {shape: N, optional: true}
        outputs:
          y: M, N
        attrs:
          negate: {type: bool, default: false}
        reference: reference.py:product
        kernels:
          tiled:
            axes:
              fault: [none, edge, unwritten, overrun, tail, later_tile, scratch_overrun,
                      stale_scratch, padding, absent, attr, imprecise, empty]
              tile: [{side: 8, k: 16}]
            scratch:
              sums: M, N
            steps:
              multiply:
                template: multiply.wgsl.j2
                workgroup: [tile.side, tile.side]
                grid: [ceil_div(N, tile.side), ceil_div(M, tile.side)]
              finish: {template: finish.wgsl.j2, workgroup: 32, grid: "ceil_div(M * N + 4, 32)"}
    """,
    "multiply.wgsl.j2": """
        fn run(global: vec3u) {
          let rows = params.M{{ " + 4u" if fault == "scratch_overrun" }};
          if global.x >= params.N || global.y >= rows {
            return;
          }
          let at = global.y * params.N + global.x;
          var sum = {{ "load_sums(at) * 0.0" if fault == "stale_scratch" else "0.0" }};
          var end = params.K;
          {% if fault == "tail" %}
          if end > 16u { end -= end % 16u; }
          {% elif fault == "later_tile" %}
          end = min(end, 32u);
          {% endif %}
          for (var k = 0u; k < end; k++) {
            let left = load_a(min(global.y, params.M - 1u) * params.K + k);
            let right = load_b(k * params.N + global.x);
            sum += {{ "quantizeToF16(left)" if fault == "imprecise" else "left" }} * right;
          }
          {% if fault == "stale_scratch" %}
          sum += load_sums(at);
          {% elif fault == "padding" %}
          sum += max(load_b(params.b_size), 0.0); // `max` drops a NaN
          {% elif fault == "empty" %}
          sum += f32(params.K == 0u);
          {% endif %}
          store_sums(at, sum);
        }
    """,
    "finish.wgsl.j2": """
        fn run(global: vec3u) {
          let i = global.x;
          if i >= params.y_size{{ " + 1u" if fault == "overrun" }} {
            return;
          }
          var value = load_sums(min(i, params.y_size - 1u));
          if params.has_bias == 1u{{ " || true" if fault == "absent" }} {
            value += load_bias(i % params.N);
          }
          let corner = i == params.y_size - 1u && params.M > 8u && params.N > 8u;
          {% if fault == "edge" %}
          if corner { value += 0.01; }
          {% elif fault == "unwritten" %}
          if corner { return; }
          {% endif %}
          store_y(i, select(value, -value, params.negate == {{ 2 if fault == "attr" else 1 }}u));
        }
    """,
    "reference.py": """
        def product(a, b, bias, *, negate):
            return (a @ b + (0 if bias is None else bias)) * (-1 if negate else 1)
    """,
}

# The smallest call that shows each fault, and what is said of it.
FAULTS = {
    "edge": ("a=f32[9, 1], b=f32[1, 9])", r"y\[8, 8\] is .* should be .*\(1 of 81 "),
    "unwritten": ("a=f32[9, 1], b=f32[1, 9])", r"y\[8, 8\] was never written"),
    "overrun": ("", r"past the end of `y`: at element (\d+) of \1"),
    "tail": ("a=f32[1, 17], b=f32[17, 1])", r"y\[0, 0\] is"),
    "later_tile": ("a=f32[1, 33], b=f32[33, 1])", r"y\[0, 0\] is"),
    "scratch_overrun": ("a=f32[1, 1], b=f32[1, 1])", "past the end of `sums`"),
    "stale_scratch": ("a=f32[1, 1], b=f32[1, 1])", r"padding(?s:.*):7: this reads .* `sums`"),
    "padding": ("a=f32[1, 1], b=f32[1, 1])", "reads padding"),
    "absent": ("a=f32[1, 1], b=f32[1, 1])", "an absent input|padding"),
    "attr": ("a=f32[1, 1], b=f32[1, 1], negate=True)", r"y\[0, 0\] is"),
    "imprecise": ("", "should be .* within"),
    "empty": ("a=f32[1, 0], b=f32[0, 1])", r"y\[0, 0\] is 1, and should be 0"),
}


@pytest.fixture(scope="module")
def product(write_specs):
    return write_specs(PRODUCT)


@pytest.mark.parametrize("effort", ["quick", "thorough"])
def test_a_right_kernel_passes(product, device, effort):
    (outcome,) = sl.check(product, variant="*_none_*", device=device, effort=effort).outcomes
    assert (outcome.status, outcome.backend) == ("passed", device.info.backend)
    assert outcome.cases >= (10 if effort == "quick" else 40)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_and_shrunk(product, device, fault):
    smallest, said = FAULTS[fault]
    text = failure(product, variant=f"product_tiled_{fault}_8x16", device=device)
    assert f"product({smallest}" in text and re.search(said, text), text
    assert "0 passed, 1 failed" in text


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"empty"}))
def test_the_quick_effort_catches_it_too(product, vulkan, fault):
    options = {"variant": f"product_tiled_{fault}_8x16", "effort": "quick"}
    assert "1 failed" in failure(product, device=vulkan, **options)


def test_the_command_runs_both_backends_and_exits_non_zero(product, capsys):
    assert main(["check", str(product), "--variant", "*_tail_*", "--effort", "quick"]) == 1
    assert "FAILED product_tiled_tail_8x16 on vulkan" in (out := capsys.readouterr().out)
    assert "0 passed, 2 failed" in out
    assert main(["check", str(product), "--variant", "*_none_*", "--backend", "wgpu"]) == 0
    assert "1 passed, 0 failed" in capsys.readouterr().out


def test_results_that_change_between_runs_fail(product, vulkan, monkeypatch):
    """A software driver hides real races, so one run's output is disturbed by its last bit."""
    from shaderloom.tools.check import trials

    unpack, reads = trials.unpacked, []

    def flicker(data, form):
        reads.append(array := unpack(data, form))
        if len(reads) == 5:  # the second run's output, after the first's inputs and output
            array.reshape(-1).view("u4")[0] ^= 1
        return array

    monkeypatch.setattr(trials, "unpacked", flicker)
    text = failure(product, variant="*_none_*", device=vulkan, effort="quick")
    assert re.search(r"y\[0, 0\] is .* in one run and .* in the next: it races", text)


def test_a_changed_input_fails(product, vulkan, monkeypatch):
    """No shader can bind an input as writable, so the harm is done beside the dispatch."""
    dispatch = vulkan.context.backend.dispatch

    def harmful(command):
        dispatch(command)
        vulkan.context.backend.copy(command.resources[1], command.resources[0], 4, None)

    monkeypatch.setattr(vulkan.context.backend, "dispatch", harmful)
    assert "changed its input: a[0, 0]" in failure(product, variant="*_none_*", device=vulkan)


def test_a_word_from_the_validation_layers_fails(product, vulkan):
    vulkan.context.backend.messages.append("a binding is wrong")
    assert "a binding is wrong" in failure(product, variant="*_none_*", device=vulkan)
