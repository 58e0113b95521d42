"""`shaderloom generate`."""

import argparse
import sys
import time
from pathlib import Path

from .._generate import build


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", type=Path, help="the folder of specs and templates")
    parser.add_argument("-o", "--out", type=Path, required=True, help="the package to write")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if it is stale")


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    report = build(args.specs, args.out, check=args.check, progress=_show)
    outcome = "up to date"
    if report.written or report.removed:
        outcome = f"{len(report.written)} files written, {len(report.removed)} removed"
    print(
        f"{args.out}: {report.variants} variants, {outcome} ({time.perf_counter() - started:.1f} s)"
    )
    return 0


def _show(done: int, total: int) -> None:
    """A counter that rewrites itself on a terminal, and a few lines in a log."""
    if sys.stderr.isatty():
        print(f"\rshaders: {done}/{total}", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif done == total or done % 200 == 0:
        print(f"shaders: {done}/{total}", file=sys.stderr)
