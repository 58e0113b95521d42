"""The fields of a spec. docs/specs.md explains each."""

import itertools
import keyword
import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ModelWrapValidatorHandler,
    PrivateAttr,
    model_validator,
)

from shaderloom.runtime import formats

from .formats import ALL_WIDTHS, GROUPS, expand_groups

DTYPES = tuple(formats.DTYPES)
LAYOUTS = tuple(formats.LAYOUTS)
MAX_RANK = formats.MAX_RANK

if TYPE_CHECKING:
    Dtype = str
    Layout = str
else:
    Dtype, Layout = Literal[DTYPES], Literal[LAYOUTS]
Feature = Literal[
    "f16",
    "subgroups",
    "cooperative_matrix",
    "cooperative_matrix2",
    "int8",
    "int8_matrices",
    "int16",
    "int64",
    "f64",
    "dot_product",
    "int64_atomics",
    "f32_atomics",
    "clustered_subgroups",
    "memory_model",
    "subgroup_size_4",
    "subgroup_size_8",
    "subgroup_size_16",
    "subgroup_size_32",
    "subgroup_size_64",
    "subgroup_size_128",
]
ParamType = Literal["u32", "i32", "f32", "bool"]

_RANGES = {
    "u32": (0, 2**32 - 1),
    "i32": (-(2**31), 2**31 - 1),
    "f32": (-3.4028235e38, 3.4028235e38),
}


def name_problem(text: str) -> str | None:
    if len(text) > 64 or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", text):
        return (
            f"{text!r:.80} cannot be a name: start with a letter, and use up to 64 letters, digits "
            "and single inner underscores"
        )
    if keyword.iskeyword(text):
        return f"`{text}` cannot be a name, as it is a Python keyword: rename it"
    return None


def _name(text: str) -> str:
    if problem := name_problem(text):
        raise ValueError(problem)
    return text


def _expression(value: Any) -> Any:
    if isinstance(value, list):
        return f"[{', '.join(map(str, value))}]"
    return str(value) if isinstance(value, int | float) else value


def _commas(value: Any) -> Any:
    """Split at top-level commas, after undoing the splits that YAML makes inside brackets."""
    if isinstance(value, dict) or value is None:
        return value
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    if isinstance(value, str) and _is_bracketed(text := text.strip()):
        text = text[1:-1]
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces] if text.strip() else []


def _is_bracketed(text: str) -> bool:
    depths = list(itertools.accumulate((c == "[") - (c == "]") for c in text))
    return text[:1] == "[" and depths[-1] == 0 and all(depths[:-1])


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _words(value: Any) -> Any:
    """An enum's list of words is short for a mapping that says nothing more of each."""
    if isinstance(value, dict):
        return {word: {} if meaning is None else meaning for word, meaning in value.items()}
    if isinstance(value, str) and value in GROUPS:
        value = [value]
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise ValueError("list an enum's words in [ ], and quote any that YAML reads otherwise")
    return {word: {} for word in expand_groups(value)}


def _short_for(name: str) -> BeforeValidator:
    """Let a bare value stand for a mapping that holds only `name`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {name: value})


Name = Annotated[str, AfterValidator(_name)]
Doc = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
Expression = Annotated[str, BeforeValidator(_expression)]
Pattern = Annotated[list[str], BeforeValidator(_commas)]
Triple = Annotated[list[str], Field(min_length=1, max_length=3), BeforeValidator(_commas)]
Range = Annotated[list[str], Field(min_length=2, max_length=2), BeforeValidator(_commas)]
Scalar = bool | int | float | str
Listed = BeforeValidator(_listed)
Grouped = AfterValidator(expand_groups)


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class OutputSpec(_Model):
    shape: Pattern
    dtype: Name = "dtype"
    layout: Name = "layout"
    doc: Doc = ""


class InputSpec(OutputSpec):
    optional: bool = False
    variadic: bool = False
    broadcast: bool = False
    independent: bool = False
    update: bool = False


class ScratchSpec(_Model):
    shape: Pattern
    dtype: Name = "f32"


class EnumWord(_Model):
    fuse: Name | None = None
    take: Annotated[list[Name], Listed] = []
    vars: dict[Name, Any] = {}


class AttrSpec(_Model):
    type: Literal["f32", "i32", "u32", "bool", "enum"]
    default: Any = None
    values: Annotated[dict[Name, EnumWord], BeforeValidator(_words)] = {}
    length: Annotated[int, Field(ge=1, le=16)] | None = None
    max_length: Annotated[int, Field(ge=1, le=16)] | None = None
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    doc: Doc = ""

    @property
    def capacity(self) -> int | None:
        return self.length or self.max_length

    def _admits(self, number: float) -> bool:
        low, high = _RANGES[self.type]
        fits = low <= number <= high or math.isinf(number)
        return (
            fits
            and (self.min is None or self.min <= number)
            and (self.max is None or number <= self.max)
        )

    @model_validator(mode="after")
    def _consistent(self) -> "AttrSpec":
        if (self.type == "enum") != bool(self.values):
            raise ValueError("an enum needs `values`, and no other type takes them")
        if self.capacity and (self.type == "enum" or (self.length and self.max_length)):
            raise ValueError("a list holds numbers or bools, and has `length` or `max_length`")
        if self.default is None:
            return self
        items = _listed(self.default) if self.capacity else [self.default]
        if (self.length and (not items or self.length % len(items))) or (
            self.max_length and len(items) > self.max_length
        ):
            raise ValueError(f"the default does not fit a length of {self.capacity}")
        kinds = {"f32": (int, float), "bool": (bool,), "enum": (str,)}.get(self.type, (int,))
        for item in items:
            if type(item) not in kinds or (self.values and item not in self.values):
                raise ValueError(f"the default {item!r} is not a value of this {self.type}")
            if self.type in _RANGES and not self._admits(item):
                raise ValueError(f"the default {item!r} is outside the range of this {self.type}")
        return self


class Value(_Model):
    value: Expression
    type: ParamType | None = None
    length: Annotated[int, Field(ge=1, le=64)] | None = None
    max_length: Annotated[int, Field(ge=1, le=64)] | None = None


class Assertion(_Model):
    that: Expression
    message: str = Field("", alias="else")


class PrepackSpec(_Model):
    op: Name
    attrs: dict[Name, Expression] = {}


class RepeatSpec(_Model):
    times: Expression
    steps: Annotated[list[Name], Listed] = []


class Check(_Model):
    ranges: dict[Name, Range] = {}
    prepare: dict[Name, Name] = {}
    compare: dict[Name, Name] = {}
    deterministic: bool | None = None
    tolerance: dict[Dtype, Annotated[float, Field(ge=0)]] = {}
    cases: list[dict[Name, Any]] = []


class Costs(_Model):
    per: Annotated[list[Name], Listed] = []
    micros: dict[Name, Expression] = {}
    counts: dict[Name, Expression] = {}
    like: str | None = None


class FuseSpec(_Model):
    op: Name
    input: Name | None = None
    operands: Annotated[list[Name], Listed] = Field([], alias="from")
    along: int | None = None
    fixed: dict[Name, Scalar] = Field({}, alias="set")
    take: Annotated[list[Name], Listed] = []


class MovesSpec(_Model):
    input: Name
    offset: Expression = "0"
    strides: Expression


class JoinsSpec(_Model):
    input: Name
    axis: Expression


class StridedSpec(_Model):
    run: Expression = "1"
    align: Expression = "1"
    pitch: Expression = "1"
    lines: Expression = "1"


def _operand_names(value: Any) -> Any:
    """A list of operands is short for a mapping that asks nothing more of each."""
    if isinstance(value, dict):
        return {name: {} if needs is None else needs for name, needs in value.items()}
    names = _listed(value)
    return {name: {} for name in names} if all(isinstance(n, str) for n in names) else value


class ProgramSpec(_Model):
    ops: list[Name] | None = None
    cheap: list[Name] = []
    full_steps: list[int] | None = None
    steps: Annotated[int, Field(ge=1, le=32)] = 8
    scalars: Annotated[int, Field(ge=4, le=24)] = 8
    operands: Annotated[int, Field(ge=0, le=7)] = 0
    input: Name | None = None
    alone: bool = False


Values = dict[Name, Annotated[Value, _short_for("value")]]
Faults = Annotated[dict[Name, Annotated[str, Field(min_length=1)]], Field(max_length=32)]


class SamplerSpec(_Model):
    filter: Literal["nearest", "linear"]
    address: Literal["clamp_to_edge", "clamp_to_border", "repeat", "mirror_repeat"] = (
        "clamp_to_edge"
    )


Samplers = dict[str, Annotated[SamplerSpec, _short_for("filter")]]


class StepSpec(_Model):
    template: str | None = None
    entry: str | None = None
    samplers: Samplers = {}
    workgroup: Triple | None = None
    grid: Triple | None = None
    params: Values = {}
    specialize: Annotated[list[Name], Listed] = []
    specialize_later: Annotated[list[Name], Listed] = []
    each: str | None = Field(None, alias="for")
    together: Expression | None = None
    writes: Name | None = None
    wgsl: bool = False
    bindings: dict[str, Name] = {}
    block: dict[str, Expression] = {}
    constants: dict[str, Expression] = {}
    defines: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Expression] = {}
    tune: dict[Name, Annotated[list[Any], Field(min_length=1), Listed]] = {}


class KernelSpec(StepSpec):
    doc: Doc = ""
    product: str | None = None
    axes: dict[Name, Annotated[list[Any], Field(min_length=1), Listed, Grouped]] = {}
    exclude: Annotated[list[Any], Listed] = []
    requires: Annotated[list[Feature], Listed] = []
    bounds_checks: bool = True
    when: Annotated[list[Expression], Listed] = []
    score: Expression = "0"
    costs: Costs = Costs()
    layouts: dict[Name, Name] = {}
    prepack: dict[Name, Annotated[PrepackSpec, _short_for("op")]] = {}
    strided: Annotated[dict[Name, StridedSpec], BeforeValidator(_operand_names)] = {}
    scratch: dict[Name, Annotated[ScratchSpec, _short_for("shape")]] = {}
    atomic: dict[Name, Expression] = {}
    steps: dict[Name, StepSpec] = {}
    repeat: Annotated[RepeatSpec, _short_for("times")] | None = None
    faults: Faults = {}
    check: Check = Check()
    _by_width: tuple[str, ...] = PrivateAttr(())

    @property
    def by_width(self) -> tuple[str, ...]:
        """The axes that list `all_widths`."""
        return self._by_width

    @model_validator(mode="wrap")
    @classmethod
    def _note_widths(
        cls, data: Any, validate: "ModelWrapValidatorHandler[KernelSpec]"
    ) -> "KernelSpec":
        kernel = validate(data)
        if isinstance(data, dict):
            axes = data.get("axes", {}).items()
            kernel._by_width = tuple(name for name, given in axes if ALL_WIDTHS in _listed(given))
        return kernel


class OpSpec(_Model):
    op: Name
    doc: Doc = ""
    inputs: Annotated[dict[Name, Annotated[InputSpec, _short_for("shape")]], Field(min_length=1)]
    outputs: dict[Name, Annotated[OutputSpec, _short_for("shape")]] = {}
    attrs: dict[Name, Annotated[AttrSpec, _short_for("type")]] = {}
    values: Values = {}
    assertions: list[Annotated[Assertion, _short_for("that")]] = Field([], alias="assert")
    faults: Faults = {}
    prefer: Layout | None = None
    on_images: Name | None = None
    fuse: list[FuseSpec] = []
    replaces: dict[Name, str] = {}
    formula: Annotated[dict[str, Expression], _short_for("any")] = {}
    program: ProgramSpec | None = None
    view: Name | None = None
    moves: MovesSpec | None = None
    joins: JoinsSpec | None = None
    vars: dict[Name, Any] = {}
    reference: str | None = None
    typical: dict[str, str | Annotated[list[Any], Field(min_length=1)]] = {}
    check: Check = Check()
    kernels: dict[Name, KernelSpec] = {}


class Extension(_Model):
    extends: Name
    doc: Doc = ""
    vars: dict[Name, Any] = {}
    check: Check = Check()
    kernels: Annotated[dict[Name, KernelSpec], Field(min_length=1)]
