"""The model as the typed, documented functions of a generated package."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from shaderloom.codegen import model
from shaderloom.runtime.formats import DTYPES

from .registry import IMPORT, banner
from .spelling import literal, tuple_of

_TYPES = {"f32": "float", "i32": "int", "u32": "int", "bool": "bool"}
_VARIANT = "A variant to force: its name, its key, or a pattern with `*`. The best by default."
_OUT = "A tensor of the result's shape and dtype to write it into. It may be one of the inputs."
_OUTS = "For each result, a tensor of its shape and dtype to write it into, or None."


def package_module() -> str:
    return (
        f'{banner()}"""A library of compute kernels. Call them through `ops`."""\n\n'
        "from . import ops\nfrom .registry import LIBRARY\n\n"
        '__all__ = ["LIBRARY", "ops"]\n'
    )


def ops_module(ops: Sequence[model.OpInfo]) -> str:
    functions = [_function(op) for op in ops]
    signatures = "".join(function.partition('"""')[0] for function in functions)
    standard = [
        f"from {module} import {name}\n"
        for module, name in (("collections.abc", "Sequence"), ("typing", "Literal"))
        if f"{name}[" in signatures
    ]
    names = "".join(f"    {op.name!r},\n" for op in ops)
    parts = [
        f'{banner()}"""Each op runs at once on tensors, or joins a graph on its values."""\n',
        "".join(standard),
        f"{IMPORT.replace(' as r', ' as _r')}\n" if ops else "",
        "from .registry import LIBRARY as _LIBRARY\n" if ops else "",
        f"__all__ = [\n{names}]\n" if ops else "",
        *(f"\n{function}" for function in functions),
    ]
    return "\n".join(part for part in parts if part)


def _function(op: model.OpInfo) -> str:
    parameters = [f"{i.name}: {_input_type(i)}" for i in op.inputs if not i.optional]
    parameters += [f"{a.name}: {_attr_type(a)}" for a in op.attrs if a.default is None]
    parameters += [f"{i.name}: _r.T | None = None" for i in op.inputs if i.optional]
    keywords = [
        f"{attr.name}: {_attr_type(attr)} = {literal(attr.default)}"
        for attr in op.attrs
        if attr.default is not None
    ]
    if op.view is None:
        keywords.append("variant: str | int | None = None")
    if len(op.outputs) == 1:
        keywords.append(f"{_out(op)}: _r.T | None = None")
    elif op.outputs:
        keywords.append(f"{_out(op)}: Sequence[_r.T | None] | None = None")
    if keywords:
        parameters += ["*", *keywords]

    inputs, attrs = tuple_of(i.name for i in op.inputs), tuple_of(a.name for a in op.attrs)
    arguments = ["_LIBRARY", repr(op.name), inputs, attrs, "None" if op.view else "variant"]
    if op.outputs:
        arguments.append(_out(op))
    call = f"_r.call({', '.join(arguments)})"
    if len(op.outputs) == 1:
        returns, body = "_r.T", [f"return {call}[0]"]
    elif op.outputs:
        returns = f"tuple[{', '.join(['_r.T'] * len(op.outputs))}]"
        picks = ", ".join(f"_outputs[{index}]" for index in range(len(op.outputs)))
        body = [f"_outputs = {call}", f"return {picks}"]
    else:
        returns, body = "None", [call]
    doc = "\n".join(_docstring(op))
    lines = [f"def {op.name}(", *(f"    {p}," for p in parameters), f") -> {returns}:"]
    return "\n".join([*lines, textwrap.indent("\n".join([f'"""{doc}\n"""', *body]), "    ")]) + "\n"


def _out(op: model.OpInfo) -> str:
    """The keyword for the tensors to write into. No name in a spec ends in an underscore."""
    taken = [*(operand.name for operand in op.inputs), *(attr.name for attr in op.attrs)]
    return "out_" if "out" in taken else "out"


def _input_type(operand: model.InputInfo) -> str:
    if operand.variadic:
        return "Sequence[_r.T]"
    return "_r.T | float" if operand.broadcast and operand.pattern == "..." else "_r.T"


def _attr_type(attr: model.AttrInfo) -> str:
    if attr.values:
        return f"Literal[{', '.join(map(repr, attr.values))}]"
    kind = _TYPES[attr.type]
    return f"{kind} | Sequence[{kind}]" if attr.length or attr.max_length else kind


def _escape(text: str) -> str:
    """An author's words as the inside of a docstring, whatever they hold."""
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        _escape(text), 92, initial_indent=first, subsequent_indent=rest, break_long_words=False
    ) or [""]


def _docstring(op: model.OpInfo) -> Iterator[str]:
    # A line is joined to the one before, unless either is blank or it is indented or a list's item.
    for paragraph in re.sub(r"(?<=\S)\n(?![\s*-])", " ", op.doc or f"Run `{op.name}`.").split("\n"):
        yield from _wrapped(paragraph)
    arguments = {operand.name: _describe(operand) for operand in op.inputs}
    arguments |= {attr.name: attr.doc for attr in op.attrs if attr.doc}
    if op.view is None:
        arguments["variant"] = _VARIANT
    if op.outputs:
        arguments[_out(op)] = _OUT if len(op.outputs) == 1 else _OUTS
    results = {output.name: _describe(output) for output in op.outputs}
    for title, entries in (("Args", arguments), ("Returns", results)):
        if entries:
            yield from ("", f"{title}:")
        for name, text in entries.items():
            yield from _wrapped(f"{name}: {' '.join(text.split())}", " " * 4, " " * 8)


def _describe(operand: model.InputInfo | model.OutputInfo) -> str:
    facts = [f"Shape [{operand.pattern}]"]
    if operand.dtype in DTYPES:
        facts.append(operand.dtype)
    if isinstance(operand, model.InputInfo) and operand.broadcast:
        facts.append("broadcast")
    if isinstance(operand, model.InputInfo) and operand.update:
        facts.append("updated in place")
    return f"{', '.join(facts)}. {operand.doc}"
