"""`shaderloom replay`."""

import argparse
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

from shaderloom.runtime.backends import BACKENDS
from shaderloom.tools import check, library
from shaderloom.tools.check import saved
from shaderloom.tools.check.failures import describe
from shaderloom.tools.check.replay import replay, specs_of


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.npz", help="a failure that `shaderloom check` saved")
    add("specs", nargs="?", help="the folder of specs (default: the one that was checked)")
    library.add_argument(parser)
    add("--backend", choices=list(BACKENDS), help="default: the one that it failed on")


def run(args: argparse.Namespace) -> int:
    """The status is 1 if it still fails."""
    found = saved.load(args.file)
    source = check.source_of(args.specs or specs_of(found, args.file), args.library)
    failures = []
    with ExitStack() as stack:
        device = next(check.open_devices(args.backend or found.backend, stack, []))
        print(f"{found.variant} on {device.info.backend}: {device.info.name}")
        for choice, failure in replay(found, source, device):
            text = f"FAILED {failure}" if failure else f"passed {describe(choice.call)}"
            head, _, rest = text.partition("\n")
            print(head, *textwrap.indent(rest, "  ").splitlines(), sep="\n", flush=True)
            failures += [failure] if failure else []
    if failures and (lines := failures[-1].picture()):
        print(*lines, sep="\n")
        with suppress(OSError):
            print(f"picture: {saved.draw(failures[-1], args.file)}")
    return int(bool(failures))
