"""Hard data fails naive kernels, and lets sound ones through."""

import re

import pytest


@pytest.fixture
def verdicts(write_specs, vulkan):
    """Checks an op with a variant for each body. Gives what is said of each, or None for a pass."""
    from shaderloom.tools.check import run, source_of
    from shaderloom.tools.check.options import Options

    def check(inputs, output, reference, bodies, *, returns="f32", more=""):
        branches = (f"{{% if how == '{name}' %}}\n{b}\n{{% endif %}}" for name, b in bodies.items())
        specs = write_specs({
            "f.yaml": f"op: f\ninputs: {inputs}\noutputs: {{y: {output}}}\n{more}\n"
            "reference: reference.py:f\nkernels:\n  k:\n    template: f.wgsl.j2\n"
            f"    axes: {{how: [{', '.join(bodies)}]}}\n",
            "f.wgsl.j2": f"fn element(i: u32) -> {returns} {{\n" + "\n".join(branches) + "\n}\n",
            "reference.py": f"import numpy as np\n{reference}\n",
        })  # fmt: skip
        report = run(source_of(specs, None), Options(effort="quick"), vulkan)
        assert not report.having("untested", "unsupported"), str(report)
        return {o.variant.removeprefix("f_k_"): o.detail or None for o in report.outcomes}

    return check


def over_row(statement):
    load = "let v = load_x(i / params.C * params.C + c);"
    return f"for (var c = 0u; c < params.C; c++) {{ {load} {statement}; }}\n"


def test_a_softmax_must_subtract_its_maximum(verdicts):
    def softmax(term):
        peak = "var top = -3e38;\n" + over_row("top = max(top, v)")
        total = "var sum = 0.0;\n" + over_row(f"sum += {term}")
        return f"{peak}{total}let v = load_x(i);\nreturn {term} / sum;"

    reference = "def f(x):\n e = np.exp(x - x.max(1, keepdims=True))\n return e / e.sum(1)[:, None]"
    terms = {"sound": "exp(v - top)", "naive": "exp(v)", "clamped": "exp(clamp(v, -80.0, 80.0))"}
    found = verdicts("{x: 'R, C'}", "'R, C'", reference, {k: softmax(t) for k, t in terms.items()})
    assert found["sound"] is None and found["clamped"]
    assert re.search("`x` scaled by 100.\nfix: .*subtract the max.*`check: ranges`", found["naive"])


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_variance_must_subtract_its_mean(verdicts, vulkan, dtype):
    if dtype == "f16" and "f16" not in vulkan.info.features:
        pytest.skip("the device lacks f16")
    mean = "let n = f32(params.C);\nvar mean = 0.0;\nvar squares = 0.0;\n"
    mean += over_row("mean += v") + "mean /= n;\n"
    normal = "return (load_x(i) - mean) * inverseSqrt(max({}, 0.0) + 0.1);"
    bodies = {
        "sound": mean
        + over_row("squares += (v - mean) * (v - mean)")
        + normal.format("squares / n"),
        "naive": mean + over_row("squares += v * v") + normal.format("squares / n - mean * mean"),
    }
    reference = "def f(x):\n return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 0.1)"
    operand = f"{{shape: 'R, C', dtype: {dtype}}}"
    found = verdicts(f"{{x: {operand}}}", operand, reference, bodies, more="assert: [C > 3]")
    assert found["sound"] is None and "`x` at a mean of 1,000" in found["naive"]


def test_a_range_keeps_an_input_from_hard_data(verdicts):
    op = "{x: N}", "N", "def f(x):\n return np.logaddexp(x, 0)"
    bodies = {"naive": "return log(1.0 + exp(load_x(i)));"}
    assert "scaled by 100" in verdicts(*op, bodies)["naive"]
    assert verdicts(*op, bodies, more="check: {ranges: {x: [-5, 5]}}") == {"naive": None}


def test_a_step_that_rounding_may_cross_is_no_alarm(verdicts):
    """At a mean of 1,000 the mean's last bit often decides which way an element rounds."""
    body = "var mean = 0.0;\n" + over_row("mean += v")
    body += "return floor((load_x(i) - mean / f32(params.C)) * 7.3 + 0.37);"
    reference = "def f(x):\n return np.floor((x - x.mean(1)[:, None]) * 7.3 + 0.37)"
    assert verdicts("{x: 'R, C'}", "'R, C'", reference, {"sound": body}) == {"sound": None}


def test_an_answer_that_saturates_at_zero_is_no_alarm(verdicts):
    """Far below zero, 1 + exp(x) rounds to 1, and every answer is tiny."""
    body = "let x = -abs(load_x(i)) * 0.9;\nreturn log(1.0 + exp(x));"
    reference = "def f(x):\n return np.logaddexp(-abs(x) * 0.9, 0)"
    assert verdicts("{x: N}", "N", reference, {"sound": body}) == {"sound": None}


def words(dtype, *names):
    return "{" + ", ".join(f"{name}: {{shape: N, dtype: {dtype}}}" for name in names) + "}"


@pytest.mark.parametrize(("dtype", "top"), [("i32", "& 255"), ("u32", "")])
def test_swapped_bytes_of_a_packed_dot_product_fail(verdicts, dtype, top):
    """Small integers never tell the middle two bytes apart. The top byte needs no mask in a u32."""

    def dot(order):
        field = "i32((u32(load_{}(i)) >> {}u) & 255u)".format
        terms = (f"{field('a', 8 * j)} * {field('b', 8 * k)}" for j, k in enumerate(order))
        return f"return f32({' + '.join(terms)} - 8);"

    reference = (
        f"def split(w):\n return np.stack([w & 255, w >> 8 & 255, w >> 16 & 255, w >> 24 {top}])\n"
        "def f(a, b):\n return ((split(a) * split(b)).sum(0, a.dtype) - 8) * 1.0"
    )
    bodies = {"sound": dot([0, 1, 2, 3]), "swapped": dot([0, 2, 1, 3])}
    found = verdicts(words(dtype, "a", "b"), "{shape: N, dtype: f32}", reference, bodies)
    assert found["sound"] is None and "`a` and `b` using all 32 bits" in found["swapped"]


def test_a_reference_may_take_its_words_apart_in_plain_python(verdicts):
    reference = "f = lambda a: np.array([int(w).to_bytes(4, 'little')[2] for w in a], int)"
    bodies = {"sound": "return (load_a(i) >> 16u) & 255u;", "other": "return load_a(i) >> 24u;"}
    found = verdicts(words("u32", "a"), "{shape: N, dtype: u32}", reference, bodies, returns="u32")
    assert found["sound"] is None and "all 32 bits" in found["other"]


def test_integers_that_pass_through_floats_fail(verdicts):
    bodies = {"lossy": "return i32(max(f32(load_a(i)), f32(load_b(i))));"}
    op = words("i32", "a", "b"), "{shape: N, dtype: i32}", "f = np.maximum"
    assert "all 32 bits" in verdicts(*op, bodies, returns="i32")["lossy"]


LOOP = "var y = 1u;\nfor (var n = 0u; n < load_b(i); n++) { y = y * 3u + load_a(i); }\nreturn y;"
STEPS = """
def f(a, b):
    y = np.ones_like(a)
    for n in range(b.max(initial=0)):
        y = np.where(n < b, (y * 3 + a) % 2**32, y)
    return y
"""
#: Integers that are counts, indices, angles, or terms of something that would overflow.
SMALL_INTEGERS = {
    "shift": ("u32", "u32", "f = np.left_shift", "return load_a(i) << load_b(i);"),
    "steps": ("u32", "u32", STEPS, LOOP),
    "index": (
        "u32",
        "u32",
        "f = lambda a, b: np.arange(21)[a] + b",
        "return min(load_a(i), 20u) + load_b(i);",
    ),
    "product": (
        "i32",
        "i32",
        "f = lambda a, b: a * b >> 3",
        "return (load_a(i) * load_b(i)) >> 3u;",
    ),
    "total": (
        "i32",
        "i32",
        "f = lambda a, b: a.cumsum() >> 1",
        "var s = 0;\nfor (var j = 0u; j <= i; j++) { s += load_a(j); }\nreturn s >> 1u;",
    ),
    "angle": (
        "i32",
        "f32",
        "f = lambda a, b: np.sin(a * 0.1) + b",
        "return sin(f32(load_a(i)) * 0.1) + f32(load_b(i));",
    ),
}


@pytest.mark.parametrize("use", SMALL_INTEGERS)
def test_integers_that_cannot_be_large_are_no_alarm(verdicts, use):
    dtype, result, reference, body = SMALL_INTEGERS[use]
    op = words(dtype, "a", "b"), f"{{shape: N, dtype: {result}}}", reference
    assert verdicts(*op, {"sound": body}, returns=result) == {"sound": None}
