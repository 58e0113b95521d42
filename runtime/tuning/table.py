"""A device's table, as the dispatcher consults it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.dispatcher import Candidate, Dispatcher
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.registry_v1 import Library, Variant

from . import entries, stored
from .entries import Entry
from .folders import STORE, warn


class Table:
    def __init__(self, path: Path, listed: Sequence[Entry]) -> None:
        self.path, self.entries = path, listed
        self._ops = {entry.op for entry in listed}
        self._families: dict[tuple[Any, ...], list[tuple[int, tuple[int, ...]]]] = {}
        for index, entry in enumerate(listed):
            self._families.setdefault(entry.family, []).append((index, entry.sizes))
        self._winners: dict[tuple[Library, int], Candidate | None] = {}
        self._warned: set[str] = set()

    @classmethod
    def open(cls, path: Path, device: DeviceInfo) -> "Table | None":
        try:
            return cls(path, entries.read(path, device))
        except entries.Unusable as reason:
            warn(path, str(reason))
            return None

    def apply(self, dispatcher: Dispatcher, library: Library, default: Choice) -> Choice:
        """What to run in place of the default choice, which may be the default itself."""
        if default.call.op.name not in self._ops:
            return default
        own = Entry.of(default, library is dispatcher.builtin)
        sizes, near = own.sizes, []
        for index, tuned in self._families.get(own.family, ()):
            gap = entries.distance(sizes, tuned)
            # Where the default differs, as on an aligned size, the winner has not beaten it.
            if gap == 0 or (gap and self.entries[index].default == own.default):
                near.append((gap, index))
        if not near or not (winner := self.winner(dispatcher, library, index := min(near)[1])):
            return default
        return dispatcher.attempt(default.call, winner, self.entries[index].workgroups) or default

    def unshipped(self, dispatcher: Dispatcher, library: Library, op: str) -> Iterator[Candidate]:
        for index, entry in enumerate(self.entries):
            own = entry.op == op and entry.builtin == (library is dispatcher.builtin)
            if own and entry.stored and (winner := self.winner(dispatcher, library, index)):
                yield winner

    def winner(self, dispatcher: Dispatcher, library: Library, index: int) -> Candidate | None:
        """An entry's variant, unless it has none or that has changed since."""
        if (library, index) not in self._winners:
            self._winners[library, index] = self._find(dispatcher, library, self.entries[index])
        return self._winners[library, index]

    def _find(self, dispatcher: Dispatcher, library: Library, entry: Entry) -> Candidate | None:
        if entry.variant is None:
            return None
        shipped = list(dispatcher.candidates(library, entry.op))
        if entry.extension and all(candidate.library is library for candidate in shipped):
            return None  # its library is not in use
        cause = f"`{entry.variant}` has changed or gone since it was tuned"
        if entry.stored is None:
            for candidate in shipped:
                if candidate.variant.name == entry.variant and _same(candidate.variant, entry):
                    return candidate
        elif variant := stored.load(self.path.parent / STORE / entry.stored):
            for sibling in shipped:
                if sibling.variant.basis == variant.basis and _same(variant, entry):
                    return dispatcher.candidate(sibling.library, variant)
        else:
            cause = f"the files of `{entry.variant}` are missing or damaged"
        if cause not in self._warned:
            self._warned.add(cause)
            warn(self.path, cause, f"tune `{entry.op}` again; the other entries still hold")
        return None


def _same(variant: Variant, entry: Entry) -> bool:
    return f"{variant.key:016x}" == entry.key
