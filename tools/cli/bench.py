"""`shaderloom bench`."""

import argparse
from pathlib import Path

from shaderloom.runtime.backends import BACKENDS
from shaderloom.runtime.device import Device
from shaderloom.runtime.errors import Error
from shaderloom.tools import library
from shaderloom.tools.tune import bench, catalog_of, words


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="+", metavar="CALL", help=f"ops and shapes, as in: {words.EXAMPLE}"
    )
    library.add_argument(parser)
    parser.add_argument("--backend", choices=list(BACKENDS), help="default: the best one")
    parser.add_argument(
        "--variant",
        metavar="PATTERN",
        action="append",
        default=[],
        help="time only these beside the default; PATTERN@128 sets the workgroup",
    )
    parser.add_argument("--rounds", type=int, default=15, help="timings of each (default: 15)")
    words.add_arguments(parser)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw speed against the sweep")


def run(args: argparse.Namespace) -> int:
    if args.rounds < 3:
        raise Error(f"--rounds is 3 or more, not {args.rounds}")
    source = library.open_library(args.library)
    lines = words.lines(args)
    if args.plot:
        if not args.sweep or len(lines) > len(dict(lines)):
            raise Error("--plot draws one call against a --sweep, as in: relu N --sweep N=256,512")
        bench.plotter()
    comparisons = {}
    with (
        Device(args.backend, libraries=source.extensions) as device,
        catalog_of(source, None) as catalog,
    ):
        print(where := f"{device.info.backend}: {device.info.name}")
        for size, line in lines:
            (named,) = words.calls(source, line, device.info)
            comparisons[size] = bench.compare(device, catalog, named, args.variant, args.rounds)
            print(comparisons[size], flush=True)
    if args.plot:
        title = f"{' '.join(args.words)}\n{where}"
        bench.plot(args.plot, title, args.sweep.partition("=")[0], comparisons)
    return 0
