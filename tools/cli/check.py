"""`shaderloom check`."""

import argparse
from collections import Counter

from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.tools import check, library
from shaderloom.tools.check.plans import EFFORTS
from shaderloom.tools.check.report import Outcome


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", nargs="?", help="the folder of specs (default: the built-in one)")
    library.add_argument(parser)
    parser.add_argument("--op", metavar="NAME", help="only this op; it may hold *")
    parser.add_argument("--variant", metavar="PATTERN", help="only this name, key or pattern")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--backend", choices=list(BACKENDS), help="default: each one available")
    where.add_argument("--browser", action="store_true", help="compile and run WGSL in Chromium")
    parser.add_argument("--effort", choices=list(EFFORTS), help="how many cases to try")
    parser.add_argument("--seed", type=int, default=0, help="another gives other cases and data")


def run(args: argparse.Namespace) -> int:
    source = check.source_of(args.specs, args.library)
    shown: list[DeviceInfo] = []

    def progress(device: DeviceInfo, outcomes: list[Outcome]) -> None:
        if device not in shown:
            shown.append(device)
            print(f"{outcomes[0].backend}: {device.name}")
        counts = Counter(outcome.status for outcome in outcomes)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        cases = sum(outcome.cases for outcome in outcomes)
        print(f"  {outcomes[0].op}: {summary} ({cases} cases)", flush=True)

    report = check.run(
        source, args.op, args.variant, args.backend, args.effort, args.seed, progress, args.browser
    )
    print(report)
    return int(bool(report.having("failed")) or not report.having("passed"))
