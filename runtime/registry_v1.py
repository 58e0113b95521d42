"""All that a generated package imports.

Users commit generated packages, so this module only grows. A new field needs a default, and no
function changes its meaning.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from importlib import import_module
from math import inf, prod, sqrt
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar
from weakref import WeakSet

from .bundles import BundledFile
from .errors import Error
from .formats import nchw, same_width
from .rule_functions import (
    Extent,
    Shape,
    broadcast_runs,
    ceil_div,
    log2,
    ordered,
    padded,
    power,
    refusal,
    round_up,
    shift_left,
    span,
    strides,
    texels,
)

# What this module hands on, beside its own names.
__all__ = [
    "Extent",
    "Shape",
    "broadcast_runs",
    "ceil_div",
    "inf",
    "log2",
    "nchw",
    "ordered",
    "padded",
    "power",
    "prod",
    "refusal",
    "round_up",
    "shift_left",
    "span",
    "sqrt",
    "strides",
    "texels",
]

#: Where an operand lies in its buffer, as a strided kernel's rules read it. The items are: how many
#: runs the shader follows, which is 0 for a dense operand; the place of the first element; the move
#: along the innermost run; the place after the farthest element; the pitch; the dense elements in a
#: step along each of four outer runs; and the move for such a step.
DENSE: Shape = (0,) * 13


class Env:
    """The names that a rule may read. An operand is its shape, and `...` is `_lead`."""

    # For each operand that is not `DENSE`, by its name and its place in a variadic input, or 0.
    _views: Mapping[tuple[str, int], Shape] = MappingProxyType({})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...


@dataclass(frozen=True)
class Input:
    name: str
    text: str  # the pattern as the spec has it
    dims: tuple[str | int | None, ...]  # None is an expression, which `Op.derive` checks
    lead: bool = False
    dtype: str = "dtype"  # a dtype, or a name that stands for one
    optional: bool = False
    variadic: bool = False
    broadcast: bool = False
    update: bool = False
    independent: bool = False  # its `...` is its own


@dataclass(frozen=True)
class Attr:
    name: str
    type: str
    default: Any = None  # None makes it required
    values: tuple[str, ...] = ()
    length: int | None = None
    max_length: int | None = None
    min: float | None = None
    max: float | None = None


class Binding(NamedTuple):
    binding: int
    operand: str
    dtype: str
    texture: bool = False
    writable: bool = False
    item: int = 0  # of a variadic input: how far past the dispatch's own, stopping at the last


class Launch(NamedTuple):
    grid: Extent
    params: tuple[float, ...]  # those that follow the grid
    constants: tuple[float, ...] = ()
    workgroup_bytes: int = 0  # all that it needs, where its constants size an array


@dataclass(frozen=True, eq=False)
class Step:
    """One shader of a variant, and how to dispatch it."""

    name: str
    key: int
    bindings: tuple[Binding, ...]
    params: str  # a `struct` format
    workgroup: Callable[[Env], Extent]
    launch: Callable[[Env, int, Extent], Launch]  # also given `index` and the workgroup
    flexible: bool = False  # constants 0 to 2 set the workgroup size
    constants: tuple[tuple[int, str], ...] = ()  # id and type
    each: str | None = None  # a variadic input, with one dispatch for each item
    wgsl: bool = True
    workgroup_bytes: int = 0
    any_size: bool = False  # it is right whatever its workgroup's size
    # It has its own `main`. Its params, which may be none, do not start with the grid, and its
    # grid is never folded. Its constants may have any id, and may be of type "bool".
    raw: bool = False
    params_binding: int = 0  # of the uniform block
    free_sides: str = ""  # those of a raw shader's workgroup that its `constants` set, as in "xy"
    sizes: tuple[Extent, ...] = ()  # other workgroups that it is right for
    folder: str = ""  # of its shaders, where its library does not ship it
    # Its params end with four words for each binding, in their order: the tensor's size in bytes
    # or its extent in texels, and then a slack of 0, by which an access may pass that.
    bounds_checks: bool = False
    # The ids of constants that are slow to build with. With 0 for them, it gives the same results.
    later: tuple[int, ...] = ()
    together: int = 1  # a dispatch takes this many items of `each`
    sized_by_call: bool = False  # its workgroup memory depends on more than its workgroup


@dataclass(frozen=True)
class Prepack:
    operand: str
    op: str
    attrs: Callable[[Env], Mapping[str, Any]] | None = None


class Repeat(NamedTuple):
    """The steps from `first` to before `end` run in turn, a number of `times`."""

    first: int
    end: int
    times: Callable[[Env], int]


class Strided(NamedTuple):
    """An operand that a variant can read or write as a view of a larger buffer."""

    operand: str
    width: int  # the elements in its widest access
    needs: Callable[[Env], Shape]  # the spec's `run`, `align`, `pitch` and `lines`


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    key: int
    kernel: str
    axes: Mapping[str, Any]
    layouts: Mapping[str, str]  # of every operand
    steps: tuple[Step, ...]
    requires: tuple[str, ...] = ()
    when: tuple[tuple[str, Callable[[Env], bool]], ...] = ()
    score: Callable[[Env], float] | None = None
    prepack: tuple[Prepack, ...] = ()
    scratch: tuple[tuple[str, str, Callable[[Env], Shape]], ...] = ()  # name, dtype and shape
    # The optional inputs and attrs that an extension reads. A call must leave the others alone.
    reads: tuple[str, ...] | None = None
    # A variant that only tuning builds is current for as long as a shipped one has the same basis.
    basis: int = 0
    # Its score is at `place` in this list, beside those of the variants that compete with it, or
    # -inf where `when` is false. If the function fails, `when` and `score` decide.
    scores: Callable[[Env], list[float]] | None = None
    place: int = 0
    # The message of each fault that it may report. Its scratch `faults` has a word for each.
    faults: tuple[str, ...] = ()
    # The dtype names for which it serves every dtype that is as wide as the one in `axes`.
    by_width: tuple[str, ...] = ()
    runs_program: bool = False  # it applies its op's `program`, on those operands that it binds

    def serves(self, name: str, dtype: str) -> bool:
        """Whether one of the op's dtype names may stand for this dtype."""
        own: str = self.axes.get(name, dtype)
        return own == dtype or (name in self.by_width and same_width(own, dtype))

    heeds: InitVar[tuple[str, ...] | None] = None  # `reads`, as shaderloom 0.1 wrote it

    def __post_init__(self, heeds: tuple[str, ...] | None) -> None:
        if heeds is not None:
            object.__setattr__(self, "reads", heeds)

    strided: tuple[Strided, ...] = ()
    repeat: Repeat | None = None


#: A value for each of a `CostModel`'s terms. Times are floats, and counts are ints.
Costs = Sequence[Any]
#: Each of a library's cost files: a test of `Env.device`, and the costs, or None for the usual.
DeviceCosts = tuple[tuple[Callable[[Env], bool], Costs | None], ...]


@dataclass(frozen=True)
class Estimate:
    """A variant's `score` and `scores`, as functions of its op's costs too."""

    score: Callable[[Costs, Env], float]
    scores: Callable[[Costs, Env], list[float]] | None = None
    entry: str = ""  # whose terms it reads, as KERNEL.LABEL, if it has costs
    key: str = ""  # a digest of its shaders and its score
    fixed: tuple[str, ...] = ()  # the terms that its conditions and launches read too


@dataclass(frozen=True)
class CostModel:
    """How the scores of one library's variants of an op depend on the device's costs."""

    terms: tuple[tuple[str, str], ...]  # an entry and a name
    usual: Costs  # those that the variants' own scores hold
    estimates: Mapping[str, Estimate]  # by the variant's name


@dataclass(frozen=True)
class Fuse:
    """A consumer whose work an op can do. The op's rules are in the order that it does them."""

    op: str
    input: str | None = None  # the optional input that takes the consumer's other operand
    operands: tuple[str, ...] = ()  # which of the consumer's that may be
    along: int | None = None  # the input is a vector along this axis of the output
    fixed: tuple[tuple[str, Any], ...] = ()  # attrs to set
    take: tuple[str, ...] = ()  # attrs to copy from the consumer


class Opcode(NamedTuple):
    """How a program computes an op, at one choice of its dtypes and enums."""

    op: str
    words: tuple[tuple[str, str], ...]  # that choice, sorted by name
    codes: tuple[int, ...]  # the formula's, then any that narrows its result
    scalars: tuple[tuple[str, str], ...] = ()  # the name and type of each argument after the inputs
    own: bool = False  # the op is this library's, and not a built-in one


@dataclass(frozen=True, eq=False)
class Program:
    """What an op's kernels can apply to their results.

    A step is a word: an opcode in the low 8 bits, then 6 bits for each argument's slot. The slots
    hold the op's own result, the operands, the scalars, and then each step's result.
    """

    steps: int
    scalars: int
    full_steps: tuple[int, ...] = ()  # the others can have only the opcodes up to `cheap`
    cheap: int = 0
    input: str | None = None  # it may work on this input as that is loaded, and not on the results
    operands: tuple[str, ...] = ()
    opcodes: tuple[Opcode, ...] = ()
    alone: bool = False  # the op does nothing else, and its tensors may have any dtypes

    @cached_property
    def absent(self) -> Mapping[str, Any]:
        """The names that a program binds, as they are for a call with none."""
        names: dict[str, Any] = {"program": (0,) * self.steps}
        names |= {"program_scalars": (0,) * self.scalars, "program_on_input": False}
        for name in self.operands:
            names |= {name: (0,), f"has_{name}": False}
        return names

    @cached_property
    def table(self) -> Mapping[tuple[str, bool, tuple[tuple[str, str], ...]], Opcode]:
        return {(each.op, each.own, each.words): each for each in self.opcodes}


@dataclass(frozen=True)
class Op:
    name: str
    inputs: tuple[Input, ...]
    outputs: tuple[tuple[str, str], ...]  # name and dtype
    attrs: tuple[Attr, ...]
    derive: Callable[[Env], None]  # adds named values and output shapes, and checks assertions
    prefer: str | None = None
    view: str | None = None
    fuse: tuple[Fuse, ...] = ()
    # Its output is its input's elements from an offset, by a stride for each of the output's axes.
    moves: Callable[[Env], tuple[int, Shape]] | None = None
    joins: Callable[[Env], int] | None = None  # its output is its inputs, end to end on this axis
    elementwise: bool = False  # it has a formula, so a program may compute it
    program: Program | None = None
    plain: "Op | None" = field(default=None, compare=False)  # whose `with_program` this is
    on_images: str | None = None  # the op of its library that does the same on images of one row

    @cached_property
    def with_program(self) -> "Op":
        """The same op, with its program's operands, steps and scalars after its own arguments."""
        program, ((_, dtype),) = self.program, self.outputs
        assert program
        inputs = tuple(
            Input(
                name,
                "...",
                (),
                lead=True,
                dtype=f"{name}_dtype" if program.alone else dtype,
                optional=True,
                broadcast=program.alone,
                independent=not program.alone,
            )
            for name in program.operands
        )
        lengths = {"program": program.steps, "program_scalars": program.scalars}
        attrs = tuple(Attr(name, "u32", (0,) * n, length=n) for name, n in lengths.items())
        attrs += (Attr("program_on_input", "bool", False),)

        def derive(env: Env) -> None:
            given = {name: getattr(env, name) for name in program.absent}
            self.derive(env)  # which gives the call an empty program
            vars(env).update(given)

        inputs, attrs = self.inputs + inputs, self.attrs + attrs
        return replace(self, inputs=inputs, attrs=attrs, derive=derive, plain=self)


@dataclass(frozen=True)
class PatternCall:
    result: str
    op: str  # of the same library, or else built in
    passed: tuple[tuple[str, str], ...]  # an input or attr, and the pattern's name for its value
    fixed: tuple[tuple[str, Any], ...]  # an attr, and the value that it must have


@dataclass(frozen=True)
class Pattern:
    """Calls that a graph may replace by one of `op`. The last of them gives its output."""

    op: str
    calls: tuple[PatternCall, ...]
    fixed: tuple[tuple[str, Any], ...]  # attrs of `op` to set


@dataclass(frozen=True, eq=False)
class Library:
    """A generated package. Each op's module, with its `OP` and `VARIANTS`, loads on first use."""

    package: str
    folder: str  # of its `registry`
    ops: tuple[str, ...]
    extends: tuple[str, ...] = ()
    bundled: bool = False  # its shaders are in two files for each op
    costed: tuple[str, ...] = ()  # the ops for which it has kernels with costs
    without_spirv: tuple[str, ...] = ()  # the shaders that were generated with no shaderc
    prefers_wgpu: bool = False  # some of those have WGSL, so only wgpu can run them
    patterns: tuple[Pattern, ...] = ()
    chain: str | None = None  # its op that only runs a program, which is not among `ops`
    format: int = 1  # of its package. In 1, a bool in a buffer is a 32-bit word.

    def __post_init__(self) -> None:
        if self.prefers_wgpu:
            PREFERRING_WGPU.add(self)

    def lacks_spirv(self, variant: Variant) -> bool:
        return any(step.name in self.without_spirv for step in variant.steps)

    def op(self, name: str) -> Op:
        found: Op = import_module(f"{self.package}.registry.{name}").OP
        return found

    def variants(self, name: str) -> tuple[Variant, ...]:
        found: tuple[Variant, ...] = import_module(f"{self.package}.registry.{name}").VARIANTS
        if self.format == 1 and name == "attention" and name in self.extends:
            # Its `mask` had the dtype of `q`.
            return tuple(replace(v, axes={"mask_dtype": v.axes["dtype"], **v.axes}) for v in found)
        return found

    def device_costs(self, name: str) -> DeviceCosts:
        found: DeviceCosts = import_module(f"{self.package}.registry.{name}").DEVICE_COSTS
        return found

    def cost_model(self, name: str) -> CostModel:
        found: CostModel = import_module(f"{self.package}.registry._costs_{name}").MODEL
        return found

    def shader(self, op: str, step: Step, suffix: str) -> Path | BundledFile:
        """A step's "wgsl", "glsl" or "spv", to read with `read_bytes` or `read_text`."""
        name, shaders = f"{step.name}.{suffix}", Path(self.folder).parent / "shaders"
        if step.folder:
            return Path(step.folder) / name
        return BundledFile(shaders, op, name) if self.bundled else shaders / op / name


#: While any such library is imported, a device opens on wgpu unless it is told otherwise.
PREFERRING_WGPU: WeakSet[Library] = WeakSet()


class Operand(Protocol):
    """A tensor, which runs an op at once, or a graph's value, which records it."""

    def _apply(
        self,
        library: Library,
        op: str,
        inputs: tuple[Any, ...],
        attrs: tuple[Any, ...],
        variant: str | int | None,
        out: tuple[Any, ...] = (),
    ) -> Any: ...


T = TypeVar("T", bound=Operand)


def call(
    library: Library,
    op: str,
    inputs: tuple[T | Sequence[T] | float | None, ...],
    attrs: tuple[Any, ...],
    variant: str | int | None,
    out: T | Sequence[T | None] | None = None,
) -> tuple[T, ...]:
    """Hand a call to its first operand, and give the outputs. `out` has tensors to put them in."""
    targets = () if out is None else tuple(out) if isinstance(out, list | tuple) else (out,)
    for given in inputs:
        first = given[0] if isinstance(given, list | tuple) and given else given
        if apply := getattr(first, "_apply", None):
            outputs: tuple[T, ...] = apply(library, op, inputs, attrs, variant, targets)
            return outputs
    raise Error(
        f"{op}: got {type(inputs[0]).__name__} and no tensor. "
        "Wrap arrays with device.tensor(array), or with graph.weight(array) in a graph."
    )
