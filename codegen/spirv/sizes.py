"""A module's workgroup memory, in terms of its specialization constants."""

from collections.abc import Mapping
from itertools import accumulate

from shaderloom.codegen import workgroup_memory as memory
from shaderloom.codegen.expressions import MAX_LENGTH
from shaderloom.codegen.workgroup_memory import Size, WorkgroupMemory

from .grammar import Decoration, Opcode, StorageClass
from .module import Module

#: A constant's operations in the language of specs, by opcode. A bool is 0 or 1, and the numbers
#: that a size is worked out from are taken not to be negative.
_FORMS = {
    126: "-{0}",
    128: "{0} + {1}",
    130: "{0} - {1}",
    132: "{0} * {1}",
    **dict.fromkeys((134, 135), "{0} // max({1}, 1)"),
    **dict.fromkeys((137, 138, 139), "{0} % max({1}, 1)"),
    **dict.fromkeys((164, 170), "int({0} == {1})"),
    **dict.fromkeys((165, 171), "int({0} != {1})"),
    **dict.fromkeys((166, 197), "{0} | {1}"),
    **dict.fromkeys((167, 199), "{0} & {1}"),
    168: "1 - {0}",
    169: "{1} if {0} != 0 else {2}",
    **{
        172 + 2 * index + signed: f"int({{0}} {compare} {{1}})"
        for index, compare in enumerate((">", ">=", "<", "<="))
        for signed in (0, 1)
    },
    **dict.fromkeys((194, 195), "{0} >> {1}"),
    196: "{0} << {1}",
    198: "{0} ^ {1}",
    200: "~{0}",
}
#: These keep a size within the limits of an expression. A deeper or longer one keeps its default.
_MOST_BRACKETS, _LONGEST = 16, MAX_LENGTH - 100


def workgroup_memory(module: Module) -> WorkgroupMemory:
    kinds = [kind for _, _, kind in module.variables(StorageClass.WORKGROUP)]
    arrays = [args[1] for op, args in module.types.values() if op == Opcode.ARRAY]
    lengths = _constants(module) if arrays else {}
    sizes = ((kind, _size(module, kind, lengths)) for kind in kinds)
    variables = [size if _fits(size) else _size(module, kind, {}) for kind, size in sizes]
    return WorkgroupMemory.of(variables, (lengths.get(each, 1) for each in arrays))


def _size(module: Module, kind: int, lengths: Mapping[int, Size]) -> Size:
    op, args = module.types[kind]
    if op in (Opcode.VECTOR, Opcode.MATRIX):
        count = args[1] + (op == Opcode.VECTOR and args[1] == 3)
        return memory.array(count, _size(module, args[0], lengths))
    if op == Opcode.ARRAY:
        length = lengths.get(args[1], module.values.get(args[1], 1))
        return memory.array(length, _size(module, args[0], lengths))
    if op == Opcode.STRUCT:
        return memory.struct([_size(module, member, lengths) for member in args])
    return args[0] // 8 if args else 4


def _constants(module: Module) -> dict[int, Size]:
    """Every scalar constant that can be known, by its result id."""
    found: dict[int, Size] = {}
    composites: dict[int, list[int]] = {}
    for op, (kind, result, *rest) in module.each(*range(Opcode.TRUE, Opcode.SPEC_OP + 1)):
        if op in (Opcode.COMPOSITE, Opcode.SPEC_COMPOSITE):
            composites[result] = rest
        if (value := module.values.get(result)) is None:
            continue
        if module.scalars(kind) == {"i32"}:
            value -= value >> 31 << 32
        size: Size = value
        if (number := module.decorations[result].get(Decoration.SPEC_ID)) is not None:
            size = memory.constant(number, value)
            size = size if op == Opcode.SPEC_CONSTANT else f"int({size} != 0)"
        elif op == Opcode.SPEC_OP and rest[0] == Opcode.EXTRACT:
            size = found[composites[rest[1]][rest[2]]]
        elif op == Opcode.SPEC_OP and any(isinstance(found[each], str) for each in rest[1:]):
            size = f"({_FORMS[rest[0]].format(*(found[each] for each in rest[1:]))})"
        found[result] = size if _fits(size) else value
    return found


def _fits(size: Size) -> bool:
    if isinstance(size, int):
        return True
    depths = accumulate((character == "(") - (character == ")") for character in size)
    return len(size) <= _LONGEST and max(depths) <= _MOST_BRACKETS
