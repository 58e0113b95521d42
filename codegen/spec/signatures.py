"""A spec to its op's signature: dimensions, attrs, named values, assertions and output shapes."""

import ast
import keyword
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import BuildError, Place, Problem, fail, suggest
from shaderloom.codegen.expressions import Expr

from . import programs, schema
from .documents import read_text
from .scopes import Scope, Symbol
from .specs import Spec

_ATTR_TYPES = {"f32": x.FLOAT, "i32": x.INT, "u32": x.INT, "bool": x.BOOL, "enum": x.STR}
# An op of one of these names would hide something that the generated functions use.
_NOT_OPS = ("bool", "float", "int", "str", "tuple", "Literal", "Sequence", "Tensor")

Dim = str | int | None


@dataclass(frozen=True)
class Signature:
    spec: Spec
    scope: Scope
    dims: dict[str, tuple[Dim, ...]]  # of each input, after any `...`
    assertions: tuple[tuple[Expr, str], ...]
    movement: tuple[Expr, ...] = ()  # the offset and strides of `moves`, or the axis of `joins`


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Note what goes wrong and carry on, so that an author sees every fault at once."""
    try:
        yield
    except BuildError as error:
        problems += error.problems


def has_lead(operand: schema.OutputSpec) -> bool:
    return operand.shape[:1] == ["..."]


def analyse(spec: Spec, problems: list[Problem]) -> Signature:
    op, at, scope = spec.op, spec.op_document.place, Scope()
    members = {
        name: Expr(ast.Attribute(ast.Name("device"), name), kind) for name, kind in x.DEVICE.items()
    }
    scope.add(Symbol("device", None, x.named("device", "mapping", members=members)))
    for name, attr in op.attrs.items():
        with collecting(problems):
            scope.add(_attr(name, attr, at("attrs", name)))
    scope.hideable = set(op.values) if spec.extends else set()
    for name, value in op.values.items():
        with collecting(problems):
            scope.define(name, at("values", name), value)

    dims: dict[str, tuple[Dim, ...]] = {}
    checks: list[tuple[str, Place, str]] = []
    for name in op.inputs:
        with collecting(problems):
            dims[name] = _bind_input(spec, scope, name, checks)
    with collecting(problems):
        programs.declare(spec, scope)
    for name, output in op.outputs.items():
        with collecting(problems):
            place = at("outputs", name)
            scope.defer(name, place, partial(shaped, scope, name, output.shape, place))
    checks = [
        (check.that, at("assert", index), check.message or f"`{check.that}` does not hold")
        for index, check in enumerate(op.assertions)
    ] + checks

    assertions = []
    for text, place, message in checks:
        with collecting(problems):
            assertions.append((scope.compile(text, place, x.BOOL), message))
    for name in (*op.values, *op.outputs):
        with collecting(problems):
            scope.symbol(name)
    for check in (_check_whole, _check_dtypes, _check_fuse, programs.check, _check_reference):
        with collecting(problems):
            check(spec)
    movement: tuple[Expr, ...] = ()
    with collecting(problems):
        movement = _movement(spec, scope)
    return Signature(spec, scope, dims, tuple(assertions), movement)


def _movement(spec: Spec, scope: Scope) -> tuple[Expr, ...]:
    op = spec.op
    if (how := op.moves or op.joins) is None:
        return ()
    at = partial(spec.op_document.place, "moves" if op.moves else "joins")
    if (op.moves and op.joins) or op.view or op.fuse:
        cause = "an op has only one of `moves`, `joins`, `view` and `fuse`"
        raise fail(at(), cause, "keep the one that says what it does")
    if how.input not in op.inputs:
        raise fail(at("input"), f"`{how.input}` is not an input", suggest(how.input, op.inputs))
    source = op.inputs[how.input]
    if (
        len(op.inputs) != 1
        or source.update
        or [o.dtype for o in op.outputs.values()] != [source.dtype]
    ):
        cause = "an op that only moves elements has one input, and one output of the same dtype"
        raise fail(at(), cause, "remove this field")
    if source.variadic != (op.joins is not None):
        raise fail(at("input"), "`joins` takes a variadic input, and `moves` a single one")
    if isinstance(how, schema.JoinsSpec):
        return (scope.compile(how.axis, at("axis"), x.INT),)
    offset = scope.compile(how.offset, at("offset"), x.INT)
    return offset, scope.compile(how.strides, at("strides"), x.INTS)


def shaped(scope: Scope, name: str, pattern: list[str], place: Place) -> Symbol:
    """An output or a scratch tensor."""
    shape = scope.shape(pattern, place)
    if isinstance(shape.node, ast.Tuple) and len(shape.node.elts) > schema.MAX_RANK:
        raise fail(place, f"`{name}` is past the limit of {schema.MAX_RANK} dimensions")
    return replace(scope.derived(name, place, shape), use=x.named(name, x.OPERAND))


def _attr(name: str, attr: schema.AttrSpec, place: Place) -> Symbol:
    kind = _ATTR_TYPES[attr.type]
    use = x.named(name, f"list[{kind}]" if attr.capacity else kind, choices=tuple(attr.values))
    param_type = "u32" if attr.type == "enum" else attr.type
    return Symbol(
        name, place, use, param_type=param_type, length=attr.length, max_length=attr.max_length
    )


def _bind_input(
    spec: Spec, scope: Scope, name: str, checks: list[tuple[str, Place, str]]
) -> tuple[Dim, ...]:
    """Declare an input and its dimensions. One that is an expression joins `checks`."""
    operand, place = spec.op.inputs[name], spec.op_document.place("inputs", name)
    pattern = operand.shape[1:] if has_lead(operand) else operand.shape
    if len(pattern) > schema.MAX_RANK:
        raise fail(place, f"`{name}` is past the limit of {schema.MAX_RANK} dimensions")
    if operand.broadcast and not has_lead(operand):
        raise fail(place, "only leading dimensions broadcast", "start the shape with `...`")
    if operand.independent and (operand.broadcast or not has_lead(operand)):
        fix = "start the shape with `...`, and leave out `broadcast`"
        raise fail(place, "an independent input has leading dimensions of its own", fix)
    if operand.variadic and (operand.shape != ["..."] or operand.optional or operand.broadcast):
        fix = "give it the shape `...`, and relate its items in `assert`"
        raise fail(place, "a variadic input is required, and each item has its own shape", fix)

    members = {}
    if has_lead(operand) and not operand.variadic:
        end = x.constant(-len(pattern)).node if pattern else None
        members["lead"] = Expr(ast.Subscript(ast.Name(name), ast.Slice(None, end)), x.INTS)
        if "..." not in scope and not operand.independent:
            scope.add(Symbol("...", None, x.named("_lead", x.INTS)))
    kind = f"list[{x.OPERAND}]" if operand.variadic else x.OPERAND
    scope.add(Symbol(name, place, x.named(name, kind, members=members)))
    if operand.optional:
        scope.add(Symbol(f"has_{name}", place, x.named(f"has_{name}", x.BOOL)))

    dims: list[Dim] = []
    for axis, text in enumerate(pattern, -len(pattern)):
        if text.startswith("..."):
            raise fail(place, "in an input, `...` stands alone and comes first")
        if text.isascii() and text.isdigit() and len(text) < 11:
            dims.append(int(text))
        elif text.isidentifier() and text not in spec.op.attrs and text not in spec.op.values:
            if keyword.iskeyword(text) or not text.isascii() or "_" in (text[0], text[-1]):
                raise fail(place, f"`{text}` cannot name a dimension", "rename it")
            if text not in scope or scope.symbol(text).use.type != x.INT:
                scope.add(Symbol(text, place, x.named(text, x.INT)))
            dims.append(text)
        else:
            test = f"{name}.shape[{axis}] == ({text})"
            if operand.optional:
                test = f"not has_{name} or {test}"
            checks.append(
                (test, place, f"`{name}` must have the shape [{', '.join(operand.shape)}]")
            )
            dims.append(None)
    return tuple(dims)


def _check_whole(spec: Spec) -> None:
    op, at = spec.op, spec.op_document.place
    if op.op in _NOT_OPS:
        raise fail(at("op"), f"an op cannot be called `{op.op}`", "rename it")
    if all(operand.optional for operand in op.inputs.values()):
        raise fail(at("inputs"), "an op needs one input that is not optional")
    if not op.outputs and not any(operand.update for operand in op.inputs.values()):
        raise fail(at("outputs"), "the op writes nothing", "add `outputs:`")
    if op.view is None and not spec.kernels:
        raise fail(at("kernels"), "the op has no kernel", "add one under `kernels:`")
    if op.view is not None and op.view not in op.inputs:
        raise fail(at("view"), f"`{op.view}` is not an input", suggest(op.view, op.inputs))
    if op.view is not None and (spec.kernels or len(op.outputs) != 1):
        raise fail(at("view"), "a view has one output and no kernels")


def _check_dtypes(spec: Spec) -> None:
    op = spec.op
    enums = [name for name, attr in op.attrs.items() if attr.values]
    known = [*schema.DTYPES, *enums, *(i.dtype for i in op.inputs.values() if not i.optional)]
    for section, operands in (("inputs", op.inputs), ("outputs", op.outputs)):
        for name, operand in operands.items():
            # An optional input may have a dtype of its own, which nothing else can rely on.
            own = isinstance(operand, schema.InputSpec) and operand.dtype.endswith("_dtype")
            if operand.dtype not in known and not own:
                place = spec.op_document.place(section, name, "dtype")
                cause = (
                    f"nothing tells the dtype of `{name}`: no input or attr binds `{operand.dtype}`"
                )
                raise fail(place, cause, suggest(operand.dtype, known))


def _check_fuse(spec: Spec) -> None:
    op = spec.op
    optional = [name for name, operand in op.inputs.items() if operand.optional]
    settings = [name for name, attr in op.attrs.items() if attr.default is not None]
    for index, rule in enumerate(op.fuse):
        at = partial(spec.op_document.place, "fuse", index)
        if len(op.outputs) != 1 or op.view or any(i.update for i in op.inputs.values()):
            raise fail(at(), "only an op that computes one output and updates nothing can fuse")
        if rule.input is None and not rule.fixed:
            raise fail(at(), "nothing tells the kernel of this fusion", "add `input` or `set`")
        if (rule.input is None) != (not rule.operands) or (rule.along and not rule.input):
            raise fail(at(), "`input` and `from` go together, and `along` needs both")
        if rule.input is not None and rule.input not in optional:
            cause = f"`{rule.input}` is not an optional input"
            raise fail(at("input"), cause, suggest(rule.input, optional))
        if rule.along is not None and not -schema.MAX_RANK <= rule.along < 0:
            raise fail(at("along"), "`along` counts from the end: -1 is the output's last axis")
        for name in (*rule.fixed, *rule.take):
            if name not in settings:
                raise fail(at(), f"`{name}` is not an attr with a default", suggest(name, settings))
        for name, value in rule.fixed.items():
            if (words := op.attrs[name].values) and value not in words:
                raise fail(at("set"), f"`{name}` cannot be {value!r}", suggest(str(value), words))


def _check_reference(spec: Spec) -> None:
    """See that the reference exists, without running it."""
    if spec.op.reference is None or spec.extends:
        return
    place = spec.op_document.place("reference")
    file, _, function = spec.op.reference.rpartition(":")
    path = spec.op_document.path.parent / file
    if not file or not function.isidentifier():
        raise fail(place, "a reference is written FILE.py:FUNCTION")
    if not os.path.isfile(path):
        beside = (found.name for found in spec.op_document.path.parent.glob("*.py"))
        raise fail(place, f"there is no file `{file}` beside the spec", suggest(file, beside))
    if function not in (text := read_text(path)):
        defined = re.findall(r"^def (?!_)(\w+)", text, re.MULTILINE)
        raise fail(place, f"`{file}` does not define `{function}`", suggest(function, defined))
