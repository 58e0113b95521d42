"""`shaderloom show`."""

import argparse
import difflib

from shaderloom.runtime.dispatch.dispatcher import matches
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Variant
from shaderloom.tools import library

_MOST_NAMED = 12


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("variant", help="a name, a key, or a pattern with * that matches one")
    parser.add_argument(
        "--language", choices=["wgsl", "glsl"], help="default: WGSL, where the variant has it"
    )
    library.add_argument(parser)


def run(args: argparse.Namespace) -> int:
    source = library.open_library(args.library)
    op, variant = _find(source, args.variant)
    for index, step in enumerate(variant.steps):
        language = args.language or ("wgsl" if step.wgsl else "glsl")
        if language == "wgsl" and not step.wgsl:
            raise Error(f"{variant.name} has no WGSL\n  fix: pass `--language glsl`")
        path = source.library.shader(op, step, language)
        if index:
            print()
        try:
            print(path.read_text("utf-8"), end="")
        except FileNotFoundError:
            raise Error(f"{path} is missing\n  fix: run `shaderloom generate` again") from None
    return 0


def _find(source: library.Source, wanted: str) -> tuple[str, Variant]:
    # A name starts with its op's, which saves loading the others.
    named = [*source.ops, *filter(None, [source.library.chain])]  # a plan shows that one too
    likely = [op for op in named if wanted.startswith(f"{op}_")]
    for ops in (likely, source.ops):
        every = [(op, variant) for op in ops for variant in source.library.variants(op)]
        found = [pair for pair in every if matches(pair[1], wanted) or _is_key(pair[1], wanted)]
        if found := found or [pair for pair in every if pair[0] == wanted]:
            break
    if len(found) == 1:
        return found[0]
    names = [variant.name for _, variant in found or every]
    if not found:
        nearest = ", ".join(difflib.get_close_matches(wanted, names, 3, 0.0))
        raise Error(f"there is no variant `{wanted}`\n  fix: the nearest are {nearest}")
    listed = "".join(f"\n  {name}" for name in names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f"\n  ... and {len(names) - _MOST_NAMED} more"
    raise Error(f"`{wanted}` matches {len(names)} variants; name one:{listed}")


def _is_key(variant: Variant, wanted: str) -> bool:
    """A key as Python prints `Tensor.key`."""
    return wanted == str(variant.key)
