"""Write docs/ops.md, each op's dtypes, layouts and signature, from the built-in library."""

import re
from pathlib import Path

from api_page import describe
from shaderloom import generated
from shaderloom.generated import ops
from shaderloom.runtime.formats import DTYPES, LAYOUTS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "ops.md"
HEAD = """\
<!-- Written by .ci/ops_page.py from the specs in templates/: run `./nox -s generate`. -->

# Built-in ops

Each op is a function in `sl.ops`. The [signatures](#signatures) follow the table, and
`shaderloom list OP` prints an op's variants.

A cell of the table has the dtypes for which the op has a kernel in that [layout](runtime.md), on
both backends. A tensor in another layout is converted first. To compute in f16 needs a device with
that feature. A view runs no kernel, and takes any dtype.
"""
SIGNATURES = """
## Signatures

An operand is a tensor, or a value in a graph. In a shape, `...` stands for any leading dimensions.
Every op but a view also takes `variant=`, to [force a variant](runtime.md#forcing-a-variant).
Every op with a result takes [`out=`](runtime.md#writing-into-a-tensor).
"""


def dtypes(op: str, layout: str) -> list[str]:
    """Those with a variant that has WGSL and needs no optional feature but f16."""
    if generated.LIBRARY.op(op).view:
        return list(DTYPES) if layout == "row_major" else []
    found = {
        dtype
        for variant in generated.LIBRARY.variants(op)
        for dtype in DTYPES
        if variant.serves("dtype", dtype)
        and variant.axes["layout"] == layout
        and set(variant.requires) <= {"f16"}
        and all(step.wgsl for step in variant.steps)
    }
    return [dtype for dtype in DTYPES if dtype in found]


def section(op: str) -> str:
    """The op's docstring, less the lines that tell a reader nothing new."""
    function = getattr(ops, op)
    text = describe(f"ops.{op}", function, hidden=["variant", "out"]).replace("_r.T", "Tensor")
    text = re.sub(
        r"Shape \[\.\.\.[^,\]].*\]", "Shape [...]", text
    )  # a formula of the spec's values
    text = re.sub(r"^- `\w+`: (Shape \[\.\.\.\]|A value of type \w+)\.\n", "", text, flags=re.M)
    text = re.sub(r"\n{3,}", "\n\n", text.removesuffix("Returns:\n\n"))
    return f"### {op}\n\n{text.rstrip()}\n"


def render() -> str:
    rows = [["op", *(f"`{layout}`" for layout in LAYOUTS)]]
    for op in sorted(generated.LIBRARY.ops):
        rows.append([f"[`{op}`](#{op})", *(" ".join(dtypes(op, each)) for each in LAYOUTS)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join([HEAD, *lines, SIGNATURES, *map(section, sorted(generated.LIBRARY.ops))])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8", newline="\n")
