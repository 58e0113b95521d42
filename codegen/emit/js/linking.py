"""Our own ES modules as one, without their comments and indentation.

They import by name or as a namespace, export declarations, and have no string that spans lines.
"""

import posixpath
import re
from collections.abc import Mapping

_IMPORT = re.compile(r'^import (?:\* as (\w+)|(\{[^}]*\})) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function\*?|function\*?|const|class) (\w+))", re.MULTILINE)
_COMMENT = re.compile(r"^ *(?://.*|/\*\*(?:[^*]|\*(?!/))*\*/)$", re.MULTILINE)


def link(modules: Mapping[str, str], entry: str) -> str:
    """The entry, after all that it imports. Modules are found by their file names alone."""
    texts = {posixpath.basename(path): text for path, text in modules.items()}
    names: dict[str, str] = {}
    parts: list[str] = []

    def imported(match: re.Match[str]) -> str:
        file = posixpath.basename(match[3])
        if file not in names:
            names[file] = f"module${len(names)}"
            text = body(file)
            exported = ", ".join(found[2] for found in _EXPORT.finditer(text))
            text = _EXPORT.sub(r"\1", text)
            parts.append(
                f"const {names[file]} = (() => {{\n{text}\nreturn {{ {exported} }};\n}})();"
            )
        return f"const {match[1] or match[2].replace(' as ', ': ')} = {names[file]};"

    def body(file: str) -> str:
        return _IMPORT.sub(imported, _COMMENT.sub("", texts[file]))

    last = body(entry)
    lines = (line.strip() for part in (*parts, last) for line in part.split("\n"))
    return "".join(f"{line}\n" for line in lines if line)
