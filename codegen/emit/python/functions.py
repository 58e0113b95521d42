"""Specs to the typed, documented functions of a generated package."""

import textwrap
from collections.abc import Iterator, Sequence

from shaderloom.codegen.spec import schema

from .registry import IMPORT, banner, default_of, literal

_TYPES = {"f32": "float", "i32": "int", "u32": "int", "bool": "bool"}
_VARIANT = "A variant to force: its name, its key, or a pattern with `*`. The best by default."


def package_module() -> str:
    return (
        f'{banner("")}"""A library of compute kernels. Call them through `ops`."""\n\n'
        "from . import ops\nfrom .registry import LIBRARY\n\n"
        '__all__ = ["LIBRARY", "ops"]\n'
    )


def ops_module(ops: Sequence[schema.Op]) -> str:
    functions = [_function(op) for op in ops]
    signatures = "".join(function.partition('"""')[0] for function in functions)
    standard = [
        f"from {module} import {name}\n"
        for module, name in (("collections.abc", "Sequence"), ("typing", "Literal"))
        if f"{name}[" in signatures
    ]
    names = "".join(f"    {op.op!r},\n" for op in ops)
    parts = [
        f'{banner("")}"""Each op runs at once on tensors, or joins a graph on its values."""\n',
        "".join(standard),
        f"{IMPORT.replace(' as r', ' as _r')}\n" * bool(ops),
        "from .registry import LIBRARY as _LIBRARY\n" * bool(ops),
        f"__all__ = [\n{names}]\n" if ops else "",
        *(f"\n{function}" for function in functions),
    ]
    return "\n".join(part for part in parts if part)


def _function(op: schema.Op) -> str:
    operands = {name: _input_type(model) for name, model in op.inputs.items()}
    parameters = [f"{n}: {operands[n]}" for n, model in op.inputs.items() if not model.optional]
    parameters += [f"{n}: {_attr_type(a)}" for n, a in op.attrs.items() if a.default is None]
    parameters += [f"{n}: _r.T | None = None" for n, model in op.inputs.items() if model.optional]
    keywords = [
        f"{name}: {_attr_type(attr)} = {literal(default_of(attr))}"
        for name, attr in op.attrs.items()
        if attr.default is not None
    ]
    keywords += ["variant: str | int | None = None"] * (op.view is None)
    parameters += ["*", *keywords] if keywords else []

    inputs, attrs = (f"({', '.join(ns)}{',' * (len(ns) == 1)})" for ns in (op.inputs, op.attrs))
    call = f"_r.call(_LIBRARY, {op.op!r}, {inputs}, {attrs}, {'None' if op.view else 'variant'})"
    if len(op.outputs) == 1:
        returns, body = "_r.T", [f"return {call}[0]"]
    elif op.outputs:
        returns = f"tuple[{', '.join(['_r.T'] * len(op.outputs))}]"
        picks = ", ".join(f"_outputs[{index}]" for index in range(len(op.outputs)))
        body = [f"_outputs = {call}", f"return {picks}"]
    else:
        returns, body = "None", [call]
    doc = "\n".join(_docstring(op))
    lines = [f"def {op.op}(", *(f"    {p}," for p in parameters), f") -> {returns}:"]
    return "\n".join([*lines, textwrap.indent("\n".join([f'"""{doc}\n"""', *body]), "    ")]) + "\n"


def _input_type(model: schema.Input) -> str:
    if model.variadic:
        return "Sequence[_r.T]"
    return "_r.T | float" if model.broadcast and model.shape == ["..."] else "_r.T"


def _attr_type(attr: schema.Attr) -> str:
    if attr.values:
        return f"Literal[{', '.join(map(repr, attr.values))}]"
    kind = _TYPES[attr.type]
    return f"{kind} | Sequence[{kind}]" if attr.capacity else kind


def _escape(text: str) -> str:
    """An author's words as the inside of a docstring, whatever they hold."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        _escape(text), 92, initial_indent=first, subsequent_indent=rest, break_long_words=False
    ) or [""]


def _docstring(op: schema.Op) -> Iterator[str]:
    for line in (op.doc.strip() or f"Run `{op.op}`.").split("\n"):
        yield from _wrapped(line)
    arguments = {name: _describe(model) for name, model in op.inputs.items()}
    arguments |= {
        name: attr.doc or f"A value of type {attr.type}." for name, attr in op.attrs.items()
    }
    arguments |= {} if op.view else {"variant": _VARIANT}
    results = {name: _describe(model) for name, model in op.outputs.items()}
    for title, entries in (("Args", arguments), ("Returns", results)):
        yield from ("", f"{title}:") if entries else ()
        for name, text in entries.items():
            yield from _wrapped(f"{name}: {' '.join(text.split())}", " " * 4, " " * 8)


def _describe(model: schema.Output) -> str:
    facts = [f"Shape [{', '.join(model.shape)}]", *[model.dtype] * (model.dtype in schema.DTYPES)]
    if isinstance(model, schema.Input):
        facts += ["broadcast"] * model.broadcast + ["updated in place"] * model.update
    return f"{', '.join(facts)}. {model.doc}"
