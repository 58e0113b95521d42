"""SPIR-V to WGSL, by way of what naga reads: fixed constants, and WebGPU's kinds of access."""

import struct
from collections.abc import Iterable, Iterator, Mapping

from shaderloom.codegen.shader.raw import spirv_interface, wgsl_interface
from shaderloom.codegen.spirv.grammar import LOCAL_SIZE, Decoration, Opcode
from shaderloom.codegen.spirv.module import Bits, Instruction, Module, encode
from shaderloom.codegen.wgsl import Editor, WgslError

from . import naga
from .errors import CompileError

_DEFAULTS = {"f32": "0.0", "bool": "false"}
_PREAMBLE = (Opcode.FUNCTION, Opcode.PARAMETER, Opcode.LABEL, Opcode.VARIABLE)


def bits(value: float, kind: str) -> int:
    if kind == "f32":
        return int(struct.unpack("<I", struct.pack("<f", value))[0])
    return int(value) & 0xFFFFFFFF


def to_wgsl(module: Module, given: Bits, declare: Mapping[int, str]) -> str:
    """Translate, with each constant fixed unless `given` holds None for it.

    The WGSL has an override for each id and type in `declare`, so that both backends take the
    same constants.
    """
    code = encode(module.header, _lowered(_frozen(module, module.evaluate(given))))
    editor = Editor(naga.spirv_to_wgsl(code))
    kept = _read_by_calls(editor)
    for number, kind in declare.items():
        if number not in kept:
            default = _DEFAULTS.get(kind, "0")
            editor.declare(f"@id({number}) override folded_{number}: {kind} = {default};")
    _check(module, wgsl := editor.result())
    return wgsl


def _read_by_calls(editor: Editor) -> set[int]:
    """Leave expressions of overrides to the driver. Returns the ids of the overrides.

    wgpu would fold them as it builds a pipeline, and fail on a `bitcast`, or on a division by zero
    in a branch that is not taken.
    """
    functions, numbers = editor.next(0, "fn"), set()
    for start in editor.find("@", "id", "("):
        number, _, _, name, _, kind = editor.original[start + 3 : start + 9]
        numbers.add(int(number))
        editor.declare(f"fn override_{number}() -> {kind} {{ return {name}; }}")
        for at in editor.find(name):
            if at > functions and editor.original[at - 1] != ".":
                editor.tokens[at] = f"override_{number}()"
    return numbers


def _check(module: Module, wgsl: str) -> None:
    """naga drops strides and offsets, so its block may not be the shader's."""
    try:
        members = wgsl_interface.block_members(wgsl)
    except WgslError:
        members = ()
    if [m.offsets for m in members] != [m.offsets for m in spirv_interface.read(module).members]:
        raise CompileError(
            0,
            "WGSL cannot lay out the block of params as GLSL does; make it of scalars, vectors "
            "and arrays of four-vectors, with no inner struct or explicit offset",
        )
    for error in naga.validate({"": wgsl}).values():
        raise CompileError(0, f"naga's WGSL for this shader is not valid: {error.message}")


def _frozen(module: Module, values: Mapping[int, int]) -> Iterator[Instruction]:
    buffers = dict(module.buffers())
    access = (Decoration.NON_WRITABLE, Decoration.NON_READABLE)
    for op, args in module.instructions:
        if op == Opcode.DECORATE and args[0] in buffers:
            # WGSL has no write-only buffer, and must not claim to write one that it only reads.
            if args[1] == Decoration.BINDING and args[0] not in module.written:
                yield op, (args[0], Decoration.NON_WRITABLE)
            if args[1] not in access:
                yield op, args
        elif op == Opcode.MEMBER_DECORATE:
            if args[2] not in access:
                yield op, args
        elif op == Opcode.DECORATE and args[1] == Decoration.SPEC_ID and args[0] in values:
            continue
        elif op == Opcode.EXECUTION_MODE and args[1] == LOCAL_SIZE and module.sides():
            yield op, (*args[:2], *(values[side] for side in module.sides()))
        elif op == Opcode.SPEC_COMPOSITE:
            yield Opcode.COMPOSITE, args
        elif Opcode.SPEC_TRUE <= op <= Opcode.SPEC_OP and args[1] in values:
            if module.types[args[0]][0] == Opcode.BOOL:
                yield Opcode.TRUE if values[args[1]] else Opcode.FALSE, args[:2]
            else:
                yield Opcode.CONSTANT, (*args[:2], values[args[1]])
        else:
            yield op, args


def _lowered(instructions: Iterable[Instruction]) -> Iterator[Instruction]:
    """naga reads no expression of overrides, so each function starts by computing them.

    They keep their ids in every function. A driver would refuse that; naga takes the latest.
    """
    overrides: set[int] = set()
    computed: dict[int, Instruction] = {}
    starting = False
    for op, args in instructions:
        if op == Opcode.SPEC_OP:
            computed[args[1]] = args[2], (*args[:2], *args[3:])
            continue
        if op == Opcode.COMPOSITE and (overrides | computed.keys()) & {*args[2:]}:
            computed[args[1]] = Opcode.CONSTRUCT, args
            continue
        if op == Opcode.SPEC_CONSTANT or op in (Opcode.SPEC_TRUE, Opcode.SPEC_FALSE):
            overrides.add(args[1])
        elif op == Opcode.ARRAY and (args[2] in overrides or args[2] in computed):
            raise CompileError(
                0,
                "naga cannot size an array by a specialization constant that changes from call "
                "to call; make it an axis",
            )
        elif starting and op not in _PREAMBLE:
            yield from computed.values()
        starting = op == Opcode.FUNCTION or (starting and op in _PREAMBLE)
        yield op, args
