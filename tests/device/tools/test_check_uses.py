"""`check` fails a kernel that is right when called, and wrong as a graph would run it."""

import re

import pytest

from shaderloom.tools import check
from shaderloom.tools.check.options import Options
from shaderloom.tools.cli import main

FILES = {
    "double.yaml": """
        op: double
        include: shaderloom/common/activations.yaml:short_program
        inputs: {x: "R, C"}
        outputs: {y: "R, C"}
        reference: reference.py:double
        kernels:
          k:
            template: double.wgsl.j2
            axes: {fault: [none, reads, writes, row, early, tail]}
            strided: [x, y]
            workgroup: 32
            grid: ceil_div(R * C, 32)
          rows:
            template: double.wgsl.j2
            axes: {fault: [row]}
            strided: {x: {run: C}, y: }
            workgroup: 32
            grid: ceil_div(R * C, 32)
    """,
    "double.wgsl.j2": """
        {% import "shaderloom/common/epilogue.wgsl.j2" as epilogue %}
        {{ epilogue.activate() }}
        fn run(global: vec3u) {
          let i = global.x;
          if i >= params.y_size { return; }
          {% set row = "x_data[place_x(i - i % params.C) + i % params.C]" %}
          let x = {{ {"reads": "x_data[place_x(0u) + i]", "row": row}.get(fault, "load_x(i)") }};
          var y = {{ "2.0 * activate(x)" if fault == "early" else "activate(2.0 * x)" }};
          if {{ "i >= 32u" if fault == "tail" else "false" }} { y = 2.0 * x; }
          {{ "y_data[place_y(0u) + i] = y" if fault == "writes" else "store_y(i, y)" }};
        }
    """,
    "reference.py": "def double(x):\n    return 2 * x\n",
}
FAULTS = {
    "k_reads": r":7: .* reads element \d+ of `x`(?s:.*)`x` as a view",
    "k_writes": r":10: out of bounds: .* writes element \d+ of `y`, which is not part of its",
    "k_row": r"`x` as a view, as in a graph",
    "k_early": r"f32\[1, 1\]\)\n.*should be.*\n.*a program fused in.*\(y \* -1.5\) - 0.75",
    "k_tail": r"y\[\d+, \d+\] is .*\n.*a program fused in",
}


@pytest.fixture(scope="module")
def checked(write_specs, open_device):
    source = check.source_of(write_specs(FILES), None)
    with open_device("wgpu") as device:
        report = check.run(source, Options(effort="quick"), device)
    return {outcome.variant.removeprefix("double_"): outcome for outcome in report.outcomes}


@pytest.mark.parametrize("name", FAULTS)
def test_a_mistake_that_only_a_graph_would_meet_fails(checked, name):
    detail = checked[name].detail
    assert checked[name].status == "failed" and re.search(FAULTS[name], detail), detail
    assert detail.count("as in a graph") == 1


@pytest.mark.parametrize("name", ["k_none", "rows_row"])
def test_a_kernel_gets_only_the_views_that_it_takes(checked, name):
    assert (checked[name].status, checked[name].unchecked) == ("passed", ""), checked[name].detail


def test_it_is_replayed_as_it_failed(checked, capsys):
    assert main(["replay", str(checked["k_writes"].saved)]) == 1
    assert "`y` as a view" in capsys.readouterr().out
