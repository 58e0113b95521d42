"""Sanitizing one dispatch of a shader that has no spec, and so no reference."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod, sqrt

import numpy as np

from shaderloom.codegen import sanitizer
from shaderloom.codegen.instrument.listing import Listing, of_raw
from shaderloom.codegen.sanitizer import SUBGROUP_SIZES, Finding, Program, Run, TooLong, Unchecked
from shaderloom.codegen.sanitizer import Launch as Launch
from shaderloom.codegen.shader.raw.text import RawText
from shaderloom.runtime.device import Tensor
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import DTYPES, Array, pack
from shaderloom.tools.raw_program import as_bound

from .findings import first
from .oracle import apart
from .verdicts import unpacked

MOST_THREADS = 1 << 20
_BUDGET = 30_000_000_000  # a unit is about a nanosecond
_SMALLER = "check it on smaller tensors, which span a few workgroups"


def subgroup_sizes(given: Sequence[int] | None) -> Sequence[int]:
    if given is None:
        return SUBGROUP_SIZES
    if not isinstance(given, Sequence) or not given or any(n not in SUBGROUP_SIZES for n in given):
        raise Error(
            f"the sizes of subgroup are a list out of {sorted(SUBGROUP_SIZES)}, not {given!r}"
        )
    return [int(size) for size in given]


def copied(name: str, tensor: Tensor) -> sanitizer.Tensor:
    """As the shader's bounds checks show it: what is past its end within a vector is zero."""
    form, array = as_bound(tensor.data.form), tensor.numpy()
    return sanitizer.Tensor.of(
        name, form, pack(array, form) if array.size else None, 0, strict=True
    )


def sanitize(text: RawText, launch: Launch, sizes: Sequence[int]) -> None:
    """Raise what is wrong. The results must be the same at each size of subgroup."""
    listing, name = of_raw(text), text.locate(0)
    if (threads := prod(launch.groups) * prod(launch.workgroup)) > MOST_THREADS:
        cause = f"{threads:,} threads are past the limit of {MOST_THREADS:,} for a check"
        raise Error(f"{name}: {cause}\n  fix: {_SMALLER}")
    try:
        program = sanitizer.load(listing)
        usual, *others = sizes if program.uses_subgroups else sizes[:1]
        expected, usual_run = _run(program, listing, replace(launch, lanes=usual))
        for lanes in others:
            got, run = _run(program, listing, replace(launch, lanes=lanes))
            if difference := _difference(got, expected, lanes, usual):
                blamed = (usual_run, usual) if usual_run.absent_lanes else (run, lanes)
                lines = sanitizer.explain_lanes([(blamed[0], listing)], blamed[1]) or name
                fix = "work from the subgroup's own size, or give the shader `subgroup_size=`"
                raise Error(f"{difference}\n{lines}\n  fix: {fix}")
    except TooLong:
        raise Error(f"{name}: it runs for too long to be checked\n  fix: {_SMALLER}") from None
    except Unchecked as reason:
        raise Error(f"{name}: it cannot be checked, as {reason}") from None
    if program.unordered:
        message = f"{name}: races in storage were not sought, as {program.unordered}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _run(program: Program, listing: Listing, launch: Launch) -> tuple[dict[str, Array], Run]:
    """What it writes, into copies of the tensors."""
    copies = {n: replace(each, data=each.data.copy()) for n, each in launch.tensors.items()}
    try:
        run = sanitizer.run(program, replace(launch, tensors=copies, budget=_BUDGET))
    except Finding as finding:
        setting = f"with subgroups of {launch.lanes} lanes:\n" * program.uses_subgroups
        raise Error(setting + sanitizer.explain(finding, listing)) from None
    written = (copies[binding] for binding in launch.written)
    return {each.name: unpacked(each.data, each.form) for each in written}, run


def _difference(
    got: Mapping[str, Array], expected: Mapping[str, Array], lanes: int, usual: int
) -> str:
    """Sums are taken in another order, so only a gross difference counts."""
    for name, array in got.items():
        tolerance = next(each.tolerance for each in DTYPES.values() if each.numpy == array.dtype)
        wanted = expected[name].astype(np.float64) if tolerance else expected[name]
        if (wrong := apart(array, wanted, sqrt(tolerance))[0]).any():
            at, element = first(name, wrong)
            return (
                f"{element} is {array[at]} with subgroups of {lanes} lanes, "
                f"and {expected[name][at]} with {usual}"
            )
    return ""
