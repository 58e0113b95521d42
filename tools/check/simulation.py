"""Running one case on the host, under the sanitizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from shaderloom.codegen import sanitizer
from shaderloom.codegen.instrument.listing import Listing
from shaderloom.codegen.sanitizer import (
    Endless,
    Finding,
    Launch,
    Program,
    Run,
    Stray,
    Tensor,
    Unchecked,
)
from shaderloom.codegen.shader.jinja import Renderer
from shaderloom.runtime import formats
from shaderloom.runtime.dispatch.dispatcher import Dispatcher
from shaderloom.runtime.dispatch.launches import Choice, texture_type
from shaderloom.runtime.dispatch.operands import bound_to, flat, mapped
from shaderloom.runtime.faults import FLAGS
from shaderloom.runtime.formats import DTYPES, Array, Form
from shaderloom.runtime.registry_v1 import Binding
from shaderloom.tools.generate import BUILTIN
from shaderloom.tools.library import Source, open_library

from .findings import AtLine, Erratic, Unending
from .listings import listings
from .subjects import Subject, subjects
from .verdicts import unpacked
from .views import Views, gather, scattered

_KEPT_VARIANTS = 8

Shaders = dict[str, tuple[Listing, Program]]


class Mistake(Exception):
    """What the sanitizer found, and where. It is slow to put into words."""

    def __init__(self, finding: Finding, listing: Listing) -> None:
        self.finding, self.listing = finding, listing

    def __str__(self) -> str:
        return sanitizer.explain(self.finding, self.listing)

    def in_words(self) -> AtLine:
        kinds: dict[type, type[AtLine]] = {Stray: AtLine, Endless: Unending}
        return kinds.get(type(self.finding), Erratic)(str(self))


@dataclass
class Trial:
    """The setting of one call on the host, and what its dispatches did."""

    dispatcher: Dispatcher
    budget: float
    poison: int
    leftover: int | None = None  # another poison, for workgroup memory alone
    traced: bool = False
    contained: bool = False
    runs: list[tuple[Run, Listing]] = field(default_factory=list)

    @property
    def cost(self) -> int:
        return sum(run.cost for run, _ in self.runs)


class Simulator:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._renderers: dict[Path, Renderer] = {}
        self._shaders: dict[int, Shaders] = {}
        self._packers: dict[str, list[Subject]] = {}

    def listings(self, subject: Subject) -> Mapping[str, Listing]:
        if (root := subject.model.signature.spec.root) not in self._renderers:
            self._renderers[root] = Renderer(root, BUILTIN)
        return listings(subject, self._renderers[root])

    def shaders(self, subject: Subject) -> Shaders:
        """By the name of the step. Raises `Unchecked`."""
        found = self._shaders.pop(subject.variant.key, None) or {
            name: (listing, sanitizer.load(listing))
            for name, listing in self.listings(subject).items()
        }
        self._shaders = dict(list(self._shaders.items())[-_KEPT_VARIANTS:])
        self._shaders[subject.variant.key] = found
        return found

    def run(
        self,
        subject: Subject,
        choice: Choice,
        inputs: Sequence[Any],
        trial: Trial,
        views: Views | None = None,
    ) -> dict[str, Array]:
        """The outputs and the updated inputs, by name. Raises `Mistake` or `Unchecked`."""
        op, shaders = choice.call.op, self.shaders(subject)
        bound: dict[str, Any] = {
            operand.name: mapped(partial(self._input, choice, operand.name, trial), data)
            for operand, data in zip(op.inputs, inputs, strict=True)
        }
        outputs = dict(zip((name for name, _ in op.outputs), choice.outputs, strict=True))
        flags = {FLAGS: Form((len(choice.variant.faults),), "i32", "row_major")}
        for name, form in {**flags, **outputs, **choice.scratch}.items():
            if name not in bound:
                bound[name] = Tensor.of(name, form, None, trial.poison)
        dense = dict(bound)
        for (name, item), view in (views or {}).items():
            tensors = flat([bound[name]])
            tensors[item] = scattered(tensors[item], view, trial.poison)
            bound[name] = tensors if isinstance(bound[name], list) else tensors[0]
        for dispatch in choice.dispatches:
            (listing, program), bindings = shaders[dispatch.step.name], dispatch.step.bindings
            launch = Launch(
                groups=dispatch.grid,
                workgroup=dispatch.workgroup,
                lanes=trial.dispatcher.device.subgroup_size,
                tensors={
                    each.binding: bound_to(dispatch, bound.get(each.operand), each.item)
                    or _placeholder(choice, each, trial.poison)
                    for each in bindings
                },
                written=[each.binding for each in bindings if each.writable],
                params=dispatch.params,
                constants={constant.id: constant.value for constant in dispatch.constants},
                poison=trial.poison,
                leftover=trial.leftover,
                traced=trial.traced,
                contained=trial.contained,
                budget=trial.budget - trial.cost,
            )
            try:
                trial.runs.append((sanitizer.run(program, launch), listing))
            except Finding as finding:
                raise Mistake(finding, listing) from None
        for (name, _), view in (views or {}).items():
            if name in outputs:
                gather(bound[name], view, dense[name])
        updated = [i.name for i in op.inputs if i.update and isinstance(bound[i.name], Tensor)]
        return {name: _values(dense[name]) for name in (*outputs, *updated)}

    def _input(self, choice: Choice, name: str, trial: Trial, array: Array) -> Tensor:
        """An input as the variant reads it."""
        dtype = next(key for key, each in DTYPES.items() if each.numpy == array.dtype)
        if name in choice.prepack:
            array = self._prepacked(
                choice, name, Form(array.shape, dtype, "row_major"), array, trial
            )
        form = Form(array.shape, dtype, choice.variant.layouts[name])
        data = formats.pack(array, form, trial.poison) if array.size else None
        return Tensor.of(name, form, data, trial.poison)

    def _prepacked(
        self, choice: Choice, name: str, form: Form, array: Array, trial: Trial
    ) -> Array:
        library, op, attrs = trial.dispatcher.prepacker(choice, name)
        packing = trial.dispatcher.choose(library, op, [form], attrs)
        if op not in self._packers:
            sources = [open_library(None)] if op not in self._source.library.ops else []
            sources += [self._source] if op in self._source.ops else []
            self._packers[op] = [each for source in sources for each in subjects(source, op)]
        subject = next(s for s in self._packers[op] if s.variant.key == packing.variant.key)
        try:
            (packed,) = self.run(subject, packing, [array], trial).values()
        except Mistake:
            raise Unchecked(f"`{op}`, which prepacks `{name}`, fails its own check") from None
        return packed


def _placeholder(choice: Choice, binding: Binding, poison: int) -> Tensor:
    """What is bound for an input that was left out: one texel, or 16 bytes."""
    layout = choice.variant.layouts[binding.operand]
    form = Form(
        (1,), binding.dtype, layout if texture_type(choice.variant, binding) else "row_major"
    )
    return Tensor.of(binding.operand, form, None, poison, absent=True)


def _values(tensor: Tensor) -> Array:
    return unpacked(tensor.data, tensor.form).astype(DTYPES[tensor.form.dtype].numpy)
