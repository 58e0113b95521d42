"""Write docs/ops.md, the table of ops, dtypes and layouts, from the built-in library."""

import inspect
import re
from pathlib import Path

from shaderloom import generated
from shaderloom.generated import ops
from shaderloom.runtime.formats import LAYOUTS, NUMPY

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"
HEAD = """\
<!-- Written by .ci/ops_page.py from the specs in templates/: run `./nox -s generate`. -->

# Built-in ops

Each op is a function in `sl.ops`. `shaderloom list OP` prints its signature and its variants.

A cell has the dtypes for which the op has a kernel in that [layout](runtime.md), on both backends.
A tensor in another layout is converted first. f16 needs a device with that feature. A view runs no
kernel, and takes any dtype.
"""


def dtypes(op: str, layout: str) -> list[str]:
    """Those with a variant that has WGSL and needs no optional feature but f16."""
    if generated.LIBRARY.op(op).view:
        return list(NUMPY) if layout == "row_major" else []
    found = {
        variant.axes["dtype"]
        for variant in generated.LIBRARY.variants(op)
        if variant.axes["layout"] == layout
        and set(variant.requires) <= {"f16"}
        and all(step.wgsl for step in variant.steps)
    }
    return [dtype for dtype in NUMPY if dtype in found]


def summary(op: str) -> str:
    """The first sentence of the spec's `doc`."""
    doc = " ".join((inspect.getdoc(getattr(ops, op)) or "").split())
    sentence = re.split(r"(?<=[^.]\.) ", doc, maxsplit=1)[0]
    return re.sub(r"([*|])", r"\\\1", sentence)


def render() -> str:
    rows = [["op", *(f"`{layout}`" for layout in LAYOUTS), "computes"]]
    for op in sorted(generated.LIBRARY.ops):
        rows.append([f"`{op}`", *(" ".join(dtypes(op, each)) for each in LAYOUTS), summary(op)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join([HEAD, *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8", newline="\n")
