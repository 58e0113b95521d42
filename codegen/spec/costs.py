"""The numbers behind `cost.NAME`: a kernel's terms, as fitted for each device.

A library has a file devices/NAME/costs.toml for each device, which docs/specs.md describes. All of
them go into a package or an export, so that it chooses alike wherever it runs.
"""

import json
import math
import re
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, median_low
from typing import Any

from shaderloom.codegen.errors import Place, fail, suggest

from .documents import read_text

FORMAT = 1
MAX_DEVICES = 32

_HEADER = "# Times are in microseconds. docs/specs.md explains the terms and how to fit them.\n"
_BORROWED = (
    "built-in "  # before the op of an entry that another library takes from the built-in one
)
_SETTINGS = ("format", "default", "when")

#: A value for each term. Times are floats, and counts are ints.
Terms = dict[str, float]
#: An op, one of its kernels, and the label of the axis values that share these costs.
Entry = tuple[str, str, str]


@dataclass(frozen=True)
class DeviceCosts:
    path: Path
    when: str  # the condition on `device` under which they apply
    default: bool  # they also serve every device that has none
    entries: Mapping[Entry, Terms]

    def place(self, *keys: str) -> Place:
        """The line of a setting, or of an entry."""
        return _place(self.path, *keys)

    def terms(self, guess: "Guess") -> Terms:
        """What the file has for an entry, or else for the one that it is like."""
        if guess.entry in self.entries or guess.like is None:
            return self.entries.get(guess.entry, {})
        (op, kernel), label = guess.like, guess.entry[2]
        borrowed = self.entries.get((_BORROWED + op, kernel, label))
        terms = borrowed or self.entries.get((op, kernel, label), {})
        return {name: terms[name] for name in (*guess.micros, *guess.counts) if name in terms}

    def text(self) -> str:
        lines = [f"format = {FORMAT}", f"when = {json.dumps(self.when, ensure_ascii=False)}"]
        if self.default:
            lines.append("default = true")
        for op, kernel in dict.fromkeys(entry[:2] for entry in self.entries):
            lines.append(f"\n[{op}.{kernel}]")
            for entry, terms in self.entries.items():
                if entry[:2] == (op, kernel):
                    listed = ", ".join(f"{name} = {value!r}" for name, value in terms.items())
                    lines.append(f"{entry[2]} = {{ {listed} }}")
        return _HEADER + "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Guess:
    """What a spec says of a kernel's costs at one entry."""

    entry: Entry
    micros: Terms
    counts: Terms
    like: tuple[str, str] | None = None  # the op and kernel whose entries stand in for its own


@dataclass(frozen=True)
class CostTables:
    """A library's costs for each device."""

    devices: tuple[DeviceCosts, ...] = ()

    @cached_property
    def default(self) -> DeviceCosts | None:
        return next((device for device in self.devices if device.default), None)

    def terms(self, device: DeviceCosts | None, guess: Guess, shipped: Sequence[Guess]) -> Terms:
        """An entry's terms on a device, estimated where they were not fitted.

        `shipped` has the guesses for all of the kernel's own entries.
        """
        if device is None:
            return guess.micros | guess.counts
        fitted = device.terms(guess)
        for name, value in fitted.items():
            if name not in guess.micros and name not in guess.counts:
                cause = f"kernel `{guess.entry[1]}` has no cost `{name}`"
                fix = suggest(name, [*guess.micros, *guess.counts])
                raise fail(device.place(*guess.entry), cause, fix)
            if name in guess.counts and not (isinstance(value, int) and value > 0):
                raise fail(device.place(*guess.entry), f"`{name}` is a whole number above 0")
        missing = [name for name in (*guess.micros, *guess.counts) if name not in fitted]
        found = fitted | {name: self._estimate(device, name, guess, shipped) for name in missing}
        return found | {name: float(found[name]) for name in guess.micros}

    def _estimate(
        self, device: DeviceCosts, name: str, guess: Guess, shipped: Sequence[Guess]
    ) -> float:
        """The guess, corrected as the kernel's other entries were, or else the default's value."""
        others = [
            (other, terms[name]) for other in shipped if name in (terms := device.terms(other))
        ]
        if others and name in guess.counts:
            return max(int(median_low(value for _, value in others)), 1)
        if others:
            return guess.micros[name] * fmean(value / other.micros[name] for other, value in others)
        if device is self.default:
            return self.terms(None, guess, shipped)[name]
        usual = self.terms(self.default, guess, shipped)[name]
        return usual if name in guess.counts else usual * self._slowness(device, name, guess)

    def _slowness(self, device: DeviceCosts, name: str, guess: Guess) -> float:
        """A device's times over the default's, so that unfitted kernels do not look fast on it."""
        own, usual = Counter[str](), Counter[str]()
        for entry, terms in self.default.entries.items() if self.default else ():
            for term in terms.keys() & device.entries.get(entry, {}).keys():
                own.update({term: device.entries[entry][term]})
                usual.update({term: terms[term]})
        for names in ([name], guess.micros, list(usual)):
            if total := math.fsum(usual[term] for term in names):
                return math.fsum(own[term] for term in names) / total
        return 1.0


def borrowing(own: CostTables, builtin: CostTables) -> CostTables:
    """A library's costs, with the built-in ones behind them for its kernels that say `like`."""

    def lent(device: DeviceCosts) -> dict[Entry, Terms]:
        pairs = device.entries.items()
        return {(_BORROWED + op, kernel, label): terms for (op, kernel, label), terms in pairs}

    if own.default is None:
        behind = (replace(device, entries=lent(device)) for device in builtin.devices)
        return CostTables((*own.devices, *behind))
    usual = lent(builtin.default) if builtin.default else {}
    default = replace(own.default, entries={**usual, **own.default.entries})
    return CostTables(tuple(default if each is own.default else each for each in own.devices))


def load(root: Path) -> CostTables:
    paths = sorted(root.glob("devices/[!.]*/costs.toml"))
    if len(paths) > MAX_DEVICES:
        raise fail(Place(root / "devices"), f"over the limit of {MAX_DEVICES} devices have costs")
    devices = tuple(map(read, paths))
    defaults = [device for device in devices if device.default]
    if len(defaults) > 1:
        cause = f"the costs of {defaults[0].path.parent.name} are the default already"
        raise fail(defaults[1].place("default"), cause, "remove one `default`")
    return CostTables(devices)


def read(path: Path) -> DeviceCosts:
    try:
        data = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise fail(Place(path), f"not valid TOML: {error}") from None
    if data.get("format") != FORMAT:
        cause = f"this version of shaderloom reads costs of format {FORMAT}"
        raise fail(_place(path, "format"), cause, f"start the file with `format = {FORMAT}`")
    if not isinstance(data.get("when"), str):
        fix = "write a condition, as in when = \"device.vendor == 'amd'\""
        raise fail(_place(path, "when"), "nothing says which devices these costs are for", fix)
    if not isinstance(data.get("default", False), bool):
        raise fail(_place(path, "default"), "`default` is true or false")
    ops = {name: value for name, value in data.items() if name not in _SETTINGS}
    entries = {}
    for op, kernels in ops.items():
        for kernel, labels in _table(kernels, path, op).items():
            for label, terms in _table(labels, path, op, kernel).items():
                entry = (op, kernel, label)
                entries[entry] = _table(terms, path, *entry)
                for name, value in terms.items():
                    if type(value) not in (int, float) or not 0 <= value < 1e12:
                        raise fail(_place(path, *entry), f"`{name}` is a number from 0 to 1e12")
    return DeviceCosts(path, data["when"], data.get("default", False), entries)


def _table(value: Any, path: Path, *keys: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        fix = "under [OP.KERNEL], write lines such as `64x64 = { launch = 3.5 }`"
        raise fail(_place(path, *keys), f"`{keys[-1]}` is not a table", fix)
    return value


def _place(path: Path, *keys: str) -> Place:
    """tomllib keeps no line numbers, so this looks for the key under its table's heading."""
    text, key = read_text(path), re.escape(keys[-1])
    start = max(text.find(f"[{'.'.join(keys[:-1])}]"), 0) if keys[:-1] else 0
    found = re.compile(rf"^ *\"?{key}\"? *=", re.MULTILINE).search(text, start)
    return Place(path, text.count("\n", 0, found.start()) + 1 if found else 0)
