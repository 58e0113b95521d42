"""Generated JavaScript, made small. It has no regular expression and no nested template."""

import re
from string import ascii_uppercase

_TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`)
    | (?P<comment>//.*)
    | (?P<local>(?<![\w.])[A-Za-z]\w*_\b)
    | (?P<space>\s+)""",
    re.VERBOSE,
)
_LINKED = ("import ", "export ")  # the linker looks for these at the start of a line


def compact(module: str, *, afresh: bool = False) -> str:
    """With no comments or spaces, and short names for the locals, which end in an underscore.

    Each function names them `afresh`, or else alike, which suits functions that are nearly equal.
    """
    names: dict[str, str] = {}

    def shortened(match: re.Match[str]) -> str:
        if match["local"]:
            turn, place = divmod(len(names), len(ascii_uppercase))
            return names.setdefault(match[0], f"{ascii_uppercase[place]}{turn or ''}")
        if match["space"]:
            around = match.string[: match.start()][-1:] + match.string[match.end() :][:1]
            return " " if re.fullmatch(r"\w\w|[+-][+-]", around) else ""
        return match["text"] or ""

    lines = []
    for line in module.split("\n"):
        if afresh and line.startswith("function "):
            names.clear()
        linked = line.startswith(_LINKED)
        lines.append(f"\n{line}\n" if linked else _TOKEN.sub(shortened, line))
    return "".join(lines)
