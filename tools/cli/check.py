"""`shaderloom check`."""

import argparse
from collections import Counter

from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.tools import check, library, profiles
from shaderloom.tools.check import browser
from shaderloom.tools.check.absent.survey import run_as
from shaderloom.tools.check.options import Options
from shaderloom.tools.check.plans import EFFORTS
from shaderloom.tools.check.report import Outcome

from .list import print_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("specs", nargs="?", help="the folder of specs (default: the built-in one)")
    library.add_argument(parser)
    parser.add_argument("--op", action="append", metavar="NAME", help="only this op; it may hold *")
    parser.add_argument(
        "--variant", action="append", metavar="PATTERN", help="only this name, key or pattern"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--backend", choices=list(BACKENDS), help="default: each one available")
    where.add_argument("--browser", action="store_true", help="compile and run WGSL in Chromium")
    profiles.add_argument(where)
    parser.add_argument("--effort", choices=list(EFFORTS), help="how many cases to try")
    parser.add_argument("--seed", type=int, default=0, help="another gives other cases and data")
    parser.add_argument(
        "--sample", action="store_true", help="only enough variants to cover each axis value"
    )
    parser.add_argument("--save", metavar="DIR", help="where failures go (default: the cache)")


def run(args: argparse.Namespace) -> int:
    profile = None if args.profile is None else profiles.read_profile(args.profile)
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
        if profile:
            rows = [_row(outcome) for outcome in outcomes if outcome.status != "unsupported"]
            print_table(rows)

    options = Options(
        op=args.op,
        variant=args.variant,
        effort=args.effort,
        seed=args.seed,
        sample=args.sample,
        save=args.save,
    )
    if profile:
        report = run_as(profile, source, options, progress)
    elif args.browser:
        report = browser.run(source, options, progress)
    else:
        report = check.run(source, options, args.backend, progress)
    print(report)
    return int(report.failed or not report.having("passed"))


def _row(outcome: Outcome) -> tuple[str, ...]:
    picks = f"picked for {outcome.picks} call{'s' * (outcome.picks > 1)}" if outcome.picks else ""
    return f"    {outcome.variant}", picks, str(outcome.usage or "")
