"""Adding the probe to WGSL. Running needs no compiler, so this reads only tokens."""

import re
from collections.abc import Iterator

EMPTY = b"@compute @workgroup_size(1) fn main() {}"

_TOKEN = re.compile(r"\w+|[{}]|//.*|/\*")
_IN_COMMENT = re.compile(r"/\*|\*/")
_CALL = "shaderloom_probe();"
# `zero` hides the count from the compiler, which would otherwise unroll the loop.
_PROBE = """
struct ShaderloomProbe {{ cut_short: u32, zero: u32 }}
@group(0) @binding({binding}) var<storage, read_write> shaderloom_flags: ShaderloomProbe;
fn shaderloom_probe() {{
  let wanted = shaderloom_flags.zero + {turns}u;
  var turns = 0u;
  loop {{
    turns++;
    if turns >= wanted {{
      break;
    }}
  }}
  if turns != wanted {{
    shaderloom_flags.cut_short = 1u;
  }}
}}
"""


def has_loop(code: bytes) -> bool:
    return any(token[0] in ("for", "loop", "while") for token in _tokens(code.decode()))


def add_probe(code: bytes, binding: int, turns: int) -> bytes:
    """Call the probe wherever `main` ends. Every line keeps its number."""
    text, pieces, done = code.decode(), [], 0
    for offset, insertion in _calls(text):
        pieces += [text[done:offset], insertion]
        done = offset
    return "".join([*pieces, text[done:], _PROBE.format(binding=binding, turns=turns)]).encode()


def _calls(text: str) -> Iterator[tuple[int, str]]:
    """What to insert in `main`, and where."""
    tokens, previous = _tokens(text), ""
    for token in tokens:
        if (previous, token[0]) == ("fn", "main"):
            break
        previous = token[0]
    depth = 0
    for token in tokens:
        if token[0] == "return":
            yield token.start(), f"{_CALL} "
        elif token[0] == "{":
            depth += 1
        elif token[0] == "}" and not (depth := depth - 1):
            yield token.start(), _CALL
            return


def _tokens(text: str) -> Iterator[re.Match[str]]:
    """The words and braces outside comments. Block comments nest."""
    depth, offset = 0, 0
    while token := (_IN_COMMENT if depth else _TOKEN).search(text, offset):
        offset = token.end()
        if token[0] in ("/*", "*/"):
            depth += 1 if token[0] == "/*" else -1
        elif not token[0].startswith("//"):
            yield token
