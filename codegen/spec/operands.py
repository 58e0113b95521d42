"""A kernel's tensors, with the dtype and layout that each variant gives them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shaderloom.codegen import expressions as x
from shaderloom.codegen.errors import fail, suggest
from shaderloom.codegen.expressions import Expr
from shaderloom.runtime import formats

from . import faults, programs, schema
from .formats import ALL_WIDTHS, GROUPS, constant
from .scopes import Scope, Symbol
from .signatures import has_lead, shaped
from .specs import Spec


@dataclass(frozen=True)
class Operand:
    """A tensor as one variant sees it."""

    name: str
    dtype: str
    layout: str
    role: str  # input, update, output or scratch
    source: str  # its name in the op; a loop's item has another in the shader
    broadcast: bool = False
    bits: bool = False  # it stands for any dtype of its width
    atomic: bool = False
    item: int = 0  # of a variadic input, counted from the first that its dispatch binds
    strided: bool = False  # a graph may bind a view of a larger buffer
    words: bool = False  # it is scratch that holds each bool in a 32-bit word

    @property
    def element(self) -> formats.Dtype:
        """The record of its dtype."""
        if self.dtype == "bool" and (self.words or self.texture):
            return formats.BOOL_WORD
        record = formats.DTYPES[self.dtype]
        return record.as_bits if self.bits else record

    @property
    def bound_as(self) -> str:
        """The dtype of the tensor that a host binds for it."""
        return "u32" if self.words else self.dtype

    @property
    def arrangement(self) -> formats.Layout:
        """The record of its layout."""
        return formats.LAYOUTS[self.layout]

    @property
    def texture(self) -> bool:
        return self.arrangement.texture


class KernelOperands:
    def __init__(self, spec: Spec, kernel: str) -> None:
        self.name, self.op, self.model = kernel, spec.op, faults.kernel_of(spec, kernel)
        self.at = partial(spec.document.place, "kernels", kernel)
        self.spec = spec

    def define(self, scope: Scope, axes: dict[str, Any]) -> dict[str, Operand]:
        """Give a variant's scope its operands and scratch tensors."""
        operands = {}
        for name, model in (self.op.inputs | self.op.outputs).items():
            dtype = self._dtype(model, axes)
            stated = self.model.layouts.get(name, model.layout)
            layout = self._resolve(stated, axes, schema.LAYOUTS, "layout")
            fixed_rank = not any(dim.startswith("...") for dim in model.shape)
            if fixed_rank and len(model.shape) < formats.LAYOUTS[layout].min_rank:
                layout = "row_major"
            role, broadcast = "output", False
            if isinstance(model, schema.InputSpec):
                role = "update" if model.update else "input"
                broadcast = has_lead(model) and not (model.variadic or model.independent)
            if name in self.model.prepack and name not in self.model.layouts:
                layout = "row_major"
            operands[name] = operand = Operand(name, dtype, layout, role, name, broadcast)
            symbol = scope.symbol(name)
            if symbol.use.type == x.OPERAND:
                scope.add(described(symbol, operand), shadow=True)
        for name in programs.operands(self.spec):
            like = operands[next(iter(self.op.outputs if self.spec.public else self.op.inputs))]
            operands[name] = operand = Operand(name, like.dtype, like.layout, "input", name)
            scope.add(described(scope.symbol(name), operand), shadow=True)
        for name, scratch in self.model.scratch.items():
            dtype = self._resolve(scratch.dtype, axes, schema.DTYPES, "dtype")
            operands[name] = operand = Operand(name, dtype, "row_major", "scratch", name)
            place = self.at("scratch", name)
            make = partial(shaped, scope, name, scratch.shape, place)
            scope.defer(name, place, partial(lambda m, o: described(m(), o), make, operand))
        for name in self._by_width(axes, operands):
            operands[name] = replace(operands[name], bits=True)
        return operands

    def _dtype(self, model: schema.OutputSpec, axes: dict[str, Any]) -> str:
        """A `chain` reads a buffer of any dtype as words, and a texture of any float as f32."""
        if not self.spec.public and isinstance(model, schema.InputSpec):
            return "f32" if axes["layout"] in formats.TEXTURES else "u32"
        return self._resolve(model.dtype, axes, schema.DTYPES, "dtype")

    def _by_width(self, axes: dict[str, Any], operands: dict[str, Operand]) -> Iterator[str]:
        """The operands that stand for any dtype of their width. A texture has its own format."""
        models = self.op.inputs | self.op.outputs | self.model.scratch
        for axis in self.model.by_width:
            if axis in self.op.attrs:
                cause = f"`{ALL_WIDTHS}` cannot be on `{axis}`, which bakes in an attr"
                raise fail(self.at("axes", axis), cause, "use `all_dtypes`")
            names = [name for name, model in models.items() if model.dtype == axis]
            if axes[axis] in GROUPS[ALL_WIDTHS] and not any(operands[n].texture for n in names):
                yield from names

    def _resolve(self, word: str, axes: dict[str, Any], known: tuple[str, ...], what: str) -> str:
        """A dtype or layout, given outright or as the name of an axis."""
        if word in known:
            return word
        if word not in axes:
            cause = f"`{word}` is neither a {what} nor an axis of kernel `{self.name}`"
            raise fail(self.at("axes"), cause, suggest(word, [*known, *self.model.axes]))
        if axes[word] not in known:
            cause = f"`{axes[word]}` is not a {what}"
            raise fail(self.at("axes", word), cause, suggest(str(axes[word]), known))
        return str(axes[word])


def described(symbol: Symbol, operand: Operand) -> Symbol:
    """Give an operand the members that depend on the variant."""
    shape = Expr(symbol.use.node, x.INTS)
    vectors = x.call("ceil_div", x.INT, x.call("prod", x.INT, shape), x.constant(4))
    if operand.texture:
        vectors = x.call("prod", x.INT, x.call("texels", x.INTS, shape, x.constant(operand.layout)))
    members = {
        "dtype": replace(constant(operand.dtype), choices=schema.DTYPES),
        "layout": replace(constant(operand.layout), choices=schema.LAYOUTS),
        "vectors": vectors,
    }
    return replace(symbol, use=replace(symbol.use, members={**symbol.use.members, **members}))
