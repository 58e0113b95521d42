"""`shaderloom check`."""

import argparse
from collections import Counter

from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.tools import check, library
from shaderloom.tools.check import browser
from shaderloom.tools.check.options import Options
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
    parser.add_argument(
        "--sample", action="store_true", help="only enough variants to cover each axis value"
    )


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

    options = Options(
        op=args.op, variant=args.variant, effort=args.effort, seed=args.seed, sample=args.sample
    )
    if args.browser:
        report = browser.run(source, options, progress)
    else:
        report = check.run(source, options, args.backend, progress)
    print(report)
    return int(bool(report.having("failed")) or not report.having("passed"))
