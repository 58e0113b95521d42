"""`shaderloom replay`."""

import argparse
from contextlib import ExitStack, suppress
from pathlib import Path

from shaderloom.runtime.backends import BACKENDS
from shaderloom.tools import check, library
from shaderloom.tools.check import saved
from shaderloom.tools.check.failures import clearest
from shaderloom.tools.check.replay import Replay, specs_of


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.npz", help="a failure that `shaderloom check` saved")
    add("specs", nargs="?", help="the folder of specs (default: the one that was checked)")
    library.add_argument(parser)
    add("--backend", choices=list(BACKENDS), help="default: the one that it failed on")
    add("--debug", action="store_true", help="run the smallest call once, with debug_print on")


def run(args: argparse.Namespace) -> int:
    """The status is 1 if it still fails."""
    found = saved.load(args.file)
    source = check.source_of(args.specs or specs_of(found, args.file), args.library)
    failures = []
    with ExitStack() as stack:
        backend = args.backend or found.backend
        device = next(check.open_devices(backend, stack, [], debug=args.debug))
        print(f"{found.variant} on {device.info.backend}: {device.info.name}")
        replay = Replay(found, source, device)
        for text, failure in [replay.run_once()] if args.debug else replay.run():
            head, *rest = text.split("\n")
            print("FAILED" if failure else "passed", head, flush=True)
            print("".join(f"  {line}\n" for line in rest), end="")
            failures += [failure] if failure else []
    if failures and (lines := clearest(failures).picture()):
        print(*lines, sep="\n")
        with suppress(OSError):
            print(f"picture: {saved.draw(clearest(failures), args.file)}")
    return int(bool(failures))
