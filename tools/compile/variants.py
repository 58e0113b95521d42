"""Which variants a compiled model carries.

They are those that win at some sample on some device, and for each call whose shapes can change,
one that is sure to be right at any shape.
"""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from shaderloom.runtime.dispatch.calls import RULE_ERRORS, Call
from shaderloom.runtime.dispatch.ranking import score
from shaderloom.runtime.errors import Error
from shaderloom.runtime.graph.symbols import freeze
from shaderloom.runtime.registry_v1 import Env
from shaderloom.tools import foresight
from shaderloom.tools.export_tuning import Tuning

from .methods import Drafted
from .ops import Ops
from .portable.planning import resolve
from .portable.recipes import recipe_of
from .portable.records import OPERAND, PACKED, SYMBOL, Helpers, Kind, Request, Structure
from .rehearsal import Chosen, Rehearsal, sizes_of

#: A kind as one device resolved it, what was chosen, and how each operand was prepacked.
_Trial = tuple[Kind, list[Chosen], dict[int, Any]]


class Variants:
    """A winner is left out if the cost of one that is kept is at most `slack` times its own."""

    def __init__(self, ops: Ops, helpers: Helpers, slack: float, tuning: Tuning) -> None:
        self._ops, self._helpers, self._slack, self._tuning = ops, helpers, slack, tuning
        self._trials: dict[Hashable, _Trial | Error] = {}
        #: The keys of each op's variants.
        self.kept: dict[int, set[int]] = defaultdict(set)
        #: For each kind, by its id: the keys that were tried, and each operand's packings.
        self.tried: dict[int, set[int]] = defaultdict(set)
        self.packings: dict[tuple[int, int], set[Any]] = defaultdict(set)
        self._bearing: dict[tuple[int, tuple[int, ...]], list[int]] = {}

    @property
    def tuning(self) -> Tuning:
        """With only the entries that bear on the calls that were tried."""
        places = sorted({place for places in self._bearing.values() for place in places})
        return replace(self._tuning, entries=[self._tuning.entries[place] for place in places])

    def _near(self, request: Request, call: Call, host: Rehearsal) -> list[int]:
        """Note the places of the entries that bear on a call."""
        if (key := (request.op, sizes_of(call))) not in self._bearing:
            library, op = self._ops.entries[request.op]
            builtin = library is host.dispatcher.builtin
            self._bearing[key] = self._tuning.near(op, key[1], builtin=builtin)
        return self._bearing[key]

    def add_winners(self, method: Drafted, host: Rehearsal, *, keep: bool) -> tuple[bool, str]:
        """Whether the plain structure was needed, and why if no sample can run on this device."""
        plain, refusals = False, []
        for sample in range(len(method.samples)):
            for structure in method.structures:
                try:
                    trials = self._structure(method, structure, host, sample)
                except RULE_ERRORS as error:
                    if structure is method.structures[-1]:
                        refusals.append(str(error))
                    continue
                plain |= structure is method.structures[-1]
                for kind, trial in zip(structure.kinds, trials, strict=True):
                    if keep:
                        self._keep(kind, self._good_enough(trial, host) or trial, host)
                        self._add_tuned(kind, trial, host)
                break
        return plain, refusals[0] if len(refusals) == len(method.samples) else ""

    def _add_tuned(self, kind: Kind, best: _Trial, host: Rehearsal) -> None:
        """Tuning's winners, which may prepack in another way.

        One that only tuning builds is stood for by a variant of its kernel.
        """
        resolved, ((request, choice), *_), _ = best
        op = self._ops.entries[request.op][1]
        for _, entry in (self._tuning.entries[n] for n in self._near(request, choice.call, host)):
            keys = {
                variant.key
                for _, variant in self._ops.variants(request.op)
                if variant.name == entry.variant
                or (entry.stored and str(entry.variant).startswith(f"{op}_{variant.kernel}_"))
            }
            with contextlib.suppress(Error):
                tuned = request._replace(among=frozenset(keys & request.among))
                self._keep(kind, self._kind(resolved._replace(request=tuned), host), host)

    def _good_enough(self, best: _Trial, host: Rehearsal) -> _Trial | None:
        kind, ((request, winner), *helpers), _ = best
        kept = self.kept[request.op] & request.among
        costed = winner.call.op.name in winner.library.costed
        if self._slack == 1 or not costed or not kept or winner.variant.key in kept:
            return None
        try:
            trial = self._kind(kind._replace(request=request._replace(among=frozenset(kept))), host)
        except Error:
            return None
        (_, other), *its_helpers = trial[1]
        # A score is minus a cost.
        near = score(other.variant, other.call) >= score(winner.variant, winner.call) * self._slack
        alike = other.library is winner.library and other.outputs == winner.outputs
        return trial if near and alike and len(its_helpers) <= len(helpers) + 1 else None

    def add_sure(self, method: Drafted, structure: Structure, host: Rehearsal) -> None:
        for sample in range(len(method.samples)):
            try:
                trials = self._structure(method, structure, host, sample)
            except RULE_ERRORS:
                continue
            for kind, (resolved, chosen, _) in zip(structure.kinds, trials, strict=True):
                call = chosen[0].choice.call
                for key in self._sure(resolved.request, call, host, _fixed(kind, call)):
                    self._add_one(kind, resolved, key, host)
            return

    def _add_one(self, kind: Kind, resolved: Kind, key: int, host: Rehearsal) -> None:
        """A variant, with sure ones for the calls that fit the operands to it."""
        self.kept[kind.request.op].add(key)
        self.tried[id(kind)].add(key)
        alone = resolved._replace(request=resolved.request._replace(among=frozenset([key])))
        try:
            trial = self._kind(alone, host)
        except Error:  # it is for other shapes, so how it would prepack them is not known
            for place in range(sum(map(len, kind.reads))):
                self.packings[id(kind), place].add(None)
            return
        self._keep(kind, trial, host)
        for request, choice in trial[1]:
            if request is not alone.request:
                static = vars(choice.call.env) if _is_static(kind) else _attrs(choice.call, ["to"])
                self.kept[request.op] |= self._sure(request, choice.call, host, static)

    def _sure(self, request: Request, call: Call, host: Rehearsal, fixed: Any) -> set[int]:
        """One variant that is right whatever the sizes, or else all that may be right."""
        env = Env()
        vars(env).update(fixed, device=host.dispatcher.device)
        verdicts = {
            each.variant.key: foresight.verdict(each.variant, env)
            for each in host.dispatcher.candidates(*self._ops.entries[request.op])
            if not each.unsupported and (request.among is None or each.variant.key in request.among)
            if all(each.variant.serves(name, dtype) for name, dtype in call.dtypes.items())
        }
        library = self._ops.entries[request.op][0]
        variants = self._ops.variants(request.op)
        # A user's kernel for a built-in op comes first wherever it is right.
        users = {v.key for owner, v in variants if owner is not library}
        users = {key for key, verdict in verdicts.items() if key in users and verdict is not False}
        sure = {key for key, verdict in verdicts.items() if verdict}
        for among in (sure & self.kept[request.op], sure):
            try:
                found = host.best(request._replace(among=among), call).variant
            except Error:
                continue
            if among is sure or found.axes["layout"] == (request.first or found.axes["layout"]):
                return {found.key, *users}
        near = {v.key for _, v in variants if v.axes["layout"] in (request.first, "row_major")}
        return users | {key for key in near & verdicts.keys() if verdicts[key] is None}

    def _structure(
        self, method: Drafted, structure: Structure, host: Rehearsal, sample: int
    ) -> Sequence[_Trial]:
        symbols = method.symbols(host, sample)
        if not all(resolve(symbols, guard) for guard in structure.guards):
            raise Error("the structure is not for these shapes")
        return [self._kind(resolve(symbols, kind), host) for kind in structure.kinds]

    def _kind(self, kind: Kind, host: Rehearsal) -> _Trial:
        request = kind.request
        key = (host, request.among, freeze(kind._replace(request=request._replace(among=None))))
        if key not in self._trials:
            host.chosen = []
            try:
                tensors = recipe_of(host, self._helpers, kind).tensors
            except Error as error:
                self._trials[key] = error
            else:
                packings = {n: None for n, (_, role, _) in enumerate(tensors) if role == OPERAND}
                packings |= {d[0]: d[1:3] for _, role, d in tensors if role == PACKED and d[2]}
                self._trials[key] = kind, host.chosen, packings
        if isinstance(trial := self._trials[key], Error):
            raise Error(str(trial))
        return trial

    def _keep(self, kind: Kind, trial: _Trial, host: Rehearsal) -> None:
        _, chosen, packings = trial
        for request, choice in chosen:
            self.kept[request.op].add(choice.variant.key)
            self._near(request, choice.call, host)
        self.tried[id(kind)].add(chosen[0].choice.variant.key)
        for place, packing in packings.items() if chosen[0].choice.dispatches else ():
            self.packings[id(kind), place].add(packing)


def _is_static(tree: Any) -> bool:
    if not isinstance(tree, tuple) or not tree:
        return True
    return tree[0] != SYMBOL and all(map(_is_static, tree))


def _attrs(call: Call, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in vars(call.env).items() if name in names}


def _fixed(kind: Kind, call: Call) -> dict[str, Any]:
    """The names of a call that are the same at every run."""
    if _is_static(kind):
        return vars(call.env)
    op = call.op
    given = zip(op.attrs, kind.request.attrs, strict=True)
    names = [attr.name for attr, tree in given if _is_static(tree)]
    names += [f"has_{operand.name}" for operand in op.inputs]
    names += op.program.absent if op.program and not op.plain else ()
    for operand, operands in zip(op.inputs, kind.reads, strict=True):
        if _is_static(operands):
            names.append(operand.name)
        shape = operands[0].form.shape if operands and not operand.variadic else ()
        if shape[:1] != (SYMBOL,):
            names += foresight.fixed_dims(operand, shape)
    return _attrs(call, names)
