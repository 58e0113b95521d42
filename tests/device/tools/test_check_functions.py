"""A spec's own generators and comparisons, and results that may differ between runs."""

import re

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.tools.check import trials

REFERENCES = """
    import numpy as np

    def best(x):
        return x.max(1), x.argmax(1)

    def any_tied(got, expected, *, x, value, C):
        inside = (got >= 0) & (got < C)
        return inside & (np.take_along_axis(x, got[:, None] % C, 1)[:, 0] == value)

    def asserted(got, expected, *, x, close):
        assert close(x[np.arange(len(x)), got], x.max(1)).all(), "not the largest"
        return True

    def silent(got, expected):
        pass

    def curious(got, expected, *, valeu):
        return True

    def tied(x):
        return np.round(x)

    def find(table, wanted):
        return np.array([list(table).index(item) for item in wanted], int)

    def ascending(table, *, random, N):
        return np.cumsum(random.integers(1, 4, N))

    def present(wanted, *, table, random):
        return random.choice(table, wanted.shape)
"""


def best(check):
    """An arg-maximum whose variants take the last of some ties, or the least value."""
    return {
        "best.yaml": f"""
            op: best
            inputs: {{x: "R, C"}}
            outputs: {{value: R, place: {{shape: R, dtype: i32}}}}
            assert: [C > 0]
            reference: reference.py:best
            check: {{prepare: {{x: tied}}, {check}}}
            kernels:
              k:
                template: best.wgsl.j2
                axes: {{takes: [last, second]}}
                workgroup: 32
                grid: ceil_div(R, 32)
        """,
        "best.wgsl.j2": """
            fn run(global: vec3u) {
              if global.x >= params.R { return; }
              let start = global.x * params.C;
              var at = 0u;
              for (var c = 1u; c < params.C; c++) {
                if load_x(start + c) >= load_x(start + at) { at = c; }
              }
              store_value(global.x, load_x(start + at));
              store_place(global.x, i32({{ "at" if takes == "last" else "min(at, 1u)" }}));
            }
        """,
        "reference.py": REFERENCES,
    }


@pytest.fixture
def said(write_specs, vulkan):
    def check(files, **options):
        try:
            return str(sl.check(write_specs(files), device=vulkan, effort="quick", **options))
        except sl.Error as error:
            return str(error)

    return check


def test_a_comparison_admits_any_tied_index_and_no_other(said):
    assert "0 passed, 1 failed" in said(best(""), variant="*last")
    text = said(best("compare: {place: any_tied}"))
    assert "FAILED best_k_second" in text and "1 passed, 1 failed" in text
    assert re.search(r"place\[\d+\] is 1, which `any_tied` rejects; the reference has \d", text)


def test_a_comparison_may_assert(said):
    text = said(best("compare: {place: asserted}"))
    assert "`asserted` rejects `place`: not the largest" in text and "1 passed, 1 failed" in text


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("{place: silent}", r"best.yaml:6: `silent` returned None\n.*\n.*return a mask"),
        ("{place: curious}", r"(?s)best.yaml:6: .* asks for `valeu`.*did you mean `value`"),
        ("{place: any_tide}", r"did you mean `any_tied`"),
        ("{x: any_tied}", r"best.yaml:6: `x` is neither an output of `best` nor updated"),
    ],
)
def test_a_mistake_in_a_comparison_is_located(said, field, message):
    assert re.search(message, said(best(f"compare: {field}"), variant="*last"))


def test_a_generator_builds_on_the_inputs_before_it(said):
    files = {
        "find.yaml": """
            op: find
            inputs: {wanted: {shape: M, dtype: i32}, table: {shape: N, dtype: i32}}
            outputs: {place: {shape: M, dtype: i32}}
            reference: reference.py:find
            check: {prepare: {table: ascending, wanted: present}}
            kernels: {bisect: {template: find.wgsl.j2}}
        """,
        "find.wgsl.j2": """
            fn element(i: u32) -> i32 {
              var low = 0u;
              var high = params.N;
              while low < high {
                let middle = (low + high) / 2u;
                let below = load_table(middle) < load_wanted(i);
                if below { low = middle + 1u; } else { high = middle; }
              }
              return i32(low);
            }
        """,
        "reference.py": REFERENCES.replace("find(table, wanted)", "find(wanted, table)"),
    }
    assert "1 passed, 0 failed" in said(files)


@pytest.mark.parametrize(
    ("check", "by", "verdict"),
    [
        ("", 2e-7, "in one run and .* in the next"),
        ("deterministic: false", 2e-7, "1 passed"),
        ("deterministic: false", 0.1, "in a later run"),
    ],
)
def test_floats_may_differ_between_runs_once_the_spec_says_so(
    said, monkeypatch, check, by, verdict
):
    """A software driver adds in one order, so each second run is disturbed as another would."""
    judge = trials.judge

    def disturbed(runs, oracle):
        for value, _ in runs[1:]:
            value *= np.float32(1 + by)
        return judge(runs, oracle)

    monkeypatch.setattr(trials, "judge", disturbed)
    files = best(f"compare: {{place: asserted}}, {check}")
    assert re.search(verdict, said(files, variant="*last"))
