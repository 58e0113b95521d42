"""What `formula` and `program` add to a spec.

An op with a `formula` says how to compute one element. An op with a `program` has kernels that can
apply a short list of formulas to their results. Only a graph gives a call a program, so the names
here are no part of the op's function, and any other call has them empty.
"""

from collections.abc import Iterator
from functools import partial

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import Place, fail, suggest

from . import schema
from .formats import GROUPS
from .scopes import Scope, Symbol
from .specs import Spec

STEPS, SCALARS, ON_INPUT = "program", "program_scalars", "program_on_input"
#: A shader that reads this param runs programs.
GIVEN = "has_program"
MAX_ARGUMENTS = 4  # of one step: a formula's inputs, and the params that it reads

_KINDS = ("float", "integer", "bool")
_ABSENT = "[1, 1, 0, 1, 1, 0, 1, 1, 0]"


def of(spec: Spec) -> schema.ProgramSpec | None:
    """An extension runs none, since it outlives the numbering of its op's formulas."""
    return None if spec.extends else spec.op.program


def operands(spec: Spec) -> list[str]:
    """The further tensors that a program may read."""
    program = of(spec)
    return [f"operand{number + 1}" for number in range(program.operands if program else 0)]


def full_steps(program: schema.ProgramSpec) -> list[int]:
    """The steps that can be any of the ops, and not only a cheap one."""
    return [
        n for n in range(program.steps) if program.full_steps is None or n in program.full_steps
    ]


def absent(spec: Spec) -> dict[str, tuple[int, ...] | bool]:
    """The names that a graph binds, as they are for a call that has no program."""
    if not (program := of(spec)):
        return {}
    lengths = {STEPS: program.steps, SCALARS: program.scalars} | dict.fromkeys(operands(spec), 1)
    flags = dict.fromkeys([ON_INPUT, *(f"has_{name}" for name in operands(spec))], False)
    return {**{name: (0,) * length for name, length in lengths.items()}, **flags}


def declare(spec: Spec, scope: Scope) -> None:
    """Add the names that a graph binds."""
    if not (program := of(spec)):
        return
    place = spec.op_document.place("program")
    for name, length in ((STEPS, program.steps), (SCALARS, program.scalars)):
        scope.add(Symbol(name, place, x.named(name, x.INTS), length=length))
    scope.add(Symbol(ON_INPUT, place, x.named(ON_INPUT, x.BOOL)))
    for name in operands(spec):
        scope.add(Symbol(name, place, x.named(name, x.OPERAND)))
        scope.add(Symbol(f"has_{name}", place, x.named(f"has_{name}", x.BOOL)))


def define_params(spec: Spec, scope: Scope) -> None:
    """Add what a kernel reads of a program. Each is compiled only if it is read."""
    for name, value in _params(spec):
        scope.define(name, spec.op_document.place("program"), value)


def specialized(spec: Spec) -> list[str]:
    """The params that a driver must fold. The scalars are not among them."""
    if not (program := of(spec)):
        return []
    names = [GIVEN, ON_INPUT, *(f"program_step{index}" for index in range(program.steps))]
    names += [f"has_{name}" for name in operands(spec)]
    return names + [f"{name}_{what}" for name in _spread(spec) for what in ("mode", "depth")]


def _spread(spec: Spec) -> list[str]:
    """The tensors that are broadcast to the output for a program."""
    alone = spec.op.program and spec.op.program.alone
    return [*(spec.op.inputs if alone else ()), *operands(spec)]


def _params(spec: Spec) -> Iterator[tuple[str, schema.Value]]:
    if not (program := of(spec)):
        return
    for index in range(program.steps):
        yield f"program_step{index}", schema.Value(value=f"{STEPS}[{index}]")
    for first in range(0, program.scalars, 4):
        quad = schema.Value(value=f"{SCALARS}[{first}:{first + 4}]", length=4)
        yield f"{SCALARS}{first // 4}", quad
    yield "program_zero", schema.Value(value="0")
    yield GIVEN, schema.Value(value=f"max({STEPS}) > 0")
    y = next(iter(spec.op.outputs))

    def axes(name: str) -> str:
        return f"([1, 1, 1, 1, 1, 1] + {name}.shape)[-6:]"

    # Shapes as they are stored: six axes, outermost first, and in texels for a texture.
    order = ", ".join(["0", "1", *(f"2 + {y}.layout.order[{axis}]" for axis in range(4))])
    packed = f"(2 + {y}.layout.vector_axis if {y}.layout.texture else 6)"

    def stored(name: str) -> str:
        size = f"{axes(name)}[i]"
        return f"[ceil_div({size}, 4) if i == {packed} else {size} for i in [{order}]]"

    for name in _spread(spec):
        given, runs = "True" if name in spec.op.inputs else f"has_{name}", f"{name}_runs"
        value = f"broadcast_runs({stored(name)}, {stored(y)}) if {given} else {_ABSENT}"
        yield runs, schema.Value(value=value, length=9)
        yield f"{name}_run", schema.Value(value=f"{runs}[:2]", length=2)
        # The modes of common/stream.wgsl.j2.
        mode = (
            f"0 if not {given} or {name}.size == {y}.size"
            f" else (2 if {axes(name)}[{packed} % 6] == 1 else 1) if {y}.layout.texture"
            f" else 2 if {name}.size == 1 or {runs}[0] % 4 == 0"
            f" else 1 if {runs}[0] == 1 and {runs}[1] % 4 == 0 else 3"
        )
        yield f"{name}_mode", schema.Value(value=mode)
        depth = f"0 if {name}_mode == 0 else len([i for i in [2, 5, 8] if {runs}[i] > 0])"
        yield f"{name}_depth", schema.Value(value=depth)


def check(spec: Spec) -> None:
    op, at = spec.op, spec.op_document.place
    updates = any(operand.update for operand in op.inputs.values())
    for field in ("formula", "program"):
        if getattr(op, field) and (len(op.outputs) != 1 or op.view or updates):
            cause = f"only an op that computes one output and updates nothing can have a `{field}`"
            raise fail(at(field), cause, "remove it")
    if op.program and op.program.scalars % 4:
        raise fail(at("program", "scalars"), "scalars come in fours", "give a multiple of 4")
    if op.program and (name := op.program.input):
        required = [n for n, each in op.inputs.items() if not (each.optional or each.variadic)]
        if name not in required:
            cause = f"`{name}` is not a required input that is one tensor"
            raise fail(at("program", "input"), cause, suggest(name, required))
    if op.formula:
        _check_formula(spec, partial(at, "formula"))


def _check_formula(spec: Spec, at: "partial[Place]") -> None:
    op = spec.op
    for name, operand in (op.inputs | op.outputs).items():
        special = isinstance(operand, schema.InputSpec) and (
            operand.optional or operand.variadic or operand.independent
        )
        if operand.shape != ["..."] or special:
            cause = f"a `formula` takes one element of each operand, and `{name}` does not suit"
            raise fail(at(), cause, "give each the shape `...`, and make none optional or variadic")
    if op.faults or any(kernel.faults for kernel in spec.kernels.values()):
        raise fail(at(), "a `formula` cannot report faults", "remove it, and the op stays unfused")
    words = (*schema.DTYPES, *_KINDS)
    for key in op.formula:
        if key not in ("any", *words):
            cause = f"`{key}` is neither a dtype nor a kind of dtype"
            raise fail(at(key), cause, suggest(key, ("any", *words)))


def dtype_names(op: schema.OpSpec) -> list[str]:
    """The names that stand for dtypes. The first input that has one comes first."""
    stated = (operand.dtype for operand in (*op.inputs.values(), *op.outputs.values()))
    return list(dict.fromkeys(name for name in stated if name not in schema.DTYPES))


def dtypes_of(spec: Spec, name: str) -> list[str]:
    """Those that one of an op's dtype names may stand for, going by its kernels."""
    found: set[str] = set()
    for kernel in spec.kernels.values():
        every = name in kernel.by_width
        found.update(GROUPS["all_dtypes"] if every else kernel.axes.get(name, ["f32"]))
    return [dtype for dtype in schema.DTYPES if dtype in found]
