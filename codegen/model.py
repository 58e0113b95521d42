"""A library as plain data: the one description from which every language is emitted.

package/describe.py builds it, and the emitters read nothing else. Written out as JSON it is the
export manifest, whose fields docs/manifest.md explains.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shaderloom.runtime.formats import same_width

#: Of generated packages and of exports' manifests. In 1, a bool in a buffer was a 32-bit word.
FORMAT = 2
#: The built-in op that changes a tensor's layout.
CONVERT = "to_layout"

#: The value of `view_name(operand)` in every rule, for an operand that fills its own buffer.
DENSE_VIEW = (0,) * 13

#: An int, a bool, one of the op's names, or a tuple of an operator and its arguments.
Tree = Any
Extent = tuple[int, ...]
Lets = tuple[tuple[str, Tree], ...]


@dataclass(frozen=True)
class Rule:
    let: Lets  # local names, worked out in order
    value: Tree


@dataclass(frozen=True)
class InputInfo:
    name: str
    pattern: str
    dims: tuple[str | int | None, ...]  # after any `...`; None is left to an assertion
    lead: bool
    dtype: str  # a dtype, or a name that stands for one
    optional: bool
    variadic: bool
    broadcast: bool
    independent: bool
    update: bool
    doc: str
    internal: bool = False  # only a compiled model gives it

    @property
    def summary(self) -> str:
        """Its shape and its doc, for a comment."""
        return f"[{self.pattern}]{', updated in place' if self.update else ''}. {self.doc}"


@dataclass(frozen=True)
class OutputInfo:
    name: str
    dtype: str
    pattern: str
    doc: str


@dataclass(frozen=True)
class AttrInfo:
    name: str
    type: str
    default: Any
    values: tuple[str, ...]
    length: int | None
    max_length: int | None
    min: float | None
    max: float | None
    doc: str
    internal: bool = False  # only a compiled model gives it


@dataclass(frozen=True)
class Stage:
    """Values of the op, then any assertion that needed them."""

    let: Lets
    test: Tree | None = None
    message: str = ""
    show: tuple[str, ...] = ()


@dataclass(frozen=True)
class Binding:
    binding: int
    operand: str
    dtype: str
    texture: bool
    writable: bool
    dimensions: int  # 1 for a buffer, and 2 or 3 for a texture
    item: int = 0  # of a variadic input: how far past the dispatch's own, stopping at the last


@dataclass(frozen=True)
class Param:
    name: str
    type: str
    offsets: tuple[int, ...]  # of its one number, or of each of a list's
    listed: bool
    padded: bool  # a shorter list is followed by zeros
    value: Tree


@dataclass(frozen=True)
class ConstantInfo:
    id: int
    name: str
    type: str
    value: Tree


@dataclass(frozen=True)
class Launch:
    let: Lets
    grid: Tree
    params: tuple[Param, ...]
    constants: tuple[ConstantInfo, ...]
    workgroup_bytes: Tree | None = None  # all that it needs, where its constants size an array


@dataclass(frozen=True)
class StepInfo:
    name: str
    key: str
    wgsl: bool
    vulkan: str
    bindings: tuple[Binding, ...]
    raw: bool  # its params hold no grid, and its grid is never folded
    params_binding: int
    params_bytes: int
    packing: str  # the whole block, as a format of Python's `struct`
    workgroup_bytes: int  # the least that it needs
    each: str | None
    workgroup: Rule
    flexible: bool  # the first three of its constants are the workgroup's sides
    # The other workgroups that tuning may give it: any, those listed, or any on these sides.
    any_size: bool
    sizes: tuple[Extent, ...]
    free_sides: str
    bounds_checks: bool  # its params end with 16 bytes for each binding
    launch: Launch
    together: int = 1  # a dispatch takes this many items of `each`
    later: tuple[int, ...] = ()  # constants that may be 0, for a pipeline that is quicker to build
    sized_by_call: bool = False  # its workgroup memory depends on more than its workgroup


@dataclass(frozen=True)
class Condition:
    text: str
    rule: Rule


@dataclass(frozen=True)
class Prepack:
    operand: str
    op: str
    let: Lets
    attrs: Lets


@dataclass(frozen=True)
class Scratch:
    name: str
    dtype: str
    shape: Rule


@dataclass(frozen=True)
class Repeat:
    """The steps from `first` to before `end` run in turn, a number of `times`."""

    first: int
    end: int
    times: Rule


def cost_name(term: str) -> str:
    """The local name of `cost.TERM` in a rule."""
    return f"cost_{term}"


def view_name(operand: str, item: int | None = None) -> str:
    """The local name of the list that says where a strided operand lies in its buffer."""
    return f"{operand}_view" if item is None else f"{operand}_view{item}"


@dataclass(frozen=True)
class Strided:
    """An operand that a variant can take as a view."""

    operand: str
    width: int  # the elements in its widest access
    needs: Rule  # a list of the spec's `run`, `align`, `pitch` and `lines`


@dataclass(frozen=True)
class Movement:
    """The `moves` or the `joins` of an op."""

    offset: Tree | None = None
    strides: Tree | None = None
    axis: Tree | None = None

    @property
    def rule(self) -> Rule:
        """A list of the offset and the strides, or else of the axis."""
        if self.strides is None:
            return Rule((), ("list", "int", self.axis))
        return Rule((), ("concat", ("list", "int", self.offset), self.strides))


@dataclass(frozen=True)
class Costs:
    """The numbers behind a variant's `cost.NAME`. Its rules hold them too, as local names."""

    entry: str  # KERNEL.LABEL, which the variants that have the same numbers share
    key: str  # a digest of the shaders and the score. A fit is current while it stays the same.
    fixed: tuple[str, ...]  # the terms that other rules than the score read
    usual: Mapping[str, float]
    devices: tuple[tuple[Tree, Mapping[str, float]], ...]  # the first whose condition holds applies


def with_costs(rule: Rule, terms: Mapping[str, Tree]) -> Rule:
    """The same rule, with other values for some terms of `cost`."""
    values = {cost_name(term): value for term, value in terms.items()}
    return replace(rule, let=tuple((name, values.get(name, own)) for name, own in rule.let))


@dataclass(frozen=True)
class VariantInfo:
    name: str
    key: str
    kernel: str
    axes: Mapping[str, Any]
    layout: str
    dtypes: Mapping[str, str]  # for those of the op's dtype names that it fixes
    by_width: tuple[str, ...]  # the names for which it serves every dtype of that width
    layouts: Mapping[str, str]
    requires: tuple[str, ...]
    tuned_only: bool  # it runs where tuning or the host names it, and never by its score
    extension: bool  # it comes before the op's own
    # The optional inputs and attrs that an extension reads. A call must leave the others alone.
    reads: tuple[str, ...] | None
    # A candidate that tuning stored is current while a shipped variant has the same basis.
    basis: str | None
    when: tuple[Condition, ...]
    score: Rule
    prepack: tuple[Prepack, ...]
    scratch: tuple[Scratch, ...]
    steps: tuple[StepInfo, ...]
    faults: tuple[str, ...] = ()  # a message for each word of the scratch `faults`
    costs: Costs | None = None
    strided: tuple[Strided, ...] = ()
    runs_program: bool = False
    repeat: Repeat | None = None

    def serves(self, name: str, dtype: str) -> bool:
        """Whether one of the op's dtype names may stand for this dtype."""
        own = self.dtypes.get(name, dtype)
        return own == dtype or (name in self.by_width and same_width(own, dtype))


@dataclass(frozen=True)
class ScoreBlock:
    """Where `test` holds: work out `let`, set some scores, and go on to each of `blocks`."""

    test: Tree
    let: Lets
    scores: tuple[tuple[int, Tree], ...]  # a variant's place in the group, and its score
    blocks: tuple["ScoreBlock", ...]


@dataclass(frozen=True)
class ScoreGroup:
    """The scores of the variants that compete for a call, with shared terms worked out once.

    A variant whose `when` is false gets no score. If the block fails, their own rules decide.
    """

    variants: tuple[str, ...]
    block: ScoreBlock


@dataclass(frozen=True)
class Fusion:
    """A consumer whose work an op can do: one of the spec's `fuse` rules."""

    op: str
    input: str | None
    operands: tuple[str, ...]
    along: int | None
    fixed: tuple[tuple[str, Any], ...]
    take: tuple[str, ...]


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


@dataclass(frozen=True)
class Opcode:
    """How a program computes an op, at one choice of its dtypes and enums."""

    op: str
    words: tuple[tuple[str, str], ...]
    codes: tuple[int, ...]  # the formula's, then any that narrows its result
    scalars: tuple[tuple[str, str], ...]  # the name and type of each argument after the inputs
    own: bool  # the op is this library's, and not a built-in one


@dataclass(frozen=True)
class Program:
    """What an op's kernels can apply to their results. Only graphs give them any."""

    steps: int
    full_steps: tuple[int, ...]  # the others can have only the opcodes up to `cheap`
    cheap: int
    input: str | None
    scalars: int
    operands: tuple[str, ...]
    opcodes: tuple[Opcode, ...]
    alone: bool


@dataclass(frozen=True)
class Timed:
    input: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Tuned:
    """What won for one call on one device."""

    device: str
    layout: str  # of the default
    tensors: tuple[Timed, ...]
    attrs: Mapping[str, Any]  # all but the floats
    default: str  # the variant that would run with no table
    variant: str | None  # None where the default held
    workgroups: tuple[Extent | None, ...]  # for each step, where they are not its own


@dataclass(frozen=True)
class OpInfo:
    name: str
    doc: str
    inputs: tuple[InputInfo, ...]
    outputs: tuple[OutputInfo, ...]
    attrs: tuple[AttrInfo, ...]
    prefer: str | None
    view: str | None
    fuse: tuple[Fusion, ...]
    spec_files: tuple[str, ...]
    names: Mapping[str, str]  # the type of every name that its rules may read
    derive: tuple[Stage, ...]
    variants: tuple[VariantInfo, ...]
    movement: Movement | None = None
    tuning: tuple[Tuned, ...] = ()
    score_groups: tuple[ScoreGroup, ...] = ()  # emit/sharing.py finds them
    elementwise: bool = False  # it has a formula
    program: Program | None = None
    on_images: str | None = None

    def tuning_family(self, entry: Tuned) -> str | None:
        """What a call must share with an entry to be near it, as the dispatchers spell it.

        None where the op has changed so that no call can.
        """
        inputs = [operand.name for operand in self.inputs]
        attrs = [attr.name for attr in self.attrs if attr.type != "f32" and not attr.internal]
        if {*attrs} != entry.attrs.keys() or any(t.input not in inputs for t in entry.tensors):
            return None
        parts = [f"{t.input}:{t.dtype}:{len(t.shape)}" for t in entry.tensors]
        for value in (entry.attrs[name] for name in attrs):
            items = value if isinstance(value, tuple) else [value]
            parts.append(",".join(str(int(i) if isinstance(i, bool) else i) for i in items))
        return " ".join([entry.layout, *parts])


@dataclass(frozen=True)
class Code:
    wgsl: str | None
    glsl: str
    spirv: bytes


@dataclass(frozen=True)
class Library:
    ops: tuple[OpInfo, ...]
    code: Mapping[str, Code]  # by the step's name

    def steps(self) -> list[StepInfo]:
        return [step for op in self.ops for variant in op.variants for step in variant.steps]

    def converts(self) -> bool:
        return any(op.name == CONVERT for op in self.ops)
