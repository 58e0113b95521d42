"""A seeded sample of a library's variants that still covers every template and axis value."""

from collections.abc import Hashable, Sequence
from random import Random

from .subjects import Subject


def traits(subject: Subject) -> set[Hashable]:
    """What a variant stands for: its op's kernel, and each axis value in each of its templates."""
    model = subject.model
    folder = model.signature.spec.document.path.parent
    found: set[Hashable] = {(subject.op.name, model.kernel)}
    for step in model.steps:
        template = (folder, step.model.template)
        found |= {(template, axis, repr(value)) for axis, value in model.axes.items()}
    return found


def sample(subjects: Sequence[Subject], seed: str) -> set[Subject]:
    """Few of the subjects, which between them have every trait that any of them has."""
    shuffled = Random(seed).sample(subjects, len(subjects))
    uncovered = {subject: traits(subject) for subject in shuffled}
    chosen = set()
    while uncovered:
        best = max(uncovered, key=lambda subject: len(uncovered[subject]))
        chosen.add(best)
        covered = uncovered[best]
        uncovered = {s: rest for s, had in uncovered.items() if (rest := had - covered)}
    return chosen
