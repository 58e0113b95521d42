"""`shaderloom tune`."""

import argparse
from pathlib import Path

from shaderloom.codegen.compilers import shaderc
from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.tools import fit, library, tune
from shaderloom.tools.check import source_of
from shaderloom.tools.library import Source
from shaderloom.tools.tune import words
from shaderloom.tools.tune.catalog import apart


def configure(parser: argparse.ArgumentParser) -> None:
    summary = f"an .onnx file, or ops and shapes, as in: {words.EXAMPLE}; with --fit, ops"
    parser.add_argument("words", nargs="*", metavar="TARGET", help=summary)
    library.add_argument(parser)
    parser.add_argument("--specs", metavar="DIR", help="the specs of a generated --library")
    parser.add_argument("--backend", choices=list(BACKENDS), help="default: the best one")
    summary = f"default: {tune.BUDGET:g}, or with --fit, {fit.BUDGET_PER_OP:g} for each op"
    parser.add_argument("--budget", type=float, metavar="SECONDS", help=summary)
    words.add_arguments(parser)
    where = parser.add_mutually_exclusive_group()
    summary = "build these ops' unshipped candidates into DIR, with no GPU, and time nothing"
    where.add_argument("--build-only", type=Path, metavar="DIR", help=summary)
    where.add_argument("--candidates", metavar="DIR", help="use what --build-only built")
    summary = "fit this device's costs, which improves the default choice at every shape"
    where.add_argument("--fit", action="store_true", help=summary)
    summary = "with --fit, also write the costs to a library's devices/NAME/costs.toml"
    parser.add_argument("--write-costs", type=Path, metavar="FILE", help=summary)
    parser.add_argument("--seed", type=int, help="of the calls that --fit times (default: 0)")


def run(args: argparse.Namespace) -> int:
    if args.fit:
        return _fit(args)
    if args.write_costs or args.seed is not None:
        raise Error("--write-costs and --seed are for --fit\n  fix: add --fit, or remove them")
    source = source_of(args.specs, args.library)
    targets = [line for _, line in words.lines(args)]
    if args.build_only:
        return _build(source, targets, args.build_only)
    with Device(args.backend, libraries=source.extensions) as device:
        print(f"{device.info.backend}: {device.info.name}")
        report = tune.run(
            targets,
            device,
            source,
            tune.BUDGET if args.budget is None else args.budget,
            args.candidates,
            lambda result: print(*result.lines(), sep="\n", flush=True),
        )
    print(report.summary())
    return int(report.table is None)


def _fit(args: argparse.Namespace) -> int:
    if args.dtype or args.layout or args.sweep:
        raise Error("--fit chooses its own calls\n  fix: remove --dtype, --layout and --sweep")
    source = source_of(args.specs, args.library)
    with Device(args.backend, libraries=source.extensions) as device:
        print(f"{device.info.backend}: {device.info.name}", flush=True)
        report = fit.run(
            args.words,
            device,
            source,
            budget=args.budget,
            seed=args.seed or 0,
            write_costs=args.write_costs,
            announce=lambda plan: print(plan, flush=True),
        )
    print(report)
    return int(report.costs is None and any(result.accepted for result in report.results))


def _build(source: Source, lines: list[str], out: Path) -> int:
    """A line is an op, and perhaps a dtype and a layout to keep to. Shapes are passed over."""
    calls = (line.split() for line in lines)
    asked = dict.fromkeys((op, tuple(words.tags(rest).items())) for op, *rest in calls)
    with tune.catalog_of(source, None) as catalog:
        if not catalog.can_build:
            raise Error(f"building candidates needs shaderc\n  fix: {shaderc.INSTALL}")
        for op, wanted in asked:
            owners = [source.home(op)]
            if op in source.library.extends:
                owners.append(source.library)
            every = [prospect for owner in owners for prospect in catalog.prospects(owner, op)]
            chosen = [p for p in every if not apart(dict(wanted), p.axes) and p.model]
            try:
                out.mkdir(parents=True, exist_ok=True)
                failures = list(catalog.build(chosen, out.absolute()))
            except OSError as error:
                raise Error(f"{out}: cannot write the candidates: {error.strerror}") from None
            print(f"{op}: {len(chosen) - len(failures)} candidates built, {len(failures)} failed")
            for name, cause in failures[:5]:
                print(f"  {name}: {cause}")
    return 0
