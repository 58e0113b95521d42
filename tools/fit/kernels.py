"""What is fitted: one library's kernels for one op, with their specs and their cost model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from shaderloom.codegen.errors import suggest
from shaderloom.codegen.spec.cost_names import KernelCosts
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.errors import Error
from shaderloom.runtime.registry_v1 import CostModel, Costs, Library
from shaderloom.tools.check.subjects import Subject
from shaderloom.tools.library import Source, open_library
from shaderloom.tools.tune.catalog import Catalog


@dataclass(frozen=True)
class Term:
    entry: str  # KERNEL.LABEL
    name: str
    place: int  # in the op's costs
    guess: float  # the spec's
    is_count: bool
    # A count that decides how the work is divided, as `resident` does for split-K, is not fitted.
    # A fit then changes only which variant runs, and every timing stays true.
    fixed: bool


@dataclass(frozen=True, eq=False)
class Kernels:
    op: str
    home: Library  # the one that defines the op
    owner: Library  # the one that has these kernels
    subjects: Sequence[Subject]  # the variants that have costs
    before: Costs  # those in force when the run began

    @cached_property
    def model(self) -> CostModel:
        return self.owner.cost_model(self.op)

    def entry(self, variant: str) -> str:
        """Whose costs a variant has, or "" if it has none."""
        estimate = self.model.estimates.get(variant)
        return estimate.entry if estimate else ""

    @cached_property
    def terms(self) -> list[Term]:
        places = {term: place for place, term in enumerate(self.model.terms)}
        entries: dict[str, list[Subject]] = {}
        for subject in self.subjects:
            entries.setdefault(self.entry(subject.variant.name), []).append(subject)
        terms = []
        for entry, subjects in entries.items():
            variant = subjects[0].model
            guess = KernelCosts(variant.signature, variant.kernel).guess(variant.axes)
            fixed = {name for s in subjects for name in self.model.estimates[s.variant.name].fixed}
            for name, value in (guess.micros | guess.counts).items():
                place, is_count = places[entry, name], name in guess.counts
                terms.append(Term(entry, name, place, value, is_count, name in fixed))
        return terms


def costed_kernels(
    ops: Sequence[str], dispatcher: Dispatcher, source: Source, catalog: Catalog
) -> list[Kernels]:
    """The kernels with costs of these ops, or else of all, in a library and the built-in one."""
    builtin = open_library(None).library
    if source.library.costed and source.specs is None:
        raise Error("a generated package cannot be fitted alone: name its folder of specs too")
    owned = [(source.home(op), source.library, op) for op in source.library.costed]
    if source.library is not builtin:
        hidden = source.library.ops if ops else ()  # a name stands for the user's op
        owned += [(builtin, builtin, op) for op in builtin.costed if op not in hidden]
    known = [op for _, _, op in owned]
    for op in ops:
        if not isinstance(op, str) or op not in known:
            fix = suggest(str(op), known)
            raise Error(f"`{op}` is not an op whose kernels have costs\n  fix: {fix}")
    found = []
    for home, owner, op in owned:
        if ops and op not in ops:
            continue
        loaded = _as_loaded(dispatcher, home, owner, op)
        model = loaded.cost_model(op)
        subjects = [
            s for s in catalog.subjects(loaded, op) if model.estimates[s.variant.name].entry
        ]
        before = dispatcher.own_costs(loaded, op) or model.usual
        found.append(Kernels(op, home, loaded, subjects, before))
    return found


def _as_loaded(dispatcher: Dispatcher, home: Library, owner: Library, op: str) -> Library:
    """The device may have its own import of an extension, which is known by its keys."""
    keys = {variant.key for variant in owner.variants(op)}
    for candidate in dispatcher.candidates(home, op):
        if candidate.variant.key in keys and op in candidate.library.costed:
            return candidate.library
    raise Error(f"the device does not use this extension of `{op}`: open it with `libraries=`")
