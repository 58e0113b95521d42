"""Taking the interpreter of programs out of the way, for a call that has no program.

Its constants would fold it away, but some drivers first copy it into every call, which can take
longer than compiling the rest of the shader. templates/common/program.wgsl.j2 has the function,
which is left with no caller.
"""

from array import array

_NAME = b"run_program("
_HEADER_WORDS = 5
_OP_NAME, _OP_FUNCTION_CALL, _OP_COPY_OBJECT = 5, 57, 83


def bypassed_wgsl(code: bytes) -> bytes:
    """A function that gives its first argument takes the name. Lines keep their numbers."""
    before, found, after = code.partition(b"fn " + _NAME + b"own")
    if not found:
        return code
    head = found + after.partition(b"{")[0]
    return before + head + b"{ return own; } fn unused_program(own" + after


def bypassed_spirv(code: bytes) -> bytes:
    """Each call becomes a copy of its first argument."""
    if _NAME not in code:
        return code
    words, function, at = array("I", code), None, _HEADER_WORDS
    while at < len(words) and (count := words[at] >> 16):
        opcode = words[at] & 0xFFFF
        if opcode == _OP_NAME and code.startswith(_NAME, 4 * (at + 2)):
            function = words[at + 1]
        elif opcode == _OP_FUNCTION_CALL and words[at + 3] == function:
            kind, result, _, first = words[at + 1 : at + 5]
            words[at : at + count] = array("I", (4 << 16 | _OP_COPY_OBJECT, kind, result, first))
            count = 4
        at += count
    return words.tobytes()
