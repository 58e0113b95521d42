"""Lowered tasks as a structure, in which all that depends on a run's shapes is a tree."""

from collections.abc import Hashable, Sequence
from typing import Any

from shaderloom.runtime.dispatch.dispatcher import Forced, by_hand, matches
from shaderloom.runtime.dispatch.launches import Choice
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.dispatch.ranking import runs_whole
from shaderloom.runtime.formats import Form
from shaderloom.runtime.graph import schedule
from shaderloom.runtime.graph.movement import exists, lifted
from shaderloom.runtime.graph.symbols import Symbol, Values, freeze
from shaderloom.runtime.graph.tasks import Block, Lowered, Place, Task
from shaderloom.runtime.registry_v1 import Variant
from shaderloom.runtime.tensors.data import TensorData
from shaderloom.runtime.weights import ConstantTensor

from .formulas import ADVISORY, Formulas, name_of
from .ops import Ops
from .portable.records import Kind, Operand, Request, Structure

#: The weights and state tensors of a model, each with its place.
Homes = dict[ConstantTensor | TensorData, int]


class Builder:
    """A request's `among` holds the keys of all the variants that could run its call."""

    def __init__(self, ops: Ops, formulas: Formulas, homes: Homes) -> None:
        self._ops, self._formulas, self._homes = ops, formulas, homes
        self._kinds: dict[Hashable, tuple[int, Kind]] = {}
        self._forms: dict[Hashable, tuple[int, Form]] = {}
        self._blocks: dict[Hashable, tuple[int, int]] = {}
        self._guards: dict[Symbol, None] = {}

    def structure(self, lowered: Lowered, values: Values, inputs: Sequence[str]) -> Structure:
        tree = self._formulas.tree
        for test, args, _ in lowered.guards.values():
            if name_of(test) not in ADVISORY and not _holds_anyway(test, args):
                self._guards[lifted(test, *args)] = None
        calls = tuple(map(self._call, _ordered(lowered, values)))
        fed = [lowered.inputs.get(name) for name in inputs]
        places = tuple(self._block(place.block) if place else -1 for place in fed)
        uploads = tuple((self._block(p.block), tree(array)) for array, p in lowered.uploads.items())
        results = tuple(self._block(place.block) for place in lowered.outputs.values())
        return Structure(
            guards=tree(list(self._guards)),
            kinds=tuple(kind for _, kind in self._kinds.values()),
            forms=tree([form for _, form in self._forms.values()]),
            blocks=tuple(code for _, code in self._blocks.values()),
            calls=calls,
            fed=places,
            uploads=uploads,
            results=results,
        )

    def _block(self, block: Block) -> int:
        if isinstance(block.home, ConstantTensor | TensorData):
            code = -1 - self._homes.setdefault(block.home, len(self._homes))
        else:
            code = self._forms.setdefault(freeze(block.form), (len(self._forms), block.form))[0]
        return self._blocks.setdefault(block.home or block, (len(self._blocks), code))[0]

    def _call(self, task: Task) -> tuple[int, ...]:
        group, variant, op = task.group, task.group.choice.variant, task.group.choice.call.op
        views = dict(group.views)

        def operand(name: str, item: int, place: Place, shape: Any) -> Operand:
            followed = (name, item) in views
            view = views[name, item] if followed else place.view
            layout = place.form.layout if view is None else "row_major"
            if followed or shape is None:
                layout = variant.layouts[name]
            if isinstance(view, Symbol):
                self._guards[lifted(exists, view)] = None
            constant = isinstance(place.block.home, ConstantTensor)
            return Operand(Form(shape, place.form.dtype, layout), view, constant, None)

        given = {name: flat([bound]) for name, bound in task.bound.items()}
        reads = [
            [operand(each.name, i, p, p.form.shape) for i, p in enumerate(given[each.name])]
            for each in op.inputs
        ]
        writes = [operand(name, 0, given[name][0], None) for name, _ in op.outputs]
        index = self._ops.index(group.request.library, op.name)
        forced, first = group.request.forced, variant.axes["layout"]
        key = freeze((index, group.request.attrs, first, forced, reads, writes))
        if key not in self._kinds:
            tree, variants = self._formulas.tree, self._ops.variants(index)
            among = frozenset(v.key for _, v in variants if _may_run(v, group.choice, forced))
            workgroups = None if forced is None else by_hand(variant, forced)
            request = Request(index, tree(group.request.attrs), first, among, workgroups)
            self._kinds[key] = len(self._kinds), Kind(request, tree(reads), tree(writes))
        names = [*(each.name for each in op.inputs), *(name for name, _ in op.outputs)]
        blocks = (self._block(place.block) for name in names for place in given[name])
        return (self._kinds[key][0], *blocks)


def _holds_anyway(test: Any, args: tuple[Any, ...]) -> bool:
    """Whether a guard only asks that shapes be equal which are the very same."""
    compares = test.__name__ in ("_alike", "eq", "same_size")
    return compares and len({freeze(each) for each in args}) == 1


def _may_run(variant: Variant, choice: Choice, forced: Forced) -> bool:
    call = choice.call
    if not all(variant.serves(name, dtype) for name, dtype in call.dtypes.items()):
        return False
    return runs_whole(variant, call) if forced is None else matches(variant, forced)


def _ordered(lowered: Lowered, values: Values) -> list[Task]:
    """The tasks, with those that can share a barrier side by side.

    Each is ordered as a whole, since its dispatches depend on the variant that wins.
    """
    works = []
    for task in lowered.tasks:
        op, work = task.group.choice.call.op, schedule.Work(task, 0, [], [])
        written = [*(each.name for each in op.inputs if each.update), *dict(op.outputs)]
        for name, bound in task.bound.items():
            (work.writes if name in written else work.reads).extend(p.block for p in flat([bound]))
        works.append(work)
    kept = [place.block for place in (*lowered.uploads.values(), *lowered.outputs.values())]
    waves = schedule.waves(works, kept, lambda block: values.resolve(block.form).nbytes)
    return [work.task for wave in waves for work in wave]
