"""`python -m benchmarks [SUITE ...]`."""

import argparse
import contextlib
import os
import sys
import tempfile
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import shaderloom as sl

from . import cases, cliffs, compare, peers
from .ours import Ours

SUITES = ("peers", "cliffs", "models", "decode", "compiled", "shapes", "ideas", "host")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--backend", choices=compare.BACKENDS, help="default: both")
    parser.add_argument("--case", default="*", metavar="PATTERN", help="only these rows of `peers`")
    parser.add_argument("--peers", nargs="*", default=list(peers.MODULES), choices=peers.MODULES)
    parser.add_argument(
        "--model", default="*", metavar="PATTERN", help="only these of `models` or `decode`"
    )
    parser.add_argument("--exports", type=Path, metavar="DIR", help="keep the files of `models`")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw `peers`")
    parser.add_argument("--seed", type=int, default=0, help="of the sizes in `cliffs` and `shapes`")
    parser.add_argument(
        "--op", nargs="+", default=["*"], metavar="PATTERN", help="only these ops of `cliffs`"
    )
    parser.add_argument("--rows", type=int, default=30, help="how many of `cliffs` to print")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="keep the timings of `cliffs` or `shapes`"
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")
    if args.save and len({"cliffs", "shapes"} & set(args.suites)) != 1:
        parser.error("--save keeps one suite's timings: name either cliffs or shapes")
    return args


def _beside_peers(args: argparse.Namespace, devices: list[sl.Device], small: bool) -> bool:
    contenders = [*map(Ours, devices), *peers.installed(() if small else args.peers)]
    for contender in contenders:
        print(f"{contender.name}: {contender.describe()}")
    chosen = [case for case in cases.every(small) if fnmatchcase(case.name, args.case)]
    results, failures = compare.run(chosen, contenders)
    print(f"\n{compare.table(chosen, results)}")
    if args.plot:
        compare.plot(args.plot, devices[0].info.name, results)
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return not failures


def _models(args: argparse.Namespace, devices: list[sl.Device], small: bool, folder: Path) -> bool:
    try:
        from . import architectures
    except ImportError as reason:
        print(f"models: left out ({reason}). It needs torch, timm and transformers.")
        return True
    return architectures.main(devices, () if small else args.peers, args.model, small, folder)


def main() -> int:
    args = _arguments()
    suites = args.suites or SUITES
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:
        os.environ["SHADERLOOM_CACHE"] = cache  # so that no pipeline of an earlier run applies
        backends = [args.backend] if args.backend else compare.BACKENDS
        devices = [stack.enter_context(sl.Device(backend, tuning=False)) for backend in backends]
        for device in devices:
            device.context.wait_for_clocks()
        if small := devices[0].info.kind == "cpu":
            print(
                "There is no GPU: these are small sizes, with no peers, and say nothing of speed."
            )
        passed = "peers" not in suites or _beside_peers(args, devices, small)
        if "cliffs" in suites:
            passed &= cliffs.main(
                devices,
                cliffs.every(args.seed, small, args.op),
                seed=args.seed,
                with_torch="torch" in args.peers and not small,
                shown=args.rows,
                save=args.save,
            )
        if "models" in suites:
            passed &= _models(args, devices, small, args.exports or Path(cache))
        for device in devices if "decode" in suites else ():
            import_module(".decode", __package__).main(device, small, args.model)
        if "compiled" in suites and devices[0].info.backend == "vulkan":
            compiled = import_module(".compiled", __package__)
            passed &= compiled.main(devices[0], small, Path(cache, "compiled"))
        if "shapes" in suites:
            import_module(".shapes", __package__).main(devices[0], small, args.seed, args.save)
        if "ideas" in suites:
            import_module(".ideas", __package__).main(devices[0], small)
        if "host" in suites:
            import_module(".host", __package__).main()
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sl.Error as error:
        sys.exit(str(error))
