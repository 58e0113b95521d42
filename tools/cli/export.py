"""`shaderloom export`."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.package.export.files import TARGETS
from shaderloom.codegen.package.export.filters import Filters
from shaderloom.codegen.spec import schema
from shaderloom.runtime.errors import Error
from shaderloom.tools import profiles
from shaderloom.tools.check import report as checked
from shaderloom.tools.check.absent.exports import Vetting, for_target
from shaderloom.tools.export import Report, export

_FEATURES = (*get_args(schema.Feature), "none")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("specs", nargs="?", type=Path, help="a folder of specs (default: the built-in library)")
    add("--to", required=True, choices=TARGETS, help="what to write")
    add("-o", "--out", type=Path, required=True, help="the folder to write")
    add("--name", help="the C++ namespace, and the stem of its files (default: kernels)")
    add("--depfile", type=Path, metavar="FILE", help="list what the export depends on, for a build")
    summary = "build SPIR-V for this version (default: the lowest that each kernel allows)"
    add("--vulkan", choices=("1.1", "1.2", "1.3", "1.4"), help=summary)
    summary = "bake in a table or the fitted costs that `shaderloom tune` wrote; it may be repeated"
    add("--tuning", type=Path, action="append", default=[], metavar="TABLE", help=summary)
    add("--model", type=Path, metavar="FILE.onnx", help="keep only what this model needs")
    add("--precision", choices=("f32", "f16"), help="at which --model runs (default: f32)")
    profiles.add_argument(parser)
    add = parser.add_argument_group("filters", "Each takes a list, with commas.").add_argument
    for flag, known, summary in (
        ("--op", (), "names, or patterns with *"),
        ("--dtype", schema.DTYPES, ""),
        ("--layout", schema.LAYOUTS, ""),
        ("--features", _FEATURES, "those that kernels may need: "),
    ):
        add(flag, type=_words(known), action="extend", help=summary + ", ".join(known))


def _words(known: Sequence[str]) -> Callable[[str], list[str]]:
    def split(text: str) -> list[str]:
        words = [word.strip() for word in text.split(",")]
        for word in words:
            if known and word not in known:
                raise argparse.ArgumentTypeError(f"there is no `{word}`; {suggest(word, known)}")
        return words

    return split


def run(args: argparse.Namespace) -> int:
    started = time.perf_counter()
    if args.vulkan and args.to == "js":
        raise Error("--vulkan has no meaning for --to js, which holds WGSL\n  fix: remove it")
    if args.name is not None and args.to != "cpp":
        raise Error("--name is for --to cpp alone\n  fix: remove it")
    if args.model and args.op:
        raise Error("--model settles the ops by itself\n  fix: remove --op")
    if args.precision and not args.model:
        raise Error("--precision is for --model\n  fix: filter with --dtype")
    needs, vet, features, wgsl = None, None, args.features, args.to == "js"
    if args.profile is not None:
        profile = for_target(profiles.read_profile(args.profile), args.to, features)
        vet, features = Vetting(profile, args.specs), sorted(profile.device.features)
        wgsl = profile.device.backend == "wgpu"
    if args.model:
        from shaderloom.tools.export_needs import needs_of_model

        needs = needs_of_model(args.model, args.precision or "f32")
    report = export(
        args.specs,
        args.to,
        args.out,
        ops=args.op or (),
        filters=Filters(args.dtype, args.layout, features, args.vulkan, wgsl),
        name="kernels" if args.name is None else args.name,
        depfile=args.depfile,
        tuning=args.tuning,
        needs=needs,
        vet=vet,
    )
    for name in report.stale:
        cause = "has changed since it was tuned, or is left out"
        print(f"warning: `{name}` {cause}, so its entries keep the default", file=sys.stderr)
    for name in report.stale_fits:
        cause = "have changed since their costs were fitted"
        print(f"warning: the kernels of `{name}` {cause}, so those are left out", file=sys.stderr)
    print(*_sizes(report, args.to), sep="\n")
    if vet:
        print(*_as_profile(vet.report, report, args.profile), sep="\n")
    outcome = "up to date"
    if report.written or report.removed:
        outcome = f"{len(report.written)} files written, {len(report.removed)} removed"
    seconds = time.perf_counter() - started
    print(f"{args.out}: {_kib(report.size)} in all, {outcome} ({seconds:.1f} s)")
    return 0


def _as_profile(found: checked.Report, report: Report, name: str) -> list[str]:
    """What the device would pick, and what is amiss there."""
    lines = [f"as {name}:"]
    for op in sorted(report.wanted):
        picked = [outcome for outcome in found.outcomes if outcome.op == op and outcome.picks]
        for outcome in picked:
            usage = f" ({outcome.usage})" if outcome.usage else ""
            lines.append(f"  {op} picks {outcome.variant}{usage}")
    kept = [outcome for outcome in found.outcomes if outcome.status != "unsupported"]
    return [*lines, str(replace(found, outcomes=tuple(kept)))]


def _kib(size: int) -> str:
    return f"{size / 1024:,.1f} KiB"


def _sizes(report: Report, target: str) -> list[str]:
    """A table of what each op adds to a program: the variants that were kept, and their code."""
    library = report.library
    languages = {"cpp": ["SPIR-V"], "js": ["WGSL"]}.get(target, ["SPIR-V", "WGSL"])
    rows = []
    for op in library.ops:
        codes = [library.code[step.name] for variant in op.variants for step in variant.steps]
        sizes = {
            "SPIR-V": sum(len(code.spirv) for code in codes),
            "WGSL": sum(len((code.wgsl or "").encode()) for code in codes),
        }
        name = op.name if op.name in report.wanted else f"{op.name} (helper)"
        counts = [len(op.variants), report.totals.get(op.name, 0)]
        rows.append((name, [*counts, *(sizes[language] for language in languages)]))
    rows.append(("total", [sum(column) for column in zip(*(n for _, n in rows), strict=True)]))
    cells = [["op", "variants", *languages]]
    cells += [[name, f"{kept} of {of}", *map(_kib, sizes)] for name, (kept, of, *sizes) in rows]
    width = max(len(row[0]) for row in cells)
    lines = [row[0].ljust(width) + "".join(cell.rjust(15) for cell in row[1:]) for row in cells]
    if tuned := sum(bool(entry.variant) for op in library.ops for entry in op.tuning):
        lines.append(f"tuned calls baked in: {tuned}")
    if report.fitted:
        lines.append(f"fitted costs baked in: {', '.join(report.fitted)}")
    if gone := sorted(report.wanted - {op.name for op in library.ops}):
        lines.append(f"left out, with no variant that passes: {', '.join(gone)}")
    return lines
