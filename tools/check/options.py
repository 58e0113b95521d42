"""What a check is asked to cover."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shaderloom.codegen.errors import suggest
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.dispatcher import matches
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import Variant
from shaderloom.tools.library import Source

from .plans import EFFORTS
from .report import Outcome
from .subjects import Subject, subjects

#: More than these get the quick effort, except on a GPU.
FEW_VARIANTS = 32

#: Called as each op is finished.
Progress = Callable[[DeviceInfo, list[Outcome]], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of the same names in `shaderloom.check`."""

    op: str | Sequence[str] | None = None
    variant: str | Sequence[str] | None = None
    effort: str | None = None
    seed: int = 0
    sample: bool = False
    save: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.effort is not None and self.effort not in EFFORTS:
            raise Error(f"{self.effort!r} is not an effort: use {' or '.join(EFFORTS)}")
        if not isinstance(self.seed, int) or self.seed < 0:
            raise Error(f"the seed is a whole number, 0 or more, not {self.seed!r}")
        if not isinstance(self.save, str | os.PathLike | None):
            raise Error(f"`save` names a folder, and cannot be {self.save!r:.60}")


def select(source: Source, options: Options) -> list[list[Subject]]:
    """The variants that the options name, grouped by op."""
    ops, variants = _patterns(options.op), _patterns(options.variant)
    for op in ops:
        if not any(fnmatchcase(name, op) for name in source.ops):
            raise Error(f"the library has no op `{op}`\n  fix: {suggest(op, source.ops)}")
    names = [name for name in source.ops if not ops or any(fnmatchcase(name, op) for op in ops)]
    every = [found for name in names for found in source.library.variants(name)]
    for variant in variants:
        if not any(matches(found, variant) for found in every):
            fix = suggest(variant, [found.name for found in every[:400]])
            fix = fix if fix.startswith("did") else "`shaderloom list OP` gives their names"
            raise Error(f"no variant matches `{variant}`\n  fix: {fix}")

    def wanted(found: Variant) -> bool:
        return not variants or any(matches(found, variant) for variant in variants)

    groups = (
        [subject for subject in subjects(source, name) if wanted(subject.variant)]
        for name in names
        if any(map(wanted, source.library.variants(name)))
    )
    return [group for group in groups if group]


def _patterns(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or []
