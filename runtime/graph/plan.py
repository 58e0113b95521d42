"""Tasks made ready to run. One plan serves every shape at which it would be made the same way."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from shaderloom.runtime.context import Context
from shaderloom.runtime.dispatch.launches import Choice, Dispatch
from shaderloom.runtime.dispatch.operands import flat
from shaderloom.runtime.errors import Error
from shaderloom.runtime.formats import Form
from shaderloom.runtime.tensors.memory import fits
from shaderloom.runtime.weights import ConstantTensor

from . import programs, schedule
from .symbols import Symbol, Values, freeze, symbols_in
from .tasks import ArenaSlot, Block, Group, Guard, Lowered, Task


class Plan:
    def __init__(self, context: Context, lowered: Lowered, values: Values, budget: int) -> None:
        self._context, self._budget = context, budget
        self.tasks, self.values = lowered.tasks, values
        self.inputs, self.uploads, self.outputs = lowered.inputs, lowered.uploads, lowered.outputs
        self.barriers: list[bool] = []
        self._order: list[tuple[Task, int]] = []  # each dispatch, by its place in its task
        blocks = self._schedule()
        self.constants = [block.home for block in blocks if isinstance(block.home, ConstantTensor)]
        self.blocks = [block for block in blocks if block.home is None]  # the arena's to house
        self._guards = lowered.guards
        self._groups = [group for group in lowered.groups.values() if group.reads]
        self._scratch: dict[Group, set[tuple[str, ArenaSlot]]] = defaultdict(set)
        self._known: dict[Symbol, Any] = {}
        self._shaping = symbols_in(
            [p.form for p in (*self.inputs.values(), *self.outputs.values())]
        )
        self._programs: programs.Programs | None = None
        self._hurried: int | None = None  # `Background.ended`, if it has general pipelines
        self.input_forms: dict[str, Form] = {}  # at the present values
        self.output_forms: dict[str, Form] = {}

    @property
    def slots(self) -> set[ArenaSlot]:
        return {block.home for block in self.blocks if isinstance(block.home, ArenaSlot)}

    @property
    def programs(self) -> programs.Programs:
        assert self._programs
        return self._programs

    def dispatches(self) -> Iterator[tuple[Task, Dispatch]]:
        return ((task, task.group.choice.dispatches[step]) for task, step in self._order)

    def start(self) -> None:
        """Once the blocks have their slots: note what each must fit, and record."""
        for block in self.blocks:
            if reads := symbols_in(block.form):
                guard = Guard(_fits, (block.form, block.home), reads)
                self._guards[_fits, freeze(guard.args)] = guard
        for task in self.tasks:
            for name in task.group.choice.scratch:
                (place,) = flat([task.bound[name]])
                if isinstance(slot := place.block.home, ArenaSlot):
                    self._scratch[task.group].add((name, slot))
        watched = [guard.reads for guard in self._guards.values()]
        watched += [group.reads for group in self._groups]
        self._known = {symbol: self.values[symbol] for symbol in self._shaping.union(*watched)}
        self._resolve_forms()
        self.record()

    @property
    def outdated(self) -> bool:
        """Whether a pipeline that it does without may have been built since it was recorded."""
        return self._hurried not in (None, self._context.pipelines.background.ended)

    def record(self) -> None:
        pipelines, encoder = self._context.pipelines, self._context.encoder
        ended = pipelines.background.ended
        dispatches = list(self.dispatches())
        built = pipelines.get_all(((t.group.choice, each) for t, each in dispatches), hurry=True)
        commands, hurried = [], False
        turns = _turns(self.tasks)
        for (task, dispatch), barrier, own in zip(dispatches, self.barriers, built, strict=True):
            choice = task.group.choice
            command = encoder.command(
                choice, dispatch, task.bound, barrier=barrier, turn=turns.get(task), pipeline=own
            )
            commands.append(command)
            hurried |= own.source.constants != dispatch.constants
        self._hurried = ended if hurried else None
        roles = [(task.group, step) for task, step in self._order]
        labels = [task.labels for task, _ in self._order]
        self._programs = programs.Programs(self._context, commands, roles, labels, self._budget)

    def review(self, values: Values, *, insist: bool = False) -> "Change | None":
        """What must change to serve `values`, or None if this plan cannot.

        Only the calls that read a changed symbol choose again. To `insist` is to keep their
        variants wherever those are correct, even if others are better.
        """
        dispatcher, choices = self._context.dispatcher, []
        try:
            known = {s: new for s, old in self._known.items() if (new := values[s]) != old}
            changed = known.keys()
            for test, args, reads in self._guards.values():
                if not changed.isdisjoint(reads) and not test(*values.resolve(args)):
                    return None
            for group in self._groups:
                if not changed.isdisjoint(group.reads):
                    request = group.request
                    if insist:
                        request = request._replace(forced=group.choice.variant.key)
                    choice = request.choose(dispatcher, values, group.views)
                    if not self._houses(group, choice):
                        return None
                    choices.append((group, choice))
        except Error:  # making a new plan will report it, if it still stands
            return None
        patchable = all(self._patchable(group, choice) for group, choice in choices)
        return (values, known, choices, patchable) if patchable or insist else None

    def apply(self, change: "Change") -> None:
        self.values, known, choices, patchable = change
        for group, choice in choices:
            for step, dispatch in enumerate(choice.dispatches if patchable else ()):
                self.programs.update((group, step), dispatch)
            group.choice = choice
        self._known.update(known)
        if not self._shaping.isdisjoint(known):
            self._resolve_forms()
        if not patchable or self.programs.outgrown([group for group, _ in choices]):
            self.record()

    def _resolve_forms(self) -> None:
        resolve = self.values.resolve
        self.input_forms = {name: resolve(place.form) for name, place in self.inputs.items()}
        self.output_forms = {name: resolve(place.form) for name, place in self.outputs.items()}

    def _houses(self, group: Group, new: Choice) -> bool:
        """Whether a choice can use the operands and the scratch that the old one has."""
        old = group.choice
        if new.variant.key != old.variant.key or len(new.dispatches) != len(old.dispatches):
            return False
        scratch = self._scratch[group]
        return new.prepack == old.prepack and all(_fits(new.scratch[n], s) for n, s in scratch)

    def _patchable(self, group: Group, new: Choice) -> bool:
        """Whether only params and grids differ, and the programs can take those."""
        context = self._context
        if not group.runs:
            return True
        for was, now in zip(group.choice.dispatches, new.dispatches, strict=True):
            if was.step.key != now.step.key or was.constants != now.constants:
                return False
            if was.grid != now.grid and not programs.resizable(group):
                return False
            if was.step.raw and was.params != now.params and context.info.backend == "vulkan":
                source = context.pipelines.get(group.choice, was).source
                if source.params_binding is None:  # push constants are in the command buffer
                    return False
        return True

    def _schedule(self) -> list[Block]:
        """Order the dispatches in waves, with a barrier before each wave but the first.

        Lives are counted in waves, so blocks that share a slot already have a barrier between them.
        """
        blocks: dict[Block, None] = {}

        def use(block: Block, at: int) -> None:
            if block not in blocks:
                blocks[block], block.first = None, at
            block.last = max(block.last, at)

        kept = [place.block for place in (*self.uploads.values(), *self.outputs.values())]
        works = [work for task in self.tasks for work in schedule.works_of(task)]
        waves = schedule.waves(works, kept, lambda b: self.values.resolve(b.form).nbytes)
        for place in (*self.inputs.values(), *self.uploads.values()):
            use(place.block, 0)
        for number, wave in enumerate(waves):
            self.barriers += [number > 0, *[False] * (len(wave) - 1)]
            for work in wave:
                self._order.append((work.task, work.step))
                for block in (*work.reads, *work.writes):
                    use(block, number)
        for block in kept:
            use(block, max(len(waves), 1))
        return list(blocks)


#: New values, those of them that a plan watches and has not seen, new choices, and whether the
#: programs can be patched rather than recorded.
Change = tuple[Values, dict[Symbol, Any], list[tuple[Group, Choice]], bool]


def _turns(tasks: list[Task]) -> dict[Task, int]:
    """For each labelled task that can fault, the place of its labels among those of its op."""
    turns: dict[Task, int] = {}
    seen: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    for task in tasks:
        choice = task.group.choice
        if task.labels and choice.variant.faults:
            places = seen[choice.call.op.name]
            turns[task] = places.setdefault(task.labels, len(places))
    return turns


def _fits(form: Form, slot: ArenaSlot) -> bool:
    return slot.storage is not None and fits(form, slot.storage.kind)
