"""A shader as its declarations, each as short as it can be written."""

from . import lexer

_SIGNS = frozenset("+-*/%&|^<>=!")


def pieces(source: str) -> list[str]:
    """Functions that nothing calls are left out. A shared declaration is always spelt alike."""
    declarations: list[list[str]] = []
    texts, depth, fresh = [], 0, True
    for gap, token in zip(*lexer.split(source, "wgsl"), strict=True):
        if not token:
            break
        if fresh:
            declarations.append([])
            texts.append("")
        elif gap and _would_merge(texts[-1][-1], token[0]):
            texts[-1] += " "
        declarations[-1].append(token)
        texts[-1] += token
        depth += (token == "{") - (token == "}")
        fresh = depth == 0 and token in ("}", ";")
    functions = {tokens[1]: place for place, tokens in enumerate(declarations) if tokens[0] == "fn"}
    needed = [place for place in range(len(texts)) if place not in functions.values()]
    for place in needed:
        needed += [functions.pop(token) for token in declarations[place] if token in functions]
    return [texts[place] for place in sorted(needed)]


def _would_merge(last: str, first: str) -> bool:
    def in_word(character: str) -> bool:
        return character.isalnum() or character in "_."

    return (in_word(last) and in_word(first)) or {last, first} <= _SIGNS
