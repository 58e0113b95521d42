"""The types of one compiled model's methods and state, which models/model.d.ts builds on."""

import json
from collections.abc import Iterable, Sequence

from shaderloom.codegen.emit.compiled import Port, Signature
from shaderloom.codegen.emit.spelling import indent, plain

#: The typed array that a page holds each dtype in. That of bf16 has its bits.
_ARRAYS = {
    "f32": "Float32Array",
    "f16": "Float16Array",
    "bf16": "Uint16Array",
    "i32": "Int32Array",
    "u32": "Uint32Array",
    "i8": "Int8Array",
    "u8": "Uint8Array",
    "bool": "Uint8Array",
}


def arrays_module() -> str:
    return f"export const ARRAYS = {json.dumps(_ARRAYS)};\n"


def declarations(methods: Sequence[Signature]) -> str:
    states = {port.name: port for method in methods for port in method.states}
    state_fields = (
        _field(port, _block([f"input: {_input(port)};", f"output: {_output(port)};"]))
        for port in states.values()
    )
    only = json.dumps(methods[0].name) if len(methods) == 1 else "never"
    return (
        f"export interface Methods {_block(map(_method, methods))}\n\n"
        f"export interface States {_block(state_fields)}\n\n"
        f"/** The method that a call need not name. */\ntype Only = {only};\n"
    )


def _method(method: Signature) -> str:
    inputs = [_field(port, _input(port)) for port in method.inputs]
    inputs += [_field(port, "number") for port in method.scalars]
    outputs = [_field(port, _output(port)) for port in method.outputs]
    fields = [f"inputs: {_block(inputs)};", f"outputs: {_block(outputs)};"]
    return f"{json.dumps(method.name)}: {_block(fields)};"


def _block(fields: Iterable[str]) -> str:
    lines = indent(fields)
    return f"{{\n{lines}}}" if lines else "{}"


def _field(port: Port, kind: str) -> str:
    dims = ", ".join("?" if dim is None else str(dim) for dim in port.shape or ())
    summary = port.dtype if port.shape is None else f"{port.dtype} [{dims}]"
    return f"/** {plain(summary)} */\n{json.dumps(port.name)}: {kind};"


def _input(port: Port) -> str:
    fixed = port.shape is not None and all(isinstance(dim, int) for dim in port.shape)
    data = _ARRAYS[port.dtype]
    if port.dtype != "bf16":
        data = f"{data} | readonly number[]" if data.startswith("Float") else "Integers"
    return f"{'FixedInput' if fixed else 'Input'}<{data}>"


def _output(port: Port) -> str:
    return f"Output<{_ARRAYS[port.dtype]}<ArrayBuffer>, {json.dumps(port.dtype)}>"
