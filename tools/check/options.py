"""What a check is asked to cover."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shaderloom.codegen.errors import suggest
from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.dispatcher import matches
from shaderloom.runtime.errors import Error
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

    op: str | None = None
    variant: str | None = None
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
    op, variant = options.op, options.variant
    names = [name for name in source.ops if op is None or fnmatchcase(name, op)]
    if not names:
        raise Error(f"the library has no op `{op}`\n  fix: {suggest(op or '', source.ops)}")
    every = {name: source.library.variants(name) for name in names}
    if variant is not None:
        names = [name for name in names if any(matches(v, variant) for v in every[name])]
        if not names:
            fix = suggest(variant, [v.name for found in every.values() for v in found][:400])
            fix = fix if fix.startswith("did") else "`shaderloom list OP` gives their names"
            raise Error(f"no variant matches `{variant}`\n  fix: {fix}")
    groups = (
        [s for s in subjects(source, name) if variant is None or matches(s.variant, variant)]
        for name in names
    )
    return [group for group in groups if group]
