"""Choosing a variant for a call, from the generated registry alone."""

import difflib
import pickle
import re
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from math import prod
from typing import Any, NamedTuple, Protocol

from shaderloom.runtime.backends.protocol import DeviceInfo, Extent
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import BUFFERS, DTYPES, LAYOUTS, Form
from shaderloom.runtime.registry_v1 import Costs, Library, Op, Variant

from . import format_1
from .calls import Binder, Call, Given, bind
from .costs import Fitted, rescored, shipped_costs
from .launches import Choice, Unfit, Workgroups, prepare, too_much_memory
from .operands import flat
from .ranking import Ranking, incorrect, ranked
from .ranking import score as score

#: The built-in op that changes a tensor's layout.
CONVERT = "to_layout"
CACHED_CHOICES = 4096
_MOST_REASONS = 40
_FAR = "it reads another layout"

Forced = str | int | None
Groups = dict[tuple[Library, str], list[Variant]]  # by library and layout


class Candidate(NamedTuple):
    library: Library
    variant: Variant
    unsupported: str | None  # why this device can never run it


class Tuning(Protocol):
    """Measured winners, which may overrule the libraries' own choices."""

    def apply(self, dispatcher: "Dispatcher", library: Library, default: Choice) -> Choice: ...

    def unshipped(self, dispatcher: "Dispatcher", library: Library, op: str) -> Iterator[Candidate]:
        """The winners that no library has."""


#: What calls share if they differ only in their sizes. The order is None if sizes bear on it.
_Route = tuple[Binder, list[Ranking] | None]


class Dispatcher:
    def __init__(self, device: DeviceInfo, builtin: Library, extensions: Sequence[Library]) -> None:
        self.device, self.builtin, self.extensions = device, builtin, extensions
        self.table: Tuning | None = None
        self.fitted: Fitted | None = None
        #: A debugger's, which gives the variant to run in place of each of a library's op.
        self.watch: Callable[[Library, str, Variant], Variant] | None = None
        self._variants: dict[tuple[Library, str], Sequence[Variant]] = {}
        self._ops: dict[tuple[Library, str], Op] = {}
        self._groups: dict[tuple[Any, ...], Groups] = {}
        self._orders: dict[tuple[Any, ...], list[Ranking]] = {}
        self._routes: dict[tuple[Any, ...], _Route] = {}
        self._choices: OrderedDict[tuple[Any, ...], Choice] = OrderedDict()
        self.generation = 0  # graphs select again when it moves

    def forget(self) -> None:
        """Call this when the tuning changes, so that every choice is made again."""
        for cache in (self._variants, self._groups, self._orders, self._routes, self._choices):
            cache.clear()
        self.generation += 1

    def with_costs(self, fitted: Fitted | None) -> "Dispatcher":
        """Another for the same device and libraries, with these fitted costs and no table."""
        other = Dispatcher(self.device, self.builtin, self.extensions)
        other.fitted, other.watch = fitted, self.watch
        return other

    def fitted_costs(self, owner: Library, op: str) -> Costs | None:
        if self.fitted is None or op not in owner.costed:
            return None
        return self.fitted.costs(owner, op, builtin=owner is self.builtin)

    def own_costs(self, owner: Library, op: str) -> Costs | None:
        """The costs that score a library's variants here, or None if they are the usual ones."""
        if op not in owner.costed:
            return None
        return self.fitted_costs(owner, op) or shipped_costs(owner, op, self.device)

    def op(self, library: Library, name: str) -> Op:
        if (library, name) not in self._ops:
            self._ops[library, name] = library.op(name)
        return self._ops[library, name]

    def candidates(self, library: Library, op: str) -> Iterator[Candidate]:
        """Every variant of an op, in order of precedence."""
        extensions = self.extensions if library is self.builtin else ()
        for owner in (*(other for other in extensions if op in other.extends), library):
            if (owner, op) not in self._variants:
                costs = self.own_costs(owner, op)
                scored = rescored(owner, op, costs) if costs else owner.variants(op)
                if self.watch:
                    scored = tuple(self.watch(owner, op, variant) for variant in scored)
                self._variants[owner, op] = scored
            for variant in self._variants[owner, op]:
                yield self.candidate(owner, variant)

    def candidate(self, owner: Library, variant: Variant) -> Candidate:
        return Candidate(
            owner, variant, self._unbuilt(owner, variant) or self._unsupported(variant)
        )

    def choose(
        self,
        library: Library,
        op: str,
        inputs: Sequence[Given],
        attrs: tuple[Any, ...],
        forced: Forced = None,
        layout: str | None = None,
    ) -> Choice:
        """The best variant for a call. `layout` is the one to try first."""
        key: tuple[Any, ...]
        try:
            # Unlike the values themselves, their pickle tells 1 from 1.0, and 0.0 from -0.0.
            key = (library, op, forced, layout, pickle.dumps(attrs) if attrs else None, *inputs)
            try:
                choice = self._choices.get(key)
            except TypeError:  # a variadic input
                key = tuple(tuple(part) if isinstance(part, list) else part for part in key)
                choice = self._choices.get(key)
        except (TypeError, AttributeError, pickle.PicklingError):  # bad attrs
            return self._select(library, op, inputs, attrs, forced, layout, ())
        if choice is None:
            choice = self._select(library, op, inputs, attrs, forced, layout, key[:5])
            self._choices[key] = choice
            if len(self._choices) > CACHED_CHOICES:
                self._evict()
        else:
            choice.reused = True
        return choice

    def _evict(self) -> None:
        """Drop the oldest choice not used since its last turn. Exact order would slow every hit."""
        while True:
            key, choice = self._choices.popitem(last=False)
            if not choice.reused:
                return
            choice.reused = False
            self._choices[key] = choice

    def home_of(self, op: str, caller: Library) -> Library:
        """The library whose op is meant where a spec of `caller` names one."""
        return caller if op in caller.ops else self.builtin

    def prepacker(self, choice: Choice, operand: str) -> tuple[Library, str, tuple[Any, ...]]:
        """The library, op and attrs of the call that prepacks an input."""
        op, attrs = choice.prepack[operand]
        library = self.home_of(op, choice.library)
        return library, op, tuple(attrs.get(attr.name) for attr in self.op(library, op).attrs)

    def layouts(self, library: Library, call: Call, forced: Forced) -> dict[str, Variant]:
        """The layouts that the op has variants for at these dtypes, with one variant of each."""
        return {
            layout: variant
            for (owner, layout), group in self._grouped(library, call).items()
            for variant in reversed(group)
            if (owner is library if forced is None else matches(variant, forced))
        }

    def extended(self, library: Library, op: str) -> bool:
        return library is self.builtin and any(op in other.extends for other in self.extensions)

    def _select(
        self,
        library: Library,
        op: str,
        inputs: Sequence[Given],
        attrs: tuple[Any, ...],
        forced: Forced,
        layout: str | None,
        kind: tuple[Any, ...],
    ) -> Choice:
        """`kind` is a key for the other arguments but `inputs`, or is empty if they make none."""
        if kind:
            for given in inputs:
                if given is None:
                    kind += (None,)
                elif isinstance(given, Form):
                    kind += (given.dtype, given.layout)
                else:
                    kind += (frozenset([(form.dtype, form.layout) for form in given]),)
        if (route := self._routes.get(kind)) is not None:
            binder, order = route
            call = binder.bind(inputs)
        else:
            signature = self.op(library, op)
            if signature.program and len(attrs) > len(signature.attrs):
                signature = signature.with_program
            binder = Binder(signature, inputs, attrs, self.device)
            call = binder.bind(inputs)
            layouts = {form.layout for form in flat(inputs)} - {"row_major"}
            settled = forced is None and len(layouts) < 2
            order = self._ordered(library, call, layout, None) if settled else None
            if kind:
                if len(self._routes) >= CACHED_CHOICES:
                    self._routes.clear()
                self._routes[kind] = (binder, order)
        if order is None:
            order = self._ordered(library, call, layout, forced)
        choice = self._first(library, call, order, forced)
        return self.table.apply(self, library, choice) if self.table and forced is None else choice

    def untuned(
        self,
        library: Library,
        call: Call,
        layout: str | None,
        forced: Forced = None,
        among: Collection[int] | None = None,
    ) -> Choice:
        """The choice that the libraries make by themselves, if need be among some keys only."""
        order = self._ordered(library, call, layout, forced)
        if among is not None:
            kept = ((r.library, [v for v in r.variants if v.key in among]) for r in order)
            order = [Ranking(owner, variants) for owner, variants in kept if variants]
        return self._first(library, call, order, forced)

    def _first(self, library: Library, call: Call, order: list[Ranking], forced: Forced) -> Choice:
        for ranking in order:
            if forced is None and (best := ranking.best(call)):
                try:
                    return self._prepare(call, ranking.library, best)
                except Unfit:
                    pass
            for variant in ranked(call, ranking.variants):
                try:
                    workgroups = () if forced is None else by_hand(variant, forced)
                    return self._prepare(call, ranking.library, variant, workgroups)
                except Unfit:
                    continue
        raise self._nothing_applies(library, call, forced)

    def _prepare(
        self, call: Call, owner: Library, variant: Variant, workgroups: Workgroups = ()
    ) -> Choice:
        choice = prepare(call, owner, variant, self.device, workgroups)
        if owner.format > 1 or not format_1.has_bools(variant):
            return choice
        inputs = {i.name: flat([each]) for i, each in zip(call.op.inputs, call.inputs, strict=True)}
        for name in choice.prepack:
            if forms := inputs[name]:
                library, op, attrs = self.prepacker(choice, name)
                ((shape, _),) = bind(self.op(library, op), forms, attrs, self.device).outputs
                inputs[name] = [forms[0]._replace(shape=shape)]
        return format_1.migrated(
            choice, inputs, lambda form, to: self.choose(self.builtin, "cast", [form], (to,))
        )

    def _ordered(
        self, library: Library, call: Call, layout: str | None, forced: Forced
    ) -> list[Ranking]:
        native = native_layout(call.inputs)
        if forced is not None:
            groups = self._matching(library, call, forced)
            return self._order(library, call, layout, native, groups, anywhere=True)
        key = (library, call.op.name, layout, native, *call.dtypes.items())
        if (order := self._orders.get(key)) is None:
            groups = self._grouped(library, call)
            order = self._orders[key] = self._order(library, call, layout, native, groups)
        if call.op.name == CONVERT and library is self.builtin:
            # It may go by way of row_major, and no other way, or it could go on for ever.
            reads = (native,) if call.env.to == "row_major" else (native, "row_major")
            return [ranking for ranking in order if ranking.variants[0].axes["layout"] in reads]
        return order

    def _matching(self, library: Library, call: Call, forced: str | int) -> Groups:
        groups = self._grouped(library, call)
        groups = {k: [v for v in group if matches(v, forced)] for k, group in groups.items()}
        stored = self.table.unshipped(self, library, call.op.name) if self.table else ()
        for owner, variant, unsupported in stored:
            if matches(variant, forced) and not (unsupported or _wrong_dtype(variant, call)):
                groups.setdefault((owner, variant.axes["layout"]), []).append(variant)
        return groups

    def attempt(self, call: Call, candidate: Candidate, workgroups: Workgroups) -> Choice | None:
        """How a variant would run a call, or None if it cannot."""
        owner, variant, unsupported = candidate
        if unsupported or _wrong_dtype(variant, call) or incorrect(variant, call):
            return None
        try:
            return self._prepare(call, owner, variant, workgroups)
        except Unfit:
            return None

    def _grouped(self, library: Library, call: Call) -> Groups:
        """The variants that this device can run on these dtypes, by library and layout."""
        key = (library, call.op.name, *call.dtypes.items())
        if key not in self._groups:
            groups: Groups = {}
            for owner, variant, unsupported in self.candidates(library, call.op.name):
                if not unsupported and not _wrong_dtype(variant, call):
                    groups.setdefault((owner, variant.axes["layout"]), []).append(variant)
            self._groups[key] = groups
        return self._groups[key]

    def _order(
        self,
        library: Library,
        call: Call,
        layout: str | None,
        native: str,
        groups: Groups,
        *,
        anywhere: bool = False,
    ) -> list[Ranking]:
        """Where to look, best first. An extension is not worth converting a tensor for."""
        first = layout or (call.op.prefer if native in BUFFERS and call.op.prefer else native)
        near = (first,) if layout else (first, native)
        return [
            Ranking(owner, groups[owner, tried])
            for owner in (*self.extensions, library)
            for tried in dict.fromkeys((*near, *LAYOUTS) if owner is library or anywhere else near)
            if groups.get((owner, tried))
        ]

    def _unbuilt(self, owner: Library, variant: Variant) -> str | None:
        if not owner.without_spirv or not owner.lacks_spirv(variant):
            return None
        if not all(step.wgsl for step in variant.steps):
            return "its GLSL was not compiled: install shaderc, and generate its package again"
        if self.device.backend == "wgpu":
            return None
        return (
            "it was generated with no shaderc, so it runs through wgpu only: import its package "
            "before sl.Device() is opened, or open sl.Device('wgpu')"
        )

    def _unsupported(self, variant: Variant) -> str | None:
        device = self.device
        if missing := [name for name in variant.requires if name not in device.features]:
            return f"the device lacks {', '.join(missing)}"
        for step in variant.steps:
            if device.backend == "wgpu" and not step.wgsl:
                return "it has no WGSL, so it runs on Vulkan only (`wgsl: true` asks for some)"
            if step.workgroup_bytes > device.max_workgroup_memory:
                return too_much_memory(step.workgroup_bytes, device)
            if (count := sum(not b.texture for b in step.bindings)) > device.max_bindings:
                return f"it binds {count} buffers, past max_bindings = {device.max_bindings}"
        return None

    def refusal(self, call: Call, candidate: Candidate, forced: Forced = None) -> str | None:
        """Why a variant cannot serve a call, or None if it can."""
        owner, variant, unsupported = candidate
        if reason := _wrong_dtype(variant, call) or unsupported or incorrect(variant, call):
            return reason
        try:
            self._prepare(call, owner, variant, by_hand(variant, forced))
        except Unfit as unfit:
            return str(unfit)
        return None

    def _nothing_applies(self, library: Library, call: Call, forced: Forced) -> Error:
        every = list(self.candidates(library, call.op.name))
        named = [c for c in every if forced is None or matches(c.variant, forced)]
        if not named:
            names = [candidate.variant.name for candidate in every]
            close = difflib.get_close_matches(str(forced), names, 3, 0.0)
            return Error(f"{call}: there is no variant {forced!r}. The nearest: {', '.join(close)}")
        if oversized := _oversized(call, self.device):
            return Error(f"{call}: {oversized}")
        head = f"{call}: no variant applies on {self.device.name}."
        for name, dtype in call.dtypes.items() if forced is None else ():
            served = [d for d in DTYPES if any(c.variant.serves(name, d) for c in named)]
            if dtype not in served:
                cause = f"It has no kernel for {dtype}, as it is for {name} = {' or '.join(served)}"
                return Error(f"{head} {cause}: convert with ops.cast")
        shown = [c for c in named if not _wrong_dtype(c.variant, call)] or named
        lines = [
            f"\n  {c.variant.name}: {self.refusal(call, c, forced) or _FAR}"
            for c in shown[:_MOST_REASONS]
        ]
        if len(shown) > _MOST_REASONS:
            lines.append(f"\n  ... and {len(shown) - _MOST_REASONS} more")
        return Error(head + "".join(lines))


def matches(variant: Variant, forced: str | int) -> bool:
    if isinstance(forced, str):
        forced = forced.partition("@")[0]
        hexadecimal = forced.lower().removeprefix("0x")
        return fnmatchcase(variant.name, forced) or hexadecimal == f"{variant.key:016x}"
    return variant.key == forced


def by_hand(variant: Variant, forced: Forced) -> Workgroups:
    """The workgroups in `NAME@16x16`, or with one for each step in `NAME@64,-`."""
    if not isinstance(forced, str) or "@" not in forced:
        return ()
    sizes: list[Extent | None] = []
    for text in forced.partition("@")[2].split(","):
        if not re.fullmatch(r"-|[0-9]{1,9}(x[0-9]{1,9}){0,2}", text):
            raise Error(f"variant={forced!r}: write a workgroup as in NAME@128 or NAME@16x16")
        x, y, z, *_ = (*map(int, text.replace("-", "0").split("x")), 1, 1)
        sizes.append(None if text == "-" else (x, y, z))
    if len(sizes) != len(variant.steps):
        raise Unfit(f"it has {len(variant.steps)} steps: give a workgroup or `-` for each")
    return tuple(sizes)


def native_layout(inputs: Sequence[Given]) -> str:
    """The layout of the largest input that has left row_major, where weights and biases stay."""
    layout, most = "row_major", -1
    for given in inputs:
        for form in (given,) if isinstance(given, Form) else given or ():
            if form.layout != "row_major" and (size := prod(form.shape)) > most:
                layout, most = form.layout, size
    return layout


def _oversized(call: Call, device: DeviceInfo) -> str | None:
    """Which of a call's buffers no shader on this device can bind, and what to do about it."""
    inputs = zip(call.op.inputs, call.inputs, strict=True)
    operands = [(operand.name, form) for operand, given in inputs for form in flat([given])]
    for (name, _), (shape, dtype) in zip(call.op.outputs, call.outputs, strict=True):
        operands.append((name, Form(shape, dtype, "row_major")))
    limit = device.max_binding_bytes
    for name, form in operands:
        if form.extent is None and form.nbytes > limit:
            return (
                f"`{name}` takes {form.nbytes} bytes, past max_binding_bytes = {limit}, the most "
                f"that a shader can bind on {device.name}. Split it into at least "
                f"{-(-form.nbytes // limit)} tensors with a call for each, or use a smaller dtype."
            )
    return None


def _wrong_dtype(variant: Variant, call: Call) -> str | None:
    for name, dtype in call.dtypes.items():
        if not variant.serves(name, dtype):
            return f"it is for {name} = {variant.axes[name]}"
    return None
