"""`shaderloom init`."""

import argparse
import shlex
from pathlib import Path

from shaderloom.runtime.errors import Error

from . import init_from, schema

_SPEC = """\
# yaml-language-server: $schema=spec.schema.json
op: axpy
doc: out = alpha * x + y, where y is one row.
inputs:
  x: ..., C
  y: C
outputs:
  out: ..., C
attrs:
  alpha: {type: f32, default: 1.0}
reference: reference.py:axpy

kernels:
  plain:
    template: axpy.wgsl.j2
    axes:
      dtype: [f32, f16]
"""

_TEMPLATE = """\
// One element of the output. shaderloom writes the bindings, `params` and the entry point.
fn element(i: u32) -> f32 {
  return params.alpha * load_x(i) + load_y(i % params.C);
}
"""

_REFERENCE = '''\
"""What each op should compute. Inputs come in order, as float64, and attrs by keyword."""


def axpy(x, y, *, alpha):
    return alpha * x + y
'''

_TEST = """\
from pathlib import Path

import shaderloom as sl


def test_every_variant_matches_its_reference():
    report = sl.check(Path(__file__).parent)
    assert report.having("passed") and not report.having("untested"), str(report)
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to write the specs")
    parser.add_argument(
        "--from", dest="shader", type=Path, metavar="SHADER", help="draft a spec for this shader"
    )
    parser.add_argument("--entry", metavar="NAME", help="with --from, the entry point of WGSL")
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="with --from, a macro of GLSL",
    )


def run(args: argparse.Namespace) -> int:
    if args.shader:
        return init_from.run(args)
    if args.entry or args.defines:
        raise Error("`--entry` and `-D` are for a shader\n  fix: add `--from SHADER`")
    folder: Path = args.folder
    files = {
        "axpy.yaml": _SPEC,
        "axpy.wgsl.j2": _TEMPLATE,
        "reference.py": _REFERENCE,
        "test_kernels.py": _TEST,
        "spec.schema.json": schema.text(),
    }
    if taken := [
        name for name in files if (folder / name).is_symlink() or (folder / name).exists()
    ]:
        raise Error(f"{folder} already has {', '.join(taken)}\n  fix: name a new folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
    except OSError as error:
        raise Error(f"{folder}: cannot write here: {error.strerror}") from None
    quoted = shlex.quote(str(folder))
    package = "my_package" if folder.resolve() == Path("my_kernels").resolve() else "my_kernels"
    print(f"{folder}: wrote {', '.join(files)}")
    print(f"next:\n  shaderloom check {quoted}\n  shaderloom generate {quoted} -o {package}")
    return 0
