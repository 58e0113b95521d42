"""`shaderloom generate`."""

import argparse
import contextlib
import sys
from pathlib import Path
from time import perf_counter, sleep
from typing import NoReturn

from shaderloom.codegen.files import files_under
from shaderloom.runtime.errors import Error
from shaderloom.tools.generate import build

_POLL_SECONDS = 0.15


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", type=Path, help="the folder of specs and templates")
    parser.add_argument("-o", "--out", type=Path, required=True, help="the package to write")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="write nothing; fail if it is stale")
    mode.add_argument("--watch", action="store_true", help="rebuild on every save, until Ctrl-C")


def run(args: argparse.Namespace) -> int:
    if args.watch and args.specs.is_dir():
        _watch(args)
    _build(args)
    return 0


def _watch(args: argparse.Namespace) -> NoReturn:
    print(f"watching {args.specs}; Ctrl-C stops", flush=True)
    built, previous = None, _state(args.specs)
    while True:
        # An editor may save in several steps, so wait for two looks that agree.
        if (state := _state(args.specs)) == previous and state != built:
            built = state
            try:
                _build(args)
            except Error as error:
                print(error, file=sys.stderr, flush=True)
        previous = state
        sleep(_POLL_SECONDS)


def _state(folder: Path) -> dict[Path, tuple[int, int]]:
    state = {}
    for path in files_under(folder):
        with contextlib.suppress(OSError):  # it went away in the middle of a save
            status = path.stat()
            state[path] = status.st_mtime_ns, status.st_size
    return state


def _build(args: argparse.Namespace) -> None:
    started = perf_counter()
    report = build(args.specs, args.out, check=args.check, progress=_show)
    outcome = "up to date"
    if report.written or report.removed:
        outcome = f"{len(report.written)} files written, {len(report.removed)} removed"
    seconds = perf_counter() - started
    print(f"{args.out}: {report.variants} variants, {outcome} ({seconds:.1f} s)", flush=True)


def _show(done: int, total: int) -> None:
    """A counter that rewrites itself on a terminal, and a few lines in a log."""
    if sys.stderr.isatty():
        end = "\n" if done == total else ""
        print(f"\rshaders: {done}/{total}", end=end, file=sys.stderr, flush=True)
    elif done == total or done % 200 == 0:
        print(f"shaders: {done}/{total}", file=sys.stderr)
