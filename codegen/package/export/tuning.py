"""Baking a tuning table's entries into the model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shaderloom.codegen import model


def bake(
    library: model.Library, entries: Iterable[tuple[str, str | None, model.Tuned]]
) -> tuple[model.Library, list[str]]:
    """Each entry comes with its op and its winner's key. Also gives the winners that are stale.

    An entry with no winner stays, since it keeps the default for the calls that are near it.
    """
    ops = {op.name: op for op in library.ops}
    baked: dict[str, list[model.Tuned]] = {name: [] for name in ops}
    stale = []
    for name, key, entry in entries:
        if name not in ops or ops[name].tuning_family(entry) is None:
            continue
        found = (v for v in ops[name].variants if (v.name, v.key) == (entry.variant, key))
        winner = next(found, None)
        if entry.variant and not (winner and _resizes(winner.steps, entry.workgroups)):
            stale.append(entry.variant)
            entry = replace(entry, variant=None, workgroups=())
        order = [operand.name for operand in ops[name].inputs]
        tensors = sorted(entry.tensors, key=lambda tensor: order.index(tensor.input))
        baked[name].append(replace(entry, tensors=tuple(tensors)))
    tuned = tuple(replace(op, tuning=tuple(baked[op.name])) for op in library.ops)
    return model.Library(tuned, library.code), list(dict.fromkeys(stale))


def _resizes(steps: Sequence[model.StepInfo], workgroups: Sequence[model.Extent | None]) -> bool:
    """Whether each step is right at the size that an entry gives it."""

    def fits(step: model.StepInfo, size: model.Extent) -> bool:
        own = step.workgroup.value[2:]
        changed = {side for side, a, b in zip("xyz", size, own, strict=True) if a != b}
        free = "" if step.sizes else step.free_sides
        return step.any_size or size in step.sizes or changed <= set(free)

    pairs = zip(steps, workgroups, strict=False)
    return len(workgroups) in (0, len(steps)) and all(fits(s, size) for s, size in pairs if size)
