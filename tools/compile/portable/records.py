"""The description of a compiled model, and the plans that are made from it.

A host holds each record as a list, so the order of the fields is part of the format. A field's name
must have one place in all the records that a module imports.
"""

from typing import Any, NamedTuple

from shaderloom.runtime.formats import Form

#: A tree is a value, in which `(SYMBOL, index)` stands for a formula's and `(HOST,)` for the host.
SYMBOL, HOST, ARRAY = "$", "@", "#"
#: What a tensor of a recipe or a resource of a plan is for.
OPERAND, WORK, STORED, PACKED, TEMPORARY, FAULTS = range(6)


class Port(NamedTuple):
    """An input, a scalar, a state tensor or an output."""

    name: str
    dtype: str
    pattern: Any  # its shape, as a tree; None for a scalar
    leaf: int  # the symbol for a scalar, or for the elements of an input that the host reads; or -1


class Formula(NamedTuple):
    function: Any  # None for a symbol that a run is fed
    arguments: Any
    label: str
    group: int = 0


class Operand(NamedTuple):
    form: Form  # an output's shape is left to the op
    view: Any  # where its elements lie in its block, in the order of the form's layout
    constant: bool
    packing: Any  # the op, attrs and layout by which a weight is prepacked already, or None


class Request(NamedTuple):
    op: int
    attrs: Any
    first: str | None  # the layout to try first
    among: Any  # the variants that may run it; None for all of the op's
    workgroups: Any  # for each step, if the variant was forced; else None


class Kind(NamedTuple):
    """What the calls share that are alike at every shape, as a model's layers are."""

    request: Request
    reads: Any  # a list of operands for each of the op's inputs
    writes: Any  # an operand for each output


class Structure(NamedTuple):
    """One way to run a method: its fusions, layouts and views, and the order of its calls."""

    guards: Any  # trees that must all be true
    kinds: Any
    forms: Any
    blocks: Any  # the index of each one's form; for the stored tensor n, -1 - n
    calls: Any  # a kind, and then the block of each of its operands
    fed: Any  # the block of each input, or -1
    uploads: Any  # pairs of a block and the array that the host computes for it
    results: Any  # the block of each output


class Method(NamedTuple):
    name: str
    inputs: Any
    scalars: Any
    states: Any
    outputs: Any
    formulas: Any
    checks: Any  # the symbols to work out at every resize, in order, for the errors that they raise
    structures: Any  # the first that serves a run's shapes is used
    groups: Any = ()  # for each formula's `group`, the fed symbols that it depends on


class Helpers(NamedTuple):
    """The ops that fit a call's operands to the variant that wins."""

    convert: int
    copier: int
    scatters: Any  # those of the copier's variants that can write through a view


class Stored(NamedTuple):
    """A weight or a state tensor."""

    name: str
    dtype: str
    layout: str
    dims: Any
    is_state: bool
    nbytes: int  # in the file; 0 for one that starts as zeros
    checksum: int  # the CRC-32 of those bytes


class Model(NamedTuple):
    format: int
    fingerprint: str  # of the weights, whose file has it too
    stored: Any
    methods: Any
    helpers: Helpers


class Choice(NamedTuple):
    """What a host's dispatcher says of a call. Operands count inputs, outputs and then scratch."""

    layouts: Any  # of the inputs and outputs
    made: Any  # the form of each output
    viewed: int  # the input that the output is a view of, or -1
    prepacks: Any  # an input, the op that prepacks it, and that op's attrs
    strided: Any  # an operand that may be a view, its widest access, and what the view must meet
    scratch: Any  # a form, and the op's name and messages if it holds fault flags, else None
    dispatches: Any  # a step, and for each binding its operand or -1, its item, and if it writes


class Resource(NamedTuple):
    """A buffer or a texture. A host keeps one for each key, which all plans and methods share."""

    role: int
    dtype: str
    dimensions: int  # 1 for a buffer
    key: str
    detail: Any  # for fault flags, the op's name and a message for each word
    members: Any  # the forms that it must hold


class Wiring(NamedTuple):
    """What stays the same for as long as a resize is virtual."""

    resources: Any
    commands: Any  # a step, a resource or -1 for each binding, and whether a barrier comes first
    packs: Any  # a resource, and the commands that fill it once
    filled: Any  # the resource of each input, or -1
    uploaded: Any
    returned: Any


class Plan(NamedTuple):
    wiring: Wiring
    steps: Any
    rooms: Any  # the bytes and the extent that each resource needs; None for a stored one
    shapes: Any  # of the outputs
    words: Any  # of each upload
