"""SPIR-V to WGSL, by way of what naga reads: fixed constants, and WebGPU's kinds of access."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping

from shaderloom.codegen.compilers import naga
from shaderloom.codegen.compilers.errors import CompileError
from shaderloom.codegen.wgsl import WgslError

from . import wgsl as reader
from .spirv import Bits, Instruction, Mark, Module, Op

_DEFAULTS = {"f32": "0.0", "bool": "false"}
_LOCAL_SIZE = 17
_FUNCTION, _PARAMETER, _CONSTRUCT, _LABEL = 54, 55, 80, 248
_PREAMBLE = (_FUNCTION, _PARAMETER, _LABEL, Op.VARIABLE)


def bits(value: float, kind: str) -> int:
    if kind == "f32":
        return int(struct.unpack("<I", struct.pack("<f", value))[0])
    return int(value) & 0xFFFFFFFF


def to_wgsl(module: Module, given: Bits, declare: Mapping[int, str]) -> str:
    """Translate, with each constant fixed unless `given` holds None for it.

    The WGSL has an override for each id and type in `declare`, so that both backends take the
    same constants.
    """
    words = list(module.header)
    for op, args in _lowered(_frozen(module, module.evaluate(given))):
        words += [len(args) + 1 << 16 | op, *args]
    wgsl = _read_by_calls(naga.spirv_to_wgsl(struct.pack(f"<{len(words)}I", *words)))
    _check(module, wgsl)
    kept = set(map(int, re.findall(r"@id\((\d+)\)", wgsl)))
    return wgsl + "".join(
        f"@id({number}) override folded_{number}: {kind} = {_DEFAULTS.get(kind, '0')};\n"
        for number, kind in declare.items()
        if number not in kept
    )


def _read_by_calls(wgsl: str) -> str:
    """Leave expressions of overrides to the driver.

    wgpu would fold them as it builds a pipeline, and fail on a `bitcast`, or on a division by zero
    in a branch that is not taken.
    """
    head, keyword, functions = wgsl.partition("\nfn ")
    for number, name, kind in re.findall(r"@id\((\d+)\) override (\w+): (\w+)", head):
        functions = re.sub(rf"(?<![\w.]){name}\b", f"override_{number}()", functions)
        head += f"\nfn override_{number}() -> {kind} {{ return {name}; }}\n"
    return head + keyword + functions


def _check(module: Module, wgsl: str) -> None:
    """naga drops strides and offsets, so its block may not be the shader's."""
    block = "".join(re.findall(r"^struct [^}]*}|^@group[^;]*<uniform>[^;]*;", wgsl, re.M))
    try:
        members = reader.read(f"{block} @compute fn main() {{}}").members
    except WgslError:
        members = ()
    if [m.offsets for m in members] != [m.offsets for m in module.interface().members]:
        raise CompileError(
            0,
            "WGSL cannot lay out the block of params as GLSL does; make it of scalars, vectors "
            "and arrays of four-vectors, with no inner struct or explicit offset",
        )
    for error in naga.validate({"": wgsl}).values():
        raise CompileError(0, f"naga's WGSL for this shader is not valid: {error.message}")


def _frozen(module: Module, values: Mapping[int, int]) -> Iterator[Instruction]:
    buffers = dict(module.buffers())
    access = (Mark.NON_WRITABLE, Mark.NON_READABLE)
    for op, args in module.instructions:
        if op == Op.DECORATE and args[0] in buffers:
            # WGSL has no write-only buffer, and must not claim to write one that it only reads.
            if args[1] == Mark.BINDING and args[0] not in module.written:
                yield op, (args[0], Mark.NON_WRITABLE)
            if args[1] not in access:
                yield op, args
        elif op == Op.MEMBER_DECORATE:
            if args[2] not in access:
                yield op, args
        elif op == Op.DECORATE and args[1] == Mark.SPEC_ID and args[0] in values:
            continue
        elif op == Op.EXECUTION_MODE and args[1] == _LOCAL_SIZE and module.sides():
            yield op, (*args[:2], *(values[side] for side in module.sides()))
        elif op == Op.SPEC_COMPOSITE:
            yield Op.COMPOSITE, args
        elif Op.SPEC_TRUE <= op <= Op.SPEC_OP and args[1] in values:
            if module.types[args[0]][0] == Op.BOOL:
                yield Op.TRUE if values[args[1]] else Op.FALSE, args[:2]
            else:
                yield Op.CONSTANT, (*args[:2], values[args[1]])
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
        if op == Op.SPEC_OP:
            computed[args[1]] = args[2], (*args[:2], *args[3:])
            continue
        if op == Op.COMPOSITE and (overrides | computed.keys()) & {*args[2:]}:
            computed[args[1]] = _CONSTRUCT, args
            continue
        if op == Op.SPEC_CONSTANT or op in (Op.SPEC_TRUE, Op.SPEC_FALSE):
            overrides.add(args[1])
        elif op == Op.ARRAY and (args[2] in overrides or args[2] in computed):
            raise CompileError(
                0,
                "naga cannot size an array by a specialization constant that changes from call "
                "to call; make it an axis",
            )
        elif starting and op not in _PREAMBLE:
            yield from computed.values()
        starting = op == _FUNCTION or (starting and op in _PREAMBLE)
        yield op, args
