"""`shaderloom list`."""

import argparse
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from shaderloom.codegen.errors import suggest
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Op, Variant
from shaderloom.tools import library


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", help="list this op's variants; it may hold *")
    library.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    source = library.open_library(args.library)
    if args.op is None:
        header = ("op", "variants", "dtypes", "kernels")
        print_table([header, *(_summary(source, name) for name in source.ops)])
        return 0
    names = [name for name in source.ops if fnmatchcase(name, args.op)]
    if not names:
        raise Error(f"the library has no op `{args.op}`\n  fix: {suggest(args.op, source.ops)}")
    for name in names:
        print(_signature(source.home(name).op(name)))
        variants = source.library.variants(name)
        print_table([("", v.name, f"{v.key:016x}", _conditions(v)) for v in variants])
    return 0


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _summary(source: library.Source, name: str) -> tuple[str, ...]:
    variants = source.library.variants(name)
    label = f"{name} (extended)" if name in source.library.extends else name
    kernels = _distinct(v.kernel for v in variants) or "(a view)"
    return label, str(len(variants)), _distinct(v.axes["dtype"] for v in variants), kernels


def _distinct(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def _signature(op: Op) -> str:
    parts = []
    for operand in op.inputs:
        name = f"{operand.name}?" if operand.optional else operand.name
        shape = f"list of [{operand.text}]" if operand.variadic else f"[{operand.text}]"
        parts.append(f"{name}: {shape}")
    parts += [a.name if a.default is None else f"{a.name}={a.default!r}" for a in op.attrs]
    results = ", ".join(name for name, _ in op.outputs)
    call = f"{op.name}({', '.join(parts)})"
    return f"{call} -> {results}" if results else call


def _conditions(variant: Variant) -> str:
    parts = []
    if variant.requires:
        parts.append(f"needs {', '.join(variant.requires)}")
    if not all(step.wgsl for step in variant.steps):
        parts.append("Vulkan only")
    rules = [text for text, _ in variant.when]
    if len(rules) > 1:
        rules = [f"({text})" if re.search(r"\b(or|if)\b", text) else text for text in rules]
    if rules:
        parts.append(f"when {' and '.join(rules)}")
    return "; ".join(parts)
