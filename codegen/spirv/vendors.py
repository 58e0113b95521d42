"""Vendors' instructions that are only a quicker way to do something, as what every device has."""

from .builder import Builder
from .grammar import Opcode
from .module import Module

#: The capability and the name of each extension.
_MIXED_DOT = 6912, "SPV_VALVE_mixed_float_dot_product"
_DECODE_VECTOR = 5447, "SPV_NV_cooperative_matrix_decode_vector"
_DOT_2_MIXED = 6916  # two pairs of f16, whose dot product is added to an f32
_VECTOR_FUNCTION = 4  # among the operands that address a tensor; its id is the last word
_MEMORY_WORDS = (2, 8, 16)  # the memory operands that are followed by a word


def lower(code: bytes) -> bytes:
    """The same bytes, if the shader has none."""
    module = Module(code)
    declared = {args[0] for _, args in module.each(Opcode.CAPABILITY)}
    found = [extension for extension in (_MIXED_DOT, _DECODE_VECTOR) if extension[0] in declared]
    if not found:
        return code
    builder = Builder(module)
    for capability, name in found:
        builder.drop_extension(capability, name)
    for op, args in builder.original:
        if op == _DOT_2_MIXED:
            kind, result, *pairs, addend = args
            wide = builder.type(Opcode.VECTOR, kind, 2)
            widened = [builder.emit(Opcode.FLOAT_CONVERT, wide, pair) for pair in pairs]
            dot = builder.emit(Opcode.DOT, kind, *widened)
            builder.code.append((Opcode.FLOAT_ADD, (kind, result, dot, addend)))
        elif op == Opcode.TENSOR_LOAD:
            builder.code.append((op, _without_vector_function(args)))
        else:
            builder.code.append((op, args))
    return builder.finish()


def _without_vector_function(args: tuple[int, ...]) -> tuple[int, ...]:
    """Such a load also has a function that decodes one element at a time."""
    at = 6 + sum(bool(args[5] & bit) for bit in _MEMORY_WORDS)
    if not args[at] & _VECTOR_FUNCTION:
        return args
    return (*args[:at], args[at] & ~_VECTOR_FUNCTION, *args[at + 1 : -1])
