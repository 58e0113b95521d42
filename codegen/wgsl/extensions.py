"""The extensions that WGSL enables or uses. Each is also the name of a device feature."""

from collections.abc import Collection, Iterator

from . import types as t
from .editing import Editor
from .intrinsics import SUBGROUP_FUNCTIONS

NAMES = ("f16", "subgroups")

_HALF_TYPES = frozenset(name for name, type_ in t.PREDECLARED.items() if type_.scalar == "f16")
_SUBGROUP_INPUTS = ("subgroup_size", "subgroup_invocation_id", "subgroup_id", "num_subgroups")


def directives(editor: Editor) -> Iterator[tuple[int, int, list[str]]]:
    """The first token of each `enable`, the one after its last, and the names in it."""
    for start in editor.find("enable"):
        end = editor.next(start, ";")
        if editor.original[end]:
            yield start, end + 1, [name for name in editor.original[start + 1 : end] if name != ","]


def used(editor: Editor, own: Collection[str] = ()) -> set[str]:
    """`own` has names that the shader defines, and which so are not built in."""
    found = {name for _, _, names in directives(editor) for name in names if name in NAMES}
    if any(map(is_half, editor.words)):
        found.add("f16")
    calls = ((name, "(") for name in SUBGROUP_FUNCTIONS & editor.words if name not in own)
    inputs = (("builtin", "(", name) for name in editor.words.intersection(_SUBGROUP_INPUTS))
    if any(editor.has(*tokens) for tokens in (*calls, *inputs)):
        found.add("subgroups")
    return found


def needed(source: str) -> set[str]:
    editor = Editor(source)
    return used(editor, [editor.at(index + 1) for index in editor.find("fn")])


def is_half(token: str) -> bool:
    """Whether a token is a type or a literal of `f16`."""
    return token in _HALF_TYPES or (token.endswith("h") and not token.isidentifier())
