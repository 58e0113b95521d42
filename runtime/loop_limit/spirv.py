"""Adding the probe to SPIR-V. It is the function that wgsl.py spells out."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum

#: An opcode, and then its operands.
Instruction = tuple[int, ...]
#: Instructions in which text is the name of an id.
_Listing = list[tuple[int | str, ...]]


class Op(IntEnum):
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    Constant = 43
    Function = 54
    FunctionEnd = 56
    FunctionCall = 57
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    Decorate = 71
    MemberDecorate = 72
    IAdd = 128
    INotEqual = 171
    ULessThan = 176
    Phi = 245
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Return = 253


_MAGIC, _VERSION_1_3, _VERSION_1_4 = 0x07230203, 0x10300, 0x10400
_BLOCK, _BINDING, _DESCRIPTOR_SET, _OFFSET = 2, 33, 34, 35
_STORAGE_BUFFER = 12
_MAIN = struct.unpack("=2I", b"main\0\0\0\0")


def _assemble(version: int, bound: int, instructions: Iterable[Instruction]) -> bytes:
    words = [_MAGIC, version, 0, bound, 0]
    for opcode, *operands in instructions:
        words += [(len(operands) + 1) << 16 | opcode, *operands]
    return struct.pack(f"={len(words)}I", *words)


EMPTY = _assemble(
    _VERSION_1_3,
    5,
    [
        (Op.Capability, 1),  # Shader
        (Op.MemoryModel, 0, 1),  # Logical GLSL450
        (Op.EntryPoint, 5, 1, *_MAIN),  # GLCompute
        (Op.ExecutionMode, 1, 17, 1, 1, 1),  # LocalSize
        (Op.TypeVoid, 2),
        (Op.TypeFunction, 3, 2),
        (Op.Function, 2, 1, 0, 3),
        (Op.Label, 4),
        (Op.Return,),
        (Op.FunctionEnd,),
    ],
)


def has_loop(code: bytes) -> bool:
    return any(instruction[0] == Op.LoopMerge for instruction in _instructions(code))


def add_probe(code: bytes, binding: int, turns: int) -> bytes:
    """Call the probe before each return of `main`."""
    _, version, _, bound = struct.unpack_from("=4I", code)
    old, fresh = _instructions(code), itertools.count(bound)
    ids: dict[str, int] = defaultdict(lambda: next(fresh))  # a name gets an id when first used
    entry = next(each for each in old if each[0] == Op.EntryPoint and each[3:5] == _MAIN)
    main = next(each for each in old if each[0] == Op.Function and each[2] == entry[2])
    ids["void"], ids["signature"] = main[1], main[4]
    types = _scalar_types(old, ids)
    decorations, declarations, function = _probe(ids, binding, turns)
    declarations = [*types, *declarations]

    new: list[Instruction] = []
    in_main = False
    for instruction in old:
        opcode = instruction[0]
        if Op.TypeVoid <= opcode <= Op.TypeFunction:  # the first type ends the decorations
            new, decorations = new + decorations, []
        elif opcode == Op.Function:
            new, declarations = new + declarations, []
            in_main = instruction is main
        elif opcode == Op.Return and in_main:
            new.append((Op.FunctionCall, ids["void"], next(fresh), ids["probe"]))
        # From version 1.4, an entry point lists its buffers.
        lists_flags = instruction is entry and version >= _VERSION_1_4
        new.append((*instruction, ids["flags"]) if lists_flags else instruction)
    return _assemble(version, next(fresh), new + function)


def _instructions(code: bytes) -> list[Instruction]:
    words = struct.unpack_from(f"={len(code) // 4}I", code)
    found, start = [], 5
    while start < len(words):
        end = start + max(words[start] >> 16, 1)
        found.append((words[start] & 0xFFFF, *words[start + 1 : end]))
        start = end
    return found


def _scalar_types(module: Sequence[Instruction], ids: dict[str, int]) -> list[Instruction]:
    """A scalar type may be declared only once: name those that exist, and declare the rest."""
    missing = []
    for name, opcode, operands in (("bool", Op.TypeBool, ()), ("uint", Op.TypeInt, (32, 0))):
        if known := [each[1] for each in module if each[0] == opcode and each[2:] == operands]:
            ids[name] = known[0]
        else:
            missing.append((opcode, ids[name], *operands))
    return missing


def _probe(ids: dict[str, int], binding: int, turns: int) -> list[list[Instruction]]:
    """Its decorations, declarations and function."""
    decorations: _Listing = [
        (Op.Decorate, "Flags", _BLOCK),
        (Op.MemberDecorate, "Flags", 0, _OFFSET, 0),
        (Op.MemberDecorate, "Flags", 1, _OFFSET, 4),
        (Op.Decorate, "flags", _DESCRIPTOR_SET, 0),
        (Op.Decorate, "flags", _BINDING, binding),
    ]
    declarations: _Listing = [
        (Op.TypeStruct, "Flags", "uint", "uint"),
        (Op.TypePointer, "Flags*", _STORAGE_BUFFER, "Flags"),
        (Op.TypePointer, "uint*", _STORAGE_BUFFER, "uint"),
        (Op.Variable, "Flags*", "flags", _STORAGE_BUFFER),
        (Op.Constant, "uint", "0u", 0),
        (Op.Constant, "uint", "1u", 1),
        (Op.Constant, "uint", "count", turns),
    ]
    function: _Listing = [
        (Op.Function, "void", "probe", 0, "signature"),
        (Op.Label, "start"),
        (Op.AccessChain, "uint*", "&zero", "flags", "1u"),
        (Op.Load, "uint", "zero", "&zero"),
        (Op.IAdd, "uint", "wanted", "zero", "count"),
        (Op.Branch, "loop"),
        (Op.Label, "loop"),
        (Op.Phi, "uint", "before", "0u", "start", "turns", "loop"),
        (Op.IAdd, "uint", "turns", "before", "1u"),
        (Op.ULessThan, "bool", "again", "turns", "wanted"),
        (Op.LoopMerge, "after", "loop", 0),
        (Op.BranchConditional, "again", "loop", "after"),
        (Op.Label, "after"),
        (Op.INotEqual, "bool", "short", "turns", "wanted"),
        (Op.SelectionMerge, "end", 0),
        (Op.BranchConditional, "short", "report", "end"),
        (Op.Label, "report"),
        (Op.AccessChain, "uint*", "&cut_short", "flags", "0u"),
        (Op.Store, "&cut_short", "1u"),
        (Op.Branch, "end"),
        (Op.Label, "end"),
        (Op.Return,),
        (Op.FunctionEnd,),
    ]

    def numbered(words: Sequence[int | str]) -> Instruction:
        return tuple(ids[word] if isinstance(word, str) else word for word in words)

    sections = (decorations, declarations, function)
    return [[numbered(words) for words in section] for section in sections]
