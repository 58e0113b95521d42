"""A library as plain data. Written out, it is the JSON manifest, which docs/manifest.md explains.

The emitters read nothing else, so the manifest holds all that a dispatcher needs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shaderloom.runtime.formats import same_width

FORMAT = 1
#: The built-in op that changes a tensor's layout.
CONVERT = "to_layout"

#: An int, a bool, one of the op's names, or a tuple of an operator and its arguments.
Tree = Any
Extent = tuple[int, ...]
Lets = tuple[tuple[str, Tree], ...]


@dataclass(frozen=True)
class Rule:
    let: Lets  # local names, worked out in order
    value: Tree


@dataclass(frozen=True)
class Input:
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


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str


@dataclass(frozen=True)
class Attr:
    name: str
    type: str
    default: Any
    values: tuple[str, ...]
    length: int | None
    max_length: int | None
    min: float | None
    max: float | None
    doc: str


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


@dataclass(frozen=True)
class Param:
    name: str
    type: str
    offsets: tuple[int, ...]  # of its one number, or of each of a list's
    listed: bool
    padded: bool  # a shorter list is followed by zeros
    value: Tree


@dataclass(frozen=True)
class Constant:
    id: int
    name: str
    type: str
    value: Tree


@dataclass(frozen=True)
class Launch:
    let: Lets
    grid: Tree
    params: tuple[Param, ...]
    constants: tuple[Constant, ...]


@dataclass(frozen=True)
class Step:
    name: str
    key: str
    wgsl: bool
    vulkan: str
    bindings: tuple[Binding, ...]
    raw: bool  # its params hold no grid, and its grid is never folded
    params_binding: int
    params_bytes: int
    workgroup_bytes: int
    each: str | None
    workgroup: Rule
    # The other workgroups that tuning may give it: any, those listed, or any on these sides.
    any_size: bool
    sizes: tuple[Extent, ...]
    free_sides: str
    launch: Launch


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
class Variant:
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
    heeds: tuple[str, ...] | None  # if set, the other inputs and attrs must be left as they are
    when: tuple[Condition, ...]
    score: Rule
    prepack: tuple[Prepack, ...]
    scratch: tuple[Scratch, ...]
    steps: tuple[Step, ...]
    faults: tuple[str, ...] = ()  # a message for each word of the scratch `faults`

    def serves(self, name: str, dtype: str) -> bool:
        """Whether one of the op's dtype names may stand for this dtype."""
        own = self.dtypes.get(name, dtype)
        return own == dtype or (name in self.by_width and same_width(own, dtype))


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
class Op:
    name: str
    doc: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    attrs: tuple[Attr, ...]
    prefer: str | None
    view: str | None
    names: Mapping[str, str]  # the type of every name that its rules may read
    derive: tuple[Stage, ...]
    variants: tuple[Variant, ...]
    tuning: tuple[Tuned, ...] = ()


@dataclass(frozen=True)
class Code:
    wgsl: str | None
    glsl: str
    spirv: bytes


@dataclass(frozen=True)
class Library:
    ops: tuple[Op, ...]
    code: Mapping[str, Code]  # by the step's name

    def steps(self) -> list[Step]:
        return [step for op in self.ops for variant in op.variants for step in variant.steps]

    def converts(self) -> bool:
        return any(op.name == CONVERT for op in self.ops)
