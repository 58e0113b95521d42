"""A small spec to check, and the report of a check that fails."""

import pytest

import shaderloom as sl


def unary(body, reference, *, op="", kernel=""):
    """A library of one op on rows, with some lines more for the op and for its kernel."""
    lines = ["op: f", "inputs: {x: 'R, C'}", "outputs: {y: 'R, C'}", "reference: reference.py:f"]
    lines += [op, "kernels:", "  plain:", "    template: f.wgsl.j2", f"    {kernel}"]
    return {
        "f.yaml": "\n".join(lines),
        "f.wgsl.j2": f"fn element(i: u32) -> f32 {{\nlet x = load_x(i);\nreturn {body};\n}}\n",
        "reference.py": f"import numpy as np\n\ndef f(x):\n    return {reference}\n",
    }


def failure(*args, **options):
    with pytest.raises(sl.Error) as caught:
        sl.check(*args, **options)
    return str(caught.value)
