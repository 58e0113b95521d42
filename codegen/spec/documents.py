"""YAML files as plain data that remembers its line numbers."""

import os
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.files import MAX_FILE_BYTES, note_read

MAX_NODES = 50_000
MAX_DEPTH = 32
BUILTIN_PREFIX = "shaderloom/"
#: How a built-in file names one at the top of whichever library is being built.
LIBRARY_PREFIX = "library/"

# As text copied from a web page has, in an indent or after a key.
_HARD_SPACE = re.compile(r"^ *(?:-|\w+:)?\xa0", re.MULTILINE)

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    places: dict[Keys, Place]
    files: frozenset[Path] = frozenset()  # those that its values come from, once parts are included

    def place(self, *keys: str | int) -> Place:
        """The line of a value, or of the nearest enclosing one that was written down."""
        while keys and keys not in self.places:
            keys = keys[:-1]
        return self.places.get(keys) or Place(self.path, 1)


def find(name: str, asker: Path, root: Path, builtin: Path | None, kind: str, like: str) -> Path:
    """A file that another names: beside that one, at the top of its library, or built in.

    For the error, `kind` says what is sought, and `like` is a pattern for the files to suggest.
    """
    folders = [asker.parent, root]
    if builtin and name.startswith(BUILTIN_PREFIX):
        name, folders = name.removeprefix(BUILTIN_PREFIX), [builtin]
    elif builtin and asker.is_relative_to(builtin):
        folders = [asker.parent, builtin]
        if name.startswith(LIBRARY_PREFIX):
            name, folders = name.removeprefix(LIBRARY_PREFIX), [root]
    for folder in folders:
        path = Path(os.path.normpath(folder / name))
        if not path.is_relative_to(folders[-1]):
            raise fail(None, f"`{name}` is outside the spec folder", "move or link it in")
        if os.path.isfile(path):
            return path
    within = Path(name).parent
    searched = [folder / within for folder in folders if os.path.isdir(folder / within)]
    near = (str(within / path.name) for folder in searched for path in folder.glob(like))
    raise fail(None, f"there is no {kind} `{name}`", suggest(name, near))


def weight(value: Any) -> int:
    """What a value counts towards `MAX_NODES`. Long text counts for more, as it can recur."""
    return 1 + len(value) // 100 if isinstance(value, str) else 1


def read_text(path: Path) -> str:
    """A spec's or template's text, whichever BOM and line ends it was saved with."""
    note_read(str(path))
    try:
        if path.exists() and not path.is_file():
            raise fail(Place(path), "this is not an ordinary file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise fail(Place(path), f"the file is over the limit of {MAX_FILE_BYTES} bytes")
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise fail(Place(path), f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise fail(Place(path, line), "this is not UTF-8", "save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def load(path: Path, problems: list[Problem]) -> list[Document]:
    """Each YAML document of a file. Faults that leave it readable are added to `problems`."""
    if not (text := read_text(path)).strip():
        raise fail(Place(path), "the file is empty", "write a spec in it, or remove it")
    if pasted := _HARD_SPACE.search(text):
        place = Place(path, text.count("\n", 0, pasted.end()) + 1)
        raise fail(place, "a no-break space stands where YAML needs a plain one", "retype it")
    try:
        roots, version = _compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = f"not valid YAML: {error.problem or error.context}"
        fix = "indent with spaces, and quote a value that holds `: ` or starts with [ { * & or %"
        place = Place(path, mark.line + 1 if mark else 0)
        if place.excerpt().startswith("```"):
            fix = "remove the Markdown fence around the spec"
        elif "'\\t'" in cause:
            fix = "indent with spaces, not tabs"
        elif "{{" in place.excerpt():
            fix = "a spec is not a template: write the expression without {{ }}"
        elif ": !" in place.excerpt():
            fix = "write `not` in place of `!`"
        raise fail(place, cause, fix) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise fail(Place(path), f"not valid YAML: {str(error).partition(chr(10))[0]}") from None
    except RecursionError:
        raise fail(Place(path), f"nested past the limit of {MAX_DEPTH} levels") from None
    documents, reader = [], _Reader(path, version, problems)
    for root in roots:
        reader.places = {}
        if (data := reader.convert(root, ())) is not None:
            documents.append(Document(path, data, reader.places))
    return documents


@lru_cache(maxsize=128)
def _compose(text: str) -> tuple[list[Any], Any]:
    """The nodes and their YAML version. One command may read the built-in library many times."""
    yaml = YAML(typ="safe", pure=True)
    with warnings.catch_warnings(action="ignore"):  # of anchors that are used again
        return list(yaml.compose_all(text)), yaml.version


def _text(value: str, place: Place) -> str:
    """JSON spells an emoji as two escapes, which YAML leaves apart."""
    try:
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise fail(place, "an escape here is half of a character", "remove it") from None


class _Reader:
    def __init__(self, path: Path, version: Any, problems: list[Problem]) -> None:
        self.path, self.problems = path, problems
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.version = version
        self.places: dict[Keys, Place] = {}
        self.nodes = 0

    def convert(self, node: Any, keys: Keys) -> Any:
        place = Place(self.path, node.start_mark.line + 1)
        self.places.setdefault(keys, place)
        self.nodes += weight(node.value)
        if self.nodes > MAX_NODES or len(keys) > MAX_DEPTH:
            limit = f"{MAX_NODES} values or {MAX_DEPTH} levels"
            raise fail(place, f"with its aliases expanded, the spec is over the limit of {limit}")
        if isinstance(node, ScalarNode):
            return self._scalar(node, place)
        if isinstance(node, MappingNode):
            return self._mapping(node, keys)
        return [self.convert(item, (*keys, index)) for index, item in enumerate(node.value)]

    def _scalar(self, node: ScalarNode, place: Place) -> Any:
        if str(node.tag).rpartition(":")[2] not in ("int", "float", "bool", "null"):
            return _text(node.value, place)
        try:
            value = self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError, YAMLError):
            raise fail(place, "this value cannot be read as its YAML type") from None
        if isinstance(value, int) and value.bit_length() > 63:
            raise fail(place, "a number is over the limit of 64 bits", "write it as a float: 1e20")
        return value

    def _mapping(self, node: MappingNode, keys: Keys, depth: int = 0) -> dict[str, Any]:
        result: dict[str, Any] = {}
        merged = []
        for key, value in node.value:
            place = Place(self.path, key.start_mark.line + 1)
            if not isinstance(key, ScalarNode):
                raise BuildError(Problem(place, "a key must be a plain name"))
            if (name := _text(key.value, place)) == "<<":
                sources = [value] if isinstance(value, MappingNode | ScalarNode) else value.value
                merged += [(source, place) for source in sources]
            elif name in result:
                first = self.places[(*keys, name)].line
                cause = f"`{name}` is given twice, first on line {first}"
                self.problems.append(Problem(place, cause, "remove or rename one"))
            else:
                self.places.setdefault((*keys, name), place)
                result[name] = self.convert(value, (*keys, name))
        inherited: dict[str, Any] = {}
        for source, place in merged:
            self.nodes += 1
            if not isinstance(source, MappingNode) or depth > MAX_DEPTH or self.nodes > MAX_NODES:
                raise fail(place, f"`<<` merges mappings only, up to {MAX_DEPTH} levels deep")
            inherited = self._mapping(source, keys, depth + 1) | inherited
        return inherited | result
