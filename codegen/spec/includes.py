"""A spec with `include` fields to one without, whose values keep their places in the parts' files.

Any YAML file may name shared parts under `parts`. An op, a family's member, a kernel or a step
includes one as `FILE:NAME`, or as `NAME` from its own file. An op's `each_kernel` is like a part
that all of its kernels include first.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest

from . import documents
from .documents import MAX_NODES, Document, Keys

MAX_INCLUDES = 64  # in one op, kernel or step, with those that its parts include
MAX_NESTING = 16

# For each kind of section, its fields that hold further sections by name.
_NAMED_SECTIONS = {
    "op": {"family": "member", "kernels": "kernel"},
    "member": {"kernels": "kernel"},
    "kernel": {"steps": "step"},
}
_SUBSECTIONS = ("check", "costs", "program")
_JOINED_LISTS = (
    *("assert", "cases", "exclude", "fuse", "requires", "when"),
    *("specialize", "specialize_later"),
)


@dataclass(frozen=True, eq=False)
class _Source:
    """A value, and where its file has it."""

    document: Document
    keys: Keys
    value: Any

    def __getitem__(self, key: str | int) -> "_Source":
        return _Source(self.document, (*self.keys, key), self.value[key])

    @property
    def place(self) -> Place:
        return self.document.place(*self.keys)

    def listed(self) -> list["_Source"]:
        """Its items, where one value is short for a list of one."""
        if isinstance(self.value, list):
            return [self[index] for index in range(len(self.value))]
        return [self]


class Parts:
    """The shared parts that the specs of one library can include."""

    def __init__(self, root: Path, builtin: Path | None, problems: list[Problem]) -> None:
        self._root, self._builtin, self._problems = root, builtin, problems
        self._files: dict[Path, list[Document]] = {}
        self._parts: dict[Path, dict[str, _Source]] = {}
        self._layers: dict[_Source, list[_Source]] = {}

    def specs_in(self, path: Path) -> list[Document]:
        """Each document of a file that is more than parts, with what it includes merged in."""
        self._parts_in(path)
        merger = _Merger(self)
        return [
            merger.merge(document)
            for document in self._documents(path)
            if not (isinstance(document.data, dict) and document.data.keys() == {"parts"})
        ]

    def merged(self, document: Document) -> Document:
        """The same for a document that is in no file."""
        return _Merger(self).merge(document)

    def layers(self, section: _Source, chain: tuple[_Source, ...] = ()) -> list[_Source]:
        """A section and every part that it includes, each before the parts that it overrides."""
        if section not in self._layers:
            found, chain = [section], (*chain, section)
            for name in section["include"].listed() if "include" in section.value else ():
                part = self._find(name)
                if part in chain:
                    circle = [str(each.keys[-1]) for each in (*chain[chain.index(part) :], part)]
                    cause = f"the part `{circle[0]}` includes itself: {' -> '.join(circle)}"
                    raise fail(name.place, cause, "move what they share into a third part")
                if len(chain) > MAX_NESTING:
                    raise fail(name.place, f"includes nest past the limit of {MAX_NESTING}")
                found = _last_of_each([*found, *self.layers(part, chain)])
                if len(found) > MAX_INCLUDES + 1:
                    raise fail(name.place, f"this includes over the limit of {MAX_INCLUDES} parts")
            self._layers[section] = found
        return self._layers[section]

    def _find(self, reference: _Source) -> _Source:
        text, place = reference.value, reference.place
        if not isinstance(text, str) or text.lower().endswith((".yaml", ".yml")):
            fix = "write FILE.yaml:NAME with no space, or NAME for a part of this file"
            raise fail(place, f"{text!r:.80} does not name a part", fix)
        file, _, name = text.rpartition(":")
        path = reference.document.path
        if file:
            try:
                path = documents.find(file, path, self._root, self._builtin, "file", "*.y*ml")
            except BuildError as error:
                raise fail(place, error.problems[0].cause, error.problems[0].fix) from None
        parts = self._parts_in(path)
        if name not in parts:
            fix = suggest(name, parts) or "define it there, under `parts:`"
            raise fail(place, f"{path.name} has no part `{name}`", fix)
        return parts[name]

    def _documents(self, path: Path) -> list[Document]:
        if path not in self._files:
            self._files[path] = documents.load(path, self._problems)
        return self._files[path]

    def _parts_in(self, path: Path) -> dict[str, _Source]:
        if path not in self._parts:
            found: dict[str, _Source] = {}
            for document in self._documents(path):
                if not isinstance(document.data, dict) or "parts" not in document.data:
                    continue
                parts = _Source(document, ("parts",), document.data["parts"])
                if not isinstance(parts.value, dict):
                    raise fail(parts.place, "`parts` maps names to the fields that they share")
                for name in parts.value:
                    part = parts[name]
                    if not isinstance(part.value, dict):
                        raise fail(part.place, "a part is a mapping of fields")
                    if found.setdefault(name, part) is not part:
                        raise fail(part.place, f"two parts are called `{name}`", "rename one")
            self._parts[path] = found
        return self._parts[path]


def _last_of_each(layers: list[_Source]) -> list[_Source]:
    """A part that several others include comes after them all, so each can override it."""
    return list(dict.fromkeys(reversed(layers)))[::-1]


class _Merger:
    """Merges the specs of one file. Where sources disagree, the first wins."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._size = parts, 0
        self._places: dict[Keys, Place] = {}
        self._files: set[Path] = set()
        self._each_kernel: list[_Source] = []

    def merge(self, document: Document) -> Document:
        if not isinstance(document.data, dict):
            return document
        self._places, self._files = {}, set()
        own = {field: value for field, value in document.data.items() if field != "parts"}
        data = self._section((), [_Source(document, (), own)], "op")
        return Document(document.path, data, self._places, frozenset(self._files))

    def _section(self, keys: Keys, sources: list[_Source], kind: str) -> Any:
        """An op, member, kernel or step: its own fields, then those of its parts."""
        shared = self._each_kernel if kind == "kernel" else []
        if odd := [source for source in sources if not isinstance(source.value, dict)]:
            return self._copy(keys, odd[0])  # for validation to refuse
        layers = _last_of_each([layer for each in sources for layer in self._parts.layers(each)])
        if shared:
            first = [layer for each in shared for layer in self._parts.layers(each)]
            included = [layer for layer in layers if layer not in sources]
            layers = _last_of_each([*sources, *first, *included])
        self._files.update(layer.document.path for layer in layers)
        fields = self._members(keys, layers)
        fields.pop("include", None)
        if kind == "member" and "each_kernel" in fields:
            cause = "a member of a family cannot have its own `each_kernel`"
            raise fail(fields["each_kernel"][0].place, cause, "put it beside `family`")
        if kind == "op":
            self._each_kernel = fields.pop("each_kernel", [])
            for source in self._each_kernel:
                if not isinstance(source.value, dict):
                    raise fail(source.place, "`each_kernel` is a mapping of a kernel's fields")
        return {name: self._field((*keys, name), given, kind) for name, given in fields.items()}

    def _field(self, keys: Keys, sources: list[_Source], kind: str) -> Any:
        name = str(keys[-1])
        if name in _JOINED_LISTS and len(sources) > 1:
            self._count(keys, sources[0])
            items = [item for source in sources for item in source.listed()]
            return [self._copy((*keys, index), item) for index, item in enumerate(items)]
        if not all(isinstance(source.value, dict) for source in sources):
            return self._copy(keys, sources[0])
        members = self._members(keys, sources).items()
        if inner := _NAMED_SECTIONS.get(kind, {}).get(name):
            return {key: self._section((*keys, key), given, inner) for key, given in members}
        if name in _SUBSECTIONS:
            return {key: self._field((*keys, key), given, name) for key, given in members}
        return {key: self._copy((*keys, key), given[0]) for key, given in members}

    def _members(self, keys: Keys, mappings: list[_Source]) -> dict[str, list[_Source]]:
        """For each name, the values that some mappings have for it."""
        self._count(keys, mappings[0])
        members: dict[str, list[_Source]] = {}
        for mapping in mappings:
            for name in mapping.value:
                members.setdefault(name, []).append(mapping[name])
        return members

    def _copy(self, keys: Keys, source: _Source) -> Any:
        self._count(keys, source)
        if isinstance(source.value, dict):
            return {key: self._copy((*keys, key), source[key]) for key in source.value}
        if isinstance(source.value, list):
            return [self._copy((*keys, i), item) for i, item in enumerate(source.listed())]
        return source.value

    def _count(self, keys: Keys, source: _Source) -> None:
        self._places[keys] = source.place
        self._size += documents.weight(source.value)
        if self._size > MAX_NODES:
            cause = f"with its parts included, a spec is over the limit of {MAX_NODES} values"
            raise fail(source.place, cause)
