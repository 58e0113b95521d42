"""The costs that were fitted on a device: their file, and which of them are still current."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.registry_v1 import CostModel, Costs, Library

from .entries import Unusable, check_owner, identity, opened
from .folders import FIT_AGAIN, warn

FORMAT = 1
_LARGEST = 1e15


@dataclass(frozen=True)
class Fit:
    """All the costs of one library's kernels for one op.

    They hold together or not at all, as another device's times cannot be compared with these.
    """

    op: str
    builtin: bool  # the kernels are the built-in library's
    keys: Mapping[str, str]  # of each variant that has costs, as it was when they were fitted
    costs: Mapping[str, Mapping[str, float]]  # by entry, then by term

    @classmethod
    def of(cls, op: str, model: CostModel, values: Costs, *, builtin: bool) -> "Fit":
        costs: dict[str, dict[str, float]] = {}
        for (entry, term), value in zip(model.terms, values, strict=True):
            costs.setdefault(entry, {})[term] = value
        return cls(op, builtin, keys_of(model), costs)

    def is_for(self, op: str, variants: Collection[str], *, builtin: bool) -> bool:
        """A user's library has no lasting name, so it is known by its variants."""
        related = builtin or not self.keys.keys().isdisjoint(variants)
        return (self.op, self.builtin) == (op, builtin) and related

    def terms(self, entry: str, usual: Mapping[str, float]) -> dict[str, float] | None:
        """An entry's terms, or None unless it has one of the right kind for each of `usual`."""
        own, terms = self.costs.get(entry, {}), {}
        for term, example in usual.items():
            is_count = isinstance(example, int)
            if term not in own or (is_count and not (isinstance(own[term], int) and own[term])):
                return None
            terms[term] = own[term] if is_count else float(own[term])
        return terms


def keys_of(model: CostModel) -> dict[str, str]:
    return {name: estimate.key for name, estimate in model.estimates.items() if estimate.entry}


class Fits:
    """A device's fits, as the dispatcher consults them."""

    def __init__(self, path: Path, fits: Sequence[Fit]) -> None:
        self.path, self.fits = path, fits
        self._found: dict[tuple[Library, str], Costs | None] = {}

    @classmethod
    def open(cls, path: Path, device: DeviceInfo) -> "Fits | None":
        try:
            return cls(path, read(path, device))
        except Unusable as reason:
            warn(path, str(reason), FIT_AGAIN)
            return None

    def costs(self, library: Library, op: str, *, builtin: bool) -> Costs | None:
        if (library, op) not in self._found:
            self._found[library, op] = self._find(library, op, builtin)
        return self._found[library, op]

    def _find(self, library: Library, op: str, builtin: bool) -> Costs | None:
        names = [variant.name for variant in library.variants(op)]
        fit = next((fit for fit in self.fits if fit.is_for(op, names, builtin=builtin)), None)
        if fit is None:
            return None
        model = library.cost_model(op)
        pairs = zip(model.terms, model.usual, strict=True)
        found = [fit.terms(entry, {term: usual}) for (entry, term), usual in pairs]
        values = tuple(value for terms in found if terms for value in terms.values())
        if not keys_of(model).items() <= fit.keys.items():
            cause = f"the kernels of `{op}` have changed since their costs were fitted"
        elif len(values) < len(model.terms):
            cause = f"the costs of `{op}` are damaged"
        else:
            return values
        warn(self.path, cause, f"run `shaderloom tune --fit {op}`; the other ops' costs still hold")
        return None


def text_of(fits: Iterable[Fit], device: DeviceInfo) -> str:
    data = {"format": FORMAT, "device": identity(device), "fits": [asdict(fit) for fit in fits]}
    return json.dumps(data, indent=1) + "\n"


def read(path: Path, device: DeviceInfo) -> list[Fit]:
    with opened(path, FORMAT) as data:
        fits = [Fit(**item) for item in data["fits"]]
        for fit in fits:
            texts = [fit.op, *fit.keys.values()]
            numbers = [value for terms in fit.costs.values() for value in terms.values()]
            if not all(isinstance(text, str) for text in texts) or not all(
                type(number) in (int, float) and 0 <= number < _LARGEST for number in numbers
            ):
                raise ValueError(fit.op)
        owner = data["device"]
    check_owner(owner, device)
    return fits
