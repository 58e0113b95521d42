"""Formulas as WGSL functions, and the opcodes by which a program names them.

Each op that runs programs numbers the formulas for itself, and its registry holds that numbering.
A program computes every float as f32, so the formulas for different dtypes mostly come out the
same, and share an opcode.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jinja2

from shaderloom.codegen import model
from shaderloom.codegen.errors import BuildError, Place, fail, suggest
from shaderloom.codegen.spec import programs, signatures
from shaderloom.codegen.spec.formats import facts
from shaderloom.codegen.spec.specs import Formulas, Spec
from shaderloom.codegen.wgsl import Editor
from shaderloom.runtime.formats import DTYPES

from . import params
from .sandbox import Sandbox

MAX_OPCODES = 255


class Function(NamedTuple):
    """A WGSL function with no name."""

    parameters: tuple[tuple[str, str], ...]  # a name and a type
    result: str
    body: str

    def text(self, name: str) -> str:
        listed = ", ".join(f"{parameter}: {kind}" for parameter, kind in self.parameters)
        return f"fn {name}({listed}) -> {self.result} {{\n{self.body}\n}}\n"


@dataclass(frozen=True)
class Table:
    functions: Mapping[Function, tuple[int, str]]  # each one's opcode, and a name for it
    opcodes: tuple[model.Opcode, ...]
    cheap: int  # the last opcode that any step can have
    # By opcode and dtype, a float's own formula, where nothing can follow that needs f32's.
    quicker: Mapping[tuple[int, str], Function]

    def for_templates(self, dtype: str) -> list[dict[str, Any]]:
        return [
            {
                "code": code,
                "name": name,
                "text": self.quicker.get((code, dtype), function).text(name),
                "types": [kind for _, kind in function.parameters],
                "result": function.result,
                "cheap": code <= self.cheap,
            }
            for function, (code, name) in self.functions.items()
        ]


def function(spec: Spec, dtypes: Mapping[str, str], types: Mapping[str, str] = {}) -> Function:
    """An op's formula, given each operand's dtype. `types` are any that are not the usual ones."""
    op, (y,) = spec.op, spec.op.outputs
    leading = (name for name, operand in op.inputs.items() if operand.dtype not in DTYPES)
    dtype = dtypes[next(leading, y)]
    key = next((key for key in (dtype, DTYPES[dtype].kind, "any") if key in op.formula), None)
    if key is None:
        cause = f"`{op.op}` has no formula for {dtype}"
        raise fail(spec.op_document.place("formula"), cause, f"add one under `{dtype}:` or `any:`")
    types = {name: types.get(name, DTYPES[own].computed) for name, own in dtypes.items()}
    body = op.formula[key].strip()
    if "{{" in body or "{%" in body:
        known = {n: {"dtype": own, "type": types[n], **facts(own)} for n, own in dtypes.items()}
        body = _rendered(body, known, spec.op_document.place("formula", key))
    if not Editor(body).has("return"):
        body = f"return {body};"
    return Function(tuple((name, types[name]) for name in op.inputs), types[y], body)


def _rendered(text: str, context: dict[str, Any], place: Place) -> str:
    try:
        template = _template(text)
        assert isinstance(template.environment, Sandbox)
        template.environment.refill()
        return template.render(context).strip()
    except BuildError as error:
        raise fail(place, error.problems[0].cause, error.problems[0].fix) from None
    except Exception as error:  # a template can raise whatever Python's operators do
        raise fail(place, f"Jinja: {error}", "a formula's Jinja reads its operands") from None


@lru_cache(256)
def _template(text: str) -> jinja2.Template:
    sandbox = Sandbox(undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return sandbox.from_string(text)


@lru_cache(256)
def activation(formulas: Formulas, op: str, *, in_program: bool) -> Function:
    """A built-in op's formula for f32, with its enums at their defaults.

    With `in_program`, the shader has the functions of `table`, so it may only call one of those.
    """
    spec = formulas.builtin[op]
    words = {name: attr.default for name, attr in spec.op.attrs.items() if attr.values}
    whole = function(spec, dict.fromkeys(spec.op.inputs | spec.op.outputs, "f32"))
    closed, scalars = _closed(spec, whole, words)
    if in_program and (known := table(formulas).functions.get(closed)):
        arguments = [*spec.op.inputs, *(f"params.{name}" for name, _ in scalars)]
        return whole._replace(body=f"return {known[1]}({', '.join(arguments)});")
    return whole._replace(body=_with_words(spec, whole.body, words).result())


def _with_words(spec: Spec, body: str, words: Mapping[str, str]) -> Editor:
    """A formula in which each enum is a number."""
    editor = Editor(body)
    numbers = {
        f"{name}_{word}": f"{number}u"
        for name, attr in spec.op.attrs.items()
        for number, word in enumerate(attr.values)
    }
    for at, token in enumerate(editor.original):
        if token in numbers and editor.original[at - 1] != ".":
            editor.tokens[at] = numbers[token]
    for at, name in params.uses(editor).items():
        if name in words:
            editor.replace(at, at + 3, numbers[f"{name}_{words[name]}"])
    return editor


@lru_cache(64)
def table(formulas: Formulas) -> Table:
    """The opcodes of an op that runs programs."""
    functions: dict[Function, tuple[int, str]] = {}

    def code(of: Function, stem: str, place: Place) -> int:
        number = len(functions) + 1
        if of not in functions and number > MAX_OPCODES:
            cause = f"a program can tell only {MAX_OPCODES} formulas apart"
            raise fail(place, cause, "split the library in two")
        return functions.setdefault(of, (number, f"formula{number}_{stem}"))[0]

    opcodes, cheap, quicker = [], 0, {}
    for index, (spec, own) in enumerate(formulas.known):
        place, (y,) = spec.op_document.place("formula"), spec.op.outputs
        for words in _settings(spec, floats_only=not formulas.alone):
            operands = spec.op.inputs | spec.op.outputs
            dtypes = {name: words.get(each.dtype, each.dtype) for name, each in operands.items()}
            wide = {n: "f32" if DTYPES[d].kind == "float" else d for n, d in dtypes.items()}
            closed, scalars = _closed(spec, function(spec, wide), words)
            if len(closed.parameters) > programs.MAX_ARGUMENTS:
                cause = f"a formula reads up to {programs.MAX_ARGUMENTS} inputs and params in all"
                raise fail(place, cause, "split the op, or remove its `formula`")
            codes = [code(closed, spec.name, place)]
            if not formulas.alone and not any(own for _, own in formulas.known):
                plain = _closed(spec, function(spec, dtypes), words)[0]
                if plain.parameters == closed.parameters:
                    quicker[codes[0], dtypes[y]] = plain
            result = dtypes.pop(y)
            # A float stays f32 from step to step, unless the op is there to change its dtype.
            kept = DTYPES[result].kind == "float" and result in dtypes.values()
            if DTYPES[result].nbytes < 4 and result != "bool" and not kept:
                codes.append(code(_narrowing(result), result, place))
            settings = tuple(sorted(words.items()))
            opcodes.append(model.Opcode(spec.name, settings, tuple(codes), scalars, own))
        if index < formulas.cheap:
            cheap = len(functions)
    return Table(functions, tuple(opcodes), cheap, quicker)


def _settings(spec: Spec, *, floats_only: bool) -> Iterator[dict[str, str]]:
    """Each way to give a word to all of an op's dtype names and enums."""
    choices = {name: list(attr.values) for name, attr in spec.op.attrs.items() if attr.values}
    for name in programs.dtype_names(spec.op):
        dtypes = programs.dtypes_of(spec, name)
        choices[name] = [d for d in dtypes if DTYPES[d].kind == "float" or not floats_only]
    for count, words in enumerate(itertools.product(*choices.values())):
        if count > 16 * MAX_OPCODES:
            cause = f"the dtypes and enums of `{spec.name}` make too many formulas"
            raise fail(spec.op_document.place("formula"), cause, "use fewer, or remove it")
        yield dict(zip(choices, words, strict=True))


def _closed(
    spec: Spec, formula: Function, words: Mapping[str, str]
) -> tuple[Function, tuple[tuple[str, str], ...]]:
    """A formula that takes as arguments what it read of `params`; and their names and types."""
    editor, scalars = _with_words(spec, formula.body, words), dict[str, str]()
    for at, name in params.uses(editor).items():
        if name not in words:
            scalars[name] = scalars.get(name) or _scalar_type(spec, name)
            editor.replace(at, at + 3, f"params_{name}")
    further = tuple((f"params_{name}", kind) for name, kind in scalars.items())
    closed = Function(formula.parameters + further, formula.result, editor.result())
    return closed, tuple(scalars.items())


def _scalar_type(spec: Spec, name: str) -> str:
    op, place = spec.op, spec.op_document.place("formula")
    if (attr := op.attrs.get(name)) and not attr.capacity:
        return "u32" if attr.type == "bool" else attr.type
    if (value := op.values.get(name)) and value.type and not (value.length or value.max_length):
        scope = signatures.analyse(spec, []).scope
        sources = scope.needs([scope.symbol(name).use])
        if all(source.definition or source.name in op.attrs for source in sources):
            return "u32" if value.type == "bool" else value.type
    cause = f"a formula cannot read `params.{name}`"
    fix = "read attrs that hold one number, or values of those that state their `type`"
    raise fail(place, cause, fix if name in (*op.attrs, *op.values) else suggest(name, op.attrs))


def _narrowing(dtype: str) -> Function:
    """What storing a value as this dtype, and loading it again, would make of it."""
    record = DTYPES[dtype]
    *lines, last = record.encode
    lines.append(last.replace("return ", "let stored = "))
    editor = Editor(record.decode)
    for at in editor.find("bits"):
        editor.tokens[at] = "stored"
    lines.append(f"return {editor.result()};")
    return Function((("value", record.computed),), record.computed, "\n".join(lines))
