"""A sample is small and seeded, and leaves no kernel, template or axis value out."""

import pytest

from shaderloom.tools.check.options import Options, select
from shaderloom.tools.check.sample import sample
from shaderloom.tools.library import open_library


@pytest.fixture(scope="module")
def subjects():
    return [subject for group in select(open_library(None), Options()) for subject in group]


def covered(subjects):
    kernels = {(subject.op.name, subject.model.kernel) for subject in subjects}
    values = {
        (subject.model.place().path.parent, step.model.template, axis, str(value))
        for subject in subjects
        for step in subject.model.steps
        for axis, value in subject.model.axes.items()
    }
    return kernels, values


def test_a_sample_covers_what_the_library_does(subjects):
    chosen = sample(subjects, "0")
    assert covered(chosen) == covered(subjects)
    assert len(chosen) < len(subjects) / 2


def test_the_seed_decides_the_sample(subjects):
    assert sample(subjects, "0") == sample(subjects, "0") != sample(subjects, "1")
