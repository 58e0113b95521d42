"""A table's entries, their text, and which of them is near a call."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from shaderloom.runtime.backends.protocol import DeviceInfo
from shaderloom.runtime.dispatch.launches import Choice, Workgroups

FORMAT = 1


class Unusable(Exception):
    """Why a file is not this device's table."""


class Newer(Unusable):
    pass


@dataclass(frozen=True)
class Entry:
    op: str
    builtin: bool  # the op is the built-in library's
    layout: str
    inputs: Mapping[str, tuple[Any, ...]]  # each one's dtype, then its dimensions
    attrs: Mapping[str, Any]  # all but the floats
    default: str  # the variant that would run with no table
    variant: str | None = None  # the winner; None where the default held
    key: str | None = None
    workgroups: Workgroups = ()
    extension: bool = False  # the winner is a user's kernel for a built-in op
    stored: str | None = None  # its folder beside the table, where the library does not ship it
    default_us: float | None = None
    winner_us: float | None = None

    @classmethod
    def of(cls, default: Choice, builtin: bool) -> "Entry":
        """An entry for a call, with no winner."""
        call, inputs = default.call, dict[str, tuple[Any, ...]]()
        op = call.op.plain or call.op  # a program does not bear on which variant is best
        for operand, given in zip(op.inputs, call.inputs, strict=False):
            if isinstance(given, list):
                inputs |= {f"{operand.name}.{i}": (f.dtype, *f.shape) for i, f in enumerate(given)}
            elif given is not None:
                inputs[operand.name] = (given.dtype, *given.shape)
        attrs = {a.name: getattr(call.env, a.name) for a in op.attrs if a.type != "f32"}
        variant = default.variant
        return cls(call.op.name, builtin, variant.axes["layout"], inputs, attrs, variant.name)

    @property
    def family(self) -> tuple[Any, ...]:
        """What two calls must share for one to be near the other."""
        kinds = tuple((name, form[0], len(form)) for name, form in self._by_name)
        return self.op, self.builtin, self.layout, kinds, frozenset(self.attrs.items())

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(size for _, form in self._by_name for size in form[1:])

    @property
    def _by_name(self) -> list[tuple[str, tuple[Any, ...]]]:
        """The inputs in one order, as that of a JSON object means nothing."""
        return sorted(self.inputs.items())


def distance(a: Iterable[int], b: Iterable[int]) -> int | None:
    """0 for the same sizes, and None where any is over 1.5 times its counterpart."""
    total = 0
    for first, second in zip(a, b, strict=True):
        if first != second:
            low, high = (first, second) if first < second else (second, first)
            if 2 * high > 3 * low:
                return None
            total += 1 + 256 * (high - low) // low
    return total


def identity(device: DeviceInfo) -> dict[str, str]:
    return {"backend": device.backend, "name": device.name, "driver": device.driver}


def text_of(entries: Iterable[Entry], device: DeviceInfo) -> str:
    return dumps(entries, identity(device))


def dumps(entries: Iterable[Entry], owner: Mapping[str, str]) -> str:
    """JSON with an entry to a line, less the fields that are at their defaults."""
    defaults = {field.name: field.default for field in fields(Entry)}
    lines = ",\n".join(
        "    " + json.dumps({k: v for k, v in asdict(entry).items() if v != defaults[k]})
        for entry in entries
    )
    head = f'"format": {FORMAT},\n  "device": {json.dumps(owner)}'
    return f'{{\n  {head},\n  "entries": [\n{lines}\n  ]\n}}\n'


def read(path: Path, device: DeviceInfo) -> list[Entry]:
    owner, listed = load(path)
    check_owner(owner, device)
    return listed


def load(path: Path) -> tuple[dict[str, str], list[Entry]]:
    """The identity of the device that a table is for, and its entries."""
    with opened(path, FORMAT) as data:
        return data["device"], [_entry(item) for item in data["entries"]]


@contextmanager
def opened(path: Path, newest: int) -> Iterator[Any]:
    """A file's JSON. What Python raises on using anything malformed there becomes `Unusable`."""
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > newest:
            raise Newer("a newer shaderloom wrote it")
        yield data
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror})") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise Unusable("it is damaged") from None


def check_owner(owner: Mapping[str, str], device: DeviceInfo) -> None:
    if owner != identity(device):
        raise Unusable("it was tuned on another device or driver")


def _entry(item: dict[str, Any]) -> Entry:
    """Raises what Python's operators do on anything malformed."""
    frozen: dict[str, Any] = {
        "inputs": {name: tuple(form) for name, form in item["inputs"].items()},
        "attrs": {k: tuple(v) if isinstance(v, list) else v for k, v in item["attrs"].items()},
        "workgroups": tuple(None if w is None else tuple(w) for w in item.get("workgroups", ())),
    }
    entry = Entry(**item | frozen)
    hash(entry.family)
    numbers = [*entry.sizes, *(side for size in entry.workgroups for side in size or ())]
    if (
        any(type(number) is not int or number < 0 for number in numbers)
        or any(size is not None and len(size) != 3 for size in entry.workgroups)
        or not all(isinstance(text, str | None) for text in (entry.variant, entry.key))
        or not (entry.stored is None or re.fullmatch(r"[0-9a-f]+", entry.stored))
    ):
        raise ValueError(item)
    return entry
